"""Template context that all pages of one pipeline share."""

from typing import Any

from django.urls import reverse
from pydantic import ValidationError

from pipebeat.web.permissions import PermissionLookup
from pipelines.access import Actor
from pipelines.definition import PipelineSpec
from pipelines.models import Pipeline, PipelineVersion
from pipelines.selectors.definitions import redact_versions
from pipelines.validation import convert_validation_error

TABS = {
    "Overview": "pipeline",
    "Runs": "pipeline_runs",
    "Why didn't it run?": "pipeline_why",
    "Versions": "pipeline_versions",
    "Watermarks": "pipeline_watermarks",
}


def build_pipeline_breadcrumbs(pipeline: Pipeline) -> list[tuple[str, str]]:
    """Return the breadcrumbs for a page below the pipeline's page."""
    return [
        ("Projects", reverse("projects")),
        (pipeline.project.name, reverse("project", args=[pipeline.project_id])),
        (pipeline.name, reverse("pipeline", args=[pipeline.pk])),
    ]


def describe_definition_error(version: PipelineVersion | None) -> str:
    """Return why `version` cannot be parsed (such as an uninstalled step type), or ''. Its pages must still open."""
    try:
        _ = version and version.spec
    except ValidationError as error:
        return f"The steps cannot be shown. {convert_validation_error(error, PipelineSpec)}"
    return ""


def build_pipeline_context(actor: Actor, pk: int) -> dict[str, Any]:
    """Return the context of pipelines/base.html."""
    pipeline = Pipeline.objects.select_related("project", "latest_version", "published_version").get_for(actor, pk=pk)
    redact_versions(actor, pipeline.project, [pipeline.latest_version, pipeline.published_version])
    return {
        "title": pipeline.name,
        "subtitle": pipeline.description,
        "breadcrumbs": build_pipeline_breadcrumbs(pipeline)[:-1],
        "tabs": [(label, reverse(name, args=[pk])) for label, name in TABS.items()],
        "pipeline": pipeline,
        "permissions": PermissionLookup(actor).get_permissions(pipeline.project),
    }
