import os
import subprocess

import pytest
from click.testing import CliRunner

from pipebeat.cli import main
from pipebeat.definitions.loader import load_definitions
from pipebeat.definitions.sources import SourceFile
from pipelines.definition import dump_step_options
from pipelines.errors import StepError
from tests.support.step_harness import StepHarness

CRONTAB = """\
MAILTO=ops@example.com
GREETING="no"
# Nightly backup
30 2 * * * /usr/local/bin/backup.sh --all >> /var/log/backup.log 2>&1
CRON_TZ=Europe/Berlin
@daily cd /srv/app && python3 manage.py clearsessions
*/5 * * * * echo ${GREETING} 100\\% $PWD; cat%first%second
0 3 * * 0 /usr/local/bin/backup.sh --weekly
@reboot /usr/bin/start
"""


def run_import(text, *options):
    return CliRunner().invoke(main, ["import-crontab", "-", "--timezone", "Asia/Tokyo", *options], input=text)


def load_pipelines(result):
    project = load_definitions([SourceFile("cron.yaml", result.stdout_bytes)]).projects["cron"]
    return {name: item.value for name, item in project.pipelines.items()}


def test_each_job_becomes_a_pipeline_and_skipped_lines_are_listed():
    pipelines = load_pipelines(result := run_import(CRONTAB))
    assert [(name, item.schedules[0].cron, item.schedules[0].timezone) for name, item in pipelines.items()] == [
        ("backup", "30 2 * * *", "Asia/Tokyo"),
        ("clearsessions", "@daily", "Europe/Berlin"),
        ("echo", "*/5 * * * *", "Europe/Berlin"),
        ("backup-2", "0 3 * * 0", "Europe/Berlin"),
    ]
    assert pipelines["backup"].description == "Nightly backup"
    for stream in (result.stdout, result.stderr):
        assert "line 1: MAILTO" in stream and "line 9: @reboot" in stream


def test_a_job_keeps_its_environment_stdin_and_working_directory(tmp_path):
    step = load_pipelines(run_import(CRONTAB))["echo"].steps[0]
    argv = [argument.replace("$${", "${") for argument in step.argv]
    env = {"HOME": str(tmp_path), "PATH": os.defpath} | step.env
    printed = subprocess.run(argv, input=step.stdin, env=env, capture_output=True, text=True, check=True).stdout
    assert printed == f"no 100% {tmp_path}\nfirst\nsecond\n"


def test_a_user_column_is_dropped_and_reported():
    result = run_import("0 1 * * * root /opt/rotate\n")
    assert load_pipelines(result)["rotate"].steps[0].argv[-1] == "cd; /opt/rotate"
    assert "the users (root)" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("# nothing\n", "no job"), ("0 1 * * * etl /opt/load\n", "--user-column"), (b"\n0 1 * * * caf\xe9\n", "Line 2")],
)
def test_an_invalid_crontab_is_rejected_with_the_cause(text, cause):
    result = run_import(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


SECRET_CRONTAB = """\
PGPASSWORD=kestrel-1
PGPASSFILE=/etc/pgpass
TARGET=postgresql://me:kestrel-2@localhost/shop
export API_TOKEN=kestrel-3
# Until May: PGPASSWORD=kestrel-4
0 1 * * * test ${#PGPASSWORD} = 9 && echo first $PGPASSWORD $TARGET
PGPASSWORD=kestrel-5
0 2 * * * MYSQL_PWD='kestrel 6' TOKEN=$(true) printenv MYSQL_PWD PGPASSWORD
0 3 * * * sh -c 'DB_PASS=kestrel-7 true'
"""
WORKER_VARIABLES = {
    "CRON_PGPASSWORD": "kestrel-1",
    "CRON_TARGET": "postgresql://me:kestrel-2@localhost/shop",
    "CRON_PGPASSWORD_2": "kestrel-5",
    "CRON_MYSQL_PWD": "kestrel 6",
}


def test_passwords_are_left_out_and_listed_as_worker_variables():
    result = run_import(SECRET_CRONTAB)
    assert "kestrel" not in result.stdout + result.stderr
    assert [item.steps[0].env for item in load_pipelines(result).values()] == [{"PGPASSFILE": "/etc/pgpass"}] * 2
    assert all(f"Set it as {name} " in result.stderr for name in WORKER_VARIABLES)
    assert "line 9: Its command contains the value of DB_PASS" in result.stderr


def test_a_job_gets_its_passwords_from_the_worker_and_its_log_masks_them(tmp_path, monkeypatch, caplog):
    steps = [dump_step_options(item.steps[0]) for item in load_pipelines(run_import(SECRET_CRONTAB)).values()]
    with pytest.raises(StepError, match="CRON_PGPASSWORD, which is not set"):
        StepHarness(tmp_path).run(*steps)
    for name, value in WORKER_VARIABLES.items():
        monkeypatch.setenv(name, value)
    with caplog.at_level("INFO"):
        StepHarness(tmp_path).run(*steps)
    assert caplog.messages == ["first *** ***", "***", "***"]


def test_secret_env_rejects_pipebeats_own_settings(tmp_path):
    with pytest.raises(StepError, match="PIPEBEAT_URL"):
        StepHarness(tmp_path).run({"type": "command", "argv": ["true"], "secret_env": {"A": "PIPEBEAT_URL"}})
