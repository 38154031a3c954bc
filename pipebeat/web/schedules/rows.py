"""Schedules as the rows of a table, wherever one is shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone

from pipebeat.web.forms import build_name_filter, get_search_text
from pipebeat.web.pagination import paginate_request
from pipebeat.web.permissions import PermissionLookup, Permissions
from pipebeat.web.runs import sparklines
from pipelines.access import Actor
from schedules.models import Schedule, ScheduleStatus
from schedules.models.schedules import ScheduleQuerySet
from schedules.selectors.upstream_names import UpstreamNames

ROWS = 25
STATUSES = {status.label: status for status in ScheduleStatus}


@dataclass
class Row:
    schedule: Schedule
    summary: str
    may: Permissions
    strip: str
    last_run_id: int | None
    last_run_at: datetime | None


def count_by_status(schedules: ScheduleQuerySet) -> list[tuple[str, int]]:
    return [(status.label, count) for status, count in schedules.count_by_status().items()]


def summarize_first_schedules(actor: Actor, schedules_by_pipeline: Mapping[int, Sequence[Schedule]]) -> dict[int, str]:
    """Return the summary of each pipeline's first schedule, by pipeline id."""
    upstream_names = UpstreamNames(actor, (schedules[0] for schedules in schedules_by_pipeline.values()))
    return {pk: _summarize_with_zone(schedules[0], upstream_names) for pk, schedules in schedules_by_pipeline.items()}


def _summarize_with_zone(schedule: Schedule, upstream_names: UpstreamNames) -> str:
    """Its times are in its own zone, while those beside it on a page are in the viewer's."""
    summary = upstream_names.get_summary(schedule)
    is_elsewhere = schedule.is_timed and schedule.timezone != timezone.get_current_timezone_name()
    return f"{summary} ({schedule.timezone})" if is_elsewhere else summary


def rows_of(actor: Actor, schedules: Iterable[Schedule]) -> list[Row]:
    """`schedules` need only their ids."""
    schedules, rights = list(schedules), PermissionLookup(actor)
    full = Schedule.objects.prefetch_for_display().annotate_last_run().in_bulk([schedule.pk for schedule in schedules])
    recent = sparklines.of_schedules(schedules)
    found: list[Any] = [full[schedule.pk] for schedule in schedules if schedule.pk in full]
    upstream_names = UpstreamNames(actor, found)
    return [
        Row(
            schedule,
            _summarize_with_zone(schedule, upstream_names),
            rights.get_permissions(schedule.pipeline.project),
            recent.get(schedule.pk, ""),
            schedule.last_run_id,
            schedule.last_run_at,
        )
        for schedule in found
    ]


def table(request: HttpRequest, actor: Actor, schedules: ScheduleQuerySet, size: int = ROWS) -> dict[str, Any]:
    """The context of schedules/table.html and schedules/filters.html."""
    if text := get_search_text(request):
        schedules = schedules.filter(build_name_filter(text, "pipeline__") | Q(name__icontains=text))
    if (status := request.GET.get("status")) in STATUSES:
        schedules = schedules.filter_by_status(STATUSES[status])
    found = paginate_request(
        request, schedules.only("pk"), "pipeline__project__name", "pipeline__name", "pk", size=size
    )
    found.rows = rows_of(actor, found.rows)
    return {
        "schedules": found,
        "statuses": list(STATUSES),
        "is_filtered": bool(text or status),
        "may_switch": any(row.may.can_operate for row in found),
    }
