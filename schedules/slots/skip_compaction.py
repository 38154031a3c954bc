"""Merges a schedule's consecutive skipped runs that have the same reason into one run with a range and a count."""

from collections.abc import Collection
from itertools import dropwhile, groupby, takewhile
from typing import Any

from executions.database import execute_query
from executions.models import SkipReason, Status
from executions.reasons import Reason, ReasonCode
from executions.services.run_updates import SkipRange, merge_skipped_runs
from schedules import sql
from schedules.models import Schedule
from schedules.slots import ledger

COMPACTABLE_CAUSES = (
    SkipReason.TOO_LATE,
    SkipReason.OVERLAP,
    SkipReason.HOLIDAY,
    SkipReason.DISABLED,
    SkipReason.PAUSED,
)


def compact_skipped_runs(schedule_ids: Collection[int]) -> None:
    """Call it for schedules that have just skipped a slot. The caller must have locked their rows."""
    if not schedule_ids:
        return
    rows = execute_query(
        sql.LIST_COMPACTION_CANDIDATES, {"schedules": list(schedule_ids), "max_itemized": ledger.MAX_ITEMIZED_SLOTS}
    )
    ranges = []
    for schedule_id, latest_runs in groupby(rows, key=lambda row: row.schedule_id):
        runs = _select_mergeable_runs(list(dropwhile(lambda row: row.status == Status.QUEUED, latest_runs)))
        slot_count = sum(run.slot_count for run in runs)
        if len(runs) > 1 and slot_count > ledger.MAX_ITEMIZED_SLOTS:
            last_slot = max(run.skipped_until or run.scheduled_for for run in runs)
            merged_run_ids = [run.id for run in runs[:-1]]
            ranges.append(
                SkipRange(schedule_id, runs[-1].id, merged_run_ids, slot_count, last_slot, _merge_reasons(runs))
            )
    merge_skipped_runs(ranges)


def lock_and_compact_skipped_runs(schedule_ids: Collection[int]) -> None:
    """A schedule that another transaction has locked is omitted, and compacted after its next skipped slot."""
    if schedule_ids:
        schedules = Schedule.objects.filter(pk__in=schedule_ids).order_by()
        locked_ids = schedules.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True)
        compact_skipped_runs(list(locked_ids))


def _select_mergeable_runs(rows: list[Any]) -> list[Any]:
    """`rows` are newest first. Return the prefix that has the merge key of the newest."""
    return list(
        takewhile(lambda row: row.cause in COMPACTABLE_CAUSES and _get_merge_key(row) == _get_merge_key(rows[0]), rows)
    )


def _get_merge_key(row: Any) -> tuple[str, Reason]:
    reason = Reason.from_json(row.reason)
    return row.cause, Reason(reason.code) if reason.code == ReasonCode.NON_WORKING_DAY else reason


def _merge_reasons(rows: list[Any]) -> Reason:
    """`rows` are newest first, and their reasons are equal except for the names of holidays."""
    reasons = [Reason.from_json(row.reason) for row in reversed(rows)]
    if reasons[0].code != ReasonCode.NON_WORKING_DAY:
        return reasons[0]
    names = [name for reason in reasons for name in reason.arguments["names"]]
    return ledger.merge_holiday_names(names, any(reason.arguments["has_more"] for reason in reasons))
