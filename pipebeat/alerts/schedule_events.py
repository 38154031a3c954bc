"""The alert events of a schedule, and their texts. Call these inside the transaction that records the event."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db.models import Q

from executions.models import Alert, Run, SkipReason, Status
from executions.selectors.redaction import redact_reasons
from executions.services.run_status import FinishedRun, SkippedRun
from pipebeat.alerts.store import AlertEvent, get_recipient, store_events
from pipebeat.alerts.texts import build_body
from pipelines.access import Actor
from pipelines.errors import InvalidInputError
from schedules.models import Schedule
from schedules.models.schedules import ScheduleQuerySet
from schedules.timing import zones

ALWAYS_REPORTED_REASONS = (SkipReason.TOO_LATE, SkipReason.UPSTREAM)
REPORTED_REASONS_WITH_TOLERANCE = (SkipReason.OVERLAP, SkipReason.SUPERSEDED)


def select_recipients(schedules: ScheduleQuerySet) -> ScheduleQuerySet:
    return schedules.select_related("pipeline__project__owner", "notify_user").order_by("pk")


def get_recipient_actor(schedule: Schedule) -> Actor:
    return Actor(get_recipient(schedule.pipeline.project, schedule.notify_user), "system")


def build_event(
    schedule: Schedule, kind: str, summary: str, body: str, run_id: int | None = None, event_count: int = 1
) -> AlertEvent:
    """`summary` follows the pipeline's name in the subject."""
    recipient = get_recipient(schedule.pipeline.project, schedule.notify_user)
    subject = f"{schedule.pipeline}{f' ({schedule.name})' if schedule.name else ''} {summary}"
    return AlertEvent(
        schedule.pipeline, schedule.pk, recipient, schedule.notify, kind, subject, body, run_id, event_count
    )


def report_outcome(run: FinishedRun) -> None:
    """Report a failure of a schedule's run, or its first success after one."""
    claim = run.claim
    schedules = Schedule.objects.filter(pk=claim.schedule_id or 0, notify_on_failure=True)
    if not (schedule := select_recipients(schedules).first()):
        return
    name = f"Run {claim.id}, for {_format_local_time(claim.scheduled_for, claim.timezone)},"
    if run.status == Status.SUCCEEDED:
        store_events([build_event(schedule, Alert.Kind.RECOVERED, "recovered", f"{name} succeeded.", claim.id)])
        return
    summary = f"failed at {run.failed_step}" if run.failed_step else "failed"
    attempts = f", after {claim.number} attempts" if claim.number > 1 else ""
    body = build_body(f"{name} {summary}{attempts}.", run.reason, claim.definition)
    store_events([build_event(schedule, Alert.Kind.FAILED, summary, body, claim.id)])


def report_missed_slots(runs: Sequence[SkippedRun]) -> None:
    """Report slots that were skipped although their schedule and pipeline were active."""
    skips = defaultdict(list)
    for run in runs:
        if run.schedule_id and run.cause in (*ALWAYS_REPORTED_REASONS, *REPORTED_REASONS_WITH_TOLERANCE):
            skips[run.schedule_id].append(run)
    if not skips:
        return
    missed = {
        schedule: [run.id for run in skips[schedule.pk] if schedule.tolerance or run.cause in ALWAYS_REPORTED_REASONS]
        for schedule in select_recipients(Schedule.objects.filter(pk__in=skips, notify_on_failure=True))
    }
    skipped_runs = Run.objects.in_bulk([pk for ids in missed.values() for pk in ids])
    store_events(
        [_build_missed_event(schedule, [skipped_runs[pk] for pk in ids]) for schedule, ids in missed.items() if ids]
    )


def _build_missed_event(schedule: Schedule, skipped_runs: list[Run]) -> AlertEvent:
    latest_run = max(skipped_runs, key=lambda run: run.scheduled_for)
    if latest_run.cause == SkipReason.UPSTREAM:
        redact_reasons(get_recipient_actor(schedule), [latest_run])
    slot = _format_local_time(latest_run.skipped_until or latest_run.scheduled_for, latest_run.timezone)
    body = build_body(f"The slot of {slot} did not run.", latest_run.reason)
    return build_event(
        schedule, Alert.Kind.MISSED, "missed a slot", body, latest_run.pk, sum(run.slot_count for run in skipped_runs)
    )


def report_schedule_errors(schedules: Iterable[Schedule]) -> None:
    """Report those of the saved `schedules` that are active and have an error."""
    if not (ids := [schedule.pk for schedule in schedules if schedule.error and not schedule.inactive_cause]):
        return
    invalid_schedules = Schedule.objects.filter(pk__in=ids)
    body = "The schedule starts no runs until someone saves it again."
    store_events(
        [
            build_event(schedule, Alert.Kind.SET_ASIDE, "has a schedule that was set aside", f"{body} {schedule.error}")
            for schedule in select_recipients(invalid_schedules.filter(Q(notify_on_failure=True) | ~Q(ready_by="")))
        ]
    )


def _format_local_time(timestamp: datetime, zone: str) -> str:
    try:
        return f"{timestamp.astimezone(zones.get_zone(zone)):%Y-%m-%d %H:%M:%S} {zone}"
    except InvalidInputError:
        return timestamp.isoformat()
