"""Series of instants that support searching in both directions, and counting without enumeration."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol
from zoneinfo import ZoneInfo

from schedules.timing.calendars import LAST_HOLIDAY_DATE, Calendar
from schedules.timing.days import DaySeries
from schedules.timing.zones import (
    DAY_SECONDS,
    FIRST_DAY,
    get_utc_offset,
    iter_transitions,
    to_date,
    to_day,
    to_first_instant,
    to_latest_wall_time,
)


class Series(Protocol):
    def seek(self, instant: int, direction: int) -> int | None:
        """Return the nearest member from `instant` inclusive, searching forward (`direction` 1) or backward (-1)."""

    def count_members(self, start_instant: int, end_instant: int) -> int:
        """Count the members from `start_instant` to `end_instant` inclusive. The range must not be empty."""


@dataclass(slots=True)
class SingleInstant:
    instant: int

    def seek(self, instant: int, direction: int) -> int | None:
        return self.instant if (self.instant - instant) * direction >= 0 else None

    def count_members(self, start_instant: int, end_instant: int) -> int:
        return int(start_instant <= self.instant <= end_instant)


@dataclass(slots=True)
class Interval:
    anchor: int
    step: int

    def seek(self, instant: int, direction: int) -> int | None:
        return instant + direction * ((self.anchor - instant) * direction % self.step)

    def count_members(self, start_instant: int, end_instant: int) -> int:
        return (end_instant - self.anchor) // self.step - (start_instant - 1 - self.anchor) // self.step


@dataclass(slots=True)
class WallTimes:
    """The same `times` of day on each of `days`, as wall times without DST transitions."""

    days: DaySeries
    times: Sequence[int]

    def seek(self, instant: int, direction: int) -> int | None:
        start_day, time = divmod(instant, DAY_SECONDS)
        index = bisect_left(self.times, time) if direction > 0 else bisect_right(self.times, time) - 1
        day = self.days.seek(start_day if 0 <= index < len(self.times) else start_day + direction, direction)
        if day is None:
            return None
        return day * DAY_SECONDS + self.times[index if day == start_day else 0 if direction > 0 else -1]

    def count_members(self, start_instant: int, end_instant: int) -> int:
        total = 0
        day = self.days.seek(start_instant // DAY_SECONDS, 1)
        while day is not None and day * DAY_SECONDS <= end_instant:
            total += bisect_right(self.times, end_instant - day * DAY_SECONDS) - bisect_left(
                self.times, start_instant - day * DAY_SECONDS
            )
            day = self.days.seek(day + 1, 1)
        return total


@dataclass(slots=True)
class FixedTimes:
    """Each wall time once: at the end of a DST gap that contains it, or at the first of two occurrences."""

    wall_times: WallTimes
    zone: ZoneInfo

    def seek(self, instant: int, direction: int) -> int | None:
        boundary = (
            to_latest_wall_time(instant - 1, self.zone) + 1
            if direction > 0
            else to_latest_wall_time(instant, self.zone)
        )
        wall_time = self.wall_times.seek(boundary, direction)
        return None if wall_time is None else to_first_instant(wall_time, self.zone)

    def count_members(self, start_instant: int, end_instant: int) -> int:
        total = self.wall_times.count_members(
            to_latest_wall_time(start_instant - 1, self.zone) + 1, to_latest_wall_time(end_instant, self.zone)
        )
        for transition_instant, old_offset, new_offset in iter_transitions(start_instant, end_instant, self.zone):
            if new_offset > old_offset:
                # All wall times in a gap, and the one at its end, map to the same instant.
                total -= max(
                    0,
                    self.wall_times.count_members(transition_instant + old_offset, transition_instant + new_offset) - 1,
                )
        return total


@dataclass(slots=True)
class ElapsedTimes:
    """Every instant whose local time is in `wall_times`: none in a DST gap, two in a repeated hour."""

    wall_times: WallTimes
    zone: ZoneInfo

    def seek(self, instant: int, direction: int) -> int | None:
        while True:
            offset = get_utc_offset(instant, self.zone)
            wall_time = self.wall_times.seek(instant + offset, direction)
            # After the last wall time, a backward transition within a day can still repeat it.
            target_instant = instant + direction * DAY_SECONDS if wall_time is None else wall_time - offset
            transitions = list(
                iter_transitions(min(instant, target_instant) + 1, max(instant, target_instant), self.zone)
            )
            if not transitions:
                return None if wall_time is None else target_instant
            instant = transitions[0].instant if direction > 0 else transitions[-1].instant - 1

    def count_members(self, start_instant: int, end_instant: int) -> int:
        total = 0
        for end in [
            *(transition.instant for transition in iter_transitions(start_instant + 1, end_instant, self.zone)),
            end_instant + 1,
        ]:
            offset = get_utc_offset(start_instant, self.zone)
            total += self.wall_times.count_members(start_instant + offset, end - 1 + offset)
            start_instant = end
        return total


@dataclass(slots=True)
class DelayedAnchor:
    """`series` with `member` delayed to `until`, which precedes the next member.

    This represents an anchor in the second occurrence of a repeated wall time.
    """

    series: Series
    member: int
    until: int

    def seek(self, instant: int, direction: int) -> int | None:
        if self.member <= instant <= self.until:
            instant = self.member if direction > 0 or instant == self.until else self.member - 1
        candidate = self.series.seek(instant, direction)
        return self.until if candidate == self.member else candidate

    def count_members(self, start_instant: int, end_instant: int) -> int:
        return (
            self.series.count_members(start_instant, end_instant)
            - (start_instant <= self.member <= end_instant)
            + (start_instant <= self.until <= end_instant)
        )


@dataclass(slots=True)
class WorkingDayFilter:
    series: Series
    calendar: Calendar
    zone: ZoneInfo

    def seek(self, instant: int, direction: int) -> int | None:
        while (candidate := self.series.seek(instant, direction)) is not None:
            day = to_latest_wall_time(candidate, self.zone) // DAY_SECONDS
            if not FIRST_DAY <= day <= to_day(LAST_HOLIDAY_DATE):
                break
            if self.calendar.is_working(to_date(day)):
                return candidate
            instant = self._get_day_start(day + 1) if direction > 0 else self._get_day_start(day) - 1
        return None

    def count_members(self, start_instant: int, end_instant: int) -> int:
        days = self.iter_days(start_instant, end_instant)
        return sum(
            self.series.count_members(start, end) for day, start, end in days if self.calendar.is_working(to_date(day))
        )

    def iter_days(self, start_instant: int, end_instant: int) -> Iterator[tuple[int, int, int]]:
        """Yield (day, first slot, last instant in the range) for each day of the unfiltered series."""
        while (candidate := self.series.seek(start_instant, 1)) is not None and candidate <= end_instant:
            day = to_latest_wall_time(candidate, self.zone) // DAY_SECONDS
            start_instant = self._get_day_start(day + 1)
            yield day, candidate, min(start_instant - 1, end_instant)

    def _get_day_start(self, day: int) -> int:
        return to_first_instant(day * DAY_SECONDS, self.zone)
