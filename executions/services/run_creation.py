"""The one place that creates runs."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from executions import sql
from executions.broker import notify_workers_on_commit
from executions.database import as_json, execute_query
from executions.models import Run
from executions.reasons import Reason
from executions.signals import runs_skipped

BATCH = 5000


@dataclass(slots=True)
class NewRun:
    """The fields are those of `Run`. `date` defaults to the slot's day in the zone."""

    pipeline_id: int
    source: str
    scheduled_for: dt.datetime
    timezone: str = "UTC"
    date: dt.date | None = None
    schedule_id: int | None = None
    version_id: int | None = None
    status: str = "queued"
    reason: Reason | None = None  # None is stored as WAITING_FOR_WORKER, which saves serializing it for each run
    started_by: str = ""
    idempotency_key: str = ""
    window_start: dt.datetime | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    is_test: bool = False
    is_backfill: bool = False
    triggers_dependents: bool = True
    cause: str = ""
    slot_count: int = 1
    skipped_until: dt.datetime | None = None
    expires_at: dt.datetime | None = None
    is_waiting_for_upstream: bool = False
    is_blocked_by_backlog: bool = False

    def __post_init__(self) -> None:
        self.date = self.date or self.scheduled_for.astimezone(ZoneInfo(self.timezone)).date()


class CreatedRun(NamedTuple):
    id: int
    pipeline_id: int
    schedule_id: int | None
    status: str
    cause: str
    queue: str
    ready: bool


def create_runs(runs: Sequence[NewRun]) -> list[CreatedRun]:
    """Leaves out a slot or an idempotency key that already has its run. Workers are woken after the commit."""
    leading: set[int] = set()
    for run in runs:
        if run.status == "queued" and not run.is_waiting_for_upstream:
            run.is_blocked_by_backlog = run.pipeline_id in leading
            leading.add(run.pipeline_id)
    created: list[CreatedRun] = []
    for start in range(0, len(runs), BATCH):
        created += execute_query(sql.CREATE_RUNS, {"runs": as_json(runs[start : start + BATCH])})
    notify_workers_on_commit({run.id: run.queue for run in created if run.ready})
    if skipped := [run for run in created if run.cause]:
        runs_skipped.send(Run, runs=skipped)
    return created
