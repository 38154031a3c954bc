"""Lookups and responses that the editor's views share."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipelines.access import Actor, Role
from pipelines.models import Pipeline
from pipelines.selectors.definitions import build_pipeline_definition, redact_versions


def get_pipeline(actor: Actor, pk: int) -> Pipeline:
    pipeline = Pipeline.objects.select_related("project", "latest_version__created_by").get_for(actor, pk=pk)
    redact_versions(actor, pipeline.project, [pipeline.latest_version])
    return pipeline


def get_read_only_reason(actor: Actor, pipeline: Pipeline) -> str:
    """Return why `actor` cannot edit `pipeline`, or "" if they can."""
    if (pipeline.project.get_role(actor) or Role.VIEWER) < Role.EDITOR:
        return "Only an editor of this project may change this pipeline."
    if not actor.is_administrator and build_pipeline_definition(pipeline).has_code:
        return "Only an Administrator may change a pipeline with a python or command step."
    return ""


def get_pipeline_url(pipeline: Pipeline) -> str:
    return reverse("pipeline", args=[pipeline.pk])


def redirect_after_save(request: HttpRequest, message: str, url: str) -> HttpResponse:
    """Redirect to `url` through htmx. The `saved` event disables the page's warning about unsaved changes."""
    messages.success(request, message)
    return HttpResponse(headers={"HX-Trigger": "saved", "HX-Redirect": url})
