"""Behaviour that needs a real process: following a run, Ctrl-C, a terminal, a closed pipe and a stopped database."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

DEFINITION_TEXT = """
    project: sales
    pipelines:
      - name: held
        steps:
          - {type: command, name: "[b]hello", argv: [echo, first line]}
          - {type: python, name: hold, function: "tests.system.steps:wait_until_released"}
          - {type: command, argv: [echo, last line]}
"""
PIPEBEAT = [sys.executable, "-m", "pipebeat"]


def test_a_run_is_followed_to_its_end_through_ctrl_c_and_an_outage(installation):
    installation.apply_definition(DEFINITION_TEXT)
    wait_command = installation.start_command("run", "sales/held", "--wait", "--key", "one")
    wait_command.wait_until(lambda: "No worker serves its queue" in wait_command.log)
    logs_command = installation.start_command("logs", "sales/held", "--follow")
    installation.start_worker()
    wait_command.wait_until(lambda: "2/3 hold: running" in wait_command.log)
    logs_command.wait_until(lambda: "first line" in logs_command.log)

    wait_command.send_signal(signal.SIGINT)
    assert wait_command.wait() == 130
    assert "continues" in wait_command.log and "Traceback" not in wait_command.log

    installation.postgres.stop(timeout=10)
    logs_command.wait_until(lambda: "PostgreSQL is unreachable" in logs_command.log)
    outage_result = installation.run_cli("runs", check=False)
    assert outage_result.returncode == 4
    assert outage_result.stderr.startswith("Error: PostgreSQL cannot be reached")
    installation.restart_server(installation.postgres)

    (installation.get_project_directory("sales") / "release").touch()
    assert logs_command.wait() == 0
    assert (logs_command.log.count("first line"), logs_command.log.count("last line")) == (1, 1)

    master_fd, slave_fd = pty.openpty()
    command = [*PIPEBEAT, "run", "sales/held", "--wait", "--key", "one"]
    output = b""
    with subprocess.Popen(command, env=installation.env | {"TERM": "xterm"}, stdout=slave_fd) as process:
        os.close(slave_fd)
        with contextlib.suppress(OSError):
            while chunk := os.read(master_fd, 4096):
                output += chunk
    os.close(master_fd)
    assert process.returncode == 0
    assert b"1 [b]hello" in output and b"\x1b[32msucceeded" in output


def test_concurrent_applies_create_each_object_once(installation, tmp_path):
    path = tmp_path / "sales.yaml"
    path.write_text(DEFINITION_TEXT + "        schedules: [{cron: '@daily'}]\n    pools: {db: 1}\n")
    applies = [installation.start_command("apply", path) for _ in range(2)]
    assert [process.wait() for process in applies] == [0, 0]
    assert sum("Nothing to change" in process.log for process in applies) == 1
    assert installation.query_value("SELECT count(*) FROM schedules_schedule") == 1


def test_a_closed_pipe_ends_a_command_without_error_output():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*PIPEBEAT, "next", "@daily"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
