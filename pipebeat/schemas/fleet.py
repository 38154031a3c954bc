from datetime import datetime
from typing import Self
from uuid import UUID

from executions.selectors.fleet_status import NodeStatus, QueueStatus

from pipebeat.schemas.base import Output


class WorkerOut(Output):
    id: UUID
    kind: str
    """worker or beat."""
    name: str
    host: str
    pid: int
    version: str
    alive: bool
    state: str
    """active, draining or stopping."""
    queues: list[str]
    concurrency: int
    busy: int
    free: int
    runs: list[int]
    memory: int
    """Resident bytes, with its children."""
    started_at: datetime
    heartbeat_at: datetime

    @classmethod
    def from_model(cls, member: NodeStatus) -> Self:
        runs = [run.pk for run in member.runs]
        return cls.model_validate(
            cls.collect_fields(member.node, alive=member.alive, busy=len(runs), free=member.free, runs=runs)
        )


class QueueOut(Output):
    name: str
    depth: int
    """How many runs wait in it."""
    oldest: datetime | None
    """Since when the longest has waited."""
    workers: int
    """How many serve it."""

    @classmethod
    def from_model(cls, queue: QueueStatus) -> Self:
        return cls.model_validate(queue)
