"""The sentence for each reason code. No other module words a reason, and none reads these sentences."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from executions.formatting import join_names
from executions.reasons.codes import ReasonCode
from pipelines.durations import format_duration


def _format_seconds(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


def _render_upstream_wait(upstreams: Sequence[str] = (), **_: object) -> str:
    if not upstreams:
        return "It is waiting for a pipeline of another project."
    return f"Waiting for {join_names(upstreams)} to succeed."


def _render_upstream_timeout(upstreams: Sequence[str] = (), **_: object) -> str:
    if not upstreams:
        return "It was waiting for a pipeline of another project."
    return f"It gave up waiting for {join_names(upstreams)} to succeed."


def _render_retry(retry_number: int, max_retries: int, delay_seconds: float, cause: str) -> str:
    return f"Retry {retry_number} of {max_retries} follows after {_format_seconds(delay_seconds)}. {cause}"


def _render_timeout(timeout_seconds: float | None, step_number: int, step_title: str) -> str:
    duration = f" after {_format_seconds(timeout_seconds)}" if timeout_seconds else ""
    return f"Timed out{duration}, in step {step_number} ({step_title})."


def _render_missed_slot(during_maintenance: bool, consequence: str) -> str:
    return f"{'Scheduling was paused' if during_maintenance else 'Beat was down or behind'}, and {consequence}."


def _render_non_working_day(names: Sequence[str], has_more: bool) -> str:
    return f"Not a working day: {', '.join(names)}{' and others' if has_more else ''}."


# A format string, or a function that takes the arguments as keywords.
_MESSAGES: dict[ReasonCode, str | Callable[..., str]] = {
    ReasonCode.NONE: "",
    ReasonCode.TEXT: "{text}",
    ReasonCode.WAITING_FOR_WORKER: "Waiting for a worker.",
    ReasonCode.WAITING_FOR_UPSTREAMS: _render_upstream_wait,
    ReasonCode.PIPELINE_LOCKED: "An earlier run still holds the pipeline's lock.",
    ReasonCode.STEP_DEFERRED: "{message}",
    ReasonCode.RETRYING: _render_retry,
    ReasonCode.RESTARTING: "{cause} Starting again.",
    ReasonCode.PIPELINE_RUNNING: "Behind run {run_id}: a pipeline never overlaps itself.",
    ReasonCode.MAINTENANCE: "Scheduling is paused for maintenance.",
    ReasonCode.HELD_AFTER_RESTORE: "Restored from a backup, and held until scheduling is resumed.",
    ReasonCode.QUEUE_NOT_SERVED: "No worker serves its queue, {queue}.",
    ReasonCode.POOL_MISSING: "There is no pool {pool} any more. An Administrator can create it again.",
    ReasonCode.POOL_FULL: "The pool {pool} has no free capacity.",
    ReasonCode.BACKLOG: "Behind earlier runs of the same pipeline.",
    ReasonCode.WORKER_UNRESPONSIVE: "Its worker has stopped answering.",
    ReasonCode.NOTHING_TO_DO: "{message}",
    ReasonCode.STEP_FAILED: "Step {step_number} ({step_title}) failed: {message}",
    ReasonCode.OUTCOME_UNKNOWN: (
        "Step {step_number} ({step_title}) was not repeated: {message} "
        "Check its destination, then resume the run with `assume` set to done or not_done."
    ),
    ReasonCode.RUN_ERROR: "The run could not go on: {message}",
    ReasonCode.RESULT_NOT_RECORDED: "Its result could not be recorded: {message}",
    ReasonCode.TIMED_OUT: _render_timeout,
    ReasonCode.MEMORY_LIMIT_EXCEEDED: "It used more than {limit_mb:,} MB of memory.",
    ReasonCode.CANCELLED: "Cancelled by {cancelled_by}.",
    ReasonCode.WORKER_LOST: "Worker lost: {worker} stopped answering.",
    ReasonCode.WORKER_PROCESS_DIED: "Worker lost: its process on {worker} died.",
    ReasonCode.NOT_SAFE_TO_REPEAT: "{cause} It was not started again, as a step is not safe to repeat.",
    ReasonCode.TOO_MANY_LOSSES: "{cause} That has now happened {loss_count} times.",
    ReasonCode.TOLERANCE_EXCEEDED: "It could not start within the schedule's tolerance.",
    ReasonCode.UPSTREAM_TIMEOUT: _render_upstream_timeout,
    ReasonCode.PREVIOUS_RUN_ACTIVE: "Run {run_id} had not finished yet.",
    ReasonCode.REPLACED_BY_NEXT_SLOT: "It was still waiting when the next slot came, which took its place.",
    ReasonCode.MISSED_TOO_LATE: lambda during_maintenance, tolerance_seconds: _render_missed_slot(
        during_maintenance, f"the tolerance of {_format_seconds(tolerance_seconds)} had passed"
    ),
    ReasonCode.MISSED_CATCH_UP_LIMIT: lambda during_maintenance, max_slots: _render_missed_slot(
        during_maintenance, f"only the latest {max_slots} missed slots are caught up"
    ),
    ReasonCode.MISSED_SUPERSEDED: lambda during_maintenance: _render_missed_slot(
        during_maintenance, "a later slot superseded this one"
    ),
    ReasonCode.NON_WORKING_DAY: _render_non_working_day,
    ReasonCode.SCHEDULE_DISABLED: "The schedule was disabled.",
    ReasonCode.SCHEDULE_CHANGED: "The schedule was changed.",
    ReasonCode.SCHEDULE_DELETED: "The schedule was deleted.",
    ReasonCode.SCHEDULE_SET_ASIDE: "The schedule was set aside because of an error.",
    ReasonCode.PIPELINE_PAUSED: lambda note="": f"The pipeline was paused{f': {note}' if note else ''}.",
    ReasonCode.PIPELINE_DRAFT: "The pipeline was not published yet.",
    ReasonCode.PIPELINE_ARCHIVED: "The pipeline was archived.",
    ReasonCode.SLOT_NOT_DISPATCHED: lambda cause: f"{cause.removesuffix('.')} before Beat reached this slot.",
    ReasonCode.UPSTREAM_DELETED: "A pipeline that it depends on was deleted. Check the schedule and save it again.",
    ReasonCode.SCHEDULE_ERROR: "{message}",
}


def render_message(code: ReasonCode, arguments: Mapping[str, Any]) -> str:
    """`arguments["cause"]`, if the code has one, is the rendered sentence of the nested reason."""
    message = _MESSAGES[code]
    return message.format_map(arguments) if isinstance(message, str) else message(**arguments)
