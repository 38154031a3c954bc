"""What a rule says about time, and the series of instants that this means."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

from pipelines.durations import MAX_DURATION, SECONDS_PER_UNIT, parse_amount
from pipelines.errors import InvalidInputError
from schedules.timing.calendars import MONDAY_TO_FRIDAY, Calendar
from schedules.timing.cron import parse_cron, parse_cron_zone
from schedules.timing.days import ByMonth, Days, EveryFewDays, Moved, every_few_months, nearest_working, nth_working_day
from schedules.timing.series import Delayed, ElapsedTimes, FixedTimes, Interval, Once, Series, WallTimes
from schedules.timing.zones import (
    DAY,
    EPOCH,
    FIRST_YEAR,
    LAST_YEAR,
    SECOND,
    first_instant,
    get_zone,
    offset_at,
    to_date,
)

MOVES = {"next": 1, "previous": -1}
ELAPSED_UNITS = ("second", "minute", "hour")


@dataclass(frozen=True)
class TimingSpec:
    """Exactly one of `cron`, `every`, `once` and `working_day` is set.

    `start` and `end` are inclusive bounds; for `every`, `start` is also the anchor and first slot. A calendar with no
    `non_working_days` skips them, and without a calendar the working days are Monday to Friday.
    """

    timezone: str = "UTC"
    cron: str = ""
    every: str = ""
    once: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    calendar: Calendar | None = None
    non_working_days: str = ""
    working_day: int | None = None
    at: str = ""

    def __post_init__(self) -> None:
        for field in ("once", "start", "end"):
            value = getattr(self, field)
            if value is None:
                continue
            if value.tzinfo is None:
                raise InvalidInputError(f"The time {value} has no offset from UTC.", field)
            if not FIRST_YEAR <= value.year <= LAST_YEAR and (field != "end" or value.year < FIRST_YEAR):
                raise InvalidInputError(f"{value.date()} is not between the years {FIRST_YEAR} and {LAST_YEAR}.", field)
            if value.tzinfo is not UTC and value.year <= LAST_YEAR:
                # In their own zone, the two 01:30s of one night are equal and would share a cached timing.
                object.__setattr__(self, field, value.astimezone(UTC))

    @property
    def anchor(self) -> datetime | None:
        return self.start if self.every else self.once

    @property
    def working_calendar(self) -> Calendar:
        return self.calendar or MONDAY_TO_FRIDAY

    @property
    def skips_days_off(self) -> bool:
        return self.working_day is None and (self.non_working_days or (self.calendar and "skip")) == "skip"

    @property
    def move(self) -> int:
        """1 or -1 if slots move to the next or the previous working day, else 0."""
        return MOVES.get(self.non_working_days, 0) if self.working_day is None else 0

    def unmoved(self) -> "TimingSpec":
        return replace(self, calendar=None, non_working_days="")


def validate(spec: TimingSpec) -> None:
    """Check how the fields go together. Each one's own syntax is checked as the series is built."""
    if bool(spec.cron) + bool(spec.every) + (spec.once is not None) + (spec.working_day is not None) != 1:
        raise InvalidInputError("Give exactly one of cron, every, once and working_day.", "cron")
    if spec.every and spec.start is None:
        raise InvalidInputError("An interval needs a start, which is its first run.", "start")
    if spec.start and spec.end and spec.end < spec.start:
        raise InvalidInputError("The end is before the start.", "end")
    if spec.at and spec.working_day is None:
        raise InvalidInputError("'at' goes with working_day. The other kinds of schedule carry their own time.", "at")
    if spec.non_working_days not in ("", "skip", *MOVES):
        raise InvalidInputError(f"{spec.non_working_days!r} is not one of skip, next and previous.", "non_working_days")
    if spec.calendar:
        _validate_calendar(spec.calendar)
    if spec.cron and (named := parse_cron_zone(spec.cron)) and named != get_zone(spec.timezone).key:
        raise InvalidInputError(
            f"CRON_TZ={named} contradicts the time zone {spec.timezone}. Keep one of them.", "timezone"
        )


def build_series(spec: TimingSpec, zone: ZoneInfo) -> Series:
    """The slots with moves applied, but neither skipped days nor bounds."""
    if spec.cron:
        cron = parse_cron(spec.cron)
        walls = WallTimes(_moved(ByMonth(cron.dates.in_month), spec), cron.times)
        return ElapsedTimes(walls, zone) if cron.elapsed else FixedTimes(walls, zone)
    if spec.anchor is None:
        return FixedTimes(WallTimes(_working_days(spec), (parse_time(spec.at),)), zone)
    anchor = (spec.anchor - EPOCH) // SECOND
    if spec.once:
        return Once(moved_anchor(spec, anchor, zone))
    count, unit = parse_every(spec.every)
    if unit in ELAPSED_UNITS:
        if spec.move:
            raise InvalidInputError(
                f"An interval in {unit}s can skip non-working days, but not move. Use days, weeks, months or cron.",
                "non_working_days",
            )
        return Interval(anchor, count * SECONDS_PER_UNIT[unit])
    wall = anchor + offset_at(anchor, zone)
    day, time = divmod(wall, DAY)
    days = (
        every_few_months(to_date(day), count)
        if unit == "month"
        else EveryFewDays(day, count * SECONDS_PER_UNIT[unit] // DAY)
    )
    series = FixedTimes(WallTimes(_moved(days, spec), (time,)), zone)
    first = first_instant(wall, zone)
    if first != anchor and moved_anchor(spec, anchor, zone) == anchor:
        return Delayed(series, first, anchor)
    return series


def moved_anchor(spec: TimingSpec, anchor: int, zone: ZoneInfo) -> int:
    if not spec.move:
        return anchor
    day, time = divmod(anchor + offset_at(anchor, zone), DAY)
    working = nearest_working(spec.working_calendar, day, spec.move)
    return anchor if working == day else first_instant(working * DAY + time, zone)


@lru_cache(maxsize=1024)
def parse_every(text: str) -> tuple[int, str]:
    try:
        count, unit = parse_amount(text)
    except InvalidInputError as error:
        raise InvalidInputError(str(error), "every") from None
    if not count:
        raise InvalidInputError("An interval cannot be zero.", "every")
    if count > (1200 if unit == "month" else MAX_DURATION.total_seconds() / SECONDS_PER_UNIT[unit]):
        raise InvalidInputError(f"{text!r} is longer than 100 years.", "every")
    return count, unit


def parse_time(text: str) -> int:
    """Seconds from midnight. No time at all is midnight."""
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?", text.strip() or "0:00")
    if not match:
        raise InvalidInputError(f"{text!r} is not a time of day. Write it like 06:00 or 17:30.", "at")
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)


@lru_cache(maxsize=1024)
def _validate_calendar(calendar: Calendar) -> None:
    try:
        calendar.validate()
    except InvalidInputError as error:
        raise InvalidInputError(f"In the calendar {calendar.name}: {error}", "calendar") from None


def _moved(days: Days, spec: TimingSpec) -> Days:
    return Moved(days, spec.working_calendar, spec.move) if spec.move else days


def _working_days(spec: TimingSpec) -> Days:
    calendar = spec.working_calendar
    per_week = 7 - len(set(calendar.weekend))
    most = 4 * per_week + min(3, per_week)
    if not spec.working_day or abs(spec.working_day) > most:
        raise InvalidInputError(f"The working day must be from 1 to {most}, or -1 for the last.", "working_day")
    return ByMonth(partial(nth_working_day, calendar, spec.working_day))
