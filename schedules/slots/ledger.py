"""Builds the unsaved runs of slots. Before a schedule advances past a slot, the slot gets a run or a skipped run."""

from collections.abc import Iterable
from datetime import datetime, time, timedelta

from executions.models import SkipReason, Source, Status
from executions.reasons import Reason, ReasonCode
from executions.services.run_creation import NewRun
from pipelines.errors import InvalidInputError
from schedules.models import Schedule
from schedules.timing import zones
from schedules.timing.timing import NonWorkingRange

# The smallest time step. It converts between inclusive and exclusive bounds.
TICK = timedelta.resolution
# A longer range of skipped slots is stored as one run, with `skipped_until` and `slot_count`.
MAX_ITEMIZED_SLOTS = 20

MAX_HOLIDAY_NAMES = 5

_REASON_CODES: dict[str, ReasonCode] = {
    SkipReason.DISABLED: ReasonCode.SCHEDULE_DISABLED,
    SkipReason.PAUSED: ReasonCode.PIPELINE_PAUSED,
    SkipReason.DRAFT: ReasonCode.PIPELINE_DRAFT,
    SkipReason.ARCHIVED: ReasonCode.PIPELINE_ARCHIVED,
    SkipReason.CHANGED: ReasonCode.SCHEDULE_CHANGED,
    SkipReason.DELETED: ReasonCode.SCHEDULE_DELETED,
    SkipReason.BROKEN: ReasonCode.SCHEDULE_SET_ASIDE,
}


def build_skip_reason(cause: str, note: str = "") -> Reason:
    return Reason(_REASON_CODES[cause], {"note": note.rstrip(".")} if cause == SkipReason.PAUSED and note else {})


def merge_holiday_names(names: Iterable[str], has_more: bool = False) -> Reason:
    """Return the reason that lists the first `MAX_HOLIDAY_NAMES` distinct names."""
    distinct = list(dict.fromkeys(names))
    arguments = {"names": distinct[:MAX_HOLIDAY_NAMES], "has_more": has_more or len(distinct) > MAX_HOLIDAY_NAMES}
    return Reason(ReasonCode.NON_WORKING_DAY, arguments)


def build_holiday_reason(schedule: Schedule, days: NonWorkingRange) -> Reason:
    """`days.reason` is a single name only for a single day, so a longer range is looked up day by day."""
    timing = schedule.timing
    day, last_day = (timestamp.astimezone(timing.zone).date() for timestamp in (days.first, days.last))
    start, names = days.first, []
    while day < last_day:
        day += timedelta(days=1)
        midnight = zones.localize_datetime(datetime.combine(day, time()), timing.zone)
        names += [one_day.reason for one_day in timing.list_non_working_ranges(start, midnight - TICK)]
        start = midnight
    final_day = [days] if start == days.first else timing.list_non_working_ranges(start, days.last)
    return merge_holiday_names([*names, *(one_day.reason for one_day in final_day)])


def compute_start_deadline(schedule: Schedule, slot: datetime) -> datetime | None:
    """Return the time at which the run of `slot` exceeds `tolerance`, or None without a tolerance."""
    return slot + schedule.jitter_offset + schedule.tolerance if schedule.tolerance else None


def build_run(schedule: Schedule, slot: datetime) -> NewRun:
    return NewRun(
        schedule.pipeline_id,
        Source.SCHEDULE,
        slot,
        schedule.timezone,
        schedule_id=schedule.pk,
        params=schedule.params,
        window_start=schedule.window_origin,
    )


def build_skipped_run(
    schedule: Schedule,
    first_slot: datetime,
    cause: str,
    reason: Reason,
    last_slot: datetime | None = None,
    slot_count: int = 1,
) -> NewRun:
    run = build_run(schedule, first_slot)
    run.status, run.cause, run.reason, run.slot_count = Status.SKIPPED, cause, reason, slot_count
    run.skipped_until = last_slot if slot_count > 1 else None
    return run


def build_skipped_runs(
    schedule: Schedule, first_slot: datetime, last_slot: datetime, slot_count: int, cause: str, reason: Reason
) -> list[NewRun]:
    """Return one run per slot, or one for the range if it has more than `MAX_ITEMIZED_SLOTS`."""
    if slot_count > MAX_ITEMIZED_SLOTS:
        return [build_skipped_run(schedule, first_slot, cause, reason, last_slot, slot_count)]
    slots = first_slot, *schedule.timing.iter_slots(first_slot + TICK, last_slot)
    return [build_skipped_run(schedule, slot, cause, reason) for slot in slots]


def build_holiday_runs(schedule: Schedule, until: datetime) -> list[NewRun]:
    """Return the skipped runs of the non-working slots after `processed_until`, up to `until`."""
    if not (schedule.calendar_id or schedule.non_working_days):
        return []
    return [
        build_skipped_run(
            schedule, days.first, SkipReason.HOLIDAY, build_holiday_reason(schedule, days), days.last, days.count
        )
        for days in schedule.timing.list_non_working_ranges(schedule.processed_until + TICK, until)
    ]


def skip_pending_slots(schedule: Schedule, now: datetime, cause: str) -> list[NewRun]:
    """Advance `processed_until` to `now` and return skipped runs for the slots passed, so that none is caught up.

    Call `update_next_slot` afterwards.
    """
    runs = []
    first_slot = schedule.next_slot if schedule.next_slot and schedule.next_slot <= now else None
    try:
        if schedule.is_timed:
            runs += build_holiday_runs(schedule, now)
        if first_slot:
            cause = SkipReason.BROKEN if schedule.error else schedule.inactive_cause or cause
            last_slot = max(schedule.timing.get_previous_slot(now + TICK) or first_slot, first_slot)
            slot_count = 1 + schedule.timing.count_slots(first_slot + TICK, last_slot)
            reason = build_skip_reason(cause, schedule.inactive_note)
            if schedule.is_live:
                reason = Reason(ReasonCode.SLOT_NOT_DISPATCHED, cause=reason)
            runs += build_skipped_runs(schedule, first_slot, last_slot, slot_count, cause, reason)
    except InvalidInputError:
        # The invalid column may be `timezone`, so the run is built from a copy in UTC.
        utc_schedule = Schedule(pk=schedule.pk, pipeline_id=schedule.pipeline_id, params=schedule.params)
        reason = build_skip_reason(SkipReason.BROKEN)
        runs = [build_skipped_run(utc_schedule, first_slot, SkipReason.BROKEN, reason)] if first_slot else []
    schedule.processed_until = max(now, schedule.processed_until)
    return runs
