"""The periodic retention task. It re-enqueues itself after each time slice, so that it does not starve runs."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from celery import shared_task
from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import close_old_connections
from schedules.selectors.retention import find_required_run_ids
from schedules.services.retention import prune_upstream_events

from executions.database import execute_query, get_database_time
from executions.selectors.runs import get_active_run_cause_ids
from executions.services import previews, retention

TIME_SLICE_SECONDS = 0.25
RETENTION_LOCK = 0x7062_0005


@shared_task(name="pipebeat.prune")
def prune_task() -> None:
    close_old_connections()
    if prune_expired_data():
        prune_task.delay()


def prune_expired_data(seconds: float = TIME_SLICE_SECONDS) -> bool:
    """Return True if expired data may remain. Return False immediately if another process has `RETENTION_LOCK`."""
    if not execute_query(f"SELECT pg_try_advisory_lock({RETENTION_LOCK}) AS is_acquired")[0].is_acquired:
        return False
    try:
        deadline, has_more = time.monotonic() + seconds, False
        for delete_batch in _iter_batch_deleters(get_database_time()):
            while (is_full_batch := delete_batch() >= retention.BATCH_SIZE) and time.monotonic() < deadline:
                pass
            has_more |= is_full_batch
        return has_more
    finally:
        execute_query(f"SELECT pg_advisory_unlock({RETENTION_LOCK})")


def _iter_batch_deleters(now: datetime) -> Iterator[Callable[[], int]]:
    if days := settings.PIPEBEAT_RETENTION_DAYS:
        cutoff = now - timedelta(days=days)
        yield lambda: prune_upstream_events(cutoff)
        protected_run_ids = find_required_run_ids(now) | get_active_run_cause_ids()
        yield lambda: retention.prune_runs(cutoff, protected_run_ids)
        yield lambda: retention.prune_alerts(cutoff)
    yield retention.prune_directories
    yield retention.prune_nodes
    yield previews.prune_previews
    yield lambda: retention.delete_batch(Session.objects.filter(expire_date__lt=now))
