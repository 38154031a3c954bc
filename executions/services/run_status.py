"""All status transitions of queued and claimed runs. Call these inside a transaction, unless documented otherwise."""

import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Case, OuterRef, Q, QuerySet, Subquery, TextField, Value, When
from django.db.models.functions import Now
from pydantic import ValidationError

from executions import sql
from executions.broker import notify_workers_on_commit
from executions.database import as_json, execute_query, format_time, get_database_time
from executions.models import Run, Status
from executions.models.fields import ReasonField
from executions.reasons import Reason, ReasonCode
from executions.retry_policy import AssumedOutcome, AttemptResult, RetryDecision, decide_retry
from executions.services.claims import Claim, get_checkpoint_directory
from executions.signals import run_finished, runs_skipped
from pipelines.definition import PipelineSpec
from pipelines.models import Pipeline

NO_RECORDS: Mapping[str, Any] = {"steps": None, "log": "", "log_offset": 0}
WAITING_FOR_WORKER = Reason(ReasonCode.WAITING_FOR_WORKER)


@dataclass(slots=True)
class FinishedRun:
    """The payload of the `run_finished` signal."""

    claim: Claim
    status: str
    reason: Reason
    failed_step: str
    finished_at: datetime
    has_success_listeners: bool  # see Pipeline.has_success_listeners
    was_failing: bool  # the pipeline's previous run failed


class SkippedRun(NamedTuple):
    id: int
    pipeline_id: int
    schedule_id: int | None
    cause: str


def _build_finish_parameters(
    claim: Claim, result: AttemptResult, records: Mapping[str, Any]
) -> tuple[RetryDecision, dict[str, Any]]:
    """Return the retry decision for an attempt, and the parameters of the statement that finishes it."""
    try:
        chain = claim.spec
    except ValidationError:
        chain = PipelineSpec()  # a step type is not installed here, so nothing ran
    decision = decide_retry(chain, claim.progress, result)
    return decision, {
        **records,
        "id": claim.id,
        "number": claim.number,
        "fencing_token": claim.fencing_token,
        "status": decision.status,
        "reason": decision.reason.to_json(),
        "failed_step": decision.failed_step,
        "delay_seconds": decision.delay,
        "progress": decision.progress and as_json(decision.progress),
        "attempt_decrement": int(result.status == "deferred"),
        "attempt_status": result.status,
        "attempt_reason": result.reason.to_json(),
    }


def finish_attempt(claim: Claim, result: AttemptResult, records: Mapping[str, Any] = NO_RECORDS) -> bool:
    """Record the attempt's `result`. Return False, with nothing changed, if it had already finished."""
    decision, values = _build_finish_parameters(claim, result, records)
    if not (rows := execute_query(sql.FINISH_ATTEMPT, values)):
        return False
    status, reason, finished_at, has_success_listeners, was_failing, has_backlog = rows[0]
    if has_backlog:
        unblock_next_runs([claim.pipeline_id])
    if status == "queued":
        sync_queue_settings(Run.objects.filter(pk=claim.id))
        notify_workers_on_commit({} if decision.delay else {claim.id: claim.queue})
        return True
    if status == "succeeded":
        _commit_results(claim, result)
    if status != "cancelled" and not claim.is_test and was_failing != (status == "failed"):
        has_success_listeners = True
        Pipeline.objects.filter(pk=claim.pipeline_id).update(failing=not was_failing, has_success_listeners=True)
    run = FinishedRun(
        claim, status, Reason.from_json(reason), decision.failed_step, finished_at, has_success_listeners, was_failing
    )
    run_finished.send(Run, run=run)
    return True


def succeed_and_claim(
    claim: Claim, result: AttemptResult, records: Mapping[str, Any], claim_parameters: Mapping[str, Any]
) -> tuple[bool, Claim | None]:
    """Finish a successful attempt and claim the next run, in one statement that needs no transaction.

    Return False, with nothing changed, unless `result` is a success that needs no follow-up work.
    """
    if result.status != "succeeded" or result.state or _has_checkpoint(claim, result):
        return False, None
    if claim.pool or claim.has_success_listeners or claim.is_backfill:
        return False, None
    _, values = _build_finish_parameters(claim, result, records)
    if not (rows := execute_query(sql.SUCCEED_AND_CLAIM, {**values, **claim_parameters})):
        return False, None
    finished_at, *claim_columns = rows[0]
    run = FinishedRun(
        claim, "succeeded", result.reason, "", finished_at, has_success_listeners=False, was_failing=False
    )
    # Both changes are committed, so a receiver that raises must not cause the caller to lose its new claim.
    run_finished.send_robust(Run, run=run)
    return True, Claim(*claim_columns) if claim_columns[0] else None


def _has_checkpoint(claim: Claim, result: AttemptResult) -> bool:
    return bool(claim.progress_json or (result.committed_checkpoint and result.committed_checkpoint.tables_directory))


def _commit_results(claim: Claim, result: AttemptResult) -> None:
    if result.state:
        execute_query(sql.STORE_STATE, {"pipeline_id": claim.pipeline_id, "entries": as_json(result.state)})
    if _has_checkpoint(claim, result):
        transaction.on_commit(lambda: shutil.rmtree(get_checkpoint_directory(claim.id), ignore_errors=True))


def skip_runs(ids: Iterable[int], cause: str, reason: Reason) -> list[SkippedRun]:
    """Skip the runs among `ids` that have not started."""
    if not (ids := list(ids)):
        return []
    skipped: list[SkippedRun] = execute_query(sql.SKIP_RUNS, {"ids": ids, "cause": cause, "reason": reason.to_json()})
    if skipped:
        unblock_next_runs({run.pipeline_id for run in skipped})
        runs_skipped.send(Run, runs=skipped)
    return skipped


def cancel_runs(runs: QuerySet[Run], cancelled_by: str) -> int:
    """Cancel queued runs at once, and mark running ones for their workers to stop. Return the number of both."""
    pipeline_ids = set(runs.values_list("pipeline_id", flat=True).distinct())
    is_queued = Q(status=Status.QUEUED)
    reason = Value(Reason(ReasonCode.CANCELLED, {"cancelled_by": cancelled_by}), ReasonField())
    # One statement, so that a run which moves concurrently between queued and running is not missed.
    run_count = runs.filter(is_queued | Q(status=Status.RUNNING)).update(
        cancelled_by=cancelled_by,
        status=Case(When(is_queued, then=Value(Status.CANCELLED.value)), default="status", output_field=TextField()),
        reason=Case(When(is_queued, then=reason), default="reason", output_field=ReasonField()),
        finished_at=Case(When(is_queued, then=Now()), default="finished_at"),
    )
    unblock_next_runs(pipeline_ids)
    return run_count


def requeue_run(run: Run, assume: AssumedOutcome | None = None, is_forced: bool = False) -> None:
    """Give a failed or cancelled run more attempts, from its checkpoint."""
    progress = {name: run.progress[name] for name in ("resume_checkpoint", "committed_checkpoint") if run.progress}
    progress |= {"resumed_at": format_time(get_database_time()), "assume": assume, "is_forced": is_forced}
    run.status, run.reason, run.progress = Status.QUEUED, WAITING_FOR_WORKER, progress
    run.failed_step = run.cancelled_by = ""
    run.finished_at, run.expires_at, run.not_before = None, None, Now()
    run.is_waiting_for_upstream = run.is_blocked_by_backlog = run.is_held = False
    run.save()
    sync_queue_settings(Run.objects.filter(pk=run.pk))
    notify_workers_on_commit({run.pk: run.pipeline.queue})


def sync_queue_settings(queued_runs: QuerySet[Run]) -> None:
    """Copy each pipeline's current queue, pool and priority to its queued runs. The previous ones may be unserved."""
    pipeline = Pipeline.objects.filter(pk=OuterRef("pipeline_id")).order_by()
    penalty = Case(When(is_backfill=True, then=sql.BACKFILL_PENALTY), default=0)
    current_values = {
        "queue": Subquery(pipeline.values("queue")),
        "pool": Subquery(pipeline.values("pool")),
        "priority": Subquery(pipeline.values("priority")) - penalty,
    }
    queued_runs.exclude(**current_values).update(**current_values)


def release_waiting_runs(runs: Collection[Run], expires_at: datetime | None) -> None:
    """Allow runs that waited for upstreams to be claimed."""
    changes = {
        "is_waiting_for_upstream": False,
        "reason": WAITING_FOR_WORKER,
        "expires_at": expires_at,
        "not_before": Now(),
    }
    if Run.objects.filter_unstarted().filter(pk__in=[run.pk for run in runs]).update(**changes):
        notify_workers_on_commit({run.pk: run.queue for run in runs})


def unblock_next_runs(pipeline_ids: Collection[int]) -> None:
    """Unblock the head of each pipeline's backlog, unless a due run of at least its priority is unblocked."""
    if pipeline_ids:
        notify_workers_on_commit(dict(execute_query(sql.UNBLOCK_NEXT_RUNS, {"pipeline_ids": list(pipeline_ids)})))
