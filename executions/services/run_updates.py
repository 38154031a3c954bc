"""Changes to runs that leave their status as it is. Call these inside a transaction."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from executions import sql
from executions.database import execute_query
from executions.models import Alert, Run
from executions.reasons import Reason


@dataclass(frozen=True)
class SkipRange:
    """Consecutive skipped runs of one schedule, to be stored as the run `run_id`."""

    schedule_id: int
    run_id: int
    merged_run_ids: Sequence[int]
    slot_count: int
    last_slot: datetime
    reason: Reason


def merge_skipped_runs(ranges: Sequence[SkipRange]) -> None:
    """Extend each range's run, delete the merged runs, and point their alerts at the run that remains."""
    if not ranges:
        return
    columns = {
        "ids": [skip_range.run_id for skip_range in ranges],
        "counts": [skip_range.slot_count for skip_range in ranges],
        "last_slots": [skip_range.last_slot for skip_range in ranges],
        "reasons": [skip_range.reason.to_json() for skip_range in ranges],
    }
    execute_query(sql.EXTEND_SKIP_RANGES, columns)
    replacements = {pk: skip_range.run_id for skip_range in ranges for pk in skip_range.merged_run_ids}
    Run.objects.filter(pk__in=replacements).delete()
    alerts = Alert.objects.filter(
        schedule_id__in=[skip_range.schedule_id for skip_range in ranges], run_id__in=replacements
    )
    for alert_id, run_id in alerts.values_list("pk", "run_id"):
        Alert.objects.filter(pk=alert_id, run_id=run_id).update(run_id=replacements[run_id or 0])


def link_causes(cause_ids_by_run: Mapping[int, Sequence[int]]) -> None:
    """Record, for each run, the upstream runs that led to it."""
    if pairs := [(run_id, cause_id) for run_id, cause_ids in cause_ids_by_run.items() for cause_id in cause_ids]:
        execute_query(sql.LINK_CAUSES, {"effects": [pair[0] for pair in pairs], "causes": [pair[1] for pair in pairs]})


def advance_slot(run_ids: Collection[int], slot: datetime) -> None:
    """Move those of the runs whose slot is earlier than `slot` to it."""
    if run_ids:
        Run.objects.filter(pk__in=run_ids, scheduled_for__lt=slot).update(scheduled_for=slot)


def set_wait_reason(run_ids: Collection[int], reason: Reason) -> None:
    Run.objects.filter_unstarted().filter(pk__in=run_ids).update(reason=reason)
