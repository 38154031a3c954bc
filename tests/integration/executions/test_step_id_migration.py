"""The migration from step indexes to step ids, on rows in the released format."""

import json
from importlib import import_module
from types import SimpleNamespace
from uuid import uuid4

import pytest
from django.db import connection
from django.utils import timezone

from executions.models import Run
from tests.support.factories import make_pipeline

migration = import_module("executions.migrations.0006_step_ids_in_records")

STEPS = [
    {"type": "sql", "query": "SELECT '\0'", "id": "query"},
    {"type": "not_installed", "id": "an option of the plug-in", "step_id": "plugin"},
    {"type": "limit", "rows": 1, "id": "limit"},
]
RELEASED_CHECKPOINT = {"step": 1, "tables": "77-1", "state": {"key": {"value": None}}, "basis": "digest"}
RELEASED_START = {"step": 0, "tables": "", "state": {}, "basis": ""}
CHECKPOINT = {
    "step_id": "plugin",
    "tables_directory": "77-1",
    "staged_state": {"key": {"value": None}},
    "state_digest": "digest",
}
START = {"step_id": "query", "tables_directory": "", "staged_state": {}, "state_digest": ""}


@pytest.fixture
def create_run(project):
    pipeline = make_pipeline(project)
    pipeline.versions.update(definition=json.dumps({"steps": STEPS}))
    now = timezone.now()
    fields = {"pipeline": pipeline, "version": pipeline.versions.get(), "scheduled_for": now, "date": now.date()}
    return lambda progress=None: Run.objects.create(**fields, progress=progress)


def run_migration():
    migration.convert_step_indexes(None, SimpleNamespace(connection=connection))


def test_step_records_and_committed_checkpoints_get_step_ids(create_run):
    run = create_run()
    records = [{"index": 1, "status": "succeeded", "sample": [[None]]}, {"index": 2, "status": "failed"}]
    cases = [(records, RELEASED_CHECKPOINT), (records[1:], None), ([], RELEASED_CHECKPOINT), ([], None)]
    for index, (steps, checkpoint) in enumerate(cases):
        fields = {"fencing_token": 1, "node": uuid4(), "pid": 1}
        run.attempts.create(number=index + 1, steps=steps, committed_checkpoint=checkpoint, **fields)
    run_migration()
    expected = [
        {"step_id": "plugin", "status": "succeeded", "sample": [[None]]},
        {"step_id": "limit", "status": "failed"},
    ]
    assert list(run.attempts.order_by("number").values_list("steps", "committed_checkpoint")) == [
        (expected, CHECKPOINT),
        (expected[1:], None),
        ([], CHECKPOINT),
        ([], None),
    ]


def test_run_progress_gets_step_ids_and_keeps_its_counters(create_run):
    checkpoints = {"start": RELEASED_CHECKPOINT, "floor": RELEASED_START}
    create_run(checkpoints | {"retries": 1, "retried_step": 2, "step_retries": 3, "losses": 2})
    create_run(checkpoints | {"retries": 0, "retried_step": -1, "step_retries": 0, "losses": 0})
    create_run(checkpoints)  # resuming a run removes the counters
    create_run()
    run_migration()
    converted = {"resume_checkpoint": CHECKPOINT, "committed_checkpoint": START}
    retried = {"retry_count": 1, "retried_step_id": "limit", "step_retry_count": 3, "lost_attempt_count": 2}
    not_retried = {"retry_count": 0, "retried_step_id": None, "step_retry_count": 0, "lost_attempt_count": 0}
    expected = [converted | retried, converted | not_retried, converted | not_retried, None]
    assert list(Run.objects.order_by("pk").values_list("progress", flat=True)) == expected
