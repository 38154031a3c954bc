"""What every module of calls is made of."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Router
from ninja.params.functions import Query

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.schemas.base import Output
from pipelines.access import Role
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline, Project

NO_CONTENT = {204: None}
PIPELINE_PATH = "/pipelines/{project}/{name}"


class Scope(Output):
    project: str = ""
    """Only those of this project."""
    pipeline: str = ""
    """Only those of this pipeline: PROJECT/NAME, or with `project` just the name."""


InScope = Annotated[Scope, Query()]


class Routes(Router):
    """A call's JSON is its argument `body`. The first line of its docstring is its summary."""

    def add_api_operation(self, path: str, methods: list[str], view_func: Callable[..., Any], **options: Any) -> None:
        summary, _, description = inspect.cleandoc(view_func.__doc__ or "").partition("\n")
        parameters = inspect.signature(view_func).parameters
        names = [name for given in parameters for name in (Scope.model_fields if given == "scope" else [given])]
        known = [name for name in names if name not in ("request", "body", "header") and f"{name}}}" not in path]

        @wraps(view_func)
        def view(request: HttpRequest, **arguments: Any) -> Any:
            # Passing over a misspelt `dry_run` would do the real thing.
            for name in request.GET.keys() - known:
                options = f"The options are: {', '.join(known)}." if known else "This call's address takes none."
                raise InvalidInputError(f"There is no option {name!r}. {options}", name)
            return view_func(request, **arguments)

        view.__doc__ = description
        options["summary"] = summary.removesuffix(".")
        super().add_api_operation(path, methods, view, **options)


def describe_raw_body(media_type: str, **schema: str) -> dict[str, Any]:
    """For `openapi_extra`, of a call that reads the body itself."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": {"type": "string", **schema}}}}}


def describe_raw_response(media_type: str) -> dict[str, Any]:
    return {"responses": {200: {"content": {media_type: {}}}}}


def project_named(request: AuthenticatedRequest, name: str, role: Role = Role.VIEWER) -> Project:
    return Project.objects.select_related("owner").get_for(request.auth, role, name=name)


def pipeline_named(request: AuthenticatedRequest, project: str, name: str, role: Role = Role.VIEWER) -> Pipeline:
    return Pipeline.objects.get_by_full_name(request.auth, f"{project}/{name}", role)


def pipelines_in(request: AuthenticatedRequest, scope: Scope) -> QuerySet[Pipeline]:
    project, pipeline = scope.project, scope.pipeline
    if pipeline:
        full_name = f"{project}/{pipeline}" if project and "/" not in pipeline else pipeline
        return Pipeline.objects.filter(pk=Pipeline.objects.get_by_full_name(request.auth, full_name).pk)
    if project:
        return Pipeline.objects.filter(project=project_named(request, project))
    return Pipeline.objects.filter_visible(request.auth)
