"""Searches for run ids that stay fast in a long history, whatever share of it the viewer may see.

Ids increase with `created_at`, so a time range is an id range, and one index on (pipeline, id, status, source) serves
every filter.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db import connection
from django.db.models import F, Max, OuterRef, QuerySet, Subquery

from executions.models import ACTIVE_STATUSES, Run, Source
from executions.models.runs import UNSUCCESSFUL_STATUSES
from pipelines.models import Pipeline

RECENT_ID_SPAN = 3000  # per thousand requested runs

_FIRST_RUN_IDS = """
SELECT coalesce(
    (SELECT id FROM executions_run WHERE created_at >= boundary ORDER BY created_at, id LIMIT 1),
    (SELECT max(id) + 1 FROM executions_run), 1)
FROM unnest(%s::timestamptz[]) WITH ORDINALITY boundaries(boundary, position) ORDER BY position
"""


def find_first_run_ids(timestamps: Sequence[datetime]) -> list[int]:
    """Return, for each of `timestamps`, the id of the first run created at or after it, or else the next unused id."""
    with connection.cursor() as cursor:
        cursor.execute(_FIRST_RUN_IDS, [list(timestamps)])
        return [run_id for (run_id,) in cursor.fetchall()]


def get_active_run_cause_ids() -> set[int]:
    """Return the ids of the upstream runs that caused a queued or running run."""
    return set(Run.objects.filter_active().filter(causes__isnull=False).values_list("causes", flat=True))


def filter_by_outer_pipeline(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Return a subquery for the outer pipeline's runs, newest first."""
    # With an equality PostgreSQL may scan all runs backwards, expecting an early match.
    return runs.filter(pipeline__gte=OuterRef("pk"), pipeline__lte=OuterRef("pk")).order_by("-pipeline_id", "-pk")


def _find_scan_start(before_id: int, span: int, filters: dict[str, Any]) -> int:
    """Return the lowest id down to which a scan across pipelines is cheap. A partial index extends that range."""
    if filters.get("status") in UNSUCCESSFUL_STATUSES:
        indexed = Run.objects.filter(status=filters["status"])
    elif filters.get("source", Source.SCHEDULE) != Source.SCHEDULE:
        indexed = Run.objects.filter(source=filters["source"])
    else:
        return before_id - span
    ids = indexed.filter(pk__lt=before_id).order_by("-pk").values_list("pk", flat=True)
    return next(iter(ids[span : span + 1]), 0)


def find_newest_run_ids(
    pipelines: QuerySet[Pipeline], limit: int, before_id: int | None = None, **filters: Any
) -> list[int]:
    before_id = before_id or (Run.objects.aggregate(newest=Max("pk"))["newest"] or 0) + 1
    runs = Run.objects.filter(pk__lt=before_id, **filters)
    # `pk + 0` prevents an ordered index scan with early exit, which would evaluate the viewer's projects for each run.
    matching_ids = runs.filter(pipeline__in=pipelines).order_by((F("pk") + 0).desc()).values_list("pk", flat=True)
    if filters.get("status") in ACTIVE_STATUSES:
        return list(matching_ids[:limit])
    start_id = _find_scan_start(before_id, RECENT_ID_SPAN * (1 + limit // 1000), filters)
    if len(recent_ids := list(matching_ids.filter(pk__gte=start_id)[:limit])) == limit or start_id <= 0:
        return recent_ids
    # Only the pipelines whose newest match is among the newest can have a run on the page.
    pipeline_runs = filter_by_outer_pipeline(runs).values("pk")
    leading_pipelines = pipelines.order_by(Subquery(pipeline_runs[:1]).desc(nulls_last=True)).values("pk")[:limit]
    id_lists = Pipeline.objects.filter(pk__in=leading_pipelines).values_list(
        ArraySubquery(pipeline_runs[:limit]), flat=True
    )
    return sorted((pk for ids in id_lists for pk in ids), reverse=True)[:limit]
