from typing import Any

from django import forms
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.web.forms import collect_form_errors, get_search_text
from pipebeat.web.pages import page_view, redirect_on_success, render_page
from pipebeat.web.pagination import paginate_request
from pipebeat.web.permissions import PermissionLookup
from pipebeat.web.pipelines import views as pipeline_views
from pipebeat.web.removal import confirm_removal
from pipebeat.web.runs.history import build_history_context
from pipebeat.web.schedules import rows
from pipelines.access import Actor, Role
from pipelines.models import Pipeline, Project
from pipelines.services.projects import create_project, delete_project, update_project_description
from schedules.models import Schedule

TABS = {"Pipelines": "project", "Schedule": "project_schedules", "Runs": "project_runs", "Files": "project_files"}


class DescriptionForm(forms.Form):
    description = forms.CharField(required=False, widget=forms.Textarea({"rows": 3}))


class ProjectForm(DescriptionForm):
    name = forms.CharField(help_text="It also names the project's folder, so it cannot be changed later.")
    field_order = ["name", "description"]


@page_view
def projects(request: HttpRequest, actor: Actor) -> HttpResponse:
    text = get_search_text(request)
    matching = Project.objects.filter_visible(actor).filter(name__icontains=text).select_related("owner")
    found = paginate_request(request, matching, "name", size=24)
    pipelines = Pipeline.objects.filter(project__in=found.rows, archived=False).values("project")
    counts = pipelines.annotate(total=Count("pk"), failing=Count("pk", filter=Q(failing=True)))
    by_project = {row["project"]: row for row in counts}
    found.rows = [(project, by_project.get(project.pk, {"total": 0})) for project in found]
    return render_page(request, "projects/list.html", title="Projects", projects=found, is_filtered=bool(text))


@page_view
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = ProjectForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with collect_form_errors(form):
            return redirect_on_success(
                request, url=reverse("project", args=[create_project(actor, **form.cleaned_data).pk])
            )
    return render_page(request, "web/dialog.html", title="New Project", form=form, submit_label="Create project")


def frame(actor: Actor, pk: int) -> dict[str, Any]:
    """The context of projects/base.html."""
    project = Project.objects.get_for(actor, pk=pk)
    return {
        "title": project.name,
        "subtitle": project.description,
        "breadcrumbs": [("Projects", reverse("projects"))],
        "tabs": [(label, reverse(name, args=[pk])) for label, name in TABS.items()],
        "project": project,
        "may": PermissionLookup(actor).get_permissions(project),
    }


@page_view
def pipelines(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = frame(actor, pk)
    table = pipeline_views.table(request, actor, Pipeline.objects.filter(project=pk))
    return render_page(request, "projects/pipelines.html", may_add=context["may"].edit, **context, **table)


@page_view
def schedules(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = frame(actor, pk)
    table = rows.table(request, actor, Schedule.objects.filter(pipeline__project=pk))
    return render_page(request, "projects/schedules.html", **context, **table)


@page_view
def runs(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = frame(actor, pk)
    return render_page(
        request,
        "projects/runs.html",
        **context,
        **build_history_context(request, actor, Pipeline.objects.filter(project=pk)),
    )


@page_view
def describe(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    project = Project.objects.get_for(actor, Role.EDITOR, pk=pk)
    data = request.POST if request.method == "POST" else None
    form = DescriptionForm(data, initial={"description": project.description})
    if form.is_valid():
        with collect_form_errors(form):
            update_project_description(actor, project, **form.cleaned_data)
            return redirect_on_success(request, fallback_url=reverse("project", args=[pk]))
    return render_page(request, "web/dialog.html", title=f"Describe {project}", form=form)


@page_view
def delete(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    project = Project.objects.get_for(actor, Role.OWNER, pk=pk)

    def remove(force: bool) -> HttpResponse:
        delete_project(actor, project, force=force)
        return redirect_on_success(request, f"Deleted {project}.", reverse("projects"))

    text = "All its pipelines, schedules, runs and files go with it. This cannot be undone."
    return confirm_removal(request, actor, "Delete", project.name, text, project.pipelines.all(), remove)
