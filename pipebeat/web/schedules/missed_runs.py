"""Diagnostics for a run that did not happen, and backfills, for a schedule or a pipeline."""

from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone

from executions.models import Status
from executions.selectors.run_history import load_runs
from executions.selectors.runs import find_newest_run_ids
from executions.services.run_control import get_runnable_pipeline
from pipebeat.web.forms import BoundedDateField, collect_form_errors
from pipebeat.web.pages import page_view, post_view, redirect_on_success, render_page
from pipebeat.web.pipeline_context import build_pipeline_breadcrumbs, build_pipeline_context
from pipebeat.web.runs.manual_run import ParameterForm
from pipebeat.web.schedules.views import build_schedule_context
from pipelines.access import Actor, Role
from pipelines.models import Pipeline
from pipelines.validation import validate_model
from schedules.backfill_request import BackfillRequest
from schedules.models import Backfill, Schedule
from schedules.selectors.backfills import build_backfill_plan, get_backfill_progress
from schedules.selectors.diagnostics import diagnose_pipeline
from schedules.services import backfills

DEFAULT_BACKFILL_RANGE = timedelta(days=7)


class DiagnosticsForm(forms.Form):
    day = BoundedDateField(required=False)
    time = forms.TimeField(required=False, label="Time (optional)", widget=forms.TimeInput({"type": "time"}))

    def get_date_or_time(self) -> Any:
        """Return a datetime in the user's time zone, or without a time, a date in the schedule's time zone."""
        day, time = self.cleaned_data["day"], self.cleaned_data["time"]
        if time is None:
            return day
        return datetime.combine(day or timezone.localdate(), time, timezone.get_current_timezone())


class BackfillForm(forms.Form):
    start = BoundedDateField(label="First day", help_text="Days are those of the schedule's time zone.")
    end = BoundedDateField(label="Last day")
    rerun = forms.BooleanField(required=False, label="Also run the slots that have already succeeded")
    dependents = forms.BooleanField(required=False, label="Start the pipelines that depend on this one")


@page_view
def explain_schedule(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_schedule_context(actor, pk)
    schedule = context["schedule"]
    context |= _build_diagnostics_context(request, actor, schedule.pipeline, schedule)
    return render_page(
        request,
        "schedules/diagnostics.html",
        base_template="schedules/base.html",
        permissions=context["row"].permissions,
        **context,
    )


@page_view
def explain_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_pipeline_context(actor, pk)
    context |= _build_diagnostics_context(request, actor, context["pipeline"], None)
    return render_page(request, "schedules/diagnostics.html", base_template="pipelines/base.html", **context)


@page_view
def backfill_schedule(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    schedule = Schedule.objects.get_for(actor, Role.OPERATOR, pk=pk)
    return _handle_backfill_form(request, actor, schedule.pipeline_id, schedule)


@page_view
def backfill_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return _handle_backfill_form(request, actor, pk, None)


@post_view
def cancel_backfill(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    run_count = backfills.cancel_backfill(actor, Backfill(pk=pk))
    return redirect_on_success(request, f"Cancelled {run_count:,} run{pluralize(run_count)}.")


def _build_diagnostics_context(
    request: HttpRequest, actor: Actor, pipeline: Pipeline, schedule: Schedule | None
) -> dict[str, Any]:
    form, diagnosis = DiagnosticsForm(request.GET), None
    if form.is_valid():
        with collect_form_errors(form):
            diagnosis = diagnose_pipeline(actor, pipeline, form.get_date_or_time(), schedule)
    pipeline_queryset = Pipeline.objects.filter(pk=pipeline.pk)
    skipped_ids = find_newest_run_ids(
        pipeline_queryset, 10, before_id=None, status=Status.SKIPPED, **({"schedule": schedule} if schedule else {})
    )
    day = form.cleaned_data.get("day")
    return {
        "form": form,
        "diagnosis": diagnosis,
        "runs": load_runs(actor, skipped_ids),
        "backfills": [(backfill, get_backfill_progress(backfill)) for backfill in pipeline.backfills.all()[:3]],
        "backfill_url": reverse(
            "schedule_backfill" if schedule else "pipeline_backfill",
            args=[(schedule or pipeline).pk],
            query={"start": day, "end": day} if day else None,
        ),
    }


def _handle_backfill_form(
    request: HttpRequest, actor: Actor, pipeline_id: int, schedule: Schedule | None
) -> HttpResponse:
    """Start the backfill only if the posted `agreed` equals the current plan's summary, which includes the count."""
    pipeline, version = get_runnable_pipeline(actor, pipeline_id)
    is_post, today = request.method == "POST", timezone.localdate()
    default_range = {
        "start": max(today - DEFAULT_BACKFILL_RANGE, timezone.localdate((schedule or pipeline).created_at)),
        "end": today,
    }
    form = BackfillForm(request.POST if is_post else default_range | request.GET.dict())
    required_parameters = {name: parameter for name, parameter in version.spec.params.items() if parameter.required}
    parameter_form = ParameterForm(required_parameters, request.POST if is_post else None)
    parameter_form.initial = {f"params.{name}": value for name, value in (schedule.params if schedule else {}).items()}
    plan = None
    if form.is_valid() and (not required_parameters or parameter_form.is_valid()):
        with collect_form_errors(form):
            backfill_request = validate_model(
                BackfillRequest, form.cleaned_data | {"params": parameter_form.get_values()}
            )
            plan = build_backfill_plan(actor, pipeline, backfill_request, schedule)
            if request.POST.get("agreed") == plan.summary:
                backfills.start_backfill(actor, pipeline, backfill_request, schedule)
                diagnostics_url = reverse(
                    "schedule_why" if schedule else "pipeline_why", args=[(schedule or pipeline).pk]
                )
                return redirect_on_success(request, f"Queued {plan.summary}", diagnostics_url)
    context: dict[str, Any] = {
        "form": form,
        "parameter_form": parameter_form,
        "plan": plan,
        "breadcrumbs": build_pipeline_breadcrumbs(pipeline),
    }
    return render_page(request, "schedules/backfill.html", title="Run the missing ones", **context)
