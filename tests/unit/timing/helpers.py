from datetime import UTC, datetime

from schedules.timing.preview import build_preview
from schedules.timing.spec import TimingSpec
from schedules.timing.timing import compile_timing


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def make_timing(cron="", **fields):
    return compile_timing(TimingSpec(cron=cron, **fields))


def format_next_slots(timing, after, slot_count, pattern="%Y-%m-%d %H:%M"):
    """Format the slots that follow the UTC time `after` in the zone of `timing`."""
    return [
        time.at.astimezone(timing.zone).strftime(pattern)
        for time in build_preview(timing, parse_utc(after), slot_count).times
    ]
