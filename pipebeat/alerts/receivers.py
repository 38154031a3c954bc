"""Connects alerts and deadlines to the signals of `schedules`. All but `maintenance_due` arrive in a transaction."""

from collections.abc import Sequence
from datetime import datetime

from django.dispatch import receiver

from executions.services.run_status import FinishedRun, SkippedRun
from pipebeat.alerts import deadlines, schedule_events
from pipebeat.alerts.delivery import sender
from schedules.models import Schedule
from schedules.signals import (
    maintenance_due,
    schedule_failed_or_recovered,
    schedules_changed,
    slots_skipped,
    upstream_failed,
)


@receiver(schedule_failed_or_recovered)
def report_failure_or_recovery(run: FinishedRun, **_: object) -> None:
    schedule_events.report_outcome(run)


@receiver(upstream_failed)
def report_deadlines_at_risk(run: FinishedRun, **_: object) -> None:
    deadlines.warn_dependents(run)


@receiver(slots_skipped)
def report_missed_slots(runs: Sequence[SkippedRun], **_: object) -> None:
    schedule_events.report_missed_slots(runs)


@receiver(schedules_changed)
def handle_schedule_changes(schedules: Sequence[Schedule], now: datetime, **_: object) -> None:
    deadlines.sync_deadlines(schedules, now)
    schedule_events.report_schedule_errors(schedules)


@receiver(maintenance_due)
def check_deadlines(now: datetime, **_: object) -> None:
    deadlines.check_due_deadlines(now)


@receiver(maintenance_due)
def send_alerts(**_: object) -> None:
    sender.tick()
