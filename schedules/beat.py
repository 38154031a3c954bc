"""Celery Beat's scheduler. It dispatches `Schedule` rows as they come due; `PeriodicTask` is only for maintenance."""

import logging
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import psutil
import psycopg
from django.db import connection, transaction
from django_celery_beat.schedulers import DatabaseScheduler

from executions.broker import collect_ready_runs, notify_workers
from executions.database import (
    TRANSIENT_DATABASE_ERRORS,
    close_connection,
    execute_query,
    get_database_time,
    tune_sessions,
)
from executions.models import Node
from executions.services import recovery
from executions.services.heartbeat import Heartbeat
from executions.worker.celery_adapter import invalidate_periodic_tasks
from pipelines.services import lifecycle
from schedules import sql
from schedules.dependencies import wait_conditions
from schedules.services.dispatcher import dispatch_due_schedules
from schedules.signals import maintenance_due

PERIODIC_TASK_LOCK = 0x7062_0002
PERIODIC_TASK_SECONDS = 30
# Sleep while another transaction has every due schedule locked, to avoid a busy loop.
CONTENTION_SLEEP_SECONDS = 0.02
# The lead time before a fire time slightly exceeds the time that creating its runs takes.
LEAD_SECONDS = 0.025
LEAD_SECONDS_PER_SCHEDULE = 0.0001
MAX_EARLY_SCHEDULES = 1000
# Approximate latency of a broker message on an idle, slow machine.
MESSAGE_LATENCY_SECONDS = 0.008

logger = logging.getLogger(__name__)


class Scheduler(DatabaseScheduler):
    # The inherited producer waits for Redis without a timeout. With None, a send has the ordinary timeout.
    producer = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        tune_sessions()
        self.heartbeat = Heartbeat(Node.Kind.BEAT)
        self._listener: psycopg.Connection[Any] | None = None
        self._maintenance_due_at = 0.0
        self._periodic_tasks_due_at = time.monotonic() + 5
        self._lock_session: object = None  # the database connection that acquired PERIODIC_TASK_LOCK
        super().__init__(*args, **kwargs)

    def setup_schedule(self) -> None:
        """Read nothing at start-up, so that Beat can start before the database does."""

    def update_from_dict(self, mapping: dict[str, Any]) -> None:
        """Treat `beat_schedule` as defaults, so that an Administrator's change to a task survives a restart."""
        existing_names = set(self.Model.objects.values_list("name", flat=True))
        super().update_from_dict({name: entry for name, entry in mapping.items() if name not in existing_names})

    def tick(self, *args: Any, **kwargs: Any) -> float:
        """Wait here and return 0, because a schedule edit cannot interrupt Celery's sleep."""
        try:
            self._run_iteration()
        except Exception as error:
            logger.warning(
                "Beat failed and will retry: %s",
                error,
                exc_info=not isinstance(error, (*TRANSIENT_DATABASE_ERRORS, psycopg.Error)),
            )
            self.heartbeat.mark_interrupted()
            self._close_connections()
            time.sleep(self.heartbeat.interval)
        return 0

    def close(self) -> None:
        self._close_connections()
        self.heartbeat.delete_node()

    def _run_iteration(self) -> None:
        listener = self._ensure_listener()
        upcoming = execute_query(sql.GET_NEXT_FIRE_TIME, {"limit": MAX_EARLY_SCHEDULES})[0]
        seconds_until_due = upcoming.seconds_until_due if upcoming.fire_at else 3600
        due_at = time.monotonic() + seconds_until_due
        wait_seconds = seconds_until_due - LEAD_SECONDS - upcoming.schedule_count * LEAD_SECONDS_PER_SCHEDULE
        seconds_until_maintenance = self._maintenance_due_at - time.monotonic()
        # An imminent slot postpones maintenance, by at most half a heartbeat interval.
        if seconds_until_maintenance < -self.heartbeat.interval / 2 or (
            seconds_until_maintenance <= 0 and (wait_seconds > 0.05 or seconds_until_due <= 0)
        ):
            self._run_maintenance()
            if seconds_until_due > 0:
                return
        if wait_seconds > 0:
            timeout = min(wait_seconds, max(seconds_until_maintenance, 0.05))
            if list(listener.notifies(timeout=timeout, stop_after=1)) or timeout < wait_seconds:
                return
        if not (self._dispatch_early(upcoming.fire_at, due_at) if seconds_until_due > 0 else dispatch_due_schedules()):
            time.sleep(CONTENTION_SLEEP_SECONDS if seconds_until_due <= 0 else 0)

    def _dispatch_early(self, fire_at: datetime, due_at: float) -> int:
        """Create the runs of `fire_at` in advance, and commit at `due_at`, which is that time on the monotonic clock.

        The runs are invisible to other sessions until the commit. Returns the number of schedules.
        """
        with collect_ready_runs() as ready, transaction.atomic():
            schedule_count = dispatch_due_schedules(fire_at, MAX_EARLY_SCHEDULES)
            # This early notification is sent only if time remains. The regular ones follow the commit in any case.
            if (slack_seconds := due_at - time.monotonic() - MESSAGE_LATENCY_SECONDS) > 0:
                time.sleep(slack_seconds)
                notify_workers(dict.fromkeys(ready.values(), 1), poll_seconds=2 * MESSAGE_LATENCY_SECONDS)
            time.sleep(max(due_at - time.monotonic(), 0))
        return schedule_count

    def _ensure_listener(self) -> "psycopg.Connection[Any]":
        if self._listener is None:
            listener = psycopg.connect(**connection.get_connection_params(), autocommit=True)
            listener.execute(f"LISTEN {sql.BEAT_CHANNEL}")
            self._listener = listener
        return self._listener

    def _close_connections(self) -> None:
        close_connection()
        if self._listener:
            with suppress(psycopg.Error):
                self._listener.close()
        self._listener = None

    def _run_maintenance(self) -> None:
        self._maintenance_due_at = time.monotonic() + self.heartbeat.interval
        self.heartbeat.renew_lease(memory=psutil.Process().memory_info().rss)
        recovery.clean_up_queue()
        now = get_database_time()
        if execute_query(sql.HAS_EXPIRED_PAUSE)[0].has_expired_pause:
            lifecycle.resume_due_pipelines(now)
        for receiver, result in maintenance_due.send_robust(Scheduler, now=now):
            if isinstance(result, Exception):
                logger.error("%s failed: %s", receiver, result)
        if time.monotonic() >= self._periodic_tasks_due_at:
            self._periodic_tasks_due_at = time.monotonic() + PERIODIC_TASK_SECONDS
            self._send_periodic_tasks()
            wait_conditions.recheck_all_waiting_runs()
            recovery.move_misrouted_runs()

    def _send_periodic_tasks(self) -> None:
        """A session-level advisory lock elects one Beat, because each would otherwise send every periodic task."""
        if self._lock_session is not connection.connection:
            if not execute_query(f"SELECT pg_try_advisory_lock({PERIODIC_TASK_LOCK}) AS is_acquired")[0].is_acquired:
                return
            self._lock_session = connection.connection
            invalidate_periodic_tasks(self)
            super().setup_schedule()
        for _ in range(100):
            if super().tick() != 0:
                break
        self.sync()
