"""What projects share: connections, pools and calendars."""

from typing import Annotated, Any

from ninja.params.functions import Path
from schedules.selectors.calendars import build_calendar_definition, get_calendar_by_name

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.lookups import resolve_project
from pipebeat.api.pagination import Cursor, Page, PageSize, paginate_rows
from pipebeat.api.router import NO_CONTENT, Routes
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.base import Output
from pipebeat.schemas.pipelines import ConnectionOut, PoolOut
from pipebeat.schemas.schedules import DayOut
from pipelines.connectors.registry import CONNECTION_KINDS, get_connection_class
from pipelines.errors import NotFoundError, UnavailableError
from pipelines.fields import Options
from pipelines.models import Pool, StoredConnection
from pipelines.services import connections, pools
from schedules.calendar_definition import CalendarDefinition
from schedules.models import BusinessCalendar
from schedules.services import calendars

routes = Routes(tags=["Connections, pools and calendars"])


class ConnectionIn(Options):
    kind: str
    options: dict[str, Any] = {}
    """Those of its kind. A secret that is left out keeps its value."""
    projects: list[str] | None = None
    """Which projects may use it. Left out, they stay as they are."""


class ConnectionTest(Output):
    ok: bool
    message: str
    """What answered, or why nothing did."""


class PoolIn(Options):
    size: int
    """How many runs may use it at once. 0 holds them all back."""


@routes.get("/connections", response=Page[ConnectionOut])
def list_connections(
    request: AuthenticatedRequest, after: Cursor = "", limit: PageSize = PAGE_SIZE
) -> Page[ConnectionOut]:
    """List the connections that your projects may use."""
    rows, cursor = paginate_rows(request, StoredConnection.objects.filter_visible(request.auth), limit, "name")
    return Page[ConnectionOut](items=[ConnectionOut.from_model(row, request.auth) for row in rows], next=cursor)


@routes.get("/connection-kinds", response=dict[str, dict[str, Any]])
def list_connection_kinds(request: AuthenticatedRequest) -> dict[str, dict[str, Any]]:
    """Get the JSON Schema of each kind's options."""
    return {kind: get_connection_class(kind).model_json_schema() for kind in CONNECTION_KINDS}


@routes.get("/connections/{connection}", response=ConnectionOut)
def get_connection(request: AuthenticatedRequest, connection: str) -> ConnectionOut:
    """Show a connection, without its secrets."""
    return ConnectionOut.from_model(_connection(request, connection), request.auth)


@routes.put("/connections/{connection}", response=ConnectionOut)
def save_connection(request: AuthenticatedRequest, connection: str, body: ConnectionIn) -> ConnectionOut:
    """Make or change a connection."""
    projects = None if body.projects is None else [resolve_project(request, name) for name in set(body.projects)]
    stored = connections.save_connection(request.auth, connection, body.kind, body.options, projects)
    return ConnectionOut.from_model(stored, request.auth)


@routes.delete("/connections/{connection}", response=NO_CONTENT)
def delete_connection(request: AuthenticatedRequest, connection: str) -> None:
    """Delete a connection and its secrets."""
    connections.delete_connection(request.auth, _connection(request, connection))


@routes.post("/connections/{connection}/test", response=ConnectionTest)
def try_connection(request: AuthenticatedRequest, connection: str) -> ConnectionTest:
    """Reach the other side, from the web server."""
    try:
        return ConnectionTest(
            ok=True, message=connections.try_connection(request.auth, _connection(request, connection))
        )
    except UnavailableError as error:
        return ConnectionTest(ok=False, message=str(error))


@routes.get("/pools", response=list[PoolOut])
def list_pools(request: AuthenticatedRequest) -> list[PoolOut]:
    """List pools."""
    return PoolOut.from_models(list(Pool.objects.all()))


@routes.put("/pools/{pool}", response=PoolOut)
def save_pool(request: AuthenticatedRequest, pool: str, body: PoolIn) -> PoolOut:
    """Make or resize a pool."""
    return PoolOut.from_model(pools.save_pool(request.auth, pool, body.size))


@routes.delete("/pools/{pool}", response=NO_CONTENT)
def delete_pool(request: AuthenticatedRequest, pool: str) -> None:
    """Delete a pool that no pipeline uses."""
    if not (found := Pool.objects.filter(name=pool).first()):
        raise NotFoundError(f"There is no pool {pool!r}.")
    pools.delete_pool(request.auth, found)


@routes.get("/calendars", response=list[CalendarDefinition])
def list_calendars(request: AuthenticatedRequest) -> list[CalendarDefinition]:
    """List business calendars."""
    return [build_calendar_definition(calendar) for calendar in BusinessCalendar.objects.all()]


@routes.get("/calendars/{calendar}", response=CalendarDefinition)
def get_calendar(request: AuthenticatedRequest, calendar: str) -> CalendarDefinition:
    """Show a calendar."""
    return build_calendar_definition(get_calendar_by_name(calendar))


@routes.put("/calendars/{calendar}", response=CalendarDefinition)
def save_calendar(request: AuthenticatedRequest, calendar: str, body: CalendarDefinition) -> CalendarDefinition:
    """Make or change a calendar.

    Another `name` in the body renames it.
    """
    renamed = None if body.name == calendar else get_calendar_by_name(calendar)
    return build_calendar_definition(calendars.save_calendar(request.auth, body, renamed))


@routes.delete("/calendars/{calendar}", response=NO_CONTENT)
def delete_calendar(request: AuthenticatedRequest, calendar: str) -> None:
    """Delete a calendar that no schedule uses."""
    calendars.delete_calendar(request.auth, get_calendar_by_name(calendar))


@routes.get("/calendars/{calendar}/{year}", response=list[DayOut])
def list_unusual_days(
    request: AuthenticatedRequest, calendar: str, year: Annotated[int, Path(ge=1970, le=2100)]
) -> list[DayOut]:
    """List the days of a year on which a calendar departs from its ordinary week."""
    return DayOut.list_for_year(get_calendar_by_name(calendar).days, year)


def _connection(request: AuthenticatedRequest, name: str) -> StoredConnection:
    if found := StoredConnection.objects.filter_visible(request.auth).filter(name=name).first():
        return found
    raise NotFoundError(f"There is no connection {name!r}.")
