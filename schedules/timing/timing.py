"""The slots of a schedule. Beat, previews and backfills all query the same `Timing`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import groupby
from zoneinfo import ZoneInfo

from schedules.timing import zones
from schedules.timing.calendars import LAST_HOLIDAY_DATE
from schedules.timing.series import Series, WorkingDayFilter
from schedules.timing.spec import TimingSpec, build_series, move_anchor, validate_spec
from schedules.timing.zones import DAY_SECONDS, EPOCH, FIRST_DAY, LAST_DAY, SECOND, to_date, to_day, to_first_instant

_MIN_INSTANT, _MAX_INSTANT = FIRST_DAY * DAY_SECONDS, (LAST_DAY + 1) * DAY_SECONDS - 1
_MAX_LISTED_REASONS = 5


@dataclass(frozen=True)
class NonWorkingRange:
    """Consecutive slots that the calendar skips."""

    first: datetime
    last: datetime
    count: int
    reason: str


class Timing:
    """Accepts aware datetimes in any zone and returns datetimes in UTC."""

    def __init__(self, spec: TimingSpec, *, bounded: bool = True) -> None:
        self.spec = spec
        self.zone = zones.get_zone(spec.timezone)
        self.series: Series = build_series(spec, self.zone)
        if spec.skips_non_working_days:
            self.series = WorkingDayFilter(self.series, spec.working_calendar, self.zone)
        # A series has a resolution of one second, so `_epoch` stores the anchor's microseconds.
        anchor = spec.anchor
        self._epoch = EPOCH.replace(microsecond=anchor.microsecond) if anchor and anchor.microsecond else EPOCH
        self._min_instant, self._max_instant = _MIN_INSTANT, _MAX_INSTANT
        if spec.skips_non_working_days:
            self._max_instant = to_first_instant((to_day(LAST_HOLIDAY_DATE) + 1) * DAY_SECONDS, self.zone) - 1
        if bounded and spec.start:
            self._min_instant = self._round_up(spec.start)
            if spec.every:
                self._min_instant = move_anchor(spec, self._min_instant, self.zone)
        if bounded and spec.end:
            self._max_instant = min(self._round_down(spec.end), self._max_instant)

    def get_next_slot(self, timestamp: datetime) -> datetime | None:
        """Return the first slot strictly later than `timestamp`."""
        return self._seek_slot(max(self._round_down(timestamp) + 1, self._min_instant), 1)

    def get_previous_slot(self, timestamp: datetime) -> datetime | None:
        """Return the last slot strictly earlier than `timestamp`."""
        return self._seek_slot(min(self._round_up(timestamp) - 1, self._max_instant), -1)

    @cached_property
    def unbounded(self) -> "Timing":
        """This timing without `start` and `end`. An interval then also has slots before its anchor."""
        return Timing(self.spec, bounded=False)

    def iter_slots(self, start_time: datetime, end_time: datetime) -> Iterator[datetime]:
        """Yield the slots from `start_time` to `end_time` inclusive."""
        slot = self._seek_slot(max(self._round_up(start_time), self._min_instant), 1)
        while slot is not None and slot <= end_time:
            yield slot
            slot = self.get_next_slot(slot)

    def count_slots(self, start_time: datetime, end_time: datetime) -> int:
        """Count the slots from `start_time` to `end_time` inclusive, in time linear in days, not in slots."""
        low, high = self._clamp_range(start_time, end_time)
        return self.series.count_members(low, high) if low <= high else 0

    def list_non_working_ranges(self, start_time: datetime, end_time: datetime) -> list[NonWorkingRange]:
        """List the slots in the inclusive range that the calendar skips. A working slot separates two ranges."""
        if not isinstance(self.series, WorkingDayFilter):
            return []
        calendar, unfiltered = self.series.calendar, self.series.series
        days = self.series.iter_days(*self._clamp_range(start_time, end_time))
        skipped_ranges = []
        for is_working, group in groupby(days, key=lambda span: calendar.is_working(to_date(span[0]))):
            if is_working:
                continue
            spans = list(group)
            start, end = spans[0][1], unfiltered.seek(spans[-1][2], -1)
            assert end is not None
            reasons = list(dict.fromkeys(calendar.get_non_working_reason(to_date(day)) for day, _, _ in spans))
            reason = ", ".join(reasons[:_MAX_LISTED_REASONS]) + (
                " and others" if len(reasons) > _MAX_LISTED_REASONS else ""
            )
            skipped_ranges.append(
                NonWorkingRange(
                    self._to_datetime(start), self._to_datetime(end), unfiltered.count_members(start, end), reason
                )
            )
        return skipped_ranges

    def get_next_non_working_slot(self, after: datetime, before: datetime | None) -> datetime | None:
        """Return the first slot strictly between `after` and `before` (None: no limit) that the calendar skips."""
        if not isinstance(self.series, WorkingDayFilter):
            return None
        low = max(self._round_down(after) + 1, self._min_instant)
        high = min(self._round_up(before) - 1, self._max_instant) if before else self._max_instant
        for day, slot, _ in self.series.iter_days(low, high):
            if not self.series.calendar.is_working(to_date(day)):
                return self._to_datetime(slot)
        return None

    def has_slot_on(self, day: date, zone: ZoneInfo) -> bool:
        """Return whether a slot has the local date `day` in `zone`."""
        start, end = (to_first_instant((to_day(day) + days) * DAY_SECONDS, zone) for days in (0, 1))
        low, high = max(start, self._min_instant), min(end - 1, self._max_instant)
        return low <= high and self.series.count_members(low, high) > 0

    def describe(self) -> str:
        return self._description

    @cached_property
    def _description(self) -> str:
        from schedules.timing.descriptions import describe_spec

        return describe_spec(self.spec, self.zone)

    def _seek_slot(self, instant: int, direction: int) -> datetime | None:
        candidate = self.series.seek(instant, direction) if self._min_instant <= instant <= self._max_instant else None
        return (
            self._to_datetime(candidate)
            if candidate is not None and self._min_instant <= candidate <= self._max_instant
            else None
        )

    def _clamp_range(self, start_time: datetime, end_time: datetime) -> tuple[int, int]:
        return max(self._round_up(start_time), self._min_instant), min(self._round_down(end_time), self._max_instant)

    def _round_down(self, timestamp: datetime) -> int:
        return (timestamp - self._epoch) // SECOND

    def _round_up(self, timestamp: datetime) -> int:
        return -((self._epoch - timestamp) // SECOND)

    def _to_datetime(self, instant: int) -> datetime:
        return self._epoch + timedelta(0, instant)


@lru_cache(maxsize=32_768)
def compile_timing(spec: TimingSpec) -> Timing:
    """Raise `InvalidInputError`, with the name of the invalid field, if `spec` is invalid."""
    validate_spec(spec)
    return Timing(spec)
