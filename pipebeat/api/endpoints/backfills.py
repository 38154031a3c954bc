from schedules.backfill_request import BackfillRequest
from schedules.selectors.backfills import build_backfill_plan

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.endpoints.schedules import ScheduleId, schedule_of
from pipebeat.api.lookups import resolve_pipeline
from pipebeat.api.pagination import Cursor, Page, PageSize, paginate_rows
from pipebeat.api.router import PIPELINE_PATH, Routes
from pipebeat.schemas.backfills import BackfillOut, PlanOut
from schedules.models import Backfill
from schedules.services import backfills

routes = Routes(tags=["Backfills"])


@routes.post(PIPELINE_PATH + "/backfills/plan", response=PlanOut)
def plan_backfill(
    request: AuthenticatedRequest, project: str, name: str, body: BackfillRequest, schedule_id: ScheduleId = None
) -> PlanOut:
    """Count what a backfill would run."""
    pipeline = resolve_pipeline(request, project, name)
    return PlanOut.model_validate(
        build_backfill_plan(request.auth, pipeline, body, schedule_of(request, pipeline, schedule_id))
    )


@routes.post(PIPELINE_PATH + "/backfills", response={201: BackfillOut})
def start_backfill(
    request: AuthenticatedRequest, project: str, name: str, body: BackfillRequest, schedule_id: ScheduleId = None
) -> BackfillOut:
    """Run the past slots of a range.

    With nothing to run it answers 409, so asking twice doubles nothing.
    """
    pipeline = resolve_pipeline(request, project, name)
    return BackfillOut.from_model(
        backfills.start_backfill(request.auth, pipeline, body, schedule_of(request, pipeline, schedule_id))
    )


@routes.get(PIPELINE_PATH + "/backfills", response=Page[BackfillOut])
def list_backfills(
    request: AuthenticatedRequest, project: str, name: str, after: Cursor = "", limit: PageSize = 10
) -> Page[BackfillOut]:
    """List a pipeline's backfills, newest first."""
    rows, cursor = paginate_rows(request, resolve_pipeline(request, project, name).backfills.all(), limit)
    return Page[BackfillOut](items=[BackfillOut.from_model(row) for row in rows], next=cursor)


@routes.get("/backfills/{backfill_id}", response=BackfillOut)
def get_backfill(request: AuthenticatedRequest, backfill_id: int) -> BackfillOut:
    """Show a backfill's progress."""
    return BackfillOut.from_model(Backfill.objects.get_for(request.auth, pk=backfill_id))


@routes.post("/backfills/{backfill_id}/cancel", response=BackfillOut)
def cancel_backfill(request: AuthenticatedRequest, backfill_id: int) -> BackfillOut:
    """Cancel what is left of a backfill."""
    found = Backfill.objects.get_for(request.auth, pk=backfill_id)
    backfills.cancel_backfill(request.auth, found)
    return BackfillOut.from_model(found)
