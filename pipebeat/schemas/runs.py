import datetime as dt
from collections.abc import Iterable
from typing import Any, Self

from executions.models import Attempt, Run
from executions.reasons import Reason
from executions.selectors.redaction import redact_reasons
from executions.selectors.step_records import list_step_records
from executions.selectors.wait_reasons import prepare_reasons
from pipebeat.schemas.base import Output
from pipelines.access import Actor

# For `select_related`, so that a list takes one query.
RUN_RELATIONS = ("pipeline__project",)


def describe_reason(reason: Reason) -> dict[str, object]:
    """Return the values of the fields `reason` and `reason_code`."""
    return {"reason": str(reason), "reason_code": reason.code.value}


class RunOut(Output):
    id: int
    pipeline: str
    """PROJECT/NAME."""
    status: str
    """queued, running, succeeded, failed, cancelled or skipped."""
    reason: str
    """Why it waits, failed or was skipped."""
    reason_code: str
    """A stable code for `reason`, such as step_failed or pool_full. Empty if there is no reason."""
    source: str
    """SCHEDULE, DEPENDENCY, MANUAL, API or BACKFILL."""
    scheduled_for: dt.datetime
    started_at: dt.datetime | None
    finished_at: dt.datetime | None
    attempts: int
    failed_step: str

    @classmethod
    def from_model(cls, run: Run, actor: Actor) -> Self:
        return cls.from_models([run], actor)[0]

    @classmethod
    def from_models(cls, runs: Iterable[Run], actor: Actor) -> list[Self]:
        """Compute the current `reason` of queued runs, and redact the upstreams that `actor` may not see."""
        prepare_reasons(actor, runs := list(runs))
        return [cls.from_prepared_run(run) for run in runs]

    @classmethod
    def as_stored(cls, run: Run, actor: Actor) -> Self:
        """Like `from_model`, but with the stored reason of a queued run, which saves a query."""
        redact_reasons(actor, [run])
        return cls.from_prepared_run(run)

    @classmethod
    def from_prepared_run(cls, run: Run) -> Self:
        return cls.model_validate(cls.collect_fields(run, **cls._compute_fields(run)))

    @classmethod
    def _compute_fields(cls, run: Run) -> dict[str, object]:
        return {"attempts": run.attempt_count, "pipeline": str(run.pipeline), **describe_reason(run.reason)}


class StepOut(Output):
    index: int
    type: str
    title: str
    status: str
    """running, succeeded, failed, skipped, deferred, cancelled, lost, pending, not run or done earlier."""
    started_at: dt.datetime | None
    seconds: float | None
    message: str
    """The error, or why it was skipped."""
    traceback: str
    rows_in: int | None
    rows_out: int | None
    outputs: list[str]
    """The project files that it wrote."""
    warnings: list[str]
    """The first ten warnings that it logged, such as the lines that a reader dropped."""

    @classmethod
    def from_attempt(cls, run: Run, attempt: Attempt | None) -> list[Self]:
        return [cls.model_validate(record) for record in list_step_records(run, attempt)]


class AttemptOut(Output):
    number: int
    status: str
    reason: str
    reason_code: str
    """A stable code for `reason`, such as step_failed or worker_lost. Empty if there is no reason."""
    worker: str
    started_at: dt.datetime
    finished_at: dt.datetime | None
    steps: list[StepOut]

    @classmethod
    def from_model(cls, run: Run, attempt: Attempt) -> Self:
        steps = StepOut.from_attempt(run, attempt)
        return cls.model_validate(cls.collect_fields(attempt, steps=steps, **describe_reason(attempt.reason)))


class RunDetail(RunOut):
    schedule_id: int | None
    version: int | None
    date: dt.date
    """The value of `${date}`."""
    timezone: str
    params: dict[str, Any]
    is_test: bool
    started_by: str
    queue: str
    slot_count: int
    """The number of slots that it covers. A skipped run may cover a range."""
    steps: list[StepOut]
    """As of the latest attempt."""
    tries: list[AttemptOut]
    """Every attempt, oldest first."""

    @classmethod
    def _compute_fields(cls, run: Run) -> dict[str, object]:
        attempts = [AttemptOut.from_model(run, attempt) for attempt in run.attempts.defer("log").order_by("number")]
        return super()._compute_fields(run) | {
            "schedule_id": run.schedule_id,
            "version": run.version and run.version.number,
            "steps": attempts[-1].steps if attempts else StepOut.from_attempt(run, None),
            "tries": attempts,
        }
