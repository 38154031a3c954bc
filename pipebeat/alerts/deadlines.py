"""`ready_by` deadlines. A day's deadline is the first occurrence of that local time from the day's first slot on.

So a run at 23:00 that must be ready by 02:00 has three hours, and a day without a slot has no deadline.
"""

import logging
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta

from django.db import transaction

from executions.database import TRANSIENT_DATABASE_ERRORS, execute_query
from executions.models import Alert, Run, Status
from executions.reasons import NO_REASON
from executions.selectors.redaction import find_hidden_upstreams, get_external_ids
from executions.selectors.wait_reasons import prepare_reasons
from executions.services.run_status import FinishedRun
from pipebeat.alerts.schedule_events import build_event, get_recipient_actor, select_recipients
from pipebeat.alerts.store import AlertEvent, store_events
from pipebeat.alerts.texts import build_body
from pipelines.models import Pipeline
from schedules.models import Deadline, Schedule, Upstream
from schedules.models.upstreams import build_access_filter
from schedules.slots import ledger
from schedules.timing import zones

BATCH_SIZE = 25  # per second, because Beat dispatches no slot during the check
DAY = timedelta(days=1)

_FIND_DUE_DEADLINE = "SELECT schedule_id FROM schedules_deadline WHERE due_at <= %(now)s ORDER BY due_at LIMIT 1"
# A success of the schedule itself, or of a manual run.
_FIND_SUCCESS = """
SELECT id FROM executions_run WHERE status = 'succeeded' AND pipeline_id = %(pipeline)s AND date = %(day)s
    AND coalesce(schedule_id, %(schedule)s) = %(schedule)s AND NOT is_test AND NOT is_backfill LIMIT 1
"""

logger = logging.getLogger(__name__)


def sync_deadlines(schedules: Sequence[Schedule], now: datetime) -> None:
    """Update the deadlines of saved `schedules`. One that has passed but was not checked yet survives any edit."""
    active_schedules = {
        schedule.pk: schedule for schedule in schedules if schedule.ready_by and not schedule.inactive_cause
    }
    Deadline.objects.filter(
        pk__in=[schedule.pk for schedule in schedules if schedule.pk not in active_schedules]
    ).delete()
    if not active_schedules:
        return
    overdue_ids = set(Deadline.objects.filter(pk__in=active_schedules, due_at__lte=now).values_list("pk", flat=True))
    Deadline.objects.bulk_create(
        [
            Deadline(schedule_id=pk, due_at=_get_next_deadline(schedule, now))
            for pk, schedule in active_schedules.items()
            if pk not in overdue_ids and not schedule.error
        ],
        update_conflicts=True,
        unique_fields=["schedule"],
        update_fields=["due_at"],
    )


def check_due_deadlines(now: datetime) -> None:
    """Alert on the deadlines that have passed without a success. One query when none has passed."""
    if not execute_query(_FIND_DUE_DEADLINE, {"now": now}):
        return
    with transaction.atomic():
        due = Deadline.objects.filter(due_at__lte=now).order_by("due_at").select_for_update(skip_locked=True)
        deadlines = {deadline.pk: deadline for deadline in due[:BATCH_SIZE]}
        events, days = [], _ExpectedDays()
        for schedule in select_recipients(Schedule.objects.filter(pk__in=deadlines)):
            deadline = deadlines[schedule.pk]
            due_at, deadline.due_at = deadline.due_at, deadline.due_at + DAY
            try:
                deadline.due_at = _get_next_deadline(schedule, due_at + ledger.TICK)
                if (day := days.find_day(schedule, due_at)) and not _is_ready(schedule, day):
                    events.append(_build_late_event(schedule, day))
            except TRANSIENT_DATABASE_ERRORS:
                raise
            except Exception as error:
                logger.error("The deadline of schedule %s cannot be checked: %s", schedule.pk, error)
        Deadline.objects.bulk_update(deadlines.values(), ["due_at"])
        store_events(events)


def warn_dependents(run: FinishedRun) -> None:
    """Alert, once for each day, on the deadlines that this failure puts at risk."""
    claim, events, days = run.claim, [], _ExpectedDays()
    if not Deadline.objects.order_by("pk").values("pk")[:1]:
        return
    blocked = _find_blocked_schedules(claim.pipeline_id, claim.date)
    unwarned = Schedule.objects.filter(pk__in=blocked, deadline__isnull=False).exclude(deadline__warned_for=claim.date)
    for schedule in select_recipients(unwarned):
        try:
            due = days.get_deadline(schedule, claim.date)
        except Exception as error:
            # The failure must still be recorded.
            logger.error("The deadline of schedule %s cannot be checked: %s", schedule.pk, error)
            continue
        if not due or due <= run.finished_at or _is_ready(schedule, claim.date):
            continue
        if Deadline.objects.filter(pk=schedule.pk).exclude(warned_for=claim.date).update(warned_for=claim.date):
            events.append(_build_at_risk_event(schedule, blocked[schedule.pk], run))
    store_events(events)


def _find_blocked_schedules(failed_pipeline_id: int, day: date) -> dict[int, Pipeline]:
    """Map the id of each schedule that cannot start on `day` without the failed pipeline to its blocking upstream."""
    blocked: dict[int, Pipeline] = {}
    blocked_pipeline_ids: set[int] = set()
    candidate_ids = {failed_pipeline_id}
    while candidate_ids := candidate_ids - blocked_pipeline_ids - _filter_succeeded(candidate_ids, day):
        blocked_pipeline_ids |= candidate_ids
        links = Upstream.objects.filter(
            build_access_filter(),
            pipeline__in=candidate_ids,
            schedule__inactive_cause="",
            schedule__error=NO_REASON,
            schedule__outcome="succeeded",
        )
        dependent_ids = set()
        for link in links.select_related("schedule", "pipeline__project"):
            schedule = link.schedule
            if (
                schedule.has_wait_condition
                or schedule.require == "all"
                or not schedule.upstreams.exclude(pipeline__in=blocked_pipeline_ids).exists()
            ):
                blocked.setdefault(schedule.pk, link.pipeline)
                dependent_ids.add(schedule.pipeline_id)
        unblocked_schedules = Schedule.objects.filter(
            pipeline__in=dependent_ids, inactive_cause="", error=NO_REASON
        ).exclude(pk__in=blocked)
        candidate_ids = dependent_ids - set(unblocked_schedules.values_list("pipeline_id", flat=True))
    return blocked


def _filter_succeeded(pipeline_ids: set[int], day: date) -> set[int]:
    runs = Run.objects.filter(status=Status.SUCCEEDED, date=day, is_test=False, is_backfill=False)
    return {pk for pk in pipeline_ids if runs.filter(pipeline=pk).exists()}


def _is_ready(schedule: Schedule, day: date) -> bool:
    return bool(execute_query(_FIND_SUCCESS, {"pipeline": schedule.pipeline_id, "schedule": schedule.pk, "day": day}))


def _build_late_event(schedule: Schedule, day: date) -> AlertEvent:
    start = datetime.combine(day, time(), zones.get_zone(schedule.timezone))
    runs = schedule.runs.filter(date=day, is_backfill=False, scheduled_for__range=(start - DAY, start + 2 * DAY))
    if latest_run := runs.order_by("-scheduled_for", "-pk").first():
        prepare_reasons(get_recipient_actor(schedule), [latest_run])
    body = f"It had no success for {day} when {schedule.ready_by} {schedule.timezone} passed."
    if latest_run:
        definition = latest_run.version.definition if latest_run.version else None
        body = build_body(f"{body} {latest_run} is {latest_run.status}.", latest_run.reason, definition)
    else:
        body += " No run has been started for that day."
    return build_event(
        schedule, Alert.Kind.LATE, f"was not ready by {schedule.ready_by}", body, latest_run.pk if latest_run else None
    )


def _build_at_risk_event(schedule: Schedule, upstream: Pipeline, run: FinishedRun) -> AlertEvent:
    claim, summary = run.claim, f"may not be ready by {schedule.ready_by}"
    # Recipients of this project's alerts may have no access to another project.
    hidden_ids = find_hidden_upstreams(None, get_external_ids(schedule.pipeline.project_id, [upstream]))
    name = "a pipeline in another project" if upstream.pk in hidden_ids else upstream
    body = f"Its run for {claim.date} needs {name}, which is held up by a failure."
    if claim.project_id != schedule.pipeline.project_id:
        return build_event(schedule, Alert.Kind.AT_RISK, summary, body)
    body = build_body(
        f"{body} Run {claim.id} of {claim.project}/{claim.pipeline} failed.", run.reason, claim.definition
    )
    return build_event(schedule, Alert.Kind.AT_RISK, summary, body, claim.id)


def _get_next_deadline(schedule: Schedule, timestamp: datetime) -> datetime:
    """Return the first occurrence of `ready_by`, in the schedule's time zone, at or after `timestamp`."""
    zone = zones.get_zone(schedule.timezone)
    local_time = datetime.combine(timestamp.astimezone(zone).date(), time.fromisoformat(schedule.ready_by))
    return next(
        due for days in range(-1, 3) if (due := zones.localize_datetime(local_time + days * DAY, zone)) >= timestamp
    )


class _ExpectedDays:
    """The days on which schedules are expected to run. A dependent schedule inherits those of its upstreams."""

    def __init__(self) -> None:
        self._pipeline_starts: dict[tuple[int, date], datetime | None] = {}

    def get_deadline(self, schedule: Schedule, day: date) -> datetime | None:
        start = self._find_first_slot(schedule, day)
        return _get_next_deadline(schedule, start) if start else None

    def find_day(self, schedule: Schedule, timestamp: datetime) -> date | None:
        """Return the day whose deadline is `timestamp`. An upstream in another zone may be a day ahead."""
        zone = zones.get_zone(schedule.timezone)
        today, creation_day = timestamp.astimezone(zone).date(), schedule.created_at.astimezone(zone).date()
        days = (today + offset * DAY for offset in (1, 0, -1, -2))
        return next(
            (day for day in days if day >= creation_day and self.get_deadline(schedule, day) == timestamp), None
        )

    def _find_first_slot(self, schedule: Schedule, day: date) -> datetime | None:
        zone = zones.get_zone(schedule.timezone)
        midnight = zones.localize_datetime(datetime.combine(day, time()), zone)
        if schedule.is_timed:
            slot = schedule.timing.get_next_slot(midnight - ledger.TICK)
            return slot if slot and slot.astimezone(zone).date() == day else None
        if schedule.outcome == "failed":
            return None
        starts = [
            self._find_pipeline_start(pk, day, midnight)
            for pk in schedule.upstreams.values_list("pipeline_id", flat=True)
        ]
        scheduled_starts = [start for start in starts if start]
        if not scheduled_starts or (
            schedule.require == "all" and not schedule.within and len(scheduled_starts) < len(starts)
        ):
            return None
        start = max(scheduled_starts) if schedule.require == "all" else min(scheduled_starts)
        return start if (schedule.start or start) < start + DAY and start <= (schedule.end or start) else None

    def _find_pipeline_start(self, pipeline_id: int, day: date, midnight: datetime) -> datetime | None:
        """Return the pipeline's first slot on `day`. One without a schedule is expected every day, from `midnight`."""
        if (pipeline_id, day) not in self._pipeline_starts:
            schedules = Schedule.objects.filter(pipeline=pipeline_id, enabled=True).select_related("calendar")
            slots = [None if schedule.error else self._find_first_slot(schedule, day) for schedule in schedules]
            is_unpredictable = not schedules or any(schedule.error for schedule in schedules)
            self._pipeline_starts[pipeline_id, day] = (
                midnight if is_unpredictable else min(filter(None, slots), default=None)
            )
        return self._pipeline_starts[pipeline_id, day]
