"""Recovery that needs neither Redis nor an idle worker: aborts attempts of other processes, and repairs the queue."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable

from django.db import transaction

from executions import sql
from executions.database import TRANSIENT_DATABASE_ERRORS, execute_query
from executions.models import Node, Run, SkipReason, Status
from executions.models.nodes import get_lease_duration
from executions.reasons import Reason, ReasonCode
from executions.retry_policy import AttemptResult, FinalAttemptStatus
from executions.services import run_status
from executions.services.claims import Claim, lock_attempt
from pipelines.models import Pool

logger = logging.getLogger(__name__)


def find_current_step_index(claim: Claim) -> int | None:
    """Infer the current step from the stored step records. None if the version is invalid here or has no steps."""
    try:
        step_ids = [step.step_id for step in claim.spec.steps]
    except ValueError:
        return None
    if not step_ids:
        return None
    if not (records := claim.step_records):
        return claim.progress.resume_checkpoint.get_step_index(step_ids)
    index = step_ids.index(records[-1]["step_id"])
    return min(index + 1, len(step_ids) - 1) if records[-1]["status"] in ("succeeded", "skipped") else index


def abort_attempt(
    fencing_token: int, status: FinalAttemptStatus, stop_process: Callable[[Claim], Reason | None]
) -> None:
    """Finish an attempt of another process with `status`.

    `stop_process` is called while the attempt is locked. It returns the reason, or None to leave the attempt running.
    """
    try:
        with transaction.atomic():
            if (claim := lock_attempt(fencing_token)) is None or (reason := stop_process(claim)) is None:
                return
            index = find_current_step_index(claim)
            step_id = None if index is None else claim.spec.steps[index].step_id
            run_status.finish_attempt(claim, AttemptResult(status, reason, step_id))
    except TRANSIENT_DATABASE_ERRORS:
        raise
    except Exception:
        logger.exception("Cannot abort the attempt with fencing token %s. Continuing with the others.", fencing_token)
        return
    shutil.rmtree(claim.scratch_directory, ignore_errors=True)


def recover_expired_attempts() -> None:
    """Abort the attempts whose worker's lease has expired. Their Redis locks remain, as a step may still be running."""
    for fencing_token, worker in execute_query(sql.LIST_EXPIRED_ATTEMPTS, {"lease": get_lease_duration()}):
        reason = Reason(ReasonCode.WORKER_LOST, {"worker": worker})
        abort_attempt(fencing_token, "lost", lambda _, reason=reason: reason)  # type: ignore[misc]


def clean_up_queue() -> None:
    """Skip expired runs, and unblock each backlog whose first run left the queue while the rest was being inserted."""
    if expired := execute_query(sql.LIST_EXPIRED_RUNS):
        with transaction.atomic():
            reason = Reason(ReasonCode.TOLERANCE_EXCEEDED)
            run_status.skip_runs(
                (run.id for run in expired if not run.is_waiting_for_upstream), SkipReason.TOO_LATE, reason
            )
            skip_runs_waiting_for_upstream([run.id for run in expired if run.is_waiting_for_upstream])
    run_status.unblock_next_runs([row.id for row in execute_query(sql.LIST_BACKLOGGED_PIPELINES)])


def move_misrouted_runs() -> None:
    """Repair runs that were queued concurrently with a pipeline change, into a queue or pool that no worker serves."""
    pools = ["", *Pool.objects.filter(size__gt=0).values_list("name", flat=True)]
    ready_runs = Run.objects.filter(status=Status.QUEUED, is_blocked_by_backlog=False, is_waiting_for_upstream=False)
    run_status.sync_queue_settings(ready_runs.exclude(queue__in=Node.objects.get_served_queues(), pool__in=pools))


def skip_runs_waiting_for_upstream(run_ids: list[int]) -> None:
    """Skip those of `run_ids` that wait for upstreams. The skip reason names the upstreams that were missing."""
    if not run_ids:
        return
    ids_by_reason = defaultdict(list)
    for run_id, reason in Run.objects.filter(pk__in=run_ids, is_waiting_for_upstream=True).values_list("pk", "reason"):
        ids_by_reason[reason].append(run_id)
    for reason, group in ids_by_reason.items():
        run_status.skip_runs(group, SkipReason.UPSTREAM, Reason(ReasonCode.UPSTREAM_TIMEOUT, reason.arguments))
