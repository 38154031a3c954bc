from django.db import transaction

from executions.selectors import fleet_status
from executions.services import fleet
from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.router import NO_CONTENT, Routes
from pipebeat.schemas.fleet import QueueOut, WorkerOut
from pipelines.fields import Options

routes = Routes(tags=["Workers"])


class WorkerChange(Options):
    concurrency: int | None = None
    """How many runs it does at once."""
    queues: list[str] | None = None
    """Which queues it serves."""


class Maintenance(Options):
    maintenance: bool
    """All scheduling is paused. Runs by hand and by the API still start."""


@routes.get("/workers", response=list[WorkerOut])
def list_workers(request: AuthenticatedRequest) -> list[WorkerOut]:
    """List workers and Beats."""
    return [WorkerOut.from_model(member) for member in fleet_status.list_nodes(request.auth)]


@routes.patch("/workers/{worker}", response=NO_CONTENT)
def change_worker(request: AuthenticatedRequest, worker: str, body: WorkerChange) -> None:
    """Resize a worker, or change its queues.

    Name it by its name or its id. It follows within a second.
    """
    found = fleet_status.get_live_worker(request.auth, worker)
    with transaction.atomic():
        if body.concurrency is not None:
            fleet.resize_worker(request.auth, found, body.concurrency)
        if body.queues is not None:
            fleet.set_queues(request.auth, found, body.queues)


@routes.post("/workers/{worker}/drain", response=NO_CONTENT)
def drain_worker(request: AuthenticatedRequest, worker: str) -> None:
    """Let a worker finish its runs and take no more."""
    fleet.drain_worker(request.auth, fleet_status.get_live_worker(request.auth, worker))


@routes.post("/workers/{worker}/resume", response=NO_CONTENT)
def resume_worker(request: AuthenticatedRequest, worker: str) -> None:
    """Let a drained worker take runs again."""
    fleet.resume_worker(request.auth, fleet_status.get_live_worker(request.auth, worker))


@routes.post("/workers/{worker}/stop", response=NO_CONTENT)
def stop_worker(request: AuthenticatedRequest, worker: str) -> None:
    """Let a worker finish its runs and exit."""
    fleet.shut_down_worker(request.auth, fleet_status.get_live_worker(request.auth, worker))


@routes.get("/queues", response=list[QueueOut])
def list_queues(request: AuthenticatedRequest) -> list[QueueOut]:
    """List the queues that are served or have runs waiting."""
    return [QueueOut.from_model(queue) for queue in fleet_status.list_queues(request.auth)]


@routes.get("/maintenance", response=Maintenance)
def get_maintenance(request: AuthenticatedRequest) -> Maintenance:
    """Say whether all scheduling is paused."""
    return Maintenance(maintenance=fleet_status.is_in_maintenance())


@routes.put("/maintenance", response=Maintenance)
def set_maintenance(request: AuthenticatedRequest, body: Maintenance) -> Maintenance:
    """Pause or resume all scheduling."""
    fleet.set_maintenance(request.auth, body.maintenance)
    return body
