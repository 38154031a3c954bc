"""Resolves path and query parameters to the objects that the request's actor may access."""

from typing import Annotated

from django.db.models import QuerySet
from ninja.params.functions import Query

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.schemas.base import Output
from pipelines.access import Role
from pipelines.models import Pipeline, Project
from schedules.models import Schedule


class Scope(Output):
    project: str = ""
    """Filter by project."""
    pipeline: str = ""
    """Filter by pipeline: PROJECT/NAME, or only the name if `project` is set."""


ScopeQuery = Annotated[Scope, Query()]
ScheduleId = Annotated[int | None, Query(description="Restrict the request to this schedule of the pipeline.")]


def resolve_project(request: AuthenticatedRequest, name: str, role: Role = Role.VIEWER) -> Project:
    return Project.objects.select_related("owner").get_for(request.auth, role, name=name)


def resolve_pipeline(request: AuthenticatedRequest, project: str, name: str, role: Role = Role.VIEWER) -> Pipeline:
    return Pipeline.objects.get_by_full_name(request.auth, f"{project}/{name}", role)


def resolve_schedule(request: AuthenticatedRequest, pipeline: Pipeline, schedule_id: int | None) -> Schedule | None:
    return None if schedule_id is None else pipeline.schedules.get_for(request.auth, pk=schedule_id)


def resolve_scope(request: AuthenticatedRequest, scope: Scope) -> QuerySet[Pipeline]:
    project, pipeline = scope.project, scope.pipeline
    if pipeline:
        full_name = f"{project}/{pipeline}" if project and "/" not in pipeline else pipeline
        return Pipeline.objects.filter(pk=Pipeline.objects.get_by_full_name(request.auth, full_name).pk)
    if project:
        return Pipeline.objects.filter(project=resolve_project(request, project))
    return Pipeline.objects.filter_visible(request.auth)
