"""What to do with the slots that have come due: each one either runs or is skipped with a cause."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from schedules.timing.timing import Timing

Cause = Literal["too_late", "superseded", "capped"]
MAX_CATCH_UP_SLOTS = 100
_TICK = timedelta.resolution


@dataclass(frozen=True)
class SkippedRange:
    first: datetime
    last: datetime
    count: int
    cause: Cause


@dataclass(frozen=True)
class CatchUpPlan:
    """Both lists are oldest first."""

    run: list[datetime]
    skipped: list[SkippedRange]
    next_slot: datetime | None


def plan_due_slots(
    timing: Timing,
    first_due: datetime,
    now: datetime,
    *,
    catch_up: str,
    tolerance: timedelta | None,
    cap: int = MAX_CATCH_UP_SLOTS,
) -> CatchUpPlan:
    """Account for every slot from `first_due` to `now`, which already has the rule's jitter taken off.

    A slot that is `tolerance` late or more is too late. Of the others the latest runs, or with `catch_up="all"`
    the latest `cap`. `first_due` counts as a slot even if new zone or holiday data has since moved it.
    """
    first_due, now = first_due.astimezone(UTC), now.astimezone(UTC)
    if first_due > now:
        return CatchUpPlan([], [], first_due)
    following = timing.get_next_slot(first_due)
    if following is None or following > now:
        if tolerance is not None and now - first_due >= tolerance:
            return CatchUpPlan([], [SkippedRange(first_due, first_due, 1, "too_late")], following)
        return CatchUpPlan([first_due], [], following)

    skipped = []
    oldest: datetime | None = first_due
    if tolerance is not None and now - first_due >= tolerance:
        skipped.append(_stretch(timing, first_due, now - tolerance, "too_late"))
        oldest = timing.get_next_slot(now - tolerance)
    run: list[datetime] = []
    if oldest is not None and oldest <= now:
        edge = now + _TICK
        while edge > oldest and len(run) < (cap if catch_up == "all" else 1):
            edge = max(timing.get_previous_slot(edge) or oldest, oldest)
            run.append(edge)
        if edge > oldest:
            skipped.append(_stretch(timing, oldest, edge - _TICK, "capped" if catch_up == "all" else "superseded"))
    return CatchUpPlan(run[::-1], skipped, timing.get_next_slot(now))


def _stretch(timing: Timing, first: datetime, until: datetime, cause: Cause) -> SkippedRange:
    last = max(timing.get_previous_slot(until + _TICK) or first, first)
    return SkippedRange(first, last, 1 + timing.count_slots(first + _TICK, last), cause)
