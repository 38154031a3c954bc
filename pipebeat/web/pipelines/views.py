from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse

from executions.selectors.run_history import load_runs
from executions.selectors.runs import find_newest_run_ids
from pipebeat.web.forms import build_name_filter, get_search_text
from pipebeat.web.pages import page_view, render_page
from pipebeat.web.pagination import paginate_request
from pipebeat.web.permissions import PermissionLookup, Permissions, has_role_in_any_project
from pipebeat.web.pipeline_context import build_pipeline_context, describe_definition_error
from pipebeat.web.runs import sparklines
from pipebeat.web.runs.history import build_history_context
from pipebeat.web.schedules import rows
from pipelines.access import Actor, Role
from pipelines.definition import dump_step_options
from pipelines.models import Pipeline
from pipelines.models.pipelines import PipelineQuerySet
from pipelines.steps.base import Step
from schedules.models import Schedule

_NOT_ARCHIVED = Q(archived=False)
STATUS_FILTERS = {
    "Failing": _NOT_ARCHIVED & Q(failing=True),
    "Paused": _NOT_ARCHIVED & Q(paused=True),
    "Draft": _NOT_ARCHIVED & Q(published_version=None),
    "Archived": Q(archived=True),
}
GROUP_ICONS = {"Sources": "input", "Transformations": "tune", "Destinations": "output", "Code": "code"}


@dataclass
class PipelineRow:
    pipeline: Pipeline
    permissions: Permissions
    schedules: list[Schedule]
    summary: str  # of its first schedule
    sparkline: str

    @property
    def next_run(self) -> datetime | None:
        return min(filter(None, (schedule.next_run for schedule in self.schedules)), default=None)


@page_view
def list_pipelines(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = build_table_context(request, actor, Pipeline.objects.filter_visible(actor))
    return render_page(
        request,
        "pipelines/list.html",
        title="Pipelines",
        can_add=has_role_in_any_project(actor, Role.EDITOR),
        **context,
    )


def build_table_context(request: HttpRequest, actor: Actor, visible_pipelines: PipelineQuerySet) -> dict[str, Any]:
    """Return the context of pipelines/table.html."""
    text, status = get_search_text(request), request.GET.get("status", "")
    matching_pipelines = visible_pipelines.filter(STATUS_FILTERS.get(status, _NOT_ARCHIVED)).select_related("project")
    if text:
        matching_pipelines = matching_pipelines.filter(build_name_filter(text) | Q(description__icontains=text))
    pipeline_page = paginate_request(request, matching_pipelines, "project__name", "name", size=rows.PAGE_SIZE)
    permission_lookup, sparklines_by_id, schedules = (
        PermissionLookup(actor),
        sparklines.render_for_pipelines(pipeline_page),
        defaultdict(list),
    )
    for schedule in (
        Schedule.objects.filter(pipeline__in=pipeline_page.rows).prefetch_for_display().order_by("-enabled", "pk")
    ):
        schedules[schedule.pipeline_id].append(schedule)
    summaries = rows.summarize_first_schedules(actor, schedules)
    pipeline_page.rows = [
        PipelineRow(
            row,
            permission_lookup.get_permissions(row.project),
            schedules[row.pk],
            summaries.get(row.pk, ""),
            sparklines_by_id.get(row.pk, ""),
        )
        for row in pipeline_page
    ]
    return {"pipelines": pipeline_page, "statuses": list(STATUS_FILTERS), "is_filtered": bool(text or status)}


@page_view
def show_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_pipeline_context(actor, pk)
    pipeline = context["pipeline"]
    version = pipeline.published_version or pipeline.latest_version
    definition_error = describe_definition_error(version)
    return render_page(
        request,
        "pipelines/pipeline.html",
        version=version,
        definition_error=definition_error,
        steps=[] if definition_error else [_summarize_step(step) for step in version.spec.steps],
        runs=load_runs(actor, find_newest_run_ids(Pipeline.objects.filter(pk=pk), 8)),
        **rows.build_table_context(request, actor, pipeline.schedules.all()),
        **context,
    )


@page_view
def list_runs(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_pipeline_context(actor, pk)
    return render_page(
        request,
        "pipelines/runs.html",
        **context,
        **build_history_context(request, actor, Pipeline.objects.filter(pk=pk)),
    )


def _summarize_step(step: Step) -> dict[str, Any]:
    options = {name: value for name, value in dump_step_options(step).items() if name not in ("type", "name")}
    return {
        "title": step.name or step.label,
        "icon": GROUP_ICONS.get(step.group, "extension"),
        "options": [(name.replace("_", " "), _format_option_value(value)) for name, value in options.items()],
    }


def _format_option_value(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_format_option_value(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_format_option_value, value))
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)
