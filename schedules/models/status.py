"""A schedule's status, for one loaded row and for a queryset."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now
from django.utils import timezone

from executions.reasons import NO_REASON
from schedules.models.upstreams import Upstream, build_access_filter


class ScheduleStatus(models.TextChoices):
    """In display order. The labels are public: the API, `--json` and the `status` filter of pages use them."""

    ACTIVE = "active", "Active"
    FAILED = "failed", "Failed"
    BLOCKED = "blocked", "Blocked"
    SET_ASIDE = "set_aside", "Set aside"
    DISABLED = "disabled", "Disabled"
    DRAFT = "draft", "Waiting for publish"
    PAUSED = "paused", "Paused"
    ARCHIVED = "archived", "Archived"
    FINISHED = "finished", "Finished"


class StatusCondition(NamedTuple):
    """One condition in two forms. `matches` reads a loaded schedule, so that a list needs no query per row."""

    matches: Callable[[Any], object]
    build_filter: Callable[[], Q]


def _build_inactive_condition(status: ScheduleStatus) -> StatusCondition:
    cause = status.value
    return StatusCondition(lambda schedule: schedule.inactive_cause == cause, lambda: Q(inactive_cause=cause))


def _build_blocked_filter() -> Q:
    blocking = Upstream.objects.filter(~build_access_filter() | Q(pipeline__archived=True), schedule=OuterRef("pk"))
    return (Q(kind="after") | Q(has_wait_condition=True)) & Q(Exists(blocking))


_INACTIVE_STATUSES = (ScheduleStatus.DISABLED, ScheduleStatus.DRAFT, ScheduleStatus.PAUSED, ScheduleStatus.ARCHIVED)

# The first condition that holds decides. A schedule that meets none is ACTIVE.
STATUS_CONDITIONS = {
    **{status: _build_inactive_condition(status) for status in _INACTIVE_STATUSES},
    ScheduleStatus.SET_ASIDE: StatusCondition(lambda schedule: schedule.error, lambda: ~Q(error=NO_REASON)),
    ScheduleStatus.BLOCKED: StatusCondition(lambda schedule: schedule.is_blocked, _build_blocked_filter),
    ScheduleStatus.FAILED: StatusCondition(lambda schedule: schedule.failing, lambda: Q(failing=True)),
    ScheduleStatus.FINISHED: StatusCondition(
        lambda schedule: (
            schedule.next_slot is None if schedule.is_timed else schedule.end and schedule.end < timezone.now()
        ),
        lambda: Q(kind="after", end__lt=Now()) | (Q(next_slot=None) & ~Q(kind="after")),
    ),
}
