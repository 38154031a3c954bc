import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from executions.models import Run
from pipebeat.cli.root import COMMANDS
from pipelines.models import AuditEntry, Pipeline, Project, StoredConnection
from pipelines.services.connections import decrypt_connection
from schedules.models import Schedule
from tests.support.factories import execute_queued_runs, make_pipeline, make_python_step, make_schedule, make_worker

DEFINITION_TEXT = "project: shop\npipelines:\n  - {name: a, steps: [{type: sort, by: x}], schedules: [{every: 1h}]}\n"
DATABASE_ARGUMENTS = ("host=localhost", "database=sales", "username=etl", "--kind", "postgresql")


def parse_json(result):
    return json.loads(result.stdout)


def test_apply_reports_changes_and_export_round_trips(pipebeat, owner, tmp_path):
    (tmp_path / "shop.yaml").write_text(DEFINITION_TEXT)
    assert "+name: a" in pipebeat("apply", tmp_path, "--dry-run").stdout
    assert not Project.objects.exists()
    created = pipebeat("apply", tmp_path, "--owner", "owner").stdout
    assert created.endswith("1 project created, 1 pipeline created, 1 schedule created.\n")
    assert Project.objects.get().owner == owner.user
    reapplied = pipebeat("apply", "-", input=pipebeat("export", "shop").stdout)
    assert reapplied.stdout == "Nothing to change. 1 pipeline unchanged.\n"


def test_runs_prints_the_documented_json_newest_first(pipebeat, project):
    make_pipeline(project, steps=[make_python_step("raise_error", name="totals")])
    pipebeat("run", "sales/orders")
    execute_queued_runs()
    pipebeat("run", "sales/orders")
    queued, failed = parse_json(pipebeat("runs", "sales/orders", "--json"))
    keys = "id pipeline status reason reason_code source scheduled_for started_at finished_at attempts failed_step"
    assert " ".join(queued) == keys
    assert (queued["pipeline"], queued["reason"]) == ("sales/orders", "No worker serves its queue, default.")
    assert (failed["status"], failed["attempts"], failed["failed_step"]) == ("failed", 1, "totals")
    assert parse_json(pipebeat("runs", "sales", "--status", "failed", "--json")) == [failed]
    both_statuses = ["runs", "--status", "failed", "--status", "queued", "--json"]
    assert (parse_json(pipebeat(*both_statuses)), parse_json(pipebeat(*both_statuses, "--limit", 1))) == (
        [queued, failed],
        [queued],
    )
    assert "ValueError: The totals do not add up" in pipebeat("show", failed["id"]).stdout


def test_a_run_takes_parameters_and_uses_the_requested_date(pipebeat, project):
    pipeline = make_pipeline(project, params={"size": {"type": "integer", "default": 1}})
    make_schedule(pipeline, cron="@daily", timezone="Pacific/Auckland")
    run = parse_json(pipebeat("run", "sales/orders", "-p", "size=7", "--date", "2026-03-01", "--json"))
    assert (run["params"], run["date"], run["scheduled_for"]) == ({"size": 7}, "2026-03-01", "2026-02-28T11:00:00Z")
    assert parse_json(pipebeat("rerun", run["id"], "--json"))["scheduled_for"] == run["scheduled_for"]
    assert "Cancelled 2 runs" in pipebeat("cancel", "sales/orders").stdout
    assert parse_json(pipebeat("resume", run["id"], "--json"))["status"] == "queued"


def test_wait_reports_why_a_run_has_not_started(pipebeat, project):
    make_pipeline(project, queue="gpu")
    result = pipebeat("run", "sales/orders", "--wait", "--timeout", "1s", exit_code=5)
    assert "No worker serves its queue, gpu." in result.stdout
    assert Run.objects.get().status == "queued"


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_text"),
    [
        ("run sales/order", 3, "Did you mean sales/orders?"),
        ("run orders", 2, "Did you mean sales/orders?"),
        ("run sales/orders -p size", 2, "NAME=VALUE"),
        ("run sales/orders -p size=1", 2, "no parameter 'size'"),
        ("run sales/orders --slot soon", 2, "--slot: 'soon' is not a date"),
        ("run sales/orders --timezone Mars", 2, "not a time zone"),
        ("run sales/orders --timeout never", 2, "not a length of time"),
        ("run sales/\udcff", 2, "not valid"),
        ("show 9999999999999999999", 3, "no run"),
        ("logs sales/orders", 3, "no runs yet"),
        ("disable sales/orders", 3, "has no schedule"),
        ("pause sales/orders --until 2001-01-01", 2, "already passed"),
        ("rollback sales/orders 9", 3, "no version 9"),
        ("delete sales/ --yes", 2, "empty part"),
        ("watermarks sales/orders --reset x", 3, "no watermark"),
        ("workers drain nobody", 3, "no live worker"),
        ("pools set db 5000", 2, "from 0 to"),
        ("aply", 2, "Did you mean 'apply'?"),
    ],
)
def test_invalid_input_prints_an_error_message_and_sets_the_exit_code(
    pipebeat, project, arguments, exit_code, expected_text
):
    make_pipeline(project)
    assert expected_text in pipebeat(*arguments.split(), exit_code=exit_code).stderr


@pytest.mark.parametrize("is_terminal", [False, True])
def test_markup_and_control_characters_in_user_text_are_not_interpreted(pipebeat, project, monkeypatch, is_terminal):
    monkeypatch.setattr("pipebeat.cli.output.is_terminal", lambda: is_terminal)
    make_pipeline(project, description="[red]a[/b]\x1b]0;x\x07")
    for command in (["pipelines"], ["show", "sales"], ["show", "sales/orders"]):
        assert r"[red]a[/b]\x1b]0;x\x07" in pipebeat(*command, color=True).stdout


def test_pipelines_and_schedules_are_switched_and_each_change_is_audited(pipebeat, project):
    pipeline = make_pipeline(project)
    make_schedule(pipeline, cron="@daily", name="nightly")
    hourly = make_schedule(pipeline, cron="@hourly")

    def list_statuses():
        return [row["status"] for row in parse_json(pipebeat("schedules", "--json"))]

    pipebeat("disable", "sales/orders")
    pipebeat("enable", f"sales/orders/{hourly.pk}")
    assert list_statuses() == ["Disabled", "Active"]
    pipebeat("pause", "sales/orders", "--for", "2h", "--reason", "Migration")
    assert "Migration" in pipebeat("show", "sales/orders").stdout
    pipebeat("resume", "sales/orders")
    pipebeat("archive", "sales/orders")
    assert parse_json(pipebeat("pipelines", "--json")) == []
    pipebeat("unarchive", "sales/orders")
    assert list_statuses() == ["Disabled", "Active"]
    assert "Daily at 00:00" in pipebeat("show", "sales/orders/nightly").stdout
    assert AuditEntry.objects.filter(via="cli").count() == 7


def test_delete_requires_confirmation(pipebeat, project):
    make_schedule(make_pipeline(project), cron="@daily", name="nightly")
    pipebeat("delete", "sales", input="n\n", exit_code=1)
    pipebeat("delete", "sales/orders/nightly", input="y\n")
    assert (Pipeline.objects.count(), Schedule.objects.count()) == (1, 0)
    pipebeat("delete", "sales", "--yes")
    assert parse_json(pipebeat("projects", "--json")) == []


def test_rolling_back_publishes_the_old_steps_as_a_new_version(pipebeat, project):
    make_pipeline(project)
    make_pipeline(project, retries=3)
    pipebeat("rollback", "sales/orders", 1)
    third_version, _, first_version = parse_json(pipebeat("versions", "sales/orders", "--json"))
    assert (third_version["number"], third_version["published"], third_version["definition"]) == (
        3,
        True,
        first_version["definition"],
    )
    assert "retries: 3" in pipebeat("versions", "sales/orders", 2).stdout


def test_a_watermark_is_set_and_reset(pipebeat, project):
    make_pipeline(project)
    assert parse_json(pipebeat("watermarks", "sales/orders", "--set", "orders=42", "--json")) == {"orders": "42"}
    assert parse_json(pipebeat("watermarks", "sales/orders", "--reset", "orders", "--json")) == {}


@pytest.mark.parametrize(
    "secret_arguments", [("--secret", "password"), ("--secret-stdin", "password"), ("--secret-env", "password=PW")]
)
def test_a_secret_is_stored_but_never_printed(pipebeat, project, secret_arguments):
    created = pipebeat(
        "connections", "set", "db", *DATABASE_ARGUMENTS, *secret_arguments, input="s3cret\n", env={"PW": "s3cret"}
    )
    pipebeat("connections", "set", "db", "port=5433")
    pipebeat("connections", "give", "db", "sales")
    stored_connection = StoredConnection.objects.get()
    assert (
        decrypt_connection(stored_connection).password.get_secret_value(),
        decrypt_connection(stored_connection).port,
    ) == ("s3cret", 5433)
    assert list(stored_connection.projects.all()) == [project]
    assert "s3cret" not in created.output + pipebeat("connections").output + pipebeat("connections", "--json").output


def test_a_new_project_is_created_granted_a_connection_and_shared(pipebeat, project, django_user_model):
    grant_arguments = "connections", "set", "db", *DATABASE_ARGUMENTS, "--project", "shop"
    assert "pipebeat projects create" in pipebeat(*grant_arguments, exit_code=3).output
    pipebeat("projects", "create", "shop", "--owner", project.owner.username)
    pipebeat(*grant_arguments)
    shop, colleague = StoredConnection.objects.get().projects.get(), django_user_model.objects.create_user("colleague")
    assert (shop.name, shop.owner) == ("shop", project.owner)
    pipebeat("share", "shop", "colleague", "Operator")
    assert [(member.user, member.get_role_display()) for member in shop.memberships.all()] == [(colleague, "Operator")]
    pipebeat("share", "shop", "colleague", "none")
    assert not shop.memberships.exists()


def test_a_secret_is_rejected_as_an_argument_or_for_a_non_secret_option(pipebeat):
    assert (
        "s3cret" not in pipebeat("connections", "set", "db", *DATABASE_ARGUMENTS, "password=s3cret", exit_code=2).output
    )
    pipebeat("connections", "set", "db", *DATABASE_ARGUMENTS, "--secret-stdin", "host", input="s3cret", exit_code=2)
    pipebeat("connections", "set", "db", *DATABASE_ARGUMENTS, "--secret-env", "password=NOT_SET", exit_code=2)
    assert not StoredConnection.objects.exists()


def test_a_connection_is_tested_and_deleted(pipebeat, tmp_path):
    pipebeat("connections", "set", "db", *DATABASE_ARGUMENTS[1:], f"host={tmp_path}")
    assert str(tmp_path) in pipebeat("connections", "test", "db", exit_code=1).stderr
    pipebeat("connections", "delete", "db", "--yes")
    assert not StoredConnection.objects.exists()


def test_a_pool_in_use_is_not_deleted(pipebeat, project):
    pipebeat("pools", "set", "db", 2)
    make_pipeline(project, pool="db")
    assert "used by sales/orders" in pipebeat("pools", "delete", "db", exit_code=1).stderr
    assert parse_json(pipebeat("pools", "--json")) == [{"name": "db", "size": 2, "in_use": 0}]


def test_workers_are_controlled_by_name(pipebeat):
    name = make_worker().name
    pipebeat("workers", "resize", name, 4)
    pipebeat("workers", "queues", name, "a, b")
    for command, state in (("drain", "draining"), ("resume", "active"), ("stop", "stopping")):
        pipebeat("workers", command, name)
        (worker,) = parse_json(pipebeat("workers", "--json"))["workers"]
        assert (worker["state"], worker["concurrency"], worker["queues"]) == (state, 4, ["a", "b"])
    assert name in pipebeat("workers").stdout


def test_status_lists_the_problems_that_block_runs(pipebeat, project):
    make_pipeline(project, queue="gpu")
    pipebeat("run", "sales/orders")
    pipebeat("maintenance", "on")
    output = pipebeat("status", exit_code=1).stdout
    for problem in ("No Beat", "No worker is running", "paused for maintenance", "queue gpu, which has 1 run."):
        assert problem in output
    assert parse_json(pipebeat("maintenance", "off", "--json")) == {"maintenance": False}


def test_help_lists_every_command(pipebeat):
    lines = pipebeat("--help").stdout.splitlines()
    assert set(COMMANDS) <= {line.split()[0] for line in lines if line.startswith("  ")}


@pytest.mark.parametrize("command", ["schedules", "schedules --json", "pipelines", "pipelines --json", "export sales"])
def test_the_query_count_is_independent_of_the_row_count(pipebeat, project, command):
    def add_pipeline_and_count_queries(name):
        pipeline = make_pipeline(project, name)
        make_schedule(pipeline, cron="0 6 * * *", jitter="5 minutes")
        make_schedule(pipeline, cron="0 7 * * *", wait_for="orders")
        make_schedule(pipeline, after="orders")
        with CaptureQueriesContext(connection) as queries:
            assert name in pipebeat(*command.split()).stdout
        return len(queries)

    make_pipeline(project)
    pipebeat("projects")  # The first command also records the secret key's fingerprint.
    assert add_pipeline_and_count_queries("first") == add_pipeline_and_count_queries("second")


def test_a_name_that_is_also_another_schedules_number_deletes_neither(pipebeat, project):
    unnamed = make_schedule(pipeline := make_pipeline(project), cron="@hourly")
    make_schedule(pipeline, cron="@daily", name=str(unnamed.pk))
    assert "Rename the first" in pipebeat("delete", f"sales/orders/{unnamed.pk}", "--yes", exit_code=2).stderr
    assert pipeline.schedules.count() == 2


def test_the_schedules_table_matches_the_json_output(pipebeat, project):
    make_schedule(make_pipeline(project), cron="0 6 * * *", name="early")
    report = make_pipeline(project, "report")
    make_schedule(report, after="orders", enabled=False)
    make_schedule(report, cron="0 7 * * *", wait_for="orders", timezone="Asia/Tokyo")
    lines, rows = pipebeat("schedules").stdout.splitlines()[1:], parse_json(pipebeat("schedules", "--json"))
    assert [row["status"] for row in rows] == ["Active", "Disabled", "Active"]
    for line, row in zip(lines, rows, strict=True):
        name = f"{row['pipeline']}/{row['name'] or row['id']}"
        assert re.split("  +", line)[:4] == [name, row["summary"], row["timezone"], row["status"]]
