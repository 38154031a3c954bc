import csv
import re
import signal
import socket
import stat
from collections import Counter
from decimal import Decimal

import httpx
import psycopg
import pytest

from pipebeat import config
from tests.support.polling import wait_until
from tests.system.up import PRIVATE_SERVERS_ENV, get_child_process, get_home_environment, start_up, wait_for_exit

PUBLISHED_DEFINITION_SQL = """
    SELECT definition FROM pipelines_pipeline p JOIN pipelines_pipelineversion v ON v.id = p.published_version_id
    WHERE p.name = %s
"""
GATED_STEP_MODULE = """
    import pathlib, time

    def step(run):
        directory = pathlib.Path(__file__).parent
        (directory / "started").touch()
        while not (directory / "go").exists():
            time.sleep(0.02)
"""


@pytest.fixture
def stopped_installation(installation):
    """An initialized home whose servers are stopped."""
    installation.write_module("gated", GATED_STEP_MODULE)
    step = {"type": "python", "function": "gated:step"}
    installation.apply_definition({"project": "p", "pipelines": [{"name": "gated", "steps": [step]}]})
    installation.redis.stop()
    installation.postgres.stop()
    return installation


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def can_log_in(url, password):
    with httpx.Client(base_url=url, trust_env=False) as client:
        token = client.get("/login/").cookies["csrftoken"]
        form = {"username": "admin", "password": password, "csrfmiddlewaretoken": token}
        return client.post("/login/", data=form).is_redirect


def test_a_first_start_runs_the_example_and_later_starts_preserve_user_changes(new_installation):
    installation = new_installation()
    home = installation.directory / f"a home with spaces, ü and a long name {'x' * 90}"
    env = get_home_environment(home)
    up = start_up(installation, "--example", env=env)
    output = home / "files" / "example" / "output"
    assert str(output) in up.log
    password = re.search(r"password (\S+)", up.log)[1]
    assert can_log_in(up.url, password)
    assert stat.S_IMODE((home / "secret-key").stat().st_mode) == 0o600
    assert {path.name for path in home.iterdir() if path.is_dir() and path.stat().st_mode & 0o077} == set()

    up.wait_until(lambda: "example/clean-orders" in up.log)
    assert "example/clean-orders succeeded.\nexample/sales-report succeeded." in up.log
    orders = {row["order_id"]: row for row in read_rows(output.parent / "orders.csv")}
    sorted_orders = sorted(orders.values(), key=lambda row: (row["order_date"], -Decimal(row["amount"])))
    assert read_rows(output / "clean-orders.csv") == sorted_orders
    revenue = Counter()
    for row in sorted_orders:
        revenue[row["region"]] += Decimal(row["amount"])
    report = read_rows(output / "sales-by-region.csv")
    assert [(row["region"], Decimal(row["revenue"])) for row in report] == revenue.most_common()

    (output.parent / "orders.csv").write_text("order_id\n1\n")
    edit = "project: example\npipelines: [{name: sales-report, steps: [{type: read_file, path: mine.csv}]}]"
    (installation.directory / "edit.yaml").write_text(edit)
    installation.run_cli("apply", installation.directory / "edit.yaml", env=env)
    descendants = up.list_descendants()
    up.send_signal(signal.SIGINT)
    assert up.wait() == 0
    wait_for_exit(descendants)
    assert "Traceback" not in up.log
    assert not config.get_socket_directory(home).exists()

    up = start_up(installation, "--example", env=env)
    assert "password" not in up.log
    assert (output.parent / "orders.csv").read_text() == "order_id\n1\n"
    with psycopg.connect(config.get_private_database_url(home)) as connection:
        published = connection.execute(PUBLISHED_DEFINITION_SQL, ["sales-report"]).fetchone()[0]
    assert "mine.csv" in published
    assert up.stop() == 0


def test_a_port_in_use_and_a_locked_home_are_reported(stopped_installation):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = stopped_installation.run_cli("up", "--port", port, env=PRIVATE_SERVERS_ENV, check=False)
    assert result.returncode == 1
    assert re.fullmatch(rf"Error: Port {port} is in use.*--port\.\n", result.stderr)

    up = start_up(stopped_installation)
    result = stopped_installation.run_cli("up", "--port", 0, env=PRIVATE_SERVERS_ENV, check=False)
    assert result.returncode == 1
    assert f"already running in {stopped_installation.home}: pipebeat up, process {up.pid}" in result.stderr
    assert can_log_in(up.url, stopped_installation.admin_password)
    assert up.stop() == 0


def test_every_crashed_child_is_restarted(stopped_installation):
    (stopped_installation.modules_directory / "go").touch()
    up = start_up(stopped_installation)
    for name in ("web", "beat", "worker", "redis", "postgresql"):
        process = get_child_process(stopped_installation.home, name)
        process.kill()
        up.wait_until(lambda name=name: f"{name} was terminated by signal 9" in up.log.lower())
    up.wait_until(stopped_installation.postgres.is_ready)
    stopped_installation.run_cli("run", "p/gated", "--wait")
    assert can_log_in(up.url, stopped_installation.admin_password)
    assert up.stop() == 0


def test_a_start_after_sigkill_recovers_the_data_and_terminates_orphans(stopped_installation):
    (stopped_installation.modules_directory / "go").touch()
    first_up = start_up(stopped_installation)
    descendants = first_up.list_descendants()
    first_up.send_signal(signal.SIGKILL)
    first_up.wait()
    second_up = start_up(stopped_installation, "--port", httpx.URL(first_up.url).port)
    wait_for_exit(descendants)

    second_up.kill()
    third_up = start_up(stopped_installation)
    stopped_installation.run_cli("run", "p/gated", "--wait")
    assert third_up.stop() == 0


def test_ctrl_c_lets_the_current_run_finish(stopped_installation):
    up = start_up(stopped_installation)
    stopped_installation.run_cli("run", "p/gated")
    up.wait_until((stopped_installation.modules_directory / "started").exists)
    other_processes = [
        get_child_process(stopped_installation.home, "web"),
        get_child_process(stopped_installation.home, "beat"),
    ]
    up.send_signal(signal.SIGINT)
    wait_for_exit(other_processes)
    (stopped_installation.modules_directory / "go").touch()
    assert up.wait() == 0
    with pytest.raises(psycopg.OperationalError):
        stopped_installation.execute_sql("SELECT 1")
    stopped_installation.restart_server(stopped_installation.postgres)
    assert [run["status"] for run in stopped_installation.list_runs()] == ["succeeded"]


def test_a_second_ctrl_c_stops_immediately(stopped_installation):
    up = start_up(stopped_installation)
    stopped_installation.run_cli("run", "p/gated")
    up.wait_until((stopped_installation.modules_directory / "started").exists)
    descendants = up.list_descendants()
    up.send_signal(signal.SIGINT)
    wait_until(lambda: "Stopping" in up.log)
    up.send_signal(signal.SIGINT)
    assert up.wait() == 0
    wait_for_exit(descendants)


def test_processes_that_are_spawned_as_on_macos_run_pipelines(new_installation):
    installation = new_installation(spawn_interpreter=True, env={"PIPEBEAT_START_METHOD": "spawn"})
    up = start_up(installation, "--example", env={"PIPEBEAT_URL": None})
    up.wait_until(lambda: "example/clean-orders" in up.log)
    assert "example/sales-report succeeded" in up.log
    assert up.stop() == 0
    assert "Traceback" not in up.log


def test_up_uses_configured_servers_and_rejects_a_different_secret_key(new_installation):
    installation = new_installation(tcp=True)
    home = installation.directory / "elsewhere"
    result = installation.run_cli(
        "up", "--port", 0, env={"PIPEBEAT_HOME": home, "PIPEBEAT_SECRET_KEY": "k"}, check=False
    )
    assert "belongs to another secret key" in result.stderr

    up = start_up(installation, env={"PIPEBEAT_HOME": home, "PIPEBEAT_URL": None})
    assert can_log_in(up.url, installation.admin_password)
    assert not (home / "postgresql").exists()
    assert any(installation.temporary_directory.iterdir())
    assert up.stop() == 0
    assert not any(installation.temporary_directory.iterdir())

    installation.redis.stop()
    result = installation.run_cli("up", "--port", 0, env={"PIPEBEAT_HOME": home}, check=False)
    assert "Cannot reach Redis" in result.stderr
    installation.postgres.stop()
    assert "Cannot reach PostgreSQL" in installation.run_cli("migrate", check=False).stderr


def test_an_alert_listed_in_another_terminal_links_to_the_port_of_up(installation):
    env = {"PIPEBEAT_URL": None}
    up = start_up(installation, env=env)
    schedule = {"every": "1 second", "notify_on_failure": True}
    pipeline = {"name": "broken", "steps": [{"type": "command", "argv": ["false"]}], "schedules": [schedule]}
    installation.apply_definition({"project": "sales", "pipelines": [pipeline]})
    up.wait_until(lambda: installation.query_value("SELECT count(*) FROM executions_alert"))
    assert f"{up.url}/runs/" in installation.run_cli("alerts", env=env).stdout


def test_concurrent_migrations_create_one_administrator(installation):
    env = {"PIPEBEAT_DATABASE_URL": installation.postgres.create_database("empty")}
    processes = [installation.start_command("migrate", env=env) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert sorted("password" in process.log for process in processes) == [False, True]


def test_a_database_of_a_newer_release_is_rejected(installation):
    installation.execute_sql(
        "INSERT INTO django_migrations (app, name, applied) VALUES ('pipelines', '9999_later', now())"
    )
    assert "A newer release" in installation.run_cli("migrate", check=False).stderr
