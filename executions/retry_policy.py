"""Decides whether a run finishes after an attempt or gets another one, when, and from which checkpoint. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal

from executions.reasons import NO_REASON, Reason, ReasonCode
from pipelines.definition import PipelineSpec
from pipelines.steps.base import Step

MAX_LOST_ATTEMPTS = 3
MAX_BACKOFF = timedelta(hours=1)

FinalAttemptStatus = Literal["succeeded", "failed", "cancelled", "lost", "deferred"]
AssumedOutcome = Literal["done", "not_done"]


@dataclass(frozen=True)
class StateEntry:
    """A staged value of the pipeline's state. Times are ISO text in UTC, from the database's clock."""

    value: Any
    step_id: str  # of the step that staged it
    read_at: str  # when that step read the stored value. Of two values of a key, the one read later wins.
    base_read_at: str  # the `read_at` of that stored value; empty if there was none


@dataclass(frozen=True)
class Checkpoint:
    """The input of a step, from which an attempt can resume. The field names are stored JSON keys."""

    step_id: str | None = None  # the step that runs next; None is the start of the pipeline
    tables_directory: str = ""  # relative to the run's checkpoint directory; empty if there are no tables
    staged_entries: dict[str, StateEntry] = field(default_factory=dict)  # of earlier steps, by state key

    def get_step_index(self, step_ids: Sequence[str]) -> int:
        """Return the index of the step that runs next. `step_ids` are those of the run's version."""
        return 0 if self.step_id is None else step_ids.index(self.step_id)


@dataclass(frozen=True)
class RunProgress:
    """The state that a run passes from one attempt to the next. The field names are the keys of `Run.progress`."""

    resume_checkpoint: Checkpoint = Checkpoint()  # where the next attempt starts
    committed_checkpoint: Checkpoint = Checkpoint()  # the earliest start: the step before it is not safe to repeat
    retry_count: int = 0
    retried_step_id: str | None = None
    step_retry_count: int = 0  # of step `retried_step_id`
    lost_attempt_count: int = 0
    resumed_at: str = ""  # when a user last resumed the run
    assume: AssumedOutcome | None = None  # that user's answer about an effect whose outcome is unknown
    is_forced: bool = False  # that user let it overwrite the output of newer runs

    @property
    def forced_at(self) -> str:
        return self.resumed_at if self.is_forced else ""

    def advance_to(self, committed: Checkpoint, step_ids: Sequence[str]) -> "RunProgress":
        """Return the progress with `committed` as its committed checkpoint. Neither checkpoint moves backwards."""
        index = committed.get_step_index(step_ids)
        if index <= self.committed_checkpoint.get_step_index(step_ids):
            return self
        resume = self.resume_checkpoint if self.resume_checkpoint.get_step_index(step_ids) > index else committed
        return replace(self, committed_checkpoint=committed, resume_checkpoint=resume)


@dataclass(slots=True)
class AttemptResult:
    status: FinalAttemptStatus
    reason: Reason = NO_REASON
    step_id: str | None = None  # the step that failed, was deferred or was interrupted
    resume_checkpoint: Checkpoint | None = None  # the input of that step, if it could be saved
    committed_checkpoint: Checkpoint | None = None
    delay: float | None = None  # of a deferral, in seconds
    state: dict[str, StateEntry] | None = None  # pipeline state to commit with a success


@dataclass(slots=True)
class RetryDecision:
    status: str  # of the run
    reason: Reason = NO_REASON
    progress: RunProgress | None = None
    delay: float | None = None  # before the next attempt, in seconds
    failed_step: str = ""  # a title, for display


def get_step_title(step: Step) -> str:
    return step.name or step.type


def decide_retry(spec: PipelineSpec, progress: RunProgress, result: AttemptResult) -> RetryDecision:
    if result.status == "succeeded":
        return RetryDecision("succeeded", result.reason)
    steps_by_id = {step.step_id: step for step in spec.steps}
    if result.committed_checkpoint:
        progress = progress.advance_to(result.committed_checkpoint, list(steps_by_id))
    if result.resume_checkpoint:
        progress = replace(progress, resume_checkpoint=result.resume_checkpoint)
    if result.status == "deferred":
        return RetryDecision("queued", result.reason, progress, result.delay)
    if result.status == "cancelled":
        return RetryDecision("cancelled", result.reason, progress)
    step = None if result.step_id is None else steps_by_id[result.step_id]
    if result.status == "lost":
        decision = _decide_after_loss(spec, progress, result.reason)
    else:
        decision = _decide_after_failure(spec, progress, result.reason, step)
    if decision.status == "failed" and step:
        decision.failed_step = get_step_title(step)
    return decision


def _decide_after_loss(spec: PipelineSpec, progress: RunProgress, reason: Reason) -> RetryDecision:
    progress = replace(progress, lost_attempt_count=progress.lost_attempt_count + 1)
    if not (spec.retries or all(step.safe_to_repeat or step.records_effect for step in spec.steps)):
        return RetryDecision("failed", Reason(ReasonCode.NOT_SAFE_TO_REPEAT, cause=reason), progress)
    if progress.lost_attempt_count >= MAX_LOST_ATTEMPTS:
        arguments = {"loss_count": MAX_LOST_ATTEMPTS}
        return RetryDecision("failed", Reason(ReasonCode.TOO_MANY_LOSSES, arguments, reason), progress)
    return RetryDecision("queued", Reason(ReasonCode.RESTARTING, cause=reason), progress)


def _decide_after_failure(
    spec: PipelineSpec, progress: RunProgress, reason: Reason, step: Step | None
) -> RetryDecision:
    if reason.code == ReasonCode.OUTCOME_UNKNOWN:
        return RetryDecision("failed", reason, progress)
    if step:
        retry_count = progress.step_retry_count if progress.retried_step_id == step.step_id else 0
        if retry_count < step.retries:
            progress = replace(progress, retried_step_id=step.step_id, step_retry_count=retry_count + 1)
            return _schedule_retry(progress, reason, retry_count, step.retries, step.retry_delay)
    if (retry_count := progress.retry_count) < spec.retries:
        progress = replace(
            progress, resume_checkpoint=progress.committed_checkpoint, retry_count=retry_count + 1, step_retry_count=0
        )
        return _schedule_retry(progress, reason, retry_count, spec.retries, spec.retry_delay)
    return RetryDecision("failed", reason, progress)


def _schedule_retry(
    progress: RunProgress, reason: Reason, retry_count: int, max_retries: int, initial_delay: timedelta
) -> RetryDecision:
    delay = max(initial_delay, min(initial_delay * 2 ** min(retry_count, 12), MAX_BACKOFF)).total_seconds()
    arguments = {"retry_number": retry_count + 1, "max_retries": max_retries, "delay_seconds": int(delay)}
    return RetryDecision("queued", Reason(ReasonCode.RETRYING, arguments, reason), progress, delay)
