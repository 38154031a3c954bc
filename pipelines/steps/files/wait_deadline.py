"""Parses the `wait_until` option and computes its deadline."""

import re
from datetime import UTC, datetime, time, timedelta

from pipelines.durations import parse_duration
from pipelines.errors import InvalidInputError

MAX_OVERNIGHT_WAIT = timedelta(hours=12)


def parse_wait(text: str) -> time | timedelta:
    try:
        if match := re.fullmatch(r"(\d\d?):(\d\d)", text.strip()):
            return time(int(match[1]), int(match[2]))
        return parse_duration(text)
    except ValueError:
        raise InvalidInputError(
            f'{text!r} is neither a time such as "07:00", in quotes, nor a duration such as 2 hours.'
        ) from None


def compute_deadline(wait: time | timedelta, slot: datetime) -> datetime:
    """Return the deadline in UTC.

    A time of day before `slot` refers to the next day if that is within `MAX_OVERNIGHT_WAIT`, as 02:00 is of 22:00.
    Otherwise the deadline has already passed.
    """
    start = slot.astimezone(UTC)
    if isinstance(wait, timedelta):
        return start + wait
    today, tomorrow = (
        datetime.combine(slot.date() + timedelta(days=days), wait, slot.tzinfo).astimezone(UTC) for days in (0, 1)
    )
    return tomorrow if today < start and tomorrow - start <= MAX_OVERNIGHT_WAIT else today
