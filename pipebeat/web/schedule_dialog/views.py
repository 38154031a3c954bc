"""The dialog, its preview, and the searches of its lists."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from pipebeat.web.forms import get_search_text
from pipebeat.web.pages import page_view, post_view, redirect_on_success, render_page
from pipebeat.web.schedule_dialog import choices
from pipebeat.web.schedule_dialog.form import ScheduleForm
from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline, Project
from schedules.models import Schedule

LATER = {"draft": "its pipeline is published", "paused": "its pipeline is resumed", "disabled": "it is enabled"}


@page_view
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    """`?pipeline=` fills the drop-down in, and `?project=` narrows it."""
    project = _project(request, actor)
    if request.method == "POST":
        return _dialog(request, ScheduleForm(actor, request.POST), project)
    pk = _id(request, "pipeline")
    pipeline = None if pk is None else choices.schedulable().get_for(actor, Role.OPERATOR, pk=pk)
    return _dialog(request, ScheduleForm(actor, pipeline=pipeline), project)


@page_view
def edit(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    data = request.POST if request.method == "POST" else None
    return _dialog(request, ScheduleForm(actor, data, schedule=_schedule(actor, pk)))


@post_view
def preview(request: HttpRequest, actor: Actor) -> HttpResponse:
    pk = _id(request, "schedule")
    schedule = None if pk is None else _schedule(actor, pk)
    form = ScheduleForm(actor, request.POST, schedule=schedule, project=_project(request, actor))
    is_another = bool(form.chosen) and request.POST.get("shown_pipeline") != str(form.chosen and form.chosen.pk)
    return render(request, "scheduling/answer.html", {"form": form, "is_another_pipeline": is_another})


@page_view
def pipelines(request: HttpRequest, actor: Actor) -> HttpResponse:
    offered = choices.schedulable().filter_visible(actor, Role.OPERATOR)
    if project := _project(request, actor):
        offered = offered.filter(project=project)
    return _matches(request, "scheduling/lists/pipelines.html", choices.search(offered, get_search_text(request)))


@page_view
def upstreams(request: HttpRequest, actor: Actor) -> HttpResponse:
    """For `?pipeline=`, or for one that is yet to be made in `?project=`."""
    project, without = _project(request, actor), choices.ids_in(request.POST.get("without", ""))
    if (pk := _id(request, "pipeline")) is not None:
        project = Pipeline.objects.select_related("project__owner").get_for(actor, Role.OPERATOR, pk=pk).project
        without.append(pk)
    offered = choices.upstream_candidates(actor, project).filter(archived=False).exclude(pk__in=without)
    found = choices.search(offered, get_search_text(request))
    return _matches(request, "scheduling/lists/upstreams.html", found, home=project and project.name)


@page_view
def time_zones(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(request, "scheduling/lists/zones.html", {"zones": choices.search_zones(get_search_text(request))})


def _dialog(request: HttpRequest, form: ScheduleForm, project: Project | None = None) -> HttpResponse:
    if request.method == "POST":
        try:
            schedule = form.save()
        except InvalidInputError as error:
            form.refuse(error)
        else:
            later = f" It starts when {LATER[schedule.inactive_cause]}." if schedule.inactive_cause in LATER else ""
            message = f"The schedule of {schedule.pipeline.name} is saved.{later}"
            return redirect_on_success(request, message, fallback_url=reverse("schedule", args=[schedule.pk]))
    return render_page(
        request,
        "scheduling/dialog.html",
        title="Schedule Pipeline",
        breadcrumbs=[("Schedules", reverse("schedules"))],
        form=form,
        pipelines_url=reverse("schedule_pipelines", query={"project": project.pk} if project else {}),
    )


def _matches(request: HttpRequest, template: str, found: list[tuple[int, str, str]], **context: object) -> HttpResponse:
    shown = found[: choices.SHOWN]
    return render(request, template, {"found": shown, "has_more": shown != found, **context})


def _schedule(actor: Actor, pk: int) -> Schedule:
    return Schedule.objects.prefetch_for_display().get_for(actor, Role.OPERATOR, pk=pk)


def _project(request: HttpRequest, actor: Actor) -> Project | None:
    pk = _id(request, "project")
    return None if pk is None else Project.objects.get_for(actor, Role.OPERATOR, pk=pk)


def _id(request: HttpRequest, name: str) -> int | None:
    """No row has the id 0, so what is not a number is not found."""
    return next(iter(choices.ids_in(request.GET[name])), 0) if request.GET.get(name) else None
