"""`pipebeat why`: explains a time from its run, or from the state of the schedules if it has none."""

import datetime as dt
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from django.db.models import Exists, OuterRef, Q

from executions import database
from executions.models import Node, Run, SkipReason, Source, Status
from executions.selectors import fleet_status
from executions.selectors.redaction import redact_reasons
from executions.selectors.timezones import choose_default_timezone
from executions.selectors.wait_reasons import refresh_wait_reasons
from pipelines.access import Actor
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline
from schedules.definition import parse_timestamp, to_utc
from schedules.descriptions import HIDDEN_PIPELINE_NAME, format_timestamp
from schedules.models import Schedule, ScheduleStatus
from schedules.selectors.upstream_status import get_dependency_status
from schedules.slots.ledger import TICK, build_holiday_reason
from schedules.timing import zones

# When schedules have different explanations, the one whose code comes first here is reported.
_CODES_BY_PRIORITY = (
    *("broken", "blocked", "maintenance", "beat_down", "due"),
    *("archived", "draft", "paused", "disabled", "holiday"),
)


@dataclass(frozen=True)
class Explanation:
    code: str  # a run's status, a skipped run's cause, or one of those in docs/schedules.md
    text: str
    run: Run | None = None
    schedule: Schedule | None = None

    def __str__(self) -> str:
        return self.text


def diagnose_pipeline(
    actor: Actor, pipeline: Pipeline, timestamp: dt.date | str | None = None, schedule: Schedule | None = None
) -> Explanation:
    """`timestamp` is a second, a minute or a day, in the schedule's zone unless it has an offset. None means now."""
    pipeline = Pipeline.objects.select_related("project").get_for(actor, pk=pipeline.pk)
    schedules = Schedule.objects.prefetch_for_display().filter(pipeline=pipeline).order_by("-enabled", "pk")
    diagnosis = _Diagnosis(
        actor, pipeline, [schedules.get_for(actor, pk=schedule.pk)] if schedule else list(schedules), schedule
    )
    if not timestamp:
        return diagnosis.explain_current_state()
    try:
        timestamp = parse_timestamp(timestamp)
        start = to_utc(timestamp, diagnosis.zone)
    except InvalidInputError as error:
        raise InvalidInputError(str(error), "at") from None
    if not isinstance(timestamp, dt.datetime):
        return diagnosis.explain_range(start, to_utc(timestamp, diagnosis.zone, end_of_day=True), f"on {timestamp}")
    end = start + dt.timedelta(seconds=1 if timestamp.second or timestamp.microsecond else 60) - TICK
    return diagnosis.explain_range(start, end, f"at {format_timestamp(start, diagnosis.zone)}")


class _Diagnosis:
    def __init__(self, actor: Actor, pipeline: Pipeline, schedules: list[Schedule], selected: Schedule | None) -> None:
        self.actor, self.pipeline = actor, pipeline
        self.schedules: dict[int | None, Schedule] = {schedule.pk: schedule for schedule in schedules}
        self.now: dt.datetime = database.get_database_time()
        self.runs = pipeline.runs.filter(is_test=False, **({"schedule": selected} if selected else {}))
        try:
            self.zone = zones.get_zone(choose_default_timezone(schedules)).key
        except InvalidInputError:
            self.zone = "UTC"

    def explain_current_state(self) -> Explanation:
        if run := self.runs.filter_active().filter(is_backfill=False).order_by("status", "pk").first():
            return self._explain_run(run)
        if self.pipeline.state != "active":
            return self._explain_inactive_pipeline()
        if not self.schedules:
            return Explanation("no_schedule", "It has no schedule, so it runs only when someone starts it.")
        enabled = [schedule for schedule in self.schedules.values() if schedule.enabled] or self.schedules.values()
        if blockers := [explanation for schedule in enabled if (explanation := self._find_blocker(schedule))]:
            return min(blockers, key=_get_priority)
        next_run = min((schedule.next_run for schedule in enabled if schedule.next_run), default=None)
        if next_run:
            forecast = Explanation("not_due", f"Its next run is at {format_timestamp(next_run, self.zone)}.")
        elif dependent_schedules := [
            schedule for schedule in enabled if not schedule.is_timed and schedule.status != ScheduleStatus.FINISHED
        ]:
            return self._explain_upstreams("waiting", dependent_schedules[0])
        else:
            forecast = Explanation("finished", "Its schedule has no time left.")
        latest_runs = [
            schedule.runs.filter(is_backfill=False).order_by("-scheduled_for", "-pk").first() for schedule in enabled
        ]
        if run := max(filter(None, latest_runs), key=lambda run: run.skipped_until or run.scheduled_for, default=None):
            explanation = self._explain_run(run)
            # A reason may end with an external error message that has no full stop.
            return replace(explanation, text=f"{explanation.text.rstrip('.')}. {forecast.text}")
        return forecast

    def explain_range(self, start: dt.datetime, end: dt.datetime, time_phrase: str) -> Explanation:
        if run := self._find_run(start, end):
            # A success earlier in the day must not hide a slot that Beat has not processed.
            for schedule in self.schedules.values() if run.status == Status.SUCCEEDED else ():
                slot = schedule.next_slot if schedule.enabled or schedule.pk == run.schedule_id else None
                if slot and run.scheduled_for < slot <= min(end, self.now):
                    return self._explain_missing_run(schedule, slot, end, time_phrase)
            return self._explain_run(run)
        if explanations := [
            self._explain_missing_run(schedule, start, end, time_phrase) for schedule in self.schedules.values()
        ]:
            return min(explanations, key=_get_priority)
        if end < self.pipeline.created_at:
            return Explanation("too_early", f"The pipeline did not exist yet {time_phrase}.")
        return Explanation("no_schedule", f"There is no run {time_phrase}, and the pipeline has no schedule.")

    def _find_run(self, start: dt.datetime, end: dt.datetime) -> Run | None:
        """Return the run of the latest unsuccessful slot, else the latest success, else a covering skipped range."""
        runs_in_range = self.runs.filter(scheduled_for__range=(start, end)).order_by("-scheduled_for", "-pk")
        successes = runs_in_range.filter(status=Status.SUCCEEDED)
        slot_successes = successes.filter(
            Q(schedule=OuterRef("schedule")) | Q(schedule=None), scheduled_for=OuterRef("scheduled_for")
        )
        unsuccessful_runs = runs_in_range.exclude(status=Status.SUCCEEDED).filter(~Exists(slot_successes))
        if run := unsuccessful_runs.first() or successes.first():
            return run
        skipped_ranges = self.runs.filter(scheduled_for__lt=start, skipped_until__gte=start).order_by("-scheduled_for")
        return next((run for run in skipped_ranges if self._has_slot_in_range(run, start, end)), None)

    def _has_slot_in_range(self, skipped_range: Run, start: dt.datetime, end: dt.datetime) -> bool:
        schedule = self.schedules.get(skipped_range.schedule_id)
        if not schedule or not schedule.is_timed or schedule.error or start < schedule.timing_changed_at:
            return True
        if skipped_range.cause == SkipReason.HOLIDAY:
            return bool(schedule.timing.list_non_working_ranges(start, end))
        return bool(schedule.timing.count_slots(start, end))

    def _explain_run(self, run: Run) -> Explanation:
        refresh_wait_reasons([run])
        schedule, slot = self.schedules.get(run.schedule_id), format_timestamp(run.scheduled_for, run.timezone)
        if run.status == Status.QUEUED and run.is_waiting_for_upstream and schedule:
            reason = get_dependency_status(self.actor, schedule).summary
        else:
            unredacted = run.reason
            redact_reasons(self.actor, [run])
            reason = str(run.reason) if run.reason == unredacted else f"It was waiting for {HIDDEN_PIPELINE_NAME}."
        if run.skipped_until:
            last_slot = format_timestamp(run.skipped_until, run.timezone)
            text = f"The {run.slot_count:,} slots from {slot} to {last_slot} were skipped."
        elif run.status == Status.SKIPPED:
            text = f"The slot at {slot} was skipped."
        elif run.status == Status.SUCCEEDED:
            text = f"It did run: run {run.pk}{', a backfill' * (run.source == Source.BACKFILL)}, for {slot}, succeeded."
        else:
            verbs = {"queued": "is queued", "running": "is running", "cancelled": "was cancelled"}
            text = f"{run}, for {slot}, {verbs.get(run.status, run.status)}."
        return Explanation(run.cause or run.status, f"{text} {reason}".strip(), run, schedule)

    def _explain_upstreams(self, code: str, schedule: Schedule) -> Explanation:
        return Explanation(code, get_dependency_status(self.actor, schedule).summary, schedule=schedule)

    def _explain_inactive_pipeline(self) -> Explanation:
        pipeline = self.pipeline
        if pipeline.state == "archived":
            return Explanation("archived", "The pipeline is archived.")
        if pipeline.state == "draft":
            return Explanation("draft", "The pipeline is a draft. Its schedules start when it is published.")
        until = f" until {format_timestamp(pipeline.resume_at, self.zone)}" if pipeline.resume_at else ""
        reason = f": {pipeline.pause_reason.rstrip('.')}" if pipeline.pause_reason else ""
        return Explanation("paused", f"The pipeline is paused{until}{reason}.")

    def _find_blocker(self, schedule: Schedule) -> Explanation | None:
        """Return the condition that prevents `schedule` from firing now, if any."""
        if not schedule.enabled:
            return Explanation("disabled", "The schedule is disabled.", schedule=schedule)
        if schedule.inactive_cause:
            return replace(self._explain_inactive_pipeline(), schedule=schedule)
        if schedule.error:
            return Explanation("broken", f"The schedule is set aside. {schedule.error}", schedule=schedule)
        if schedule.is_blocked:
            return self._explain_upstreams("blocked", schedule)
        if fleet_status.is_in_maintenance():
            return Explanation("maintenance", "All scheduling is paused for maintenance.", schedule=schedule)
        if schedule.next_run and Node.Kind.BEAT not in fleet_status.get_live_node_kinds():
            tense = "has been due since" if schedule.next_run <= self.now else "is next due at"
            due_time = format_timestamp(schedule.next_run, schedule.timezone)
            text = f"Beat is down, so no schedule fires. This one {tense} {due_time}."
            return Explanation("beat_down", text, schedule=schedule)
        if schedule.next_run and schedule.next_run <= self.now:
            due_time = format_timestamp(schedule.next_run, schedule.timezone)
            text = f"It has been due since {due_time}, and Beat has not reached it yet."
            return Explanation("due", text, schedule=schedule)
        return None

    def _explain_missing_run(
        self, schedule: Schedule, start: dt.datetime, end: dt.datetime, time_phrase: str
    ) -> Explanation:
        """Explain why `schedule` has no run from `start` to `end`."""
        if end < schedule.created_at:
            return Explanation("too_early", f"The schedule did not exist yet {time_phrase}.", schedule=schedule)
        if schedule.error and end > schedule.processed_until:
            return Explanation("broken", f"The schedule is set aside. {schedule.error}", schedule=schedule)
        if not schedule.is_timed:
            return self._explain_dependent(schedule, start)
        if end < schedule.timing_changed_at or schedule.error:
            text = f"There is no record of a slot {time_phrase}. The schedule has been changed since."
            return Explanation("no_slot", text, schedule=schedule)
        if (slot := schedule.timing.get_next_slot(max(start - TICK, schedule.timing_changed_at))) and slot <= end:
            return self._explain_slot_without_run(schedule, slot)
        if holiday_ranges := schedule.timing.list_non_working_ranges(start, end):
            return Explanation(
                "holiday",
                f"It has no run {time_phrase}. {build_holiday_reason(schedule, holiday_ranges[0])}",
                schedule=schedule,
            )
        adjacent_slots = schedule.timing.get_previous_slot(start), slot
        nearest_times = [format_timestamp(adjacent, schedule.timezone) for adjacent in adjacent_slots if adjacent]
        nearest = (
            f" The nearest {'are' if len(nearest_times) > 1 else 'is'} {' and '.join(nearest_times)}."
            if nearest_times
            else ""
        )
        return Explanation("no_slot", f"It has no slot {time_phrase}.{nearest}", schedule=schedule)

    def _explain_slot_without_run(self, schedule: Schedule, slot: dt.datetime) -> Explanation:
        subject = f"The slot at {format_timestamp(slot, schedule.timezone)}"
        if slot <= schedule.processed_until:
            return Explanation("pruned", f"{subject} is older than the history that is kept.", schedule=schedule)
        if slot + schedule.jitter_offset > self.now and schedule.is_live:
            start_time = format_timestamp(slot + schedule.jitter_offset, schedule.timezone)
            jitter = f" With its jitter it starts at {start_time}." if schedule.jitter_offset else ""
            return Explanation("not_due", f"{subject} is not due yet.{jitter}", schedule=schedule)
        explanation = self._find_blocker(schedule) or Explanation(
            "due", "Beat has not reached it yet.", schedule=schedule
        )
        return replace(explanation, text=f"{subject} has no run. {explanation.text}")

    def _explain_dependent(self, schedule: Schedule, start: dt.datetime) -> Explanation:
        """Match by date: a dependent run has its upstream's slot, which the user seldom knows."""
        day = start.astimezone(ZoneInfo(self.zone)).date()
        if run := self.runs.filter(schedule=schedule, date=day).order_by("-scheduled_for", "-pk").first():
            return self._explain_run(run)
        if day >= self.now.astimezone(ZoneInfo(self.zone)).date():
            return self._find_blocker(schedule) or self._explain_upstreams("waiting", schedule)
        text = f"It has no run for {day}: its upstreams did not trigger it, or that day's history is no longer kept."
        return Explanation("not_triggered", text, schedule=schedule)


def _get_priority(explanation: Explanation) -> int:
    """The lowest value is reported."""
    if explanation.run:
        return -1
    if explanation.code in _CODES_BY_PRIORITY:
        return _CODES_BY_PRIORITY.index(explanation.code)
    return len(_CODES_BY_PRIORITY) + (explanation.code in ("no_slot", "too_early"))
