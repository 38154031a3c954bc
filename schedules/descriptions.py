"""A schedule in plain English."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Protocol
from zoneinfo import ZoneInfo

from executions.formatting import join_names
from pipelines.durations import format_duration
from schedules.timing.timing import Timing

VERBS = {"succeeded": ("succeeds", "succeeded"), "failed": ("fails", "failed"), "finished": ("finishes", "finished")}
HIDDEN_PIPELINE_NAME = "a pipeline that you cannot see"


class Described(Protocol):
    @property
    def is_timed(self) -> bool: ...
    @property
    def timing(self) -> Timing: ...
    @property
    def require(self) -> str: ...
    @property
    def outcome(self) -> str: ...
    @property
    def within(self) -> timedelta | None: ...


def moment(at: datetime, zone: str) -> str:
    local = at.astimezone(ZoneInfo(zone))
    return f"{local:%Y-%m-%d %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}"


def describe(schedule: Described, upstreams: Sequence[str]) -> str:
    have = "have" if len(upstreams) > 1 else "has"
    if schedule.is_timed:
        condition = f", once {join_names(upstreams)} {have} succeeded that day" if upstreams else ""
        return schedule.timing.describe() + condition
    present, past = VERBS[schedule.outcome]
    if schedule.require == "any" or len(upstreams) < 2:
        return f"After {join_names(upstreams, 'or') or 'a deleted pipeline'} {present}"
    together = f"within {format_duration(schedule.within)}" if schedule.within else "for the same day"
    return f"After {join_names(upstreams)} have {past} {together}"
