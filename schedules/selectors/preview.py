"""The next times of an unsaved schedule, computed from the same `Schedule` object that saving would build."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from pipelines.durations import format_duration
from pipelines.errors import InvalidInputError
from pipelines.validation import validate_model
from schedules.columns import TIMING_COLUMNS, apply_column_values, build_column_values
from schedules.definition import ScheduleDefinition
from schedules.descriptions import describe_schedule
from schedules.models import BusinessCalendar, Schedule
from schedules.slots import ledger, next_slot
from schedules.timing.preview import PreviewTime, build_preview

MAX_COUNT = 1000


@dataclass(frozen=True)
class SchedulePreview:
    description: str
    timezone: str
    times: list[PreviewTime]  # each has `at`, in the schedule's zone, and `note`
    notes: list[str]


def build_schedule_preview(
    definition: ScheduleDefinition | Mapping[str, Any], now: datetime, count: int = 5, schedule: Schedule | None = None
) -> SchedulePreview:
    """`schedule` is the one being edited, if any. Raises the `InvalidInputError` that saving this timing would."""
    if not 1 <= count <= MAX_COUNT:
        raise InvalidInputError(f"The count must be from 1 to {MAX_COUNT:,}, not {count}.", "count")
    if not isinstance(definition, ScheduleDefinition):
        definition = validate_model(ScheduleDefinition, definition)
    calendars = BusinessCalendar.objects.in_bulk(field_name="name") if definition.calendar else {}
    values, unsaved = build_column_values(definition, calendars), copy(schedule) if schedule else Schedule()
    has_new_timing = not schedule or any(getattr(schedule, field) != values[field] for field in TIMING_COLUMNS)
    apply_column_values(unsaved, values, calendars.get(definition.calendar), now)
    if has_new_timing:
        next_slot.require_future_slot(unsaved, now)
    description = describe_schedule(unsaved, definition.upstreams)
    if not unsaved.is_timed:
        return SchedulePreview(description, unsaved.timezone, [], [])
    timing_preview = build_preview(
        unsaved.timing, unsaved.anchor - ledger.TICK if unsaved.anchor and not schedule else now, count
    )
    times = [replace(time, at=time.at.astimezone(unsaved.timing.zone)) for time in timing_preview.times]
    notes = list(timing_preview.notes)
    if unsaved.anchor and not schedule:
        notes.append("It has no start, so it first runs as soon as it is saved and its pipeline is published.")
    if unsaved.jitter:
        notes.append(f"Each run starts later by the same amount, up to {format_duration(unsaved.jitter)}.")
    return SchedulePreview(description, unsaved.timezone, times, notes)
