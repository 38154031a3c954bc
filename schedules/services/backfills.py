"""Starting and cancelling backfills. Their runs have the lowest priority, and start in slot order."""

from django.db import connection, transaction

from executions.services import run_control
from executions.services.run_creation import create_runs
from pipelines.access import Actor, Role
from pipelines.errors import ConflictError
from pipelines.models import Pipeline
from pipelines.services import audit
from schedules.backfill_request import BackfillRequest
from schedules.models import Backfill, Schedule
from schedules.selectors.backfills import build_backfill_plan

BACKFILL_LOCK = 0x7062_0010


@transaction.atomic
def start_backfill(
    actor: Actor, pipeline: Pipeline, request: BackfillRequest, schedule: Schedule | None = None
) -> Backfill:
    """Raise `ConflictError` with the plan's summary if it has no runs, so a repeated request creates no duplicates."""
    pipeline = Pipeline.objects.select_related("project").get_for(actor, Role.OPERATOR, pk=pipeline.pk)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s, %s)", [BACKFILL_LOCK, pipeline.pk % 2**31])
    plan = build_backfill_plan(actor, pipeline, request, schedule)
    if not plan.runs:
        raise ConflictError(plan.summary)
    run_ids = [run.id for run in create_runs(plan.runs)]
    audit.record_action(actor, "backfilled", pipeline, pipeline.project_id, plan.summary)
    return Backfill.objects.create(
        pipeline=pipeline,
        first_slot=plan.runs[0].scheduled_for,
        last_slot=plan.runs[-1].scheduled_for,
        total=len(run_ids),
        first_run_id=min(run_ids),
        last_run_id=max(run_ids),
        started_by=actor.name,
    )


def cancel_backfill(actor: Actor, backfill: Backfill) -> int:
    """Cancel its queued and running runs, and return their number."""
    backfill = Backfill.objects.get_for(actor, Role.OPERATOR, pk=backfill.pk)
    return run_control.cancel_pipeline_runs(actor, backfill.pipeline, backfill.runs.filter_active())
