"""Factories that create objects through the service layer, and an in-process worker."""

import uuid

from executions.models import Node
from executions.worker.claim_loop import process_runs
from pipelines.access import Actor
from pipelines.definition import PipelineDefinition
from pipelines.services.versions import save_pipeline
from pipelines.validation import validate_model
from schedules.definition import ScheduleDefinition
from schedules.services.schedules import save_schedule

SYSTEM = Actor.system()


def make_python_step(function, **options):
    """Return the definition of a step that calls `function` in tests/system/steps.py."""
    return {"type": "python", "function": f"tests.system.steps:{function}", **options}


def make_pipeline(project, name="orders", steps=None, *, actor=SYSTEM, publish=True, watermarks=None, **options):
    definition = {"name": name, "steps": [make_python_step("record_call")] if steps is None else steps, **options}
    project.directory.mkdir(parents=True, exist_ok=True)
    return save_pipeline(
        actor, project, validate_model(PipelineDefinition, definition), publish=publish, watermarks=watermarks
    )


def make_schedule(pipeline, schedule=None, *, actor=SYSTEM, **options):
    return save_schedule(actor, pipeline, validate_model(ScheduleDefinition, options), schedule)


def make_worker(queues=("default",)):
    name = f"worker-{uuid.uuid4().hex[:6]}"
    return Node.objects.create(
        kind="worker", name=name, host="here", pid=1, version="0", queues=list(queues), concurrency=1, processes=1
    )


def execute_queued_runs(queues=("default",)):
    """Execute every claimable run in `queues`, in this process."""
    worker = make_worker(queues)
    process_runs(worker.pk, time_slice=60)
    worker.delete()
