"""The only module that uses private or undocumented names of Celery and billiard."""

import logging
import os
import signal
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, NoReturn

import psutil
from billiard.pool import EX_RECYCLE

from executions.broker import MAINTENANCE_QUEUE, get_broker_queue_name
from executions.models import Node
from executions.worker.process import kill_group


def exit_for_recycling() -> NoReturn:
    """Exit this pool process with the code for which the pool replaces it without logging an error."""
    os._exit(EX_RECYCLE)


def hide_worker_lost_errors() -> None:
    """Killing a pool process is the normal way to stop a run, and the run records the reason."""
    logging.getLogger("celery.worker.request").addFilter(lambda record: "WorkerLostError" not in record.getMessage())


def ignore_exited_children() -> None:
    """After a reconnect to the broker, Celery watches every pool process again, and crashes on one that has exited."""
    pool_class: Any = resolve_name("celery.concurrency.asynpool:AsynPool")
    track_child_process = pool_class._track_child_process

    def track_live_process(pool: Any, process: Any, hub: Any) -> None:
        if getattr(process, "_sentinel_poll", 0) is not None:
            track_child_process(pool, process, hub)

    pool_class._track_child_process = track_live_process


def invalidate_periodic_tasks(scheduler: Any) -> None:
    """Make a django-celery-beat `scheduler` reload its tasks from the database at its next tick."""
    scheduler._initial_read, scheduler._heap = True, None


class CeleryWorkerAdapter:
    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self._is_shutdown_requested = False
        self._previous_pids: list[int] = []
        self._terminating_pids: set[int] = set()

    def install_quiet_sigterm_handler(self, **_: object) -> None:
        """Celery's default handler prints the signal on standard output, regardless of the log level and format."""
        from celery.apps.worker import install_worker_term_handler  # type: ignore[attr-defined]

        install_worker_term_handler(self.worker, verbose=False)

    def list_pool_pids(self) -> list[int]:
        return [child.pid for child in self._list_children() if child.pid]

    def list_pool_processes(self) -> list[psutil.Process]:
        processes = []
        for pid in self.list_pool_pids():
            with suppress(psutil.Error):
                processes.append(psutil.Process(pid))
        return processes

    def apply_node_settings(self, node: Node) -> None:
        """Reconcile the worker with the state, queues and concurrency of `node`. Called once per supervisor tick."""
        if node.state == Node.State.STOPPING:
            if not self._is_shutdown_requested:
                self._is_shutdown_requested = True
                os.kill(os.getpid(), signal.SIGTERM)
            return
        # A process that was terminated to shrink the pool has one tick to exit.
        terminating_pids = set(self._list_terminating_pids())
        for pid in terminating_pids & self._terminating_pids:
            kill_group(pid)
        self._terminating_pids = terminating_pids
        if self._previous_pids != (pids := self.list_pool_pids()):
            # Celery counts a dead process's task as running until its next pool maintenance, up to 5 seconds later.
            self._previous_pids = pids
            self.worker.consumer.call_soon(self.worker.pool.maintain_pool)
        queues = (
            {MAINTENANCE_QUEUE, *map(get_broker_queue_name, node.queues)} if node.state == Node.State.ACTIVE else set()
        )
        consumed = self._get_consumed_queues()
        if consumed is not None and (consumed != queues or self.worker.pool.num_processes != node.concurrency):
            # Celery's objects may be modified only from its event loop.
            self.worker.consumer.call_soon(self._update_worker, queues, node.concurrency)

    def _list_children(self) -> list[Any]:
        return list(self.worker.pool._pool._pool)

    def _list_terminating_pids(self) -> list[int]:
        return [child.pid for child in self._list_children() if getattr(child, "_controlled_termination", False)]

    def _get_consumed_queues(self) -> set[str] | None:
        """Return None while the worker is disconnected from the broker."""
        consumer = self.worker.consumer.task_consumer
        return {queue.name for queue in consumer.queues} if consumer else None

    def _update_worker(self, queues: set[str], concurrency: int) -> None:
        consumer, pool = self.worker.consumer, self.worker.pool
        if (consumed := self._get_consumed_queues()) is None:
            return
        for queue in queues - consumed:
            consumer.add_task_queue(queue)
        for queue in consumed - queues:
            consumer.cancel_task_queue(queue)
        if (size_change := concurrency - pool.num_processes) > 0:
            pool.grow(size_change)
            consumer._update_prefetch_count(size_change)
        # One process at a time: `shrink` would select a process that is still terminating, and count it twice.
        elif size_change and not self._list_terminating_pids():
            with suppress(ValueError):  # all processes are busy; the next tick retries
                pool.shrink(1)
                consumer._update_prefetch_count(-1)
