"""Starts the Celery worker, and initializes its pool processes."""

import os
from uuid import UUID

from celery import Celery, signals
from django.db import connections

from executions.broker import MAINTENANCE_QUEUE, get_broker_queue_name
from executions.database import tune_sessions
from executions.models import Node
from executions.services.fleet import validate_queue_names
from executions.services.heartbeat import Heartbeat
from executions.worker import process
from executions.worker.background_threads import background_threads
from executions.worker.celery_adapter import CeleryWorkerAdapter, hide_worker_lost_errors, ignore_exited_children
from executions.worker.supervisor import Supervisor

# An environment variable, because spawned pool processes inherit nothing else.
NODE_VARIABLE = "PIPEBEAT_NODE"


def get_node_id() -> UUID:
    """Return the id of the worker that this pool process belongs to."""
    return UUID(os.environ[NODE_VARIABLE])


@signals.worker_process_init.connect
def _initialize_pool_process(**_: object) -> None:
    process.create_process_group()
    tune_sessions()
    background_threads.start_threads()


def run_celery_worker(app: Celery, concurrency: int, queues: list[str], name: str | None) -> None:
    """Block until a shutdown is requested and the current runs have finished."""
    heartbeat = Heartbeat(Node.Kind.WORKER, name, queues=validate_queue_names(queues), concurrency=concurrency)
    os.environ[NODE_VARIABLE] = str(heartbeat.node.pk)
    hide_worker_lost_errors()
    ignore_exited_children()
    connections.close_all()  # forked pool processes must not share a connection
    tune_sessions()
    worker = app.Worker(
        hostname=f"pipebeat@{heartbeat.node.pk}",
        concurrency=concurrency,
        queues=[MAINTENANCE_QUEUE, *map(get_broker_queue_name, queues)],
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    adapter = CeleryWorkerAdapter(worker)
    supervisor = Supervisor(heartbeat, adapter)
    signals.worker_ready.connect(supervisor.start_thread)
    signals.worker_ready.connect(adapter.install_quiet_sigterm_handler)
    signals.worker_shutting_down.connect(supervisor.begin_shutdown)
    try:
        worker.start()
    finally:
        supervisor.stop_thread()
