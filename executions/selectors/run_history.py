"""Paginated lists of runs, with reasons that are current and redacted for the actor.

The caller resolves the scope (`pipelines`, or a schedule) through the actor's project access. Repeating that check here
would add a subquery to each statement.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.core import signing
from django.db.models import F, QuerySet
from django.db.models.fields.tuple_lookups import Tuple, TupleLessThan

from executions.models import Run
from executions.selectors.runs import find_first_run_ids, find_newest_run_ids
from executions.selectors.wait_reasons import prepare_reasons
from pipelines.access import Actor
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline

# What the API and the CLI list. Loading columns is most of the cost of a long list.
SUMMARY_FIELDS = (
    "status",
    "reason",
    "source",
    "scheduled_for",
    "started_at",
    "finished_at",
    "attempt_count",
    "failed_step",
    "pipeline__name",
    "pipeline__project__name",
)

_ID_CURSOR = re.compile(r"\d{1,18}")  # fits a bigint
_SLOT_ORDER = ("-scheduled_for", "-pk")
_INVALID_CURSOR = "Invalid pagination cursor in parameter `after`. Start again from the first page."


@dataclass(frozen=True)
class RunFilter:
    """An empty field matches every run. The time range includes `since` and excludes `before`."""

    statuses: Collection[str] = ()
    source: str | None = None
    since: datetime | None = None
    before: datetime | None = None


class RunPage(NamedTuple):
    runs: list[Run]
    next_cursor: str  # empty on the last page


def list_runs(
    actor: Actor,
    pipelines: QuerySet[Pipeline],
    filters: RunFilter,
    *,
    limit: int,
    cursor: str = "",
    summary_only: bool = False,
) -> RunPage:
    """Return a page of the runs of `pipelines`, newest first. The time range applies to `created_at`."""
    upper_bounds = [_parse_id_cursor(cursor)] if cursor else []
    lookups: dict[str, Any] = {"source": filters.source} if filters.source else {}
    if timestamps := [timestamp for timestamp in (filters.since, filters.before) if timestamp]:
        boundary_ids = find_first_run_ids(timestamps)
        if filters.since:
            lookups["pk__gte"] = boundary_ids[0]
        if filters.before:
            upper_bounds.append(boundary_ids[-1])
    before_id = min(upper_bounds, default=None)
    # One search per status, because the statuses have different partial indexes.
    searches = [lookups | {"status": status} for status in set(filters.statuses)] or [lookups]
    matching_ids = {pk for search in searches for pk in find_newest_run_ids(pipelines, limit + 1, before_id, **search)}
    ids = sorted(matching_ids, reverse=True)
    next_cursor = str(ids[limit - 1]) if len(ids) > limit else ""
    return RunPage(load_runs(actor, ids[:limit], summary_only=summary_only), next_cursor)


def list_schedule_runs(
    actor: Actor,
    pipeline_id: int,
    schedule_id: int,
    filters: RunFilter,
    *,
    limit: int,
    cursor: str = "",
    summary_only: bool = False,
) -> RunPage:
    """Return a page of a schedule's runs, latest slot first. The time range applies to `scheduled_for`."""
    lookups = {
        "status__in": filters.statuses,
        "source": filters.source,
        "scheduled_for__gte": filters.since,
        "scheduled_for__lt": filters.before,
    }
    queryset = _select_fields(summary_only).filter(
        schedule=schedule_id, pipeline=pipeline_id, **{name: value for name, value in lookups.items() if value}
    )
    signer = signing.Signer(salt=f"Run {_SLOT_ORDER}")
    if cursor:
        try:
            position = signer.unsign_object(cursor)
        except signing.BadSignature:
            raise InvalidInputError(_INVALID_CURSOR, "after") from None
        queryset = queryset.filter(TupleLessThan(Tuple(F("scheduled_for"), F("pk")), position))
    runs, next_cursor = list(queryset.order_by(*_SLOT_ORDER)[: limit + 1]), ""
    if len(runs) > limit:
        del runs[limit:]
        next_cursor = signer.sign_object([str(runs[-1].scheduled_for), str(runs[-1].pk)])
    prepare_reasons(actor, runs)
    return RunPage(runs, next_cursor)


def load_runs(actor: Actor, ids: Collection[int], *, summary_only: bool = False) -> list[Run]:
    """Return the runs with `ids`, newest first. `summary_only` defers every field that is not in `SUMMARY_FIELDS`."""
    runs = list(_select_fields(summary_only).filter(pk__in=ids).order_by("-pk"))
    prepare_reasons(actor, runs)
    return runs


def _select_fields(summary_only: bool) -> QuerySet[Run]:
    runs = Run.objects.select_related("pipeline__project")
    return runs.only(*SUMMARY_FIELDS) if summary_only else runs.defer("params", "progress")


def _parse_id_cursor(cursor: str) -> int:
    if not (_ID_CURSOR.fullmatch(cursor) and int(cursor)):
        raise InvalidInputError(_INVALID_CURSOR, "after")
    return int(cursor)
