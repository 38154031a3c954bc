"""Between a schedule's definition and its row."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from executions.reasons import NO_REASON
from pipelines.errors import InvalidInputError
from schedules.definition import ScheduleDefinition
from schedules.models import BusinessCalendar, Schedule
from schedules.timing import zones

# A change to one of these moves the slots, so the next slot counts from now.
TIMING = (
    "kind",
    "cron",
    "every",
    "once",
    "working_day",
    "at",
    "start",
    "end",
    "timezone",
    "calendar_id",
    "non_working_days",
)
_COPIED = (
    *("description", "cron", "every", "at", "timezone", "require", "outcome", "within", "tolerance", "catch_up"),
    *("overlap", "jitter", "params", "notify_on_failure", "notify", "ready_by"),
)
_MOMENTS = ("once", "start", "end")


def columns_of(definition: ScheduleDefinition, calendars: Mapping[str, BusinessCalendar]) -> dict[str, Any]:
    """All but the switch and the upstreams."""
    if definition.calendar and definition.calendar not in calendars:
        known = f"The calendars are: {', '.join(calendars)}." if calendars else "An Administrator can make it."
        raise InvalidInputError(f"There is no calendar {definition.calendar!r}. {known}", "calendar")
    return {
        **{field: getattr(definition, field) for field in _COPIED},
        **{field: definition.get_utc_timestamp(field) for field in _MOMENTS},
        "name": definition.name or "",
        "kind": definition.kind,
        "working_day": -1 if definition.working_day == "last" else definition.working_day,
        "calendar_id": calendars[definition.calendar].pk if definition.calendar else None,
        "non_working_days": definition.non_working_days or "",
        "has_wait_condition": bool(definition.wait_for),
    }


def fill(schedule: Schedule, values: Mapping[str, Any], calendar: BusinessCalendar | None, now: datetime) -> None:
    """Give a schedule its columns. An interval that has no start counts from when its length was set."""
    same_interval = schedule.every == values["every"]
    for field, value in values.items():
        setattr(schedule, field, value)
    schedule.calendar, schedule.error = calendar, NO_REASON
    if not schedule.every or schedule.start:
        schedule.anchor = None
    elif not (same_interval and schedule.anchor):
        schedule.anchor = now.replace(microsecond=0)


def build_schedule_definition(schedule: Schedule) -> ScheduleDefinition:
    """`enabled` is given only when it is false."""
    values: dict[str, Any] = {
        **{field: getattr(schedule, field) for field in _COPIED},
        **{field: _local(getattr(schedule, field), schedule.timezone) for field in _MOMENTS},
        "wait_for" if schedule.is_timed else "after": schedule.upstream_names,
        "name": schedule.name or None,
        "working_day": "last" if schedule.working_day == -1 else schedule.working_day,
        "calendar": schedule.calendar.name if schedule.calendar else None,
        "non_working_days": schedule.non_working_days or None,
        "enabled": None if schedule.enabled else False,
    }
    return ScheduleDefinition.model_construct(**values)


def _local(moment: datetime | None, zone: str) -> datetime | None:
    """Without an offset, unless only the offset can tell the two readings of a repeated hour apart."""
    if moment is None:
        return None
    try:
        local = moment.astimezone(zones.get_zone(zone))
    except InvalidInputError:
        return moment  # a schedule that was set aside must still open for repair
    return local if local.fold else local.replace(tzinfo=None)
