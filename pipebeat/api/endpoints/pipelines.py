from dataclasses import dataclass
from typing import Annotated

from django.db import transaction
from ninja.params.functions import Query

from executions.services import previews
from executions.services.previews import PreviewResult
from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.lookups import Scope, resolve_pipeline, resolve_project, resolve_scope
from pipebeat.api.pagination import Cursor, Page, PageSize, paginate_rows
from pipebeat.api.parameters import Watermarks
from pipebeat.api.request_parser import Instant
from pipebeat.api.router import NO_CONTENT, PIPELINE_PATH, Routes
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.base import Output
from pipebeat.schemas.pipelines import (
    PIPELINE_RELATIONS,
    VERSION_RELATIONS,
    PipelineDetail,
    PipelineOut,
    VersionOut,
    select_pipeline_fields,
)
from pipelines.access import Role
from pipelines.definition import PipelineDefinition
from pipelines.fields import Options
from pipelines.models import Pipeline
from pipelines.selectors.definitions import build_pipeline_definition, redact_versions
from pipelines.selectors.watermarks import get_watermark_values
from pipelines.services import lifecycle, state, versions
from pipelines.steps.parameters import Scalar

Publish = Annotated[bool, Query(description="If false, the version is saved as a draft.")]
BasedOn = Annotated[int | None, Query(ge=1, description="Respond with 409 unless this is the latest version.")]

routes = Routes(tags=["Pipelines"])


class Pause(Options):
    reason: str = ""
    resume_at: Instant | None = None
    """When the pipeline resumes automatically."""


class Watermark(Options):
    name: str
    value: str | None
    """The next run reads the rows after this value. If null, it reads all rows."""
    force: bool = False
    """Set it even if rows are skipped or repeated."""


class PreviewRequest(Options):
    definition: PipelineDefinition | None = None
    """By default, the latest version."""
    step: int | str | None = None
    """The number, from 1, or the name of the step after which to stop. By default, the last."""
    params: dict[str, Scalar] = {}
    rows: int = previews.DEFAULT_ROW_COUNT


@dataclass
class Result(PreviewResult):
    """The rows after the previewed step, or the error."""


class PreviewOut(Output):
    id: int
    result: Result | None
    """Null until a worker has finished the preview."""


@routes.get("/pipelines", response=Page[PipelineOut])
def list_pipelines(
    request: AuthenticatedRequest,
    project: str = "",
    archived: bool = False,
    after: Cursor = "",
    limit: PageSize = PAGE_SIZE,
) -> Page[PipelineOut]:
    """List pipelines, by project and name."""
    queryset = select_pipeline_fields(resolve_scope(request, Scope(project=project)).filter(archived=archived))
    rows, cursor = paginate_rows(request, queryset, limit, "project_id", "name")
    return Page[PipelineOut](items=[PipelineOut.from_model(row) for row in rows], next=cursor)


@routes.post("/projects/{project}/pipelines", response={201: PipelineDetail})
def create_pipeline(
    request: AuthenticatedRequest, project: str, body: PipelineDefinition, publish: Publish = True
) -> PipelineDetail:
    """Create a pipeline."""
    target_project = resolve_project(request, project)
    return _serialize_pipeline(request, versions.create_pipeline(request.auth, target_project, body, publish=publish))


@routes.get(PIPELINE_PATH, response=PipelineDetail)
def get_pipeline(request: AuthenticatedRequest, project: str, name: str) -> PipelineDetail:
    """Show a pipeline, with its latest version."""
    return _serialize_pipeline(request, resolve_pipeline(request, project, name))


@routes.put(PIPELINE_PATH, response=PipelineDetail)
def save_pipeline(
    request: AuthenticatedRequest,
    project: str,
    name: str,
    body: PipelineDefinition,
    publish: Publish = True,
    based_on: BasedOn = None,
    watermarks: Watermarks = None,
) -> PipelineDetail:
    """Save a new version of a pipeline.

    A different `name` in the body renames it. An unchanged definition creates no version.
    """
    pipeline = resolve_pipeline(request, project, name)
    with transaction.atomic():
        versions.rename_pipeline(request.auth, pipeline, body.name)
        return _serialize_pipeline(
            request,
            versions.save_pipeline(
                request.auth, pipeline.project, body, publish=publish, based_on=based_on, watermarks=watermarks
            ),
        )


@routes.delete(PIPELINE_PATH, response=NO_CONTENT)
def delete_pipeline(request: AuthenticatedRequest, project: str, name: str, force: bool = False) -> None:
    """Delete a pipeline, with its versions, schedules and runs.

    `force` is required if other pipelines depend on it.
    """
    lifecycle.delete_pipelines(request.auth, [resolve_pipeline(request, project, name)], force=force)


@routes.post(PIPELINE_PATH + "/pause", response=PipelineDetail)
def pause_pipeline(request: AuthenticatedRequest, project: str, name: str, body: Pause = Pause()) -> PipelineDetail:
    """Stop a pipeline's schedules from firing."""
    return _serialize_pipeline(
        request,
        lifecycle.pause_pipeline(request.auth, resolve_pipeline(request, project, name), body.reason, body.resume_at),
    )


@routes.post(PIPELINE_PATH + "/resume", response=PipelineDetail)
def resume_pipeline(request: AuthenticatedRequest, project: str, name: str) -> PipelineDetail:
    """Resume a paused pipeline."""
    return _serialize_pipeline(
        request, lifecycle.resume_pipeline(request.auth, resolve_pipeline(request, project, name))
    )


@routes.post(PIPELINE_PATH + "/archive", response=PipelineDetail)
def archive_pipeline(request: AuthenticatedRequest, project: str, name: str, force: bool = False) -> PipelineDetail:
    """Archive a pipeline, with its history.

    `force` is required if other pipelines depend on it.
    """
    pipeline = resolve_pipeline(request, project, name)
    lifecycle.archive_pipelines(request.auth, [pipeline], force=force)
    return _serialize_pipeline(request, pipeline)


@routes.post(PIPELINE_PATH + "/restore", response=PipelineDetail)
def restore_pipeline(request: AuthenticatedRequest, project: str, name: str) -> PipelineDetail:
    """Restore an archived pipeline."""
    return _serialize_pipeline(
        request, lifecycle.restore_pipeline(request.auth, resolve_pipeline(request, project, name))
    )


@routes.get(PIPELINE_PATH + "/versions", response=Page[VersionOut])
def list_versions(
    request: AuthenticatedRequest, project: str, name: str, after: Cursor = "", limit: PageSize = 20
) -> Page[VersionOut]:
    """List a pipeline's versions, newest first."""
    pipeline = resolve_pipeline(request, project, name)
    rows, cursor = paginate_rows(request, pipeline.versions.select_related(*VERSION_RELATIONS), limit, "-number")
    redact_versions(request.auth, pipeline.project, rows)
    return Page[VersionOut](items=[VersionOut.from_model(row) for row in rows], next=cursor)


@routes.get(PIPELINE_PATH + "/versions/{number}", response=VersionOut)
def get_version(request: AuthenticatedRequest, project: str, name: str, number: int) -> VersionOut:
    """Show a version."""
    pipeline = resolve_pipeline(request, project, name)
    version = pipeline.versions.get_for(request.auth, number=number)
    redact_versions(request.auth, pipeline.project, [version])
    return VersionOut.from_model(version)


@routes.post(PIPELINE_PATH + "/versions/{number}/publish", response=PipelineDetail)
def publish_version(
    request: AuthenticatedRequest, project: str, name: str, number: int, watermarks: Watermarks = None
) -> PipelineDetail:
    """Publish a draft, or roll back.

    The definition of an earlier version is published as a new version.
    """
    return _serialize_pipeline(
        request, versions.roll_back_pipeline(request.auth, resolve_pipeline(request, project, name), number, watermarks)
    )


@routes.get(PIPELINE_PATH + "/watermarks", response=dict[str, str])
def get_watermarks(request: AuthenticatedRequest, project: str, name: str) -> dict[str, str]:
    """Show the watermarks of incremental loads."""
    return get_watermark_values(request.auth, resolve_pipeline(request, project, name))


@routes.patch(PIPELINE_PATH + "/watermarks", response=dict[str, str])
def set_watermark(request: AuthenticatedRequest, project: str, name: str, body: Watermark) -> dict[str, str]:
    """Move or reset a watermark."""
    pipeline = resolve_pipeline(request, project, name)
    state.set_watermark(request.auth, pipeline, body.name, body.value, force=body.force)
    return get_watermark_values(request.auth, pipeline)


@routes.post(PIPELINE_PATH + "/previews", response={202: PreviewOut})
def start_preview(
    request: AuthenticatedRequest, project: str, name: str, body: PreviewRequest = PreviewRequest()
) -> PreviewOut:
    """Request a preview of a step's output from a worker.

    Nothing is written or sent. With a `definition`, the pipeline need not be saved yet. Fetch the result by its id.
    """
    definition = body.definition or build_pipeline_definition(resolve_pipeline(request, project, name, Role.EDITOR))
    target_project = resolve_project(request, project)
    return PreviewOut(
        id=previews.request_preview(request.auth, target_project, definition, body.step, body.params, body.rows).pk,
        result=None,
    )


@routes.get("/previews/{preview_id}", response=PreviewOut)
def get_preview(request: AuthenticatedRequest, preview_id: int) -> PreviewOut:
    """Fetch a preview's rows."""
    result = previews.poll_preview(request.auth, preview_id)
    return PreviewOut(id=preview_id, result=Result(**vars(result)) if result else None)


def _serialize_pipeline(request: AuthenticatedRequest, pipeline: Pipeline) -> PipelineDetail:
    pipeline = Pipeline.objects.select_related(*PIPELINE_RELATIONS).get(pk=pipeline.pk)
    redact_versions(request.auth, pipeline.project, [pipeline.latest_version])
    return PipelineDetail.from_model(pipeline)
