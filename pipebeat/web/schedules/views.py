from typing import Any

from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import pluralize
from django.urls import reverse

from pipebeat.web.pages import (
    get_referrer_url,
    is_htmx,
    page_view,
    post_view,
    redirect_on_success,
    render_confirmation,
    render_page,
)
from pipebeat.web.permissions import has_role_in_any_project
from pipebeat.web.pipeline_context import build_pipeline_breadcrumbs
from pipebeat.web.runs.history import build_schedule_history_context
from pipebeat.web.schedules.rows import build_rows, build_table_context
from pipelines.access import Actor, Role
from pipelines.durations import format_duration
from pipelines.errors import InvalidInputError
from schedules.models import Schedule
from schedules.selectors.upstream_names import summarize_schedule
from schedules.selectors.upstream_status import get_dependency_status
from schedules.services import activation

OVERLAP_LABELS = {"queue_one": "The newest slot waits", "skip": "The slot is skipped", "queue_all": "Every slot waits"}
CATCH_UP_LABELS = {"latest": "Runs the latest missed slot", "all": "Runs every missed slot"}


@page_view
def list_schedules(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = build_table_context(request, actor, Schedule.objects.filter_visible(actor))
    return render_page(
        request,
        "schedules/list.html",
        title="Schedules",
        can_add=has_role_in_any_project(actor, Role.OPERATOR),
        **context,
    )


@page_view
def show_schedule(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_schedule_context(actor, pk)
    schedule = context["schedule"]
    context |= build_schedule_history_context(request, actor, schedule)
    return render_page(
        request,
        "schedules/schedule.html",
        options=_describe_options(schedule),
        upstream_status=get_dependency_status(actor, schedule),
        **context,
    )


def build_schedule_context(actor: Actor, pk: int) -> dict[str, Any]:
    """Return the context of schedules/base.html."""
    (row,) = build_rows(actor, [Schedule.objects.get_for(actor, pk=pk)])
    return {
        "title": row.schedule.name or row.summary,
        "subtitle": row.schedule.description,
        "breadcrumbs": build_pipeline_breadcrumbs(row.schedule.pipeline),
        "tabs": [
            ("Overview", reverse("schedule", args=[pk])),
            ("Why didn't it run?", reverse("schedule_why", args=[pk])),
        ],
        "row": row,
        "schedule": row.schedule,
    }


@post_view
def set_enabled(request: HttpRequest, actor: Actor) -> HttpResponse:
    ids = request.POST.getlist("schedule")
    if not ids or not all(pk.isdecimal() and len(pk) < 19 for pk in ids):
        raise InvalidInputError("Tick the schedules to change first.")
    enabled = request.POST.get("enabled") == "yes"
    changed_count = len(activation.set_enabled(actor, [Schedule(pk=int(pk)) for pk in ids], enabled))
    if is_htmx(request):
        return HttpResponse(status=204, headers={"HX-Trigger": "changed"})
    message = f"{'Enabled' if enabled else 'Disabled'} {changed_count} schedule{pluralize(changed_count)}."
    return redirect_on_success(request, message, fallback_url=reverse("schedules"))


@page_view
def delete_schedule(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    schedule = Schedule.objects.prefetch_for_display().get_for(actor, Role.OPERATOR, pk=pk)
    if request.method != "POST":
        text = "This cannot be undone. Its runs stay in the pipeline's history. To stop it for a while, disable it."
        item = f"{schedule.pipeline}: {summarize_schedule(actor, schedule)}"
        return render_confirmation(request, "Delete this schedule?", text, "Delete schedule", [item])
    activation.delete_schedules(actor, [schedule])
    pipeline_url = reverse("pipeline", args=[schedule.pipeline_id])
    referrer_url = get_referrer_url(request, pipeline_url)
    return redirect_on_success(
        request,
        "Deleted the schedule.",
        pipeline_url if reverse("schedule", args=[pk]) in referrer_url else referrer_url,
    )


def _describe_options(schedule: Schedule) -> list[tuple[str, str]]:
    options = {
        "Time zone": schedule.timezone,
        "Cron": schedule.cron,
        "Strictly Timed": schedule.tolerance and f"Tolerance {format_duration(schedule.tolerance)}",
        "After an outage": schedule.is_timed and not schedule.tolerance and CATCH_UP_LABELS.get(schedule.catch_up),
        "If still running": schedule.is_timed and OVERLAP_LABELS.get(schedule.overlap),
        "Business calendar": schedule.calendar and schedule.calendar.name,
        "Jitter": schedule.jitter and f"Up to {format_duration(schedule.jitter)}",
        "Ready by": schedule.ready_by,
        "Notify on Failure": "On" if schedule.notify_on_failure else "Off",
        "Channels": ", ".join(schedule.notify),
        "Parameters": ", ".join(f"{name} = {value}" for name, value in schedule.params.items()),
    }
    return [(label, str(value)) for label, value in options.items() if value]
