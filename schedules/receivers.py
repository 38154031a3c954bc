"""Connects schedules to the signals of pipelines and runs."""

from collections.abc import Sequence
from datetime import datetime

from django.dispatch import receiver

from executions.models import SkipReason, Status
from executions.services.run_status import FinishedRun, SkippedRun
from executions.signals import run_finished, runs_skipped
from pipelines.access import Actor
from pipelines.models import Pipeline
from pipelines.signals import pipeline_changed, pipeline_removing
from schedules.dependencies.triggers import start_dependents
from schedules.models import Schedule
from schedules.services import pipeline_removal, transitions
from schedules.signals import schedule_failed_or_recovered, slots_skipped, upstream_failed
from schedules.slots import skip_compaction


@receiver(run_finished)
def handle_run_finished(run: FinishedRun, **_: object) -> None:
    if not run.has_success_listeners or run.claim.is_test or run.status == Status.CANCELLED:
        return
    has_failed = run.status == Status.FAILED
    if run.claim.schedule_id and not run.claim.is_backfill:
        has_changed = transitions.set_failing(run.claim.schedule_id, has_failed)
        if has_failed or has_changed:
            schedule_failed_or_recovered.send(Schedule, run=run)
    if run.claim.triggers_dependents:
        start_dependents(run)
    if has_failed and not run.claim.is_backfill:
        upstream_failed.send(Schedule, run=run)


@receiver(runs_skipped)
def handle_runs_skipped(runs: Sequence[SkippedRun], **_: object) -> None:
    slots_skipped.send(Schedule, runs=runs)
    schedule_ids = {run.schedule_id for run in runs if run.schedule_id and run.cause == SkipReason.TOO_LATE}
    skip_compaction.lock_and_compact_skipped_runs(schedule_ids)


@receiver(pipeline_changed)
def handle_pipeline_changed(pipelines: Sequence[Pipeline], paused_until: datetime | None = None, **_: object) -> None:
    schedules = Schedule.objects.filter(pipeline__in=[pipeline.pk for pipeline in pipelines])
    transitions.sync_activation(transitions.lock_schedules(schedules), paused_until)


@receiver(pipeline_removing)
def handle_pipeline_removing(
    actor: Actor, pipelines: Sequence[Pipeline], force: bool, deleting: bool, **_: object
) -> None:
    if not force:
        pipeline_removal.require_no_dependents(actor, pipelines)
    if deleting:
        pipeline_removal.prepare_pipeline_deletion(pipelines)
