"""Computes a schedule's `next_slot`, `next_fire_at` and `window_origin` in memory. The caller stores the row."""

from datetime import datetime

from executions.reasons import Reason, ReasonCode
from pipelines.errors import InvalidInputError
from schedules.models import Schedule


def require_future_slot(schedule: Schedule, now: datetime) -> None:
    if schedule.timing.get_next_slot(now) is None if schedule.is_timed else schedule.end and schedule.end < now:
        field = "once" if schedule.once else "end" if schedule.end else schedule.kind
        raise InvalidInputError(
            f"This schedule has no time left in the future, so it would never run. Change {field!r}.", field
        )


def update_next_slot(schedule: Schedule) -> None:
    """Set `next_slot` to the first slot after `processed_until`. Invalid timing stops the schedule with an error."""
    try:
        set_next_slot(schedule, schedule.timing.get_next_slot(schedule.processed_until) if schedule.is_timed else None)
    except InvalidInputError as error:
        stop_with_error(schedule, build_error_reason(error))


def set_next_slot(schedule: Schedule, slot: datetime | None) -> None:
    """Also set `next_fire_at`, which is earlier if a non-working slot must be recorded before `slot`."""
    schedule.next_slot = due_at = slot
    if schedule.is_timed and (schedule.calendar_id or schedule.non_working_days):
        due_at = schedule.timing.get_next_non_working_slot(schedule.processed_until, slot) or slot
    schedule.next_fire_at = due_at + schedule.jitter_offset if due_at and schedule.is_live else None


def update_window_origin(schedule: Schedule) -> None:
    """Until the schedule has a successful run, `${window_start}` is the slot before the current `next_slot`."""
    schedule.window_origin = (
        schedule.timing.unbounded.get_previous_slot(schedule.next_slot)
        if schedule.next_slot and not schedule.error
        else None
    )


def build_error_reason(error: Exception) -> Reason:
    return Reason(ReasonCode.SCHEDULE_ERROR, {"message": str(error) or repr(error)})


def stop_with_error(schedule: Schedule, error: Reason) -> None:
    """The schedule stops firing, with the status `SET_ASIDE`, until it is saved again."""
    schedule.error, schedule.next_fire_at = error, None
