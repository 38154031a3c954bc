"""Joins the stored step records of an attempt with the steps of its version."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from executions.models import Attempt, Run
from executions.retry_policy import Checkpoint, get_step_title


class UnreachedStatus(StrEnum):
    """The status of a step that an attempt has no record of. The values are public."""

    PENDING = "pending"
    NOT_RUN = "not run"
    DONE_EARLIER = "done earlier"


@dataclass
class StepRecord:
    """`index`, `type` and `title` come from the version. The other fields are the keys of an `Attempt.steps` item."""

    index: int
    type: str
    title: str
    step_id: str
    # running, succeeded, failed, skipped, deferred, cancelled or lost; or an UnreachedStatus.
    status: str
    started: float | None = None  # Unix timestamp
    seconds: float | None = None
    message: str = ""  # the error or the skip reason
    traceback: str = ""
    rows_in: int | None = None
    rows_out: int | None = None
    columns: list[list[str]] = field(default_factory=list)  # name and type
    sample: list[list[str | None]] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)  # project files that the step wrote
    warnings: list[str] = field(default_factory=list)  # the first of those that it logged
    warning_count: int = 0

    @property
    def started_at(self) -> datetime | None:
        return datetime.fromtimestamp(self.started, UTC) if self.started else None


def get_last_attempt(run: Run) -> Attempt | None:
    return run.attempts.order_by("number").last()


def list_step_records(run: Run, attempt: Attempt | None) -> list[StepRecord]:
    """Return one record for each step of the run's version, including the steps that `attempt` did not reach."""
    version = run.version or run.pipeline.published_version
    steps = version.spec.steps if version else []
    values_by_id = {values["step_id"]: values for values in attempt.steps} if attempt else {}
    has_finished = attempt is not None and attempt.status not in ("running", "deferred")
    unreached = UnreachedStatus.NOT_RUN if has_finished or not run.is_active else UnreachedStatus.PENDING
    start_index = _find_start_index(run, attempt, [step.step_id for step in steps])
    records = []
    for index, step in enumerate(steps):
        status = UnreachedStatus.DONE_EARLIER if index < start_index else unreached
        values = values_by_id.get(step.step_id) or {"step_id": step.step_id, "status": status}
        records.append(StepRecord(index, step.type, get_step_title(step), **values))
    # A process that was killed could not update the record of its current step.
    if attempt and attempt.status != "succeeded" and not any(record.status == "failed" for record in records):
        current = next((record for record in records if record.status in ("running", unreached)), None)
        if current and (attempt.status == "running" or has_finished):
            current.status, current.message = attempt.status, str(attempt.reason)
    return records


def _find_start_index(run: Run, attempt: Attempt | None, step_ids: list[str]) -> int:
    if attempt and attempt.steps:
        return step_ids.index(attempt.steps[0]["step_id"])
    # An attempt that was just claimed has no records yet, and starts at the run's resume checkpoint.
    if attempt and attempt.status == "running" and run.progress:
        return Checkpoint(run.progress.get("resume_checkpoint", {}).get("step_id")).get_step_index(step_ids)
    return 0
