"""Starting and stopping schedules, as their switches and their pipelines change. Nothing missed meanwhile is caught up."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from django.db import transaction

from executions import database
from executions.models import Run, RunSource, SkipReason
from executions.services import run_status
from executions.services.run_creation import NewRun, create_runs
from pipelines.access import Actor, Role
from pipelines.services import audit
from schedules import sql
from schedules.models import Schedule, UpstreamEvent
from schedules.models.schedules import ScheduleQuerySet
from schedules.signals import schedules_changed
from schedules.slots import ledger


def locked(schedules: ScheduleQuerySet) -> ScheduleQuerySet:
    return (
        schedules.select_related("pipeline__project", "calendar")
        .select_for_update(no_key=True, of=["self"])
        .order_by("pk")
    )


def get_inactive_cause(schedule: Schedule) -> str:
    state = schedule.pipeline.state
    return SkipReason.DISABLED if not schedule.enabled else "" if state == "active" else state


def inactive_note(schedule: Schedule) -> str:
    return schedule.pipeline.pause_reason if get_inactive_cause(schedule) == SkipReason.PAUSED else ""


def begin(schedule: Schedule, now: datetime) -> None:
    """Start counting slots. An interval that has no start is due at once."""
    schedule.anchor = now.replace(microsecond=0) if schedule.every and not schedule.start else None
    if schedule.pk and schedule.anchor and schedule.anchor <= schedule.processed_until:
        schedule.anchor += timedelta(seconds=1)  # this second may already have a record
    schedule.timing_changed_at = schedule.processed_until = schedule.anchor - ledger.TICK if schedule.anchor else now
    ledger.aim(schedule)
    ledger.open_window(schedule)


def switch(schedule: Schedule, now: datetime, paused_until: datetime | None = None) -> list[NewRun]:
    """Bring the schedule in line with its switch and its pipeline, and return the records of what it skipped."""
    was, idle, note = schedule.inactive_cause, get_inactive_cause(schedule), inactive_note(schedule)
    if (was, schedule.inactive_note) == (idle, note):
        return []
    if was == SkipReason.DRAFT and schedule.anchor:
        schedule.inactive_cause, schedule.inactive_note = idle, note
        begin(schedule, now)
        return []
    if paused_until and was == SkipReason.PAUSED and not idle:
        now = min(now, paused_until - ledger.TICK)  # a pause ends at its time, however much later Beat notices
    records = ledger.close_books(schedule, now, idle)
    schedule.inactive_cause, schedule.inactive_note = idle, note
    ledger.aim(schedule)
    if was == SkipReason.DRAFT:
        ledger.open_window(schedule)
    return records


def store(schedules: Sequence[Schedule], records: Sequence[NewRun], now: datetime) -> None:
    """Write changed and new schedules, skip the waiting runs of those that stopped, and tell Beat."""
    if not schedules:
        return
    stopped = defaultdict(list)
    for schedule in schedules:
        if schedule.pk and schedule.inactive_cause:
            stopped[schedule.inactive_cause, schedule.inactive_note].append(schedule)
    fields = [field.name for field in Schedule._meta.concrete_fields if field.name not in ("id", "created_at")]
    Schedule.objects.bulk_create(
        schedules, batch_size=1000, update_conflicts=True, unique_fields=["id"], update_fields=fields
    )
    create_runs(records)
    for (cause, note), group in stopped.items():
        skip_unstarted(group, cause, note)
        UpstreamEvent.objects.filter(upstream__schedule__in=group).delete()
    schedules_changed.send(Schedule, schedules=schedules, now=now)
    database.execute_query(sql.NOTIFY)


def skip_unstarted(schedules: Collection[Schedule], cause: str, note: str = "") -> None:
    waiting = Run.objects.filter_unstarted().filter(
        pipeline__in={schedule.pipeline_id for schedule in schedules},
        schedule__in=schedules,
        source__in=[RunSource.SCHEDULE, RunSource.DEPENDENCY],
    )
    run_status.skip_runs(waiting.values_list("pk", flat=True), cause, ledger.reason_for(cause, note))


def follow(schedules: Iterable[Schedule], paused_until: datetime | None = None) -> None:
    """For locked schedules whose switch or pipeline may have changed."""
    if changed := [
        schedule
        for schedule in schedules
        if (schedule.inactive_cause, schedule.inactive_note) != (get_inactive_cause(schedule), inactive_note(schedule))
    ]:
        now = database.get_database_time()
        store(changed, [record for schedule in changed for record in switch(schedule, now, paused_until)], now)


@transaction.atomic
def set_enabled(actor: Actor, schedules: Iterable[Schedule], enabled: bool) -> list[Schedule]:
    schedules = claim_schedules(actor, schedules)
    changed = [schedule for schedule in schedules if schedule.enabled != enabled]
    for schedule in changed:
        schedule.enabled = enabled
    follow(changed)
    audit_all(actor, "enabled a schedule of" if enabled else "disabled a schedule of", changed)
    return schedules


@transaction.atomic
def delete_schedules(actor: Actor, schedules: Iterable[Schedule]) -> None:
    """Their runs stay in the pipeline's history."""
    if not (schedules := claim_schedules(actor, schedules)):
        return
    now = database.get_database_time()
    create_runs([record for schedule in schedules for record in ledger.close_books(schedule, now, SkipReason.DELETED)])
    skip_unstarted(schedules, SkipReason.DELETED)
    audit_all(actor, "deleted a schedule of", schedules)
    Schedule.objects.filter(pk__in=[schedule.pk for schedule in schedules]).delete()


def claim_schedules(actor: Actor, schedules: Iterable[Schedule]) -> list[Schedule]:
    """Fresh, locked copies, if the actor may change them all."""
    ids = {schedule.pk for schedule in schedules}
    found = list(
        locked(Schedule.objects.filter_visible(actor, Role.OPERATOR).filter(pk__in=ids)).prefetch_for_display()
    )
    for missing in ids - {schedule.pk for schedule in found}:
        Schedule.objects.get_for(actor, Role.OPERATOR, pk=missing)
    return found


def audit_all(actor: Actor, action: str, schedules: Iterable[Schedule]) -> None:
    audit.record_entries(
        [
            audit.build_entry(actor, action, schedule.pipeline, schedule.pipeline.project_id, str(schedule))
            for schedule in schedules
        ]
    )
