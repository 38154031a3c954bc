"""The wizard's page: moving between its stages, and making the pipeline."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.web.editor.view_helpers import address_of, leave
from pipebeat.web.editor.wizard.base import Plan, Stage
from pipebeat.web.editor.wizard.databases import Connection, Schema, Tables
from pipebeat.web.editor.wizard.files import Basics, File, Steps
from pipebeat.web.editor.wizard.schedule import Schedule
from pipebeat.web.pages import is_htmx, page_view, render_page
from pipelines.access import Actor
from pipelines.errors import InvalidInputError, PipebeatError

ROUTES: dict[str, list[type[Stage]]] = {
    "file": [Basics, File, Steps, Schedule],
    "database": [Basics, Connection, Schema, Tables, Schedule],
}


@page_view
def new_pipeline(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method != "POST":
        stage: Stage = Basics(request, actor, Plan())
        stage.take(request.GET)
        return _show(stage, arrived=True)
    plan, action = Plan.posted(request.POST), request.POST.get("do", "")
    plan.unsaved = True
    stage = ROUTES[plan.source][_place(plan)](request, actor, plan)
    try:
        stage.take(request.POST)
        if action == "next":
            stage.check()
        if action in ("next", "back"):
            route = ROUTES[plan.source]
            place = max(0, min(_place(plan) + (1 if action == "next" else -1), len(route) - 1))
            return _show(route[place](request, actor, plan), arrived=True)
        if action in ("publish", "save") and isinstance(stage, Schedule):
            return _create(stage, publish=action == "publish")
        stage.act(action)
    except PipebeatError as error:
        if isinstance(stage, Schedule) and isinstance(error, InvalidInputError) and error.field == "name":
            stage = Basics(request, actor, plan)  # someone took the name meanwhile
        stage.error = error
    return _show(stage)


def _create(stage: Schedule, *, publish: bool) -> HttpResponse:
    if (pipeline := stage.create(publish=publish)) is None:
        return _show(stage)
    outcome = "published" if publish else "saved as a draft"
    waits = " Its schedule starts when it is published." if stage.plan.is_scheduled and not publish else ""
    return leave(stage.request, f"{pipeline.name} is {outcome}.{waits}", address_of(pipeline))


def _place(plan: Plan) -> int:
    return next((place for place, stage in enumerate(ROUTES[plan.source]) if stage.name == plan.stage), 0)


def _show(stage: Stage, *, arrived: bool = False) -> HttpResponse:
    plan = stage.plan
    plan.stage = stage.name
    context: dict[str, Any] = {}
    try:
        context = stage.context()
    except PipebeatError as error:
        stage.error = error
    context |= {
        "draft": plan,
        "stage": stage,
        "routes": {source: [one.label for one in route] for source, route in ROUTES.items()},
        "place": _place(plan),
        "body": f"editor/wizard/{stage.name}.html",
        "arrived": arrived,
        "title": "New Pipeline",
        "breadcrumbs": [("Pipelines", reverse("pipelines"))],
    }
    return render_page(stage.request, f"editor/wizard/{'form' if is_htmx(stage.request) else 'page'}.html", **context)
