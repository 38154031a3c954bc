"""Series of the days on which a schedule fires. A day is an integer: days since 1970-01-01."""

from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, lru_cache
from typing import Protocol

from schedules.timing.calendars import Calendar
from schedules.timing.zones import FIRST_YEAR, LAST_YEAR, to_date, to_day


class DaySeries(Protocol):
    def seek(self, day: int, direction: int) -> int | None:
        """Return the nearest member from `day` inclusive, searching forward (`direction` 1) or backward (-1)."""


@dataclass(slots=True)
class DayInterval:
    anchor: int
    step: int

    def seek(self, day: int, direction: int) -> int | None:
        return day + direction * ((self.anchor - day) * direction % self.step)


@dataclass(slots=True)
class MonthlyDays:
    """The days that `list_days(year, month)` returns, which must be ascending."""

    list_days: Callable[[int, int], Sequence[int]]

    def seek(self, day: int, direction: int) -> int | None:
        start = to_date(day)
        year, month, boundary = start.year, start.month, start.day
        while year <= LAST_YEAR if direction > 0 else year >= FIRST_YEAR:
            days = self.list_days(year, month)
            index = bisect_left(days, boundary) if direction > 0 else bisect_right(days, boundary) - 1
            if 0 <= index < len(days):
                return to_day(date(year, month, days[index]))
            year, month = divmod(year * 12 + month - 1 + direction, 12)
            month, boundary = month + 1, 1 if direction > 0 else 31
        return None


@dataclass(slots=True)
class MovedDays:
    """`days`, each moved to the next (1) or previous (-1) working day. Days with the same target are merged."""

    days: DaySeries
    calendar: Calendar
    move_direction: int

    def seek(self, day: int, direction: int) -> int | None:
        if direction == self.move_direction:
            # The non-working days directly before `day`, in search order, move to `day` or beyond it.
            boundary = find_working_day(self.calendar, day - direction, -direction) + direction
        else:
            boundary = find_working_day(self.calendar, day, direction)
        unmoved_day = self.days.seek(boundary, direction)
        return None if unmoved_day is None else find_working_day(self.calendar, unmoved_day, self.move_direction)


def find_working_day(calendar: Calendar, day: int, direction: int) -> int:
    while not calendar.is_working(to_date(day)):
        day += direction
    return day


def build_month_interval(anchor: date, step: int) -> MonthlyDays:
    """Compute each day from `anchor`, so that clamping in a short month does not affect later months."""

    def list_days(year: int, month: int) -> Sequence[int]:
        if ((year - anchor.year) * 12 + month - anchor.month) % step:
            return ()
        return (min(anchor.day, get_month_layout(year, month)[1]),)

    return MonthlyDays(list_days)


@lru_cache(maxsize=4096)
def find_nth_working_day(calendar: Calendar, nth: int, year: int, month: int) -> Sequence[int]:
    """Return one day, or none if the month has fewer working days. A negative `nth` counts from the end."""
    days = [
        day for day in range(1, get_month_layout(year, month)[1] + 1) if calendar.is_working(date(year, month, day))
    ]
    return (days[nth - 1 if nth > 0 else nth],) if abs(nth) <= len(days) else ()


@cache
def get_month_layout(year: int, month: int) -> tuple[int, int]:
    """Return the weekday of the 1st, with Sunday as 0, and the number of days."""
    weekday, length = monthrange(year, month)
    return (weekday + 1) % 7, length
