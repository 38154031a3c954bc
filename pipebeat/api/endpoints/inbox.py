from pydantic import Field

from pipebeat.alerts import inbox
from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.pagination import MAX_PAGE_SIZE, Cursor, Page, PageSize, paginate_rows
from pipebeat.api.router import Routes
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.alerts import AlertOut
from pipebeat.schemas.base import Output
from pipelines.fields import Options

routes = Routes(tags=["Inbox"])


class Reading(Options):
    ids: list[int] | None = Field(None, max_length=MAX_PAGE_SIZE)
    """By default, all."""


class Marked(Output):
    marked: int
    """How many were unread."""


@routes.get("/inbox", response=Page[AlertOut])
def list_alerts(
    request: AuthenticatedRequest, unread: bool = False, after: Cursor = "", limit: PageSize = PAGE_SIZE
) -> Page[AlertOut]:
    """List your alerts, newest first."""
    rows, cursor = paginate_rows(request, inbox.list_alerts(request.auth, unread=unread), limit, "-last_at", "-pk")
    return Page[AlertOut](items=[AlertOut.from_model(row) for row in rows], next=cursor)


@routes.post("/inbox/read", response=Marked)
def mark_alerts_read(request: AuthenticatedRequest, body: Reading = Reading()) -> Marked:
    """Mark your alerts as read."""
    return Marked(marked=inbox.mark_read(request.auth, body.ids))
