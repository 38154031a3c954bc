"""Signal receivers that apply pipeline changes to queued runs."""

from collections.abc import Sequence

from django.dispatch import receiver

from executions.models import Run, SkipReason, Status
from executions.reasons import Reason, ReasonCode
from executions.services import run_status
from pipelines.errors import ConflictError
from pipelines.models import Pipeline
from pipelines.signals import pipeline_changed, pipeline_removing


@receiver(pipeline_changed)
def sync_queued_runs(pipelines: Sequence[Pipeline], **_: object) -> None:
    ids = [pipeline.pk for pipeline in pipelines]
    run_status.sync_queue_settings(Run.objects.filter(status=Status.QUEUED, pipeline__in=ids))


@receiver(pipeline_removing)
def skip_unstarted_runs(pipelines: Sequence[Pipeline], deleting: bool, **_: object) -> None:
    runs = Run.objects.filter(pipeline__in=[pipeline.pk for pipeline in pipelines])
    run_status.skip_runs(
        runs.filter_unstarted().values_list("pk", flat=True), SkipReason.ARCHIVED, Reason(ReasonCode.PIPELINE_ARCHIVED)
    )
    if deleting and (running_run := runs.filter(status=Status.RUNNING).first()):
        raise ConflictError(
            f"{running_run} of {running_run.pipeline} is still running. Cancel it or let it finish first."
        )
