"""A rule's next times, with a note on whatever might surprise the person who wrote it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

from pipelines.durations import format_duration
from schedules.timing import fields
from schedules.timing.cron import Cron, Dates, parse_cron
from schedules.timing.formatting import format_quantity, join_words, long_date, month_name, time_of_day
from schedules.timing.series import Delayed, ElapsedTimes, FixedTimes, OnWorkingDays
from schedules.timing.timing import Timing, compile_timing
from schedules.timing.zones import DAY, EPOCH, SECOND, ClockChange, clock_changes, to_date

_TICK = timedelta.resolution
_LOOK_AHEAD = 366 * DAY


@dataclass(frozen=True)
class PreviewTime:
    at: datetime
    note: str


@dataclass(frozen=True)
class Preview:
    times: list[PreviewTime]
    notes: list[str]


def preview(timing: Timing, after: datetime, count: int) -> Preview:
    times: list[PreviewTime] = []
    previous = after.astimezone(UTC)
    while len(times) < count and (slot := timing.get_next_slot(previous)):
        notes = [*_clock_notes(timing, previous, slot), *_calendar_notes(timing, previous, slot)]
        times.append(PreviewTime(slot, " ".join(notes)))
        previous = slot
    notes = []
    if timing.spec.cron:
        cron = parse_cron(timing.spec.cron)
        notes += [*_uneven_steps(cron), *_skipped_months(cron.dates), *_two_day_fields(cron.dates)]
    if abs(timing.spec.working_day or 0) > 15:
        notes.append(f"It skips a month with fewer than {abs(timing.spec.working_day or 0)} working days.")
    if timing.get_next_slot(previous) is None:
        notes.append("It does not run after that." if times else "It has no future run.")
    elif times:
        notes += _coming_clock_changes(timing, _instant(previous))
    return Preview(times, notes)


def _instant(moment: datetime) -> int:
    return (moment - EPOCH) // SECOND


def _clock_notes(timing: Timing, previous: datetime, slot: datetime) -> Iterator[str]:
    """A change is noted at the slot that it moves or might double, or else at the first slot after it."""
    instant = _instant(slot)
    for change in clock_changes(instant - DAY, instant + DAY, timing.zone):
        effect, at = _effect(timing, change)
        if at == instant or (at is None and _instant(previous) < change.at <= instant):
            yield f"{_change(change)}{effect}."


def _coming_clock_changes(timing: Timing, shown: int) -> Iterator[str]:
    """A daily 02:30 needs its warning in January too, long before the night shows among the next times."""
    for change in clock_changes(shown + 1, shown + _LOOK_AHEAD, timing.zone):
        effect, at = _effect(timing, change)
        if effect and (at is None or at > shown):
            yield f"{_change(change)}{effect}."


def _change(change: ClockChange) -> str:
    way = "forward" if change.new > change.old else "back"
    size = format_duration(timedelta(seconds=abs(change.new - change.old)))
    return f"Clocks go {way} {size} on {long_date(to_date((change.at + change.old) // DAY))}"


def _effect(timing: Timing, change: ClockChange) -> tuple[str, int | None]:
    """What a change does to the rule's times, and the slot that shows it, if one does."""
    series = timing.series
    while isinstance(series, OnWorkingDays | Delayed):
        series = series.series
    if not isinstance(series, FixedTimes | ElapsedTimes):
        return "", None
    low, high = sorted((change.at + change.old, change.at + change.new))
    wall = series.walls.seek(low, 1)
    if wall is None or wall >= high:
        return "", None
    skipped, time = change.new > change.old, time_of_day(wall)
    if isinstance(series, FixedTimes):
        at = change.at if skipped else wall - change.old
        if not timing.count_slots(EPOCH + at * SECOND, EPOCH + (at + 1) * SECOND - _TICK):
            return "", None
        if skipped:
            return f": {time} does not exist, so it runs at {time_of_day(high)}", at
        return f": {time} comes twice, and it runs the first time", at
    # A rule that fires in every hour just keeps its rhythm.
    if len(parse_cron(timing.spec.cron).hours) == 24 or not timing.has_slot_on(to_date(wall // DAY), timing.zone):
        return "", None
    if skipped:
        return f": {time} does not exist, so there is no run then", None
    return f": {time} comes twice, and it runs both times", wall - change.new


def _calendar_notes(timing: Timing, previous: datetime, slot: datetime) -> Iterator[str]:
    spec, zone = timing.spec, timing.zone
    for off in timing.list_non_working_ranges(previous + _TICK, slot):
        days = dict.fromkeys(long_date(moment.astimezone(zone)) for moment in (off.first, off.last))
        yield f"Skips {' to '.join(days)} ({off.why})."
    if not spec.move:
        return
    unmoved, calendar = compile_timing(spec.unmoved()).unbounded, spec.working_calendar
    today = slot.astimezone(zone).date()
    origins: list[date] = []
    day = today
    while not calendar.is_working(day := day - timedelta(days=spec.move)):
        if unmoved.has_slot_on(day, zone):
            origins.append(day)
    if origins:
        days_off = join_words(f"{long_date(day)} ({calendar.get_non_working_reason(day)})" for day in sorted(origins))
        yield f"{'Also stands for' if unmoved.has_slot_on(today, zone) else 'Moved from'} {days_off}."


def _uneven_steps(cron: Cron) -> Iterator[str]:
    cycles = (
        (fields.SECOND, "second", "minute"),
        (fields.MINUTE, "minute", "hour"),
        (fields.HOUR, "hour", "day"),
        (fields.MONTH_DAY, "day", "month"),
        (fields.MONTH, "month", "year"),
        (fields.WEEKDAY, "day", "week"),
    )
    for word, (field, unit, cycle) in zip(cron.words, cycles, strict=True):
        match = re.fullmatch(r"(?:\*|[0-9]+)/([0-9]+)", word)
        step = int(match[1]) if match else 1
        if step > 1 and (field.size % step or field is fields.MONTH_DAY):
            yield (
                f"{word} starts again each {cycle}, so its runs are not always {format_quantity(step, unit)} apart. "
                f"For that, use the fixed interval '{format_quantity(step, unit)}'."
            )


def _skipped_months(dates: Dates) -> Iterator[str]:
    if dates.weekdays and dates.days and not dates.either:
        return
    any_year = replace(dates, years=())
    never, sometimes = [], []
    for month in dates.months:
        fires = [bool(any_year.in_month(year, month)) for year in range(2000, 2028)]
        if not any(fires):
            never.append(month_name(month))
        elif not all(fires):
            sometimes.append(month_name(month))
    if never:
        yield f"It skips {join_words(never)}, which {'has' if len(never) == 1 else 'have'} no such day. L is the last day."
    if sometimes and dates.weekdays:
        yield "It skips a month that has no fifth such weekday."
    elif sometimes:
        yield "It skips February except in leap years."


def _two_day_fields(dates: Dates) -> Iterator[str]:
    if dates.either:
        yield "Both day fields are set, so it runs on the days that match either one."
    elif dates.days and dates.weekdays:
        yield "One day field starts with *, so it runs only on the days that match both."
