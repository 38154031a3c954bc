from django.http import HttpResponse

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.lookups import resolve_project
from pipebeat.api.parameters import Watermarks
from pipebeat.api.request_parser import iter_body_chunks
from pipebeat.api.router import Routes, describe_raw_body, describe_raw_response
from pipebeat.definitions.apply import apply_text
from pipebeat.definitions.export import export_project
from pipebeat.definitions.report import Report
from pipebeat.definitions.yaml_parser import MAX_BYTES
from pipelines.services.projects import get_active_user

YAML_MEDIA_TYPE = "application/yaml"

routes = Routes(tags=["Definition files"])


@routes.post("/apply", operation_id="apply", response=Report, openapi_extra=describe_raw_body(YAML_MEDIA_TYPE))
def apply_definition_file(
    request: AuthenticatedRequest,
    dry_run: bool = False,
    prune: bool = False,
    owner: str = "",
    watermarks: Watermarks = None,
) -> Report:
    """Create or update, and publish, the contents of a definition file.

    The body is the file, or several separated by `---` lines. The operation is atomic. `prune` archives the pipelines
    of these projects that the body does not define. An Administrator may set another `owner` for new projects.
    """
    if owner not in ("", request.auth.name):
        request.auth.require_administrator("create a project for another user")
    text = b"".join(iter_body_chunks(request, MAX_BYTES, f"The body exceeds the limit of {MAX_BYTES:,} bytes."))
    return apply_text(
        request.auth,
        text,
        get_active_user(owner, "owner") if owner else None,
        dry_run=dry_run,
        prune=prune,
        watermarks=watermarks,
    )


@routes.get("/projects/{project}/export", operation_id="export", openapi_extra=describe_raw_response(YAML_MEDIA_TYPE))
def export_definition_file(request: AuthenticatedRequest, project: str) -> HttpResponse:
    """Get a project's definition file."""
    text = export_project(request.auth, resolve_project(request, project))
    return HttpResponse(text, content_type=f"{YAML_MEDIA_TYPE}; charset=utf-8")
