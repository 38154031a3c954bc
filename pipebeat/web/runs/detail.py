"""A run's page and its actions."""

import time
from dataclasses import dataclass

from django.db.models import QuerySet
from django.db.models.functions import Length, Right
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from executions.models import Attempt, Run
from executions.selectors.run_history import load_runs
from executions.selectors.step_records import StepRecord, list_step_records
from executions.selectors.wait_reasons import prepare_reasons
from executions.services import run_control
from pipebeat.web.pages import get_answer, page_view, post_view, redirect_on_success, render_page, render_question
from pipebeat.web.permissions import PermissionLookup
from pipebeat.web.pipeline_context import build_pipeline_breadcrumbs, describe_definition_error
from pipelines.access import Actor
from pipelines.errors import ConfirmationRequiredError, NotFoundError
from pipelines.steps.registry import get_step_class
from schedules.models import Schedule
from schedules.selectors.upstream_names import summarize_schedule

MAX_LOG_LENGTH = 30_000
MAX_LISTED_ROWS = 50


@dataclass
class StepBar:
    """A step's bar in the attempt's Gantt chart. `left` and `width` are percentages."""

    record: StepRecord
    label: str
    seconds: float | None
    left: float = 0
    width: float = 0


@page_view
def show_run(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    runs = Run.objects.select_related("pipeline__project", "pipeline__published_version", "version", "schedule")
    run = runs.get_for(actor, pk=pk)
    prepare_reasons(actor, [run])
    attempts = run.attempts.defer("log", "steps").order_by("-number")
    attempts_with_log = run.attempts.defer("log").annotate(
        log_tail=Right("log", MAX_LOG_LENGTH), log_length=Length("log")
    )
    attempt = _get_requested_attempt(request, attempts_with_log)
    definition_error = describe_definition_error(run.version or run.pipeline.published_version)
    permissions = PermissionLookup(actor).get_permissions(run.pipeline.project)
    return render_page(
        request,
        "runs/run.html",
        title=str(run),
        breadcrumbs=build_pipeline_breadcrumbs(run.pipeline),
        run=run,
        schedule_summary=summarize_schedule(actor, Schedule.objects.prefetch_for_display().get(pk=run.schedule.pk))
        if run.schedule
        else "",
        can_cancel=permissions.can_operate and run.is_active and not run.cancelled_by,
        can_start=(permissions.can_edit if run.is_test else permissions.can_operate)
        and not run.is_active
        and not run.pipeline.archived,
        can_edit=permissions.can_edit,
        params=list(run.params.items()),
        attempt=attempt,
        attempts=list(attempts[:MAX_LISTED_ROWS]),
        definition_error=definition_error,
        bars=[] if definition_error else _build_step_bars(list_step_records(run, attempt)),
        max_log_length=MAX_LOG_LENGTH,
        upstream_runs=_list_visible_runs(actor, run.causes.all()),
        downstream_runs=_list_visible_runs(actor, run.effects.all()),
    )


@page_view
def show_log(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    attempt = _get_requested_attempt(request, Run.objects.get_for(actor, pk=pk).attempts.all())
    return HttpResponse(attempt.log if attempt else "", content_type="text/plain; charset=utf-8")


@post_view
def cancel_run(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    run_control.cancel_run(actor, Run(pk=pk))
    return redirect_on_success(request, url=reverse("run", args=[pk]))


@post_view
def repeat_run(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    return redirect_on_success(request, url=reverse("run", args=[run_control.run_again(actor, Run(pk=pk)).pk]))


@post_view
def resume_run(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    assume = get_answer(request, "assume", run_control.OUTCOME_LABELS)
    try:
        run_control.resume_run(actor, Run(pk=pk), assume=assume, force="force" in request.POST)
    except ConfirmationRequiredError as question:
        return render_question(request, f"Resume run {pk}?", question)
    return redirect_on_success(request, url=reverse("run", args=[pk]))


def _get_requested_attempt(request: HttpRequest, attempts: QuerySet[Attempt]) -> Attempt | None:
    if not (attempt_number := request.GET.get("attempt")):
        return attempts.order_by("number").last()
    if (
        attempt_number.isdecimal()
        and len(attempt_number) < 10
        and (attempt := attempts.filter(number=attempt_number).first())
    ):
        return attempt
    raise NotFoundError("This run has no attempt with the number in parameter `attempt`.")


def _list_visible_runs(actor: Actor, runs: QuerySet[Run]) -> list[Run]:
    visible_runs = runs & Run.objects.filter_visible(actor)
    return load_runs(actor, list(visible_runs.order_by("pk").values_list("pk", flat=True)[:MAX_LISTED_ROWS]))


def _build_step_bars(records: list[StepRecord]) -> list[StepBar]:
    bars = [StepBar(record, get_step_class(record.type).label, record.seconds) for record in records]
    for bar in bars:
        if bar.record.status == "running" and bar.record.started:
            bar.seconds = time.time() - bar.record.started
    intervals = [(bar, bar.record.started, bar.seconds or 0) for bar in bars if bar.record.started]
    first_start = min((started_at for _, started_at, _ in intervals), default=0)
    total_seconds = max((started_at + seconds - first_start for _, started_at, seconds in intervals), default=0) or 1
    for bar, started_at, seconds in intervals:
        bar.left = min((started_at - first_start) / total_seconds * 100, 99)
        bar.width = max(seconds / total_seconds * 100, 1)
    return bars
