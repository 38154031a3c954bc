from datetime import datetime
from typing import Annotated

from django.utils import timezone
from ninja.params.functions import Query

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.lookups import ScopeQuery, resolve_pipeline, resolve_scope
from pipebeat.api.pagination import Cursor, Page, PageSize, paginate_rows
from pipebeat.api.router import NO_CONTENT, PIPELINE_PATH, Routes
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.base import Output
from pipebeat.schemas.schedules import ScheduleOut, WhyOut, annotate_schedule_fields
from pipelines.access import Role
from pipelines.models import Pipeline
from schedules.definition import ScheduleDefinition
from schedules.models import Schedule
from schedules.selectors import diagnostics, preview
from schedules.services import activation, schedules
from schedules.timing.zones import list_zone_offsets

ScheduleId = Annotated[int | None, Query(description="Only this one of the pipeline's schedules.")]

routes = Routes(tags=["Schedules"])


class TimeOut(Output):
    at: datetime
    """In the schedule's zone."""
    note: str


class SchedulePreview(Output):
    description: str
    timezone: str
    times: list[TimeOut]
    notes: list[str]


class ZoneOut(Output):
    name: str
    offset: str
    """From UTC, now, such as +05:45."""


@routes.get("/schedules", response=Page[ScheduleOut])
def list_schedules(
    request: AuthenticatedRequest,
    scope: ScopeQuery,
    enabled: bool | None = None,
    after: Cursor = "",
    limit: PageSize = PAGE_SIZE,
) -> Page[ScheduleOut]:
    """List schedules, oldest first."""
    found = annotate_schedule_fields(Schedule.objects.prefetch_for_display()).filter(
        pipeline__in=resolve_scope(request, scope)
    )
    rows, cursor = paginate_rows(request, found if enabled is None else found.filter(enabled=enabled), limit, "pk")
    return Page[ScheduleOut](items=ScheduleOut.from_models(rows, request.auth), next=cursor)


@routes.post(PIPELINE_PATH + "/schedules", response={201: ScheduleOut})
def create_schedule(request: AuthenticatedRequest, project: str, name: str, body: ScheduleDefinition) -> ScheduleOut:
    """Schedule a pipeline."""
    return _fresh(request, schedules.save_schedule(request.auth, resolve_pipeline(request, project, name), body))


@routes.post("/schedules/preview", response=SchedulePreview)
def preview_schedule(request: AuthenticatedRequest, body: ScheduleDefinition, count: int = 5) -> SchedulePreview:
    """Describe a schedule and show its next times, without saving it."""
    return SchedulePreview.model_validate(preview.build_schedule_preview(body, timezone.now(), count))


@routes.get("/schedules/{schedule_id}", response=ScheduleOut)
def get_schedule(request: AuthenticatedRequest, schedule_id: int) -> ScheduleOut:
    """Show a schedule."""
    return _fresh(request, Schedule.objects.get_for(request.auth, pk=schedule_id))


@routes.put("/schedules/{schedule_id}", response=ScheduleOut)
def change_schedule(request: AuthenticatedRequest, schedule_id: int, body: ScheduleDefinition) -> ScheduleOut:
    """Change a schedule.

    The body is its whole definition: what it leaves out goes back to its default, except `enabled`.
    """
    schedule = Schedule.objects.select_related("pipeline__project").get_for(request.auth, Role.OPERATOR, pk=schedule_id)
    return _fresh(request, schedules.save_schedule(request.auth, schedule.pipeline, body, schedule))


@routes.delete("/schedules/{schedule_id}", response=NO_CONTENT)
def delete_schedule(request: AuthenticatedRequest, schedule_id: int) -> None:
    """Delete a schedule.

    Its runs stay in the pipeline's history.
    """
    activation.delete_schedules(request.auth, [Schedule.objects.get_for(request.auth, pk=schedule_id)])


@routes.post("/schedules/{schedule_id}/enable", response=ScheduleOut)
def enable_schedule(request: AuthenticatedRequest, schedule_id: int) -> ScheduleOut:
    """Switch a schedule on."""
    return _switch(request, schedule_id, True)


@routes.post("/schedules/{schedule_id}/disable", response=ScheduleOut)
def disable_schedule(request: AuthenticatedRequest, schedule_id: int) -> ScheduleOut:
    """Switch a schedule off."""
    return _switch(request, schedule_id, False)


@routes.get(PIPELINE_PATH + "/why", response=WhyOut)
def explain_pipeline(
    request: AuthenticatedRequest, project: str, name: str, at: str = "", schedule_id: ScheduleId = None
) -> WhyOut:
    """Say why a pipeline is not running, or why it did not run.

    `at` is a day or a time. Without an offset it is in the schedule's zone.
    """
    pipeline = resolve_pipeline(request, project, name)
    return WhyOut.from_model(
        diagnostics.diagnose_pipeline(request.auth, pipeline, at, schedule_of(request, pipeline, schedule_id))
    )


@routes.get("/timezones", response=list[ZoneOut])
def list_timezones(request: AuthenticatedRequest) -> list[ZoneOut]:
    """List the time zones, with their current offsets."""
    return [ZoneOut(name=name, offset=offset) for name, offset in list_zone_offsets(timezone.now())]


def schedule_of(request: AuthenticatedRequest, pipeline: Pipeline, schedule_id: int | None) -> Schedule | None:
    return None if schedule_id is None else pipeline.schedules.get_for(request.auth, pk=schedule_id)


def _switch(request: AuthenticatedRequest, schedule_id: int, enabled: bool) -> ScheduleOut:
    schedule = Schedule.objects.get_for(request.auth, pk=schedule_id)
    return _fresh(request, activation.set_enabled(request.auth, [schedule], enabled)[0])


def _fresh(request: AuthenticatedRequest, schedule: Schedule) -> ScheduleOut:
    return ScheduleOut.from_model(
        annotate_schedule_fields(Schedule.objects.prefetch_for_display()).get_for(request.auth, pk=schedule.pk),
        request.auth,
    )
