"""The one place that talks to the broker. A message only says that a queue has work, so losing one is harmless."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from celery import current_app
from django.db import transaction

from executions import sql
from executions.database import execute_query
from executions.locks import get_redis_client
from executions.models.nodes import get_lease_duration

WORK_TASK = "pipebeat.work"
# Every worker serves it: previews, alerts and retention. No pipeline's queue can have this name.
MAINTENANCE_QUEUE = "pipebeat-chores"
CAPACITY_SECONDS = 5

logger = logging.getLogger(__name__)
_capacity: tuple[float, dict[str, int]] = (0, {})
_gathered: ContextVar[dict[int, str] | None] = ContextVar("gathered", default=None)


def get_broker_queue_name(queue: str) -> str:
    return f"pipebeat.{queue}"


def notify_workers_on_commit(ready: Mapping[int, str]) -> None:
    """`ready` gives the queue of each run that may now start, by the run's id."""
    if (gathered := _gathered.get()) is not None:
        gathered.update(ready)
    elif ready:
        transaction.on_commit(lambda: notify_workers(Counter(ready.values())))


@contextmanager
def collect_ready_runs() -> Iterator[dict[int, str]]:
    """Around a transaction, so that its caller can strike out a run that it takes itself. The rest are woken for."""
    ready: dict[int, str] = {}
    before = _gathered.set(ready)
    try:
        yield ready
    finally:
        _gathered.reset(before)
    notify_workers(Counter(ready.values()))


def notify_workers(counts: Mapping[str, int], patience: float = 0) -> None:
    """Never leaves more messages waiting than there are processes to take them, and never raises.

    A process that finds no work keeps looking for `patience` seconds.
    """
    try:
        for queue, count in counts.items():
            name = get_broker_queue_name(queue)
            room = (_processes(queue) if count > 1 else 1) - get_redis_client().llen(name)
            for _ in range(min(count, room)):
                current_app.send_task(WORK_TASK, [patience] if patience else [], queue=name, ignore_result=True)
    except Exception as error:
        logger.warning("Workers could not be woken, and will find the work themselves: %s", error)


def _processes(queue: str) -> int:
    global _capacity
    if time.monotonic() > _capacity[0] or queue not in _capacity[1]:
        _capacity = (
            time.monotonic() + CAPACITY_SECONDS,
            dict(execute_query(sql.LIST_QUEUE_CAPACITIES, {"lease": get_lease_duration()})),
        )
    return _capacity[1].get(queue, 1)
