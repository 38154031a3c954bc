import json
from importlib import import_module

import pytest
import yaml

from pipebeat.definitions.apply import apply_text
from pipebeat.definitions.export import export_project
from pipelines.models import Pipeline, PipelineState, PipelineVersion
from pipelines.services import state
from pipelines.services.versions import roll_back_pipeline
from pipelines.step_ids import parse_steps
from pipelines.steps.base import Step
from tests.support.factories import SYSTEM, make_pipeline
from tests.support.step_id_migration import run_step_id_migration

READ = {"type": "read_file", "path": "in.csv"}
SORT = {"type": "sort", "by": ["id"]}


def apply_steps(project, steps, **options):
    document = {"project": project.name, "pipelines": [{"name": "orders", "steps": steps}]}
    return apply_text(SYSTEM, json.dumps(document), **options)


def get_ids_by_version():
    definitions = PipelineVersion.objects.order_by("number").values_list("definition", flat=True)
    return [[step_id for step_id, _ in parse_steps(definition)] for definition in definitions]


@pytest.mark.parametrize("step_id", [{}, {"id": "foreign"}])
def test_a_file_that_differs_only_in_ids_creates_no_version(project, step_id):
    apply_steps(project, [READ, SORT])
    exported = export_project(SYSTEM, project)
    assert [[step["id"] for step in yaml.safe_load(exported)["pipelines"][0]["steps"]]] == get_ids_by_version()
    assert not apply_text(SYSTEM, exported).changes
    assert not apply_steps(project, [READ | step_id, SORT | step_id]).changes
    assert PipelineVersion.objects.count() == 1


def test_a_dry_run_shows_no_ids(project):
    apply_steps(project, [READ])
    [change] = apply_steps(project, [READ, SORT], dry_run=True).changes
    assert "sort" in change.diff
    assert "id:" not in change.diff


def test_a_roll_back_restores_the_id_of_a_removed_step(project):
    for steps in [READ, SORT], [READ], [READ, SORT | {"by": ["day"]}]:
        pipeline = make_pipeline(project, steps=steps)
    roll_back_pipeline(SYSTEM, pipeline, 1)
    first_ids, _, third_ids, fourth_ids = get_ids_by_version()
    assert first_ids == fourth_ids != third_ids


def test_a_file_matches_a_published_step_that_the_draft_removed(project):
    make_pipeline(project, steps=[READ, SORT])
    make_pipeline(project, steps=[READ], publish=False)
    apply_steps(project, [READ, SORT | {"name": "sorted"}])
    first_ids, _, third_ids = get_ids_by_version()
    assert first_ids == third_ids


def test_the_migration_assigns_consistent_ids_and_changes_no_state(project):
    history = [READ, SORT], [SORT, READ | {"name": "in"}], [READ | {"path": "new.csv"}], [READ, SORT]
    for steps in history:
        pipeline = make_pipeline(project, steps=steps)
    state.update_state(pipeline.pk, {"watermark:old": "5", "boundary:old": {"watermark": "5"}})
    state_rows = list(PipelineState.objects.order_by("pk").values())
    run_step_id_migration()
    [read_id, sort_id], *later_ids = get_ids_by_version()
    assert "" != read_id != sort_id
    assert later_ids == [[sort_id, read_id], [read_id], [read_id, sort_id]]
    assert list(PipelineState.objects.order_by("pk").values()) == state_rows
    assert not apply_steps(project, [READ, SORT]).changes


def test_a_plugin_with_a_step_id_option_is_rejected():
    class Flow(Step):
        step_id: str

    with pytest.raises(ValueError, match="step_id_option"):
        Flow(type="flow", step_id="value")


def test_the_migration_preserves_the_step_id_option_of_a_plugin():
    migration = import_module("pipelines.migrations.0002_step_ids")
    expected = {"type": "flow", "step_id_option": "value", "step_id": "s1"}
    assert migration.add_step_id({"type": "flow", "step_id": "value"}, "s1") == expected


def test_the_migration_preserves_the_id_option_of_a_plugin(project):
    make_pipeline(project, steps=[READ])
    PipelineVersion.objects.update(definition=json.dumps({"steps": [{"type": "sheet", "id": 7, "step_id": "s1"}]}))
    run_step_id_migration()
    [(step_id, options)] = parse_steps(Pipeline.objects.get().latest_version.definition)
    assert step_id
    assert options == {"type": "sheet", "id": 7}
