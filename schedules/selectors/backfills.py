"""The plan of a requested backfill, and the progress of a started one."""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import Count, Q

from executions import database
from executions.models import Source, Status
from executions.models.runs import ACTIVE_STATUSES
from executions.selectors.timezones import choose_default_timezone
from executions.services import run_control
from executions.services.run_creation import NewRun
from pipelines.access import Actor
from pipelines.definition import PipelineSpec
from pipelines.errors import ConflictError, InvalidInputError
from pipelines.models import Pipeline
from pipelines.steps.parameters import validate_parameter_values
from schedules.backfill_request import BackfillRequest
from schedules.definition import to_utc
from schedules.models import Backfill, Schedule
from schedules.timing.spec import TimingSpec
from schedules.timing.timing import Timing, compile_timing

MAX_SLOTS = 100_000


@dataclass
class BackfillPlan:
    """The names of the counts and properties are public: the API and `--json` use them."""

    runs: list[NewRun] = field(default_factory=list, repr=False)
    succeeded: int = 0  # slots excluded because they have a successful run
    pending: int = 0  # slots excluded because they have a queued or running run
    due: int = 0  # slots excluded because Beat will still dispatch them

    @property
    def count(self) -> int:
        return len(self.runs)

    @property
    def first(self) -> dt.datetime | None:
        return self.runs[0].scheduled_for if self.runs else None

    @property
    def last(self) -> dt.datetime | None:
        return self.runs[-1].scheduled_for if self.runs else None

    @property
    def summary(self) -> str:
        if not (self.runs or self.succeeded or self.pending or self.due):
            return "There is no slot in that range."
        text = "Nothing to run."
        if self.runs:
            date_range = " to ".join(dict.fromkeys(str(run.date) for run in (self.runs[0], self.runs[-1])))
            text = f"{self.count:,} run{'s' * (self.count > 1)}, for {date_range}."
        exclusions = (
            (self.succeeded, "already succeeded"),
            (self.pending, "already queued or running"),
            (self.due, "that Beat has not reached yet"),
        )
        excluded = " and ".join(f"{slot_count:,} {reason}" for slot_count, reason in exclusions if slot_count)
        return f"{text} Left out: {excluded}." if excluded else text


@dataclass(frozen=True)
class BackfillProgress:
    """Run counts by status. Runs that retention has deleted count only in `total` and `finished_count`."""

    total: int
    queued: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    skipped: int = 0

    @property
    def remaining_count(self) -> int:
        return self.queued + self.running

    @property
    def finished_count(self) -> int:
        return self.total - self.remaining_count

    @property
    def summary(self) -> str:
        counts = ", ".join(
            f"{run_count:,} {status}" for status in Status.values if (run_count := getattr(self, status))
        )
        return f"{self.finished_count:,} of {self.total:,} done" + (f": {counts}." if counts else ".")


def get_backfill_progress(backfill: Backfill) -> BackfillProgress:
    counts_by_status = dict(backfill.runs.order_by().values_list("status").annotate(Count("pk")))
    return BackfillProgress(backfill.total, **counts_by_status)


def build_backfill_plan(
    actor: Actor, pipeline: Pipeline, request: BackfillRequest, schedule: Schedule | None = None
) -> BackfillPlan:
    """Return the runs that `start_backfill` would create. Without `schedule`, use every enabled schedule."""
    pipeline, version = run_control.get_runnable_pipeline(actor, pipeline.pk)
    _reject_incremental_steps(pipeline, version.spec)
    overrides = validate_parameter_values(version.spec.params, request.params)
    schedules = _select_schedules(actor, pipeline, schedule)
    now, slot_count, plan = database.get_database_time(), 0, BackfillPlan()
    for selected in schedules:
        timing = _build_backfill_timing(selected)
        start, end = _resolve_range(request, selected, now, clamp_to_schedule=len(schedules) > 1)
        if (slot_count := slot_count + timing.count_slots(start, end)) > MAX_SLOTS:
            raise InvalidInputError(f"A backfill covers {MAX_SLOTS:,} slots at most. Choose a shorter range.", "end")
        existing_statuses, params = _load_run_statuses(pipeline, selected, start, end), selected.params | overrides
        slots: list[Any] = [timing.get_previous_slot(start), *timing.iter_slots(start, end)]
        for previous_slot, slot in pairwise(slots):
            run = NewRun(
                pipeline.pk,
                Source.BACKFILL,
                slot,
                selected.timezone,
                schedule_id=selected.pk,
                started_by=actor.name,
                window_start=previous_slot,
                params=params,
                is_backfill=True,
                triggers_dependents=request.dependents,
            )
            statuses = existing_statuses.get(slot if selected.is_timed else run.date, frozenset())
            if not statuses.isdisjoint(ACTIVE_STATUSES):
                plan.pending += 1
            elif Status.SUCCEEDED in statuses and not request.rerun:
                plan.succeeded += 1
            elif selected.is_live and selected.next_slot and slot >= selected.next_slot:
                plan.due += 1
            else:
                plan.runs.append(run)
    plan.runs.sort(key=lambda run: run.scheduled_for)
    return plan


def _reject_incremental_steps(pipeline: Pipeline, spec: PipelineSpec) -> None:
    for step_number, step in enumerate(spec.steps, 1):
        if step.is_delta:
            raise ConflictError(
                f"{pipeline} cannot be backfilled: step {step_number} ({step.type}) reads only what is new since its "
                "watermark, whatever the slot. Move the watermark back instead."
            )


def _select_schedules(actor: Actor, pipeline: Pipeline, schedule: Schedule | None) -> list[Schedule]:
    if schedule:
        return [Schedule.objects.get_for(actor, pipeline=pipeline.pk, pk=schedule.pk)]
    schedules = list(pipeline.schedules.select_related("calendar").order_by("pk"))
    schedules = [candidate for candidate in schedules if candidate.enabled] or schedules
    # Recurring timed schedules define the slots. Only a pipeline without one falls back to one run a day.
    if recurring := [candidate for candidate in schedules if candidate.is_timed and not candidate.once]:
        return [*recurring, *(candidate for candidate in schedules if candidate.once)]
    untimed = [candidate for candidate in schedules if not candidate.is_timed]
    return untimed[:1] or [Schedule(kind="after", timezone=choose_default_timezone(schedules))]


def _build_backfill_timing(schedule: Schedule) -> Timing:
    """The timing is unbounded, so it has slots from before the schedule existed."""
    if schedule.is_timed:
        return schedule.timing.unbounded
    return compile_timing(TimingSpec(schedule.timezone, cron="0 0 * * *"))


def _resolve_range(
    request: BackfillRequest, schedule: Schedule, now: dt.datetime, *, clamp_to_schedule: bool
) -> tuple[dt.datetime, dt.datetime]:
    """Return the inclusive range in UTC.

    `clamp_to_schedule` limits it to the schedule's `start` and `end`: one of several schedules may replace another.
    """
    start = to_utc(request.start, schedule.timezone, field="start")
    end = to_utc(request.end, schedule.timezone, end_of_day=True, field="end")
    if end < start:
        raise InvalidInputError(f"The end ({request.end}) is before the start ({request.start}).", "end")
    if start > now:
        raise InvalidInputError(
            f"The start ({request.start}) is in the future. A backfill runs only past slots.", "start"
        )
    if not schedule.is_timed:
        start = to_utc(start.astimezone(ZoneInfo(schedule.timezone)).date(), schedule.timezone)
    elif clamp_to_schedule:
        start, end = max(start, schedule.start or start), min(end, schedule.end or end)
    return start, min(end, now)


def _load_run_statuses(pipeline: Pipeline, schedule: Schedule, start: dt.datetime, end: dt.datetime) -> dict[Any, Any]:
    """Return the statuses of the active and successful runs, by slot, or by date if `schedule` is not timed."""
    runs = pipeline.runs.filter(status__in=[*ACTIVE_STATUSES, Status.SUCCEEDED], is_test=False)
    if schedule.is_timed:
        runs = runs.filter(Q(schedule=schedule) | Q(schedule=None), scheduled_for__range=(start, end))
    else:
        zone = ZoneInfo(schedule.timezone)
        runs = runs.filter(date__range=[timestamp.astimezone(zone).date() for timestamp in (start, end)])
    statuses = defaultdict(set)
    for key, status in runs.values_list("scheduled_for" if schedule.is_timed else "date", "status"):
        statuses[key].add(status)
    return statuses
