"""The run history of all pipelines, a project, a pipeline or a schedule, and its filter form."""

from datetime import datetime, time, timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from executions.models import Source, Status
from executions.selectors.run_history import RunFilter, RunPage, list_runs, list_schedule_runs
from pipebeat.pagination import PAGE_SIZE, Page
from pipebeat.web.forms import BoundedDateField
from pipebeat.web.pages import page_view, render_page
from pipelines.access import Actor
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline
from schedules.models import Schedule


class RunFilterForm(forms.Form):
    status = forms.ChoiceField(choices=[("", "Any status"), *Status.choices], required=False)
    source = forms.ChoiceField(choices=[("", "Any source"), *Source.choices], required=False)
    first = BoundedDateField(label="From", required=False)
    last = BoundedDateField(label="To", required=False)

    def to_filter(self) -> RunFilter:
        """The time range consists of full days in the viewer's time zone."""
        if not self.is_valid():
            name, errors = next(iter(self.errors.items()))
            raise InvalidInputError(f"{self[name].label}: {errors[0]}")
        values, zone = self.cleaned_data, timezone.get_current_timezone()
        return RunFilter(
            statuses=[values["status"]] if values["status"] else [],
            source=values["source"],
            since=datetime.combine(values["first"] or BoundedDateField.MIN_DATE, time(), zone),
            before=datetime.combine((values["last"] or BoundedDateField.MAX_DATE) + timedelta(days=1), time(), zone),
        )


@page_view
def show_runs(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = build_history_context(request, actor, Pipeline.objects.filter_visible(actor))
    return render_page(request, "runs/list.html", title="Runs", **context)


def build_history_context(request: HttpRequest, actor: Actor, pipelines: QuerySet[Pipeline]) -> dict[str, Any]:
    """Return the context of runs/history.html."""
    form, cursor = RunFilterForm(request.GET), request.GET.get("after", "")
    return _build_context(form, cursor, list_runs(actor, pipelines, form.to_filter(), limit=PAGE_SIZE, cursor=cursor))


def build_schedule_history_context(request: HttpRequest, actor: Actor, schedule: Schedule) -> dict[str, Any]:
    """Order by slot, so that a backfill's runs appear among the scheduled runs of the same period."""
    form, cursor = RunFilterForm(request.GET), request.GET.get("after", "")
    run_page = list_schedule_runs(
        actor, schedule.pipeline_id, schedule.pk, form.to_filter(), limit=PAGE_SIZE, cursor=cursor
    )
    return _build_context(form, cursor, run_page)


def _build_context(form: RunFilterForm, cursor: str, run_page: RunPage) -> dict[str, Any]:
    runs = Page(run_page.runs, run_page.next_cursor, not cursor)
    return {"filter": form, "runs": runs, "retention_days": settings.PIPEBEAT_RETENTION_DAYS}
