"""Lengths of time as people write them: `90 minutes`, `1h 30m`, `day`."""

import re
from datetime import timedelta

from pipelines.errors import InvalidInputError

SECONDS_PER_UNIT = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
SPELLINGS = {
    "second": ("s", "sec", "secs"),
    "minute": ("m", "min", "mins"),
    "hour": ("h", "hr", "hrs"),
    "day": ("d",),
    "week": ("w", "wk", "wks"),
    "month": ("mo",),
}
UNITS = {spelling: unit for unit, short in SPELLINGS.items() for spelling in (unit, f"{unit}s", *short)}
MAX_DURATION = timedelta(days=36_600)
_AMOUNT = re.compile(r"(\d{1,10})?\s*([a-z]+)")


def parse_amount(text: str) -> tuple[int, str]:
    """Split `3 weeks` into `(3, "week")`. A bare unit counts as one."""
    match = _AMOUNT.fullmatch(text.strip().lower())
    if not match or match[2] not in UNITS:
        raise InvalidInputError(
            f"{text!r} is not a length of time. Write a whole number and a unit, such as '90 minutes'."
        )
    return int(match[1] or 1), UNITS[match[2]]


def parse_duration(text: str) -> timedelta:
    seconds = 0
    for part in re.split(r"(?<=[a-zA-Z])[\s,]*(?=\d)", text.strip()):
        count, unit = parse_amount(part)
        if unit not in SECONDS_PER_UNIT:
            raise InvalidInputError(f"{text!r} has no fixed length. Give it in days or weeks.")
        seconds += count * SECONDS_PER_UNIT[unit]
    if seconds > MAX_DURATION.total_seconds():
        raise InvalidInputError(f"{text!r} is longer than 100 years.")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """The exact length in the largest unit that divides it, which `parse_duration` reads back."""
    seconds = int(duration.total_seconds())
    unit = next(unit for unit, size in SECONDS_PER_UNIT.items() if seconds % size == 0) if seconds else "second"
    count = seconds // SECONDS_PER_UNIT[unit]
    return f"{count} {unit}{'' if count == 1 else 's'}"
