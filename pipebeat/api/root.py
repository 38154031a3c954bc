"""Puts the calls together. It is also their URL configuration."""

from typing import Any, NoReturn

from django.http import HttpRequest, HttpResponseBase
from django.urls import Resolver404, resolve
from ninja import NinjaAPI
from ninja.errors import ValidationErrorContext
from ninja.renderers import JSONRenderer
from pydantic_core import ValidationError, to_json

from pipebeat.api import errors, request_parser
from pipebeat.api.auth import PersonalToken
from pipebeat.api.endpoints import (
    accounts,
    backfills,
    definitions,
    files,
    fleet,
    inbox,
    pipelines,
    projects,
    resources,
    runs,
    schedules,
)
from pipelines.errors import NotFoundError
from pipelines.validation import convert_validation_error

SUBJECTS = (runs, schedules, backfills, pipelines, projects, files, definitions, inbox, resources, fleet, accounts)
DESCRIPTION = """
Make a token under **API tokens** in [Pipebeat](/), and send it as `Authorization: Bearer TOKEN`. To try the calls on
this page, press **Authorize**.

A long list comes as `{items, next}`: pass `next` as `after` for the following page.
A refusal comes as `{code, message, field}`.
"""


class _Renderer(JSONRenderer):
    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        return to_json(data)


def _is_absent(error: ValidationError) -> bool:
    return [(found["type"], found["loc"]) for found in error.errors()] == [("missing", ("body",))]


class _API(NinjaAPI):
    def validation_error_from_error_contexts(self, error_contexts: list[ValidationErrorContext]) -> NoReturn:
        """The same words as a form or a definition file would get."""
        error, model = error_contexts[0].pydantic_validation_error, error_contexts[0].model
        if (body := model.model_fields.get("body")) and body.annotation and not _is_absent(error):
            raise convert_validation_error(error, body.annotation, skip=1)
        raise convert_validation_error(error, model)

    def on_exception(self, request: HttpRequest, exc: Any) -> Any:
        return errors.build_error_response(exc)

    def get_openapi_operation_id(self, operation: Any) -> str:
        return str(operation.view_func.__name__)


api = _API(
    title="Pipebeat API",
    version="1",
    description=DESCRIPTION,
    auth=PersonalToken(),
    parser=request_parser.Parser(),
    renderer=_Renderer(),
    openapi_url=None,
)
for subject in SUBJECTS:
    api.add_router("", subject.routes)
urlpatterns = [pattern for pattern in api.urls[0] if getattr(pattern, "name", "") != "api-root"]


def dispatch(request: HttpRequest, rest: str) -> HttpResponseBase:
    try:
        request_parser.check_request(request)
        match = resolve(f"/{rest.removesuffix('/')}", __name__)
    except Resolver404:
        return errors.build_error_response(
            NotFoundError(f"There is no such call. See {request.path.removesuffix(rest)}docs.")
        )
    except Exception as error:
        return errors.build_error_response(error)
    response: HttpResponseBase = match.func(request, **match.kwargs)
    if response.status_code == 405:
        allowed = ", ".join(sorted(response["Allow"].split(", ")))
        return errors.build_error_response(errors.HttpStatusError(405, f"This address takes {allowed}.", Allow=allowed))
    return response
