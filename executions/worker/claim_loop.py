"""What a pool process does when it is woken: claim a run, run it, and take the next, for a short slice of time."""

import logging
import time
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.db import IntegrityError, transaction
from psycopg.errors import UniqueViolation

from executions import locks
from executions.broker import collect_ready_runs, notify_workers
from executions.database import TRANSIENT_DATABASE_ERRORS, retry_on_database_error
from executions.log_context import current_run_id
from executions.reasons import Reason, ReasonCode
from executions.retry_policy import AttemptResult
from executions.services import claims, run_status
from executions.services.claims import Claim
from executions.worker.background_threads import companion
from executions.worker.recorder import Journal, Lost
from executions.worker.task_runner import ChainRun, explain

# After this long the process goes back to Celery, which may have a chore for it or want to stop it.
SLICE_SECONDS = 1.0
LOOK_SECONDS = 0.0005
LOCK_PAUSES = (0.001, 0.004, 0.015, 0.05, 0)
RACES = ("one_running_per_pipeline", "one_run_per_pool_place")

logger = logging.getLogger(__name__)

Ended = tuple[Claim, AttemptResult, Mapping[str, Any]]


def process_runs(node: UUID, seconds: float = SLICE_SECONDS, patience: float = 0) -> None:
    began = time.monotonic()
    claim, claimed_at = _turn(node, None, take=True)
    while not claim and time.monotonic() < began + patience:
        time.sleep(LOOK_SECONDS)
        claim, claimed_at = _turn(node, None, take=True)
    ran = None
    while claim:
        current_run_id.set(claim.id)
        ended, ran = _attempt(claim, claimed_at, ran), claim
        take = time.monotonic() < began + seconds
        try:
            claim, claimed_at = _turn(node, ended, take=take)
        except Exception as error:
            logger.exception("The result of run %s could not be recorded.", ran.id)
            failure = AttemptResult(
                "failed", Reason(ReasonCode.RESULT_NOT_RECORDED, {"message": explain(error)[:1000]})
            )
            failure.floor = ended[1].floor if ended else None
            claim, claimed_at = _turn(node, (ran, failure, run_status.NO_RECORDS), take=take)
    current_run_id.set(None)
    if ran:
        locks.exchange_locks(release=ran)
        if not take:
            notify_workers({ran.queue: 1})


def _lock(claim: Claim, previous: Claim | None) -> bool:
    """A lock is freed just after its run's end is committed, so the pipeline's next run may have to wait a moment."""
    for pause in LOCK_PAUSES:
        if locks.exchange_locks(release=previous, acquire=claim):
            return True
        time.sleep(pause)
    return False


def _attempt(claim: Claim, claimed_at: float, previous: Claim | None) -> Ended | None:
    """None if the run was taken from this process meanwhile."""
    if not _lock(claim, previous):
        wait = AttemptResult("deferred", Reason(ReasonCode.PIPELINE_LOCKED), delay=0.5)
        return claim, wait, run_status.NO_RECORDS
    journal = companion.journal = Journal(claim, claimed_at)
    try:
        outcome = ChainRun(journal).run()
    except Lost:
        logger.warning("Run %s was given to another worker, so it stops here.", claim.id)
        return None
    finally:
        companion.let_go(journal)
    return claim, outcome, journal.records()


def _turn(node: UUID, ended: Ended | None, *, take: bool) -> tuple[Claim | None, float]:
    """Record one attempt's end and claim the next run, in one commit. Returns the claim and when it was asked for."""
    fencing_token = claims.generate_fencing_token()
    unsure = False

    def once() -> Claim | None:
        if not (ended or unsure):
            return claims.claim_next_run(node, fencing_token) if take else None
        if ended and take and not unsure:
            done, following = run_status.succeed_and_claim(*ended, claims.build_claim_parameters(node, fencing_token))
            if done:
                return following
        with collect_ready_runs() as ready, transaction.atomic():
            if ended:
                run_status.finish_attempt(*ended)
            # A commit may have gone through though its answer was lost.
            mine = claims.lock_attempt(fencing_token) if unsure else None
            following = mine or (claims.claim_next_run(node, fencing_token) if take else None)
            # Its message is still needed if the end has freed another run, such as one that waited for the pool.
            if following and following.id in ready and not claims.has_claimable_run(node):
                del ready[following.id]
            return following

    def commit() -> tuple[Claim | None, float]:
        nonlocal unsure
        while True:
            asked_at = time.monotonic()
            try:
                return once(), asked_at
            except IntegrityError as error:
                if not (isinstance(cause := error.__cause__, UniqueViolation) and cause.diag.constraint_name in RACES):
                    raise
            except TRANSIENT_DATABASE_ERRORS:
                unsure = True
                raise

    return retry_on_database_error(commit)
