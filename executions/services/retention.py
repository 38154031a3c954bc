"""Deletion of expired rows and orphaned directories. Each function deletes at most `BATCH_SIZE` items."""

import re
import shutil
from collections.abc import Collection
from datetime import datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from executions.database import execute_query
from executions.models import Alert, Delivery, Node, Run, Status

BATCH_SIZE = 1000
DEAD_NODE_RETENTION = timedelta(days=1)

_IS_REGULAR_SUCCESS = "status = 'succeeded' AND NOT is_test AND NOT is_backfill"
# The last success of a schedule, or of a manually run pipeline, gives the next run its `${window_start}`.
_LOCK_EXPIRED_RUNS = f"""
SELECT run.id FROM executions_run run
WHERE run.finished_at < %(cutoff)s AND run.id NOT IN (SELECT unnest(%(protected_ids)s::bigint[])) AND CASE
    WHEN NOT ({_IS_REGULAR_SUCCESS}) THEN true
    WHEN run.schedule_id IS NOT NULL THEN (
        SELECT true FROM executions_run
        WHERE schedule_id = run.schedule_id AND scheduled_for >= run.scheduled_for AND {_IS_REGULAR_SUCCESS}
            AND (scheduled_for, id) > (run.scheduled_for, run.id)
        ORDER BY scheduled_for LIMIT 1)
    ELSE (
        SELECT true FROM executions_run
        WHERE pipeline_id = run.pipeline_id AND date >= run.date AND {_IS_REGULAR_SUCCESS}
            AND (date, scheduled_for, id) > (run.date, run.scheduled_for, run.id)
        ORDER BY date DESC LIMIT 1) END
ORDER BY run.finished_at LIMIT %(limit)s FOR UPDATE OF run SKIP LOCKED
"""


@transaction.atomic
def prune_runs(cutoff: datetime, protected_ids: Collection[int] = ()) -> int:
    """Delete runs that finished before `cutoff`, with their attempts and logs. Return the number deleted."""
    ids = [
        row.id
        for row in execute_query(
            _LOCK_EXPIRED_RUNS, {"cutoff": cutoff, "protected_ids": list(protected_ids), "limit": BATCH_SIZE}
        )
    ]
    Run.objects.filter(pk__in=ids).only("pk").delete()
    return len(ids)


def prune_alerts(cutoff: datetime) -> int:
    unsent = Delivery.objects.filter(alert=OuterRef("pk"), due_at__isnull=False)
    return delete_batch(Alert.objects.filter(~Exists(unsent), last_at__lt=cutoff))


def prune_nodes() -> int:
    return delete_batch(Node.objects.filter(heartbeat_at__lt=Now() - DEAD_NODE_RETENTION))


def delete_batch(rows: QuerySet) -> int:
    ids = list(rows.values_list("pk", flat=True)[:BATCH_SIZE])
    rows.filter(pk__in=ids).delete()
    return len(ids)


def prune_directories() -> int:
    """Delete the checkpoints of runs that cannot be resumed, and the scratch directories of finished attempts."""
    # List before querying, so that the directory of a run that starts in between is not a candidate.
    checkpoint_directories = _list_directories("saved", r"\d{1,18}")
    scratch_directories = _list_directories("scratch", r"\d+-\d+")
    resumable = Run.objects.filter(pk__in=list(checkpoint_directories)).exclude(
        status__in=[Status.SUCCEEDED, Status.SKIPPED]
    )
    running = Run.objects.filter(status=Status.RUNNING).values_list("pk", "fencing_token")
    used_names = {
        *map(str, resumable.values_list("pk", flat=True)),
        *(f"{pk}-{fencing_token}" for pk, fencing_token in running),
    }
    directories = checkpoint_directories | scratch_directories
    unused = [directory for name, directory in directories.items() if name not in used_names][:BATCH_SIZE]
    for directory in unused:
        shutil.rmtree(directory, ignore_errors=True)
    return sum(not directory.exists() for directory in unused)


def _list_directories(parent: str, pattern: str) -> dict[str, Path]:
    paths = Path(settings.PIPEBEAT_HOME, parent).glob("*")
    return {directory.name: directory for directory in paths if re.fullmatch(pattern, directory.name, re.ASCII)}
