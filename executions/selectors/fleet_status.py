"""The status of workers, Beats and queues."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from executions import sql
from executions.database import execute_query
from executions.models import Attempt, Node, Run, Status
from pipelines.access import Actor
from pipelines.errors import ConflictError, NotFoundError
from pipelines.models import Installation


@dataclass
class NodeStatus:
    """`alive` and `free` are named like the API fields that report them."""

    node: Node
    alive: bool
    runs: list[Run]

    @property
    def free(self) -> int:
        return max(self.node.processes - len(self.runs), 0)


@dataclass
class QueueStatus:
    """The fields are serialized under these names by the API and the CLI."""

    name: str
    depth: int = 0
    oldest: datetime | None = None
    workers: int = 0


def list_nodes(actor: Actor) -> list[NodeStatus]:
    """Return every worker and Beat with its current runs. A dead node is listed until retention deletes it."""
    actor.require_administrator("see the fleet")
    runs = Run.objects.filter(status=Status.RUNNING).select_related("pipeline__project").in_bulk()
    runs_by_node = defaultdict(list)
    for node_id, run_id in Attempt.objects.filter(run__in=runs, status="running").values_list("node", "run"):
        runs_by_node[node_id].append(runs[run_id])
    live_ids = set(Node.objects.filter_alive().values_list("pk", flat=True))
    return [NodeStatus(node, node.pk in live_ids, runs_by_node[node.pk]) for node in Node.objects.all()]


def list_queues(actor: Actor) -> list[QueueStatus]:
    """Return each queue that has an active worker or a due run."""
    actor.require_administrator("see the queues")
    queues = {row.queue: QueueStatus(*row) for row in execute_query(sql.LIST_QUEUE_DEPTHS)}
    for queue_names in Node.objects.filter_active_workers().values_list("queues", flat=True):
        for name in queue_names:
            queues.setdefault(name, QueueStatus(name)).workers += 1
    return [queues[name] for name in sorted(queues)]


def get_live_node_kinds() -> set[str]:
    """Return those of `worker` and `beat` that have a live node."""
    return set(Node.objects.filter_alive().order_by().values_list("kind", flat=True).distinct())


def can_start_runs(since: datetime) -> bool:
    """Return whether both a live worker and a live Beat started at or after `since`."""
    return Node.objects.filter_alive().filter(started_at__gte=since).order_by().values("kind").distinct().count() == 2


def get_live_worker(actor: Actor, name_or_id: str) -> Node:
    actor.require_administrator("control a worker")
    workers = Node.objects.filter_alive().filter(kind=Node.Kind.WORKER)
    matches = [worker for worker in workers if name_or_id in (worker.name, str(worker.pk))]
    if not matches:
        raise NotFoundError(f"There is no live worker {name_or_id!r}.")
    if len(matches) > 1:
        ids = ", ".join(str(worker.pk) for worker in matches)
        raise ConflictError(f"Several workers are named {name_or_id!r}. Use an id: {ids}.")
    return matches[0]


def is_in_maintenance() -> bool:
    return Installation.objects.filter(maintenance=True).exists()
