"""The documented interfaces of the released version keep working. Additions pass; removals and changes fail."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.polling import wait_until
from tests.system.public_surface.deployment import ADMIN_PASSWORD, TIMEOUT_SECONDS, create_deployment
from tests.system.public_surface.scenario import PUBLIC_HOST, TABLE_MEMORY, start_scenario
from tests.system.public_surface.snapshots import DESCRIBERS, METRICS_TOKEN, find_incompatibilities

# The first test's timeout includes the setup of the installation.
pytestmark = pytest.mark.timeout(600)

SLOT = {"scheduled_for": "2027-01-31T00:30:00", "timezone": "Europe/Berlin", "params": {"region": "south"}}
SLOT_FIELDS = {"scheduled_for": "2027-01-31T00:30:00+01:00", "date": "2027-01-31", "params": {"region": "south"}}


@pytest.fixture(scope="module")
def deployment():
    with create_deployment() as created:
        start_scenario(created)
        yield created


def read_project_file(deployment, name):
    return (deployment.home / "files" / "sales" / name).read_text()


@pytest.mark.parametrize("name", DESCRIBERS)
def test_interface_is_compatible_with_snapshot(deployment, name):
    incompatibilities = find_incompatibilities(name, DESCRIBERS[name](deployment))
    assert not incompatibilities, "\n".join(incompatibilities)


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        ("run sales/plugin --wait", 1),
        ("pools --unknown-option", 2),
        ("validate missing.yaml", 2),
        ("show sales/missing", 3),
    ],
)
def test_failed_command_has_documented_exit_code(deployment, command, exit_code):
    result = deployment.run_command(*command.split(), check=False)
    assert result.returncode == exit_code, result.stderr


def test_unreachable_database_exits_with_4(deployment):
    environment = {"PIPEBEAT_DATABASE_URL": f"{deployment.environment['PIPEBEAT_DATABASE_URL']}_missing"}
    assert deployment.run_command("pools", check=False, environment=environment).returncode == 4


def test_wait_timeout_exits_with_5(deployment):
    result = deployment.run_command("run", "sales/unserved", "--wait", "--timeout", "1s", check=False)
    deployment.call_api("POST", f"/runs/{deployment.list_runs('sales/unserved')[0]['id']}/cancel")
    assert result.returncode == 5


def test_interrupt_exits_with_130(deployment):
    deployment.start_process("run", "sales/unserved", "--wait")
    wait_until(lambda: deployment.read_log("run"), TIMEOUT_SECONDS)
    deployment.processes["run"].send_signal(signal.SIGINT)
    exit_code = deployment.processes["run"].wait(TIMEOUT_SECONDS)
    deployment.call_api("POST", f"/runs/{deployment.list_runs('sales/unserved')[0]['id']}/cancel")
    assert exit_code == 130


def test_closed_pipe_exits_with_141(deployment):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor) as output:
        command = [sys.executable, "-P", "-m", "pipebeat", "schema"]
        result = subprocess.run(command, env=deployment.environment, stdout=output, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 141


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code", "field"),
    [
        ("POST", "/pipelines/sales/python/runs", {"colums": 1}, 400, "invalid", "colums"),
        ("GET", "/runs/999999", None, 404, "not_found", None),
        ("DELETE", "/runs", None, 405, "method_not_allowed", None),
        ("PUT", "/pipelines/sales/unserved?based_on=99", {"name": "unserved"}, 409, "conflict", None),
    ],
)
def test_api_error_has_documented_fields(deployment, method, path, body, status, code, field):
    response = deployment.send_request(method, f"/api/v1{path}", deployment.token, json=body)
    error = response.json()
    assert (response.status_code, error["code"], error.get("field")) == (status, code, field)
    assert error["message"]


def test_api_rejects_missing_and_restricted_tokens(deployment):
    restricted = deployment.call_api("POST", "/tokens", {"name": "webhook", "pipeline": "sales/python"})["secret"]
    for token, expected in {None: (401, "unauthenticated"), restricted: (403, "forbidden")}.items():
        response = deployment.send_request("GET", "/api/v1/runs", token)
        assert (response.status_code, response.json()["code"]) == expected


@pytest.mark.parametrize(
    "name",
    [
        "API_CALLS_PER_MINUTE",
        "DATABASE_URL",
        "LEASE_SECONDS",
        "PREVIEW_MEMORY_MB",
        "PREVIEW_SECONDS",
        "REDIS_URL",
        "RETENTION_DAYS",
        "RUN_MEMORY_MB",
        "SECRET_KEY",
        "START_METHOD",
    ],
)
def test_invalid_setting_is_rejected(deployment, name):
    variable = f"PIPEBEAT_{name}"
    result = deployment.run_command("pools", check=False, environment={variable: "invalid-value"})
    assert result.returncode != 0
    assert variable in result.stderr or "invalid-value" in result.stderr


@pytest.mark.parametrize("name", ["PIPEBEAT_PROGRAMS", "PIPEBEAT_CONDA_CHANNEL"])
def test_setting_selects_source_of_server_programs(deployment, name):
    empty_directory = deployment.directory / f"empty-{name}"
    empty_directory.mkdir()
    environment = {
        "PIPEBEAT_HOME": str(deployment.directory / name),
        "PIPEBEAT_DATABASE_URL": "",
        # A local channel without packages, so that nothing is downloaded.
        "PIPEBEAT_CONDA_CHANNEL": empty_directory.as_uri(),
    }
    expected = empty_directory.name
    if name == "PIPEBEAT_PROGRAMS":
        environment |= {name: "system", "PATH": str(empty_directory)}
        expected = "initdb"
    result = deployment.run_command("migrate", check=False, environment=environment)
    assert result.returncode != 0
    assert expected in result.stderr


def test_url_setting_selects_accepted_host(deployment):
    for host, status in {PUBLIC_HOST: 200, "other.example.com": 400}.items():
        assert deployment.send_request("GET", "/api/v1/me", deployment.token, {"Host": host}).status_code == status


def test_admin_password_setting_is_used(deployment):
    with deployment.open_session("admin", ADMIN_PASSWORD) as session:
        assert "rejection" in session.get("/runs/1/").text


def test_metrics_token_setting_is_required(deployment):
    for token, status in {METRICS_TOKEN: 200, "other-token": 401}.items():
        assert deployment.send_request("GET", "/metrics", token).status_code == status


def test_log_settings_give_json_record_for_finished_run(deployment):
    records = [json.loads(line) for line in deployment.read_log("worker").splitlines() if line.startswith("{")]
    record = next(record for record in records if record["logger"] == "pipebeat.runs" and record["run_id"] == 1)
    assert record.keys() >= {"time", "level", "message", "pid", "source", "reason"}
    expected = {"pipeline": "sales/plugin", "status": "failed", "attempts": 1, "failed_step": "rejection"}
    assert record.items() >= expected.items()


def test_python_step_receives_run_object(deployment):
    run_id = deployment.run_pipeline("sales/python", **SLOT)["id"]

    fields = json.loads(read_project_file(deployment, f"run-{run_id}.json"))
    assert fields == {"pipeline": "python", "run_id": run_id, "table": 45, **SLOT_FIELDS}
    assert read_project_file(deployment, f"python-{run_id}.csv").split() == ["number", "0", "1"]
    log = str(deployment.call_api("GET", f"/runs/{run_id}/log"))
    assert "printed-line" in log
    assert "logged-line" in log


def test_plugin_steps_run_and_resume_without_repeating_effect(deployment):
    run = deployment.run_pipeline("sales/plugin", "failed", **SLOT)
    run_id = run["id"]
    assert "plugin-error-message" in run["reason"]
    assert "plugin-log-line" in str(deployment.call_api("GET", f"/runs/{run_id}/log"))
    assert len(read_project_file(deployment, f"sample-{run_id}.csv").split()[1:]) == 3

    deployment.call_api("POST", f"/runs/{run_id}/resume")
    assert deployment.wait_for_run(run_id)["attempts"] == 2

    (line,) = read_project_file(deployment, f"context-{run_id}.jsonl").splitlines()
    assert json.loads(line) == {
        "pipeline": "plugin",
        "run_id": run_id,
        "scratch": True,
        "memory_limit": TABLE_MEMORY,
        "is_backfill": False,
        "is_test": False,
        "outputs": [],
        **SLOT_FIELDS,
    }


def test_test_run_skips_plugin_step_with_effects(deployment):
    run_id = deployment.run_pipeline("sales/preview", test=True)["id"]
    assert not (deployment.home / "files" / "sales" / f"context-{run_id}.jsonl").exists()
