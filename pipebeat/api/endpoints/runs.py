from typing import Annotated

from django.http import HttpResponse
from ninja.params.functions import Header, Query

from executions.models import Run, Source, Status
from executions.reasons import NO_REASON
from executions.retry_policy import AssumedOutcome
from executions.selectors import run_history
from executions.selectors.run_history import RunFilter, RunPage
from executions.selectors.timezones import get_default_timezone
from executions.services import run_control
from pipebeat.api.auth import TRIGGER_ONLY_MESSAGE, AuthenticatedRequest, PersonalToken
from pipebeat.api.lookups import ScopeQuery, resolve_pipeline, resolve_scope
from pipebeat.api.pagination import Cursor, Page, PageSize
from pipebeat.api.request_parser import Instant
from pipebeat.api.router import PIPELINE_PATH, Routes, describe_raw_response
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.runs import RUN_RELATIONS, RunDetail, RunOut
from pipelines.errors import ForbiddenError, InvalidInputError, NotFoundError
from pipelines.fields import Options
from pipelines.models import Pipeline
from pipelines.steps.parameters import Scalar
from schedules.definition import Timestamp, to_utc
from schedules.models import Schedule
from schedules.timing import zones

SinceQuery = Annotated[Instant | None, Query(description="Only runs created at or after this. Without an offset, UTC.")]
BeforeQuery = Annotated[Instant | None, Query(description="Only runs created before this.")]
IdempotencyKeyHeader = Annotated[
    str, Header(alias="Idempotency-Key", description="Another way to give `idempotency_key`.")
]

routes = Routes(tags=["Runs"])


class Trigger(Options):
    params: dict[str, Scalar | None] = {}
    """Values for the pipeline's parameters."""
    idempotency_key: str = ""
    """If this pipeline already has a run with the key, that run is returned and none is started."""
    scheduled_for: Timestamp | None = None
    """The slot that the run works on, in `timezone` if it has no offset. By default, now."""
    timezone: str | None = None
    """The zone that decides `${date}`. By default, that of the pipeline's first schedule."""
    test: bool = False
    """Run the latest draft, without the steps that write or send."""


@routes.get("/runs", response=Page[RunOut])
def list_runs(
    request: AuthenticatedRequest,
    scope: ScopeQuery,
    status: Status | None = None,
    source: Source | None = None,
    since: SinceQuery = None,
    before: BeforeQuery = None,
    after: Cursor = "",
    limit: PageSize = PAGE_SIZE,
) -> Page[RunOut]:
    """List runs, newest first."""
    filters = RunFilter([status] if status else [], source, since, before)
    pipelines = resolve_scope(request, scope)
    return _serialize_page(
        run_history.list_runs(request.auth, pipelines, filters, limit=limit, cursor=after, summary_only=True)
    )


@routes.get("/schedules/{schedule_id}/runs", response=Page[RunOut])
def list_schedule_runs(
    request: AuthenticatedRequest,
    schedule_id: int,
    status: Status | None = None,
    after: Cursor = "",
    limit: PageSize = PAGE_SIZE,
) -> Page[RunOut]:
    """List a schedule's runs, latest slot first."""
    schedule = Schedule.objects.get_for(request.auth, pk=schedule_id)
    filters = RunFilter([status] if status else [])
    return _serialize_page(
        run_history.list_schedule_runs(
            request.auth, schedule.pipeline_id, schedule.pk, filters, limit=limit, cursor=after, summary_only=True
        )
    )


@routes.post(PIPELINE_PATH + "/runs", response={201: RunOut}, auth=PersonalToken(allows_pipeline_tokens=True))
def trigger(
    request: AuthenticatedRequest, project: str, name: str, body: Trigger = Trigger(), header: IdempotencyKeyHeader = ""
) -> RunOut:
    """Run a pipeline now.

    A token that is limited to this pipeline may give only `params` and an idempotency key.
    """
    if token_pipeline_id := request.token.pipeline_id:
        if not Pipeline.objects.filter(pk=token_pipeline_id, project__name=project, name=name).exists():
            raise ForbiddenError(TRIGGER_ONLY_MESSAGE)
        if body.test or body.scheduled_for or body.timezone:
            raise ForbiddenError("This token may set only `params` and `idempotency_key`.")
    if header and body.idempotency_key not in ("", header):
        raise InvalidInputError(
            f"The Idempotency-Key header, {header!r}, differs from the body's, {body.idempotency_key!r}.",
            "idempotency_key",
        )
    pipeline = resolve_pipeline(request, project, name)
    zone = zones.get_zone(body.timezone).key if body.timezone else get_default_timezone(pipeline)
    run = run_control.trigger_run(
        request.auth,
        pipeline,
        body.params,
        scheduled_for=to_utc(body.scheduled_for, zone, field="scheduled_for") if body.scheduled_for else None,
        timezone=zone,
        test=body.test,
        idempotency_key=header or body.idempotency_key,
    )
    if token_pipeline_id:  # A repeated key may match a failed run, whose error can quote the project's data.
        run.reason, run.failed_step = NO_REASON, ""
    # Computing the current wait reason would cost a third of the request, and the run has only just been queued.
    return RunOut.as_stored(run, request.auth)


@routes.get("/runs/{run_id}", response=RunDetail)
def get_run(request: AuthenticatedRequest, run_id: int) -> RunDetail:
    """Show a run, with its attempts and their steps."""
    return RunDetail.from_model(_load_run(request, run_id), request.auth)


@routes.get("/runs/{run_id}/log", openapi_extra=describe_raw_response("text/plain"))
def get_log(request: AuthenticatedRequest, run_id: int, attempt: int | None = None) -> HttpResponse:
    """Get the log of an attempt, by default the latest."""
    attempts = _load_run(request, run_id).attempts.order_by("number")
    if attempt is not None:
        attempts = attempts.filter(number=attempt)
    log = attempts.values_list("log", flat=True).last()
    if log is None and attempt is not None:
        raise NotFoundError(f"Run {run_id} has no attempt {attempt}.")
    return HttpResponse(log or "", content_type="text/plain; charset=utf-8")


@routes.post("/runs/{run_id}/cancel", response=RunOut)
def cancel_run(request: AuthenticatedRequest, run_id: int) -> RunOut:
    """Cancel a run.

    A running one stays `running` until its worker has stopped it.
    """
    return RunOut.from_model(run_control.cancel_run(request.auth, Run(pk=run_id)), request.auth)


@routes.post("/runs/{run_id}/again", response={201: RunOut})
def run_again(request: AuthenticatedRequest, run_id: int) -> RunOut:
    """Start a new run for the same slot, with the same parameters."""
    return RunOut.from_model(run_control.run_again(request.auth, Run(pk=run_id)), request.auth)


@routes.post("/runs/{run_id}/resume", response=RunOut)
def resume_run(
    request: AuthenticatedRequest, run_id: int, assume: AssumedOutcome | None = None, force: bool = False
) -> RunOut:
    """Continue from the step at which a run failed or was cancelled.

    `assume` says whether a step with an unknown outcome was done. `force` lets the run overwrite a newer run's output.
    """
    return RunOut.from_model(
        run_control.resume_run(request.auth, Run(pk=run_id), assume=assume, force=force), request.auth
    )


def _load_run(request: AuthenticatedRequest, run_id: int) -> Run:
    return Run.objects.select_related(*RUN_RELATIONS, "version").get_for(request.auth, pk=run_id)


def _serialize_page(page: RunPage) -> Page[RunOut]:
    return Page[RunOut](items=[RunOut.from_prepared_run(run) for run in page.runs], next=page.next_cursor or None)
