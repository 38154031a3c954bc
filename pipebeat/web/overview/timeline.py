"""The dashboard's timeline of the coming 24 hours."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from pipelines.errors import InvalidInputError
from schedules.models import Schedule

SPAN = timedelta(hours=24)
# Slots nearer to each other than this share a mark.
MARK = timedelta(minutes=15)


@dataclass
class Lane:
    schedule: Schedule
    count: int
    path: str  # of an SVG whose width is 1000


def lane(schedule: Schedule, now: datetime) -> Lane:
    first, last = now - schedule.jitter_offset, now - schedule.jitter_offset + SPAN
    marks = []
    try:
        slot = schedule.timing.get_next_slot(first)
        while slot and slot <= last:
            marks.append(f"M{(slot - first) / SPAN * 1000:.0f} 0v1")
            slot = schedule.timing.get_next_slot(slot + MARK - timedelta.resolution)
        return Lane(schedule, schedule.timing.count_slots(first, last), "".join(marks))
    except InvalidInputError:
        return Lane(schedule, 0, "")


def hours(now: datetime) -> list[tuple[str, float]]:
    """The labels of the axis, and their places in percent."""
    local = timezone.localtime(now)
    hour = now - timedelta(minutes=local.minute, seconds=local.second)
    coming = (hour + timedelta(hours=ahead) for ahead in range(2, 24))
    return [
        (f"{shown:%H:%M}", (moment - now) / SPAN * 100)
        for moment in coming
        if (shown := timezone.localtime(moment)).hour % 4 == 0
    ]
