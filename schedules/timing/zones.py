"""Time zones and their clock changes.

Inside this package an *instant* is whole seconds since 1970 in UTC, and a *wall* time is the same count read from a
zone's clocks. Integers avoid the trap that Python takes the two 01:30s of one night for equal.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pipelines.errors import InvalidInputError

DAY = 86_400
SECOND = timedelta(seconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_ORDINAL = EPOCH.toordinal()
# Every search for a slot ends at these years, so that none runs for long.
FIRST_YEAR, LAST_YEAR = 1900, 2299
FIRST_DAY = date(FIRST_YEAR, 1, 1).toordinal() - _EPOCH_ORDINAL
LAST_DAY = date(LAST_YEAR, 12, 31).toordinal() - _EPOCH_ORDINAL
_BLOCK = 64 * DAY


class ClockChange(NamedTuple):
    """From the instant `at`, the zone is `new` seconds ahead of UTC instead of `old`."""

    at: int
    old: int
    new: int


@cache
def _names() -> dict[str, str]:
    from importlib.resources import files

    # The system's own folder also holds `localtime`, which differs between the machines of a fleet.
    names = files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    return {name.lower(): name for name in names if name != "Factory"}


@lru_cache(maxsize=1024)
def get_zone(name: str) -> ZoneInfo:
    """The IANA zone of that name, in any letter case. Its `key` is the proper spelling."""
    wanted = name.strip().lower().replace(" ", "_")
    if wanted in _names():
        return ZoneInfo(_names()[wanted])
    from difflib import get_close_matches

    known = {key.rpartition("/")[2]: full for key, full in _names().items() if not key.startswith("etc/")} | _names()
    # UTC+2 resembles Etc/GMT+2, which is two hours *behind* UTC.
    close = [] if any(map(str.isdigit, wanted)) else get_close_matches(wanted[:60], known, n=1, cutoff=0.8)
    hint = f"Did you mean {known[close[0]]}?" if close else "Use a name such as Europe/Berlin or UTC."
    raise InvalidInputError(f"{name[:60]!r} is not a time zone. {hint}", "timezone")


def list_zone_offsets(now: datetime) -> list[tuple[str, str]]:
    """Every zone's name with its offset at `now`, such as `("Asia/Kathmandu", "+05:45")`."""
    offsets = ((name, now.astimezone(ZoneInfo(name)).strftime("%z")) for name in sorted(_names().values()))
    return [(name, f"{offset[:3]}:{offset[3:5]}") for name, offset in offsets]


def localize_datetime(naive: datetime, zone: ZoneInfo) -> datetime:
    """The instant, in UTC, at which the zone's clocks first show `naive` or jump past it."""
    wall = (naive.replace(tzinfo=UTC) - EPOCH) // SECOND
    if not FIRST_DAY <= wall // DAY <= LAST_DAY:
        raise InvalidInputError(f"{naive.date()} is not between the years {FIRST_YEAR} and {LAST_YEAR}.")
    instant = first_instant(wall, zone)
    exists = instant + offset_at(instant, zone) == wall
    return EPOCH + timedelta(seconds=instant, microseconds=naive.microsecond if exists else 0)


def to_date(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


def to_day(value: date) -> int:
    return value.toordinal() - _EPOCH_ORDINAL


def offset_at(instant: int, zone: ZoneInfo) -> int:
    offset, changes = _block(zone, instant // _BLOCK)
    for change in changes:
        if change.at <= instant:
            offset = change.new
    return offset


def clock_changes(first: int, last: int, zone: ZoneInfo) -> Iterator[ClockChange]:
    """The changes from `first` to `last` inclusive, in order."""
    for number in range(first // _BLOCK, last // _BLOCK + 1):
        for change in _block(zone, number)[1]:
            if first <= change.at <= last:
                yield change


def first_instant(wall: int, zone: ZoneInfo) -> int:
    """The first instant at which the clocks show `wall` or later."""
    offset = offset_at(wall - DAY, zone)
    for change in clock_changes(wall - DAY + 1, wall + DAY, zone):
        if wall < change.at + change.old:
            break
        if wall < change.at + change.new:
            return change.at
        offset = change.new
    return wall - offset


def latest_wall(instant: int, zone: ZoneInfo) -> int:
    """The latest time that the clocks have shown by `instant`. It stands still while an hour repeats."""
    wall = instant + offset_at(instant, zone)
    for change in clock_changes(instant - DAY, instant, zone):
        wall = max(wall, change.at - 1 + change.old)
    return wall


@lru_cache(maxsize=16_384)
def _block(zone: ZoneInfo, number: int) -> tuple[int, tuple[ClockChange, ...]]:
    """The offset just before one block of days, and the changes within it.

    `zoneinfo` does not list its changes, so each day is probed. No zone has changed twice within a day.
    """

    def probe(instant: int) -> int:
        return ((EPOCH + timedelta(seconds=instant)).astimezone(zone).utcoffset() or timedelta()) // SECOND

    def first_with(offset: int, day: int) -> int:
        return day + bisect_left(range(day, day + DAY), True, key=lambda instant: probe(instant) == offset)

    start = number * _BLOCK
    initial = old = probe(start - 1)
    changes: list[ClockChange] = []
    for day in range(start, start + _BLOCK, DAY):
        new = probe(day + DAY - 1)
        if new != old:
            changes.append(ClockChange(first_with(new, day), old, new))
            old = new
    return initial, tuple(changes)
