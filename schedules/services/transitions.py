"""State transitions of locked schedules, for the other services. Slots missed while inactive are not caught up."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from executions import database
from executions.models import Run, SkipReason, Source
from executions.services import run_status
from executions.services.run_creation import NewRun, create_runs
from schedules import sql
from schedules.models import Schedule, UpstreamEvent
from schedules.models.schedules import ScheduleQuerySet
from schedules.signals import schedules_changed
from schedules.slots import ledger, next_slot


def lock_schedules(schedules: ScheduleQuerySet) -> ScheduleQuerySet:
    """Return a queryset that locks the rows in id order when it is evaluated."""
    return (
        schedules.select_related("pipeline__project", "calendar")
        .select_for_update(no_key=True, of=["self"])
        .order_by("pk")
    )


def start_schedule(schedule: Schedule, now: datetime) -> None:
    """Start counting slots at `now`. An interval without `start` is due immediately."""
    schedule.inactive_cause, schedule.inactive_note = _compute_inactive_state(schedule)
    schedule.anchor = now.replace(microsecond=0) if schedule.every and not schedule.start else None
    if schedule.pk and schedule.anchor and schedule.anchor <= schedule.processed_until:
        schedule.anchor += timedelta(seconds=1)  # a skipped run may already exist for this second
    schedule.timing_changed_at = schedule.processed_until = schedule.anchor - ledger.TICK if schedule.anchor else now
    next_slot.update_next_slot(schedule)
    next_slot.update_window_origin(schedule)


def update_activation(schedule: Schedule, now: datetime, paused_until: datetime | None = None) -> list[NewRun]:
    """Derive `inactive_cause` from `enabled` and the pipeline's state, in memory. Return the skipped runs to create."""
    previous_cause = schedule.inactive_cause
    cause, note = _compute_inactive_state(schedule)
    if (previous_cause, schedule.inactive_note) == (cause, note):
        return []
    if previous_cause == SkipReason.DRAFT and schedule.anchor:
        start_schedule(schedule, now)
        return []
    if paused_until and previous_cause == SkipReason.PAUSED and not cause:
        now = min(now, paused_until - ledger.TICK)  # a pause ends at `paused_until`, even if Beat detects it later
    skipped_runs = ledger.skip_pending_slots(schedule, now, cause)
    schedule.inactive_cause, schedule.inactive_note = cause, note
    next_slot.update_next_slot(schedule)
    if previous_cause == SkipReason.DRAFT:
        next_slot.update_window_origin(schedule)
    return skipped_runs


def sync_activation(schedules: Iterable[Schedule], paused_until: datetime | None = None) -> None:
    """Update and store those of `schedules` whose `enabled` or pipeline state has changed."""
    if changed := [
        schedule
        for schedule in schedules
        if (schedule.inactive_cause, schedule.inactive_note) != _compute_inactive_state(schedule)
    ]:
        now = database.get_database_time()
        skipped_runs = [run for schedule in changed for run in update_activation(schedule, now, paused_until)]
        store_schedules(changed, skipped_runs, now)


def store_schedules(schedules: Sequence[Schedule], skipped_runs: Sequence[NewRun], now: datetime) -> None:
    """Upsert `schedules`, create `skipped_runs`, skip the unstarted runs of inactive schedules, and notify Beat."""
    if not schedules:
        return
    inactive_groups = defaultdict(list)
    for schedule in schedules:
        if schedule.pk and schedule.inactive_cause:
            inactive_groups[schedule.inactive_cause, schedule.inactive_note].append(schedule)
    fields = [field.name for field in Schedule._meta.concrete_fields if field.name not in ("id", "created_at")]
    Schedule.objects.bulk_create(
        schedules, batch_size=1000, update_conflicts=True, unique_fields=["id"], update_fields=fields
    )
    create_runs(skipped_runs)
    for (cause, note), group in inactive_groups.items():
        skip_unstarted_runs(group, cause, note)
        UpstreamEvent.objects.filter(upstream__schedule__in=group).delete()
    schedules_changed.send(Schedule, schedules=schedules, now=now)
    database.execute_query(sql.NOTIFY_BEAT)


def skip_unstarted_runs(schedules: Collection[Schedule], cause: str, note: str = "") -> None:
    runs = Run.objects.filter_unstarted().filter(
        pipeline__in={schedule.pipeline_id for schedule in schedules},
        schedule__in=schedules,
        source__in=[Source.SCHEDULE, Source.DEPENDENCY],
    )
    run_status.skip_runs(runs.values_list("pk", flat=True), cause, ledger.build_skip_reason(cause, note))


def set_failing(schedule_id: int, is_failing: bool) -> bool:
    """Return whether the column changed. The schedule need not be locked."""
    return bool(database.execute_query(sql.SET_FAILING, {"schedule": schedule_id, "failing": is_failing}))


def _compute_inactive_state(schedule: Schedule) -> tuple[str, str]:
    """Return the values that `inactive_cause` and `inactive_note` should have."""
    if not schedule.enabled:
        return SkipReason.DISABLED, ""
    state = schedule.pipeline.state
    return "" if state == "active" else state, schedule.pipeline.pause_reason if state == SkipReason.PAUSED else ""
