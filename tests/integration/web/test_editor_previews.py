import json
from datetime import timedelta

import pytest
from click.testing import CliRunner
from django.utils import timezone
from executions.worker.preview_requests import process_preview

from executions.models import Preview
from executions.services import previews
from pipebeat.cli import main
from pipelines.definition import PipelineDefinition
from pipelines.errors import InvalidInputError, NotFoundError, UnavailableError
from pipelines.models import PipelineState
from pipelines.services.connections import save_connection
from pipelines.validation import validate_model
from tests.support.factories import SYSTEM, make_pipeline, make_worker
from tests.support.servers.databases import create_sqlite_database

STEPS = [
    {"type": "read_file", "path": "orders.csv", "only_new": True, "name": "raw"},
    {"type": "filter", "where": "id >= ${params.least}"},
    {"type": "write_file", "path": "out.csv"},
]
PARAMS = {"least": {"type": "integer", "default": 2}}


def defined(steps=STEPS):
    return validate_model(PipelineDefinition, {"name": "orders", "steps": steps, "params": PARAMS})


@pytest.fixture(autouse=True)
def orders(project):
    (project.directory / "orders.csv").write_text("id,city\n1,Oslo\n2,\n3,Rome\n")


def made(actor, project, *arguments, **options):
    make_worker()
    preview = previews.request_preview(actor, project, *arguments, **options)
    assert previews.poll_preview(actor, preview.pk) is None
    process_preview(preview.pk)
    return previews.poll_preview(actor, preview.pk)


def test_a_preview_writes_and_remembers_nothing(owner, project):
    make_pipeline(project, steps=STEPS, params=PARAMS)
    result = made(owner, project, defined())
    assert (result.rows, result.sample) == (2, [["2", None], ["3", "Rome"]])
    assert "write and send nothing" in result.notes[0]
    assert [path.name for path in project.directory.iterdir()] == ["orders.csv"]
    assert not PipelineState.objects.exists()


def test_a_failing_step_is_named_with_the_columns_that_it_was_given(owner, project):
    result = made(owner, project, defined([STEPS[0], {"type": "sort", "by": ["town"]}]))
    assert result.error.startswith("Step 2 (sort) failed: There is no column 'town'")
    assert (result.failed_step, result.input_columns) == (1, ["id", "city"])


def test_a_connections_secret_is_masked_in_the_rows(owner, project, services):
    from tests.support.servers.databases import create_postgresql_database

    with create_postgresql_database(services) as database:
        save_connection(SYSTEM, "shop", "postgresql", database.options | {"password": "hunter2"}, [project])
        step = {"type": "read_database", "connection": "shop", "query": "SELECT 'is hunter2' AS hunter2"}
        result = made(owner, project, defined([step]))
    assert (result.columns[0][0], result.sample) == ("***", [["is ***"]])


def test_a_preview_reaches_only_its_projects_connections(owner, non_member, project, tmp_path):
    save_connection(SYSTEM, "shop", "sqlite", create_sqlite_database(tmp_path / "shop.db").options, [])
    result = made(owner, project, defined([{"type": "read_database", "connection": "shop", "table": "t"}]))
    assert "has no connection 'shop'" in result.error
    with pytest.raises(NotFoundError):
        previews.poll_preview(non_member, Preview.objects.get().pk)


def test_it_says_when_no_worker_is_alive_or_free(owner, project):
    with pytest.raises(UnavailableError, match="No worker is running"):
        previews.request_preview(owner, project, defined())
    make_worker()
    preview = previews.request_preview(owner, project, defined())
    Preview.objects.update(created_at=timezone.now() - timedelta(minutes=1))
    assert "Every worker is busy" in previews.poll_preview(owner, preview.pk).error
    process_preview(preview.pk)
    assert Preview.objects.get().started_at is None


def test_a_new_preview_replaces_a_waiting_one_and_clears_old_ones(owner, project):
    make_worker()
    old, waiting = (previews.request_preview(owner, project, defined()) for _ in range(2))
    Preview.objects.filter(pk=old.pk).update(created_at=timezone.now() - timedelta(hours=1))
    newest = previews.request_preview(owner, project, defined())
    assert dict(Preview.objects.values_list("pk", "state")) == {waiting.pk: "done", newest.pk: "waiting"}


@pytest.mark.parametrize("options", [{"step": 0}, {"step": "nope"}, {"rows": 0}, {"params": {"least": "x"}}])
def test_a_bad_request_is_refused_before_any_worker_is_asked(owner, project, options):
    with pytest.raises(InvalidInputError):
        previews.request_preview(owner, project, defined(), **options)


def test_the_command_shows_the_table_after_a_step_of_a_saved_pipeline_or_a_file(project, tmp_path, monkeypatch):
    monkeypatch.setattr("pipebeat.cli.preview.connect_to_database", lambda: SYSTEM)
    make_pipeline(project, steps=STEPS, params=PARAMS)

    def command(*arguments):
        return CliRunner().invoke(main, ["preview", *map(str, arguments)])

    shown = command("sales/orders", "--step", "RAW", "--rows", 1)
    assert shown.exit_code == 0, shown.output
    lines = shown.stdout.splitlines()
    assert (lines[0].split(), lines[3].split(), lines[4]) == (["id", "city"], ["1", "Oslo"], "1 of 3 rows")
    assert json.loads(command("sales/orders", "--param", "least=3", "--json").stdout)["sample"] == [["3", "Rome"]]
    assert command("sales/orders", "--step", 9).exit_code == 2
    file = tmp_path / "pipebeat.yaml"
    file.write_text("project: unsaved\npipelines: [{name: one, steps: [{type: sql, query: SELECT 7 AS n}]}]")
    assert json.loads(command("unsaved/one", "--file", file, "--json").stdout)["sample"] == [["7"]]
    assert not Preview.objects.exists()
