"""`after`: creates the dependent runs of a finished run, inside the transaction that finishes it."""

import json
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count

from executions.database import execute_query
from executions.models import SkipReason, Source, Status
from executions.reasons import NO_REASON
from executions.services import run_updates
from executions.services.claims import Claim
from executions.services.run_creation import NewRun, create_runs
from executions.services.run_status import FinishedRun
from pipelines.errors import InvalidInputError
from schedules import sql
from schedules.dependencies import wait_conditions
from schedules.models import Schedule, Upstream, UpstreamEvent
from schedules.slots import ledger, skip_compaction


def start_dependents(run: FinishedRun) -> None:
    claim = run.claim
    upstream_run_ids: dict[int, list[int]] = {}  # by schedule id
    triggered_schedules: list[Any] = []
    fan_in_schedules: list[Any] = []  # those with `require: all`
    timed_schedules: list[Any] = []
    for schedule in execute_query(sql.DEPENDENTS, {"pipeline": claim.pipeline_id, "project": claim.project_id}):
        if schedule.kind != "after":
            timed_schedules.append(schedule)
        elif _is_triggered_by(schedule, run):
            (triggered_schedules if schedule.require == "any" else fan_in_schedules).append(schedule)
            upstream_run_ids[schedule.id] = [claim.id]
    if timed_schedules and run.status == Status.SUCCEEDED and not claim.is_backfill:
        wait_conditions.recheck_waiting_runs(timed_schedules)
    fan_in_schedules = [schedule for schedule in fan_in_schedules if not schedule.inactive_cause]
    if fan_in_schedules and not claim.is_backfill:
        _record_upstream_events(fan_in_schedules, run)
        consumed_run_ids = _claim_complete_events(fan_in_schedules, run)
        upstream_run_ids |= consumed_run_ids
        triggered_schedules += [schedule for schedule in fan_in_schedules if schedule.id in consumed_run_ids]
    if triggered_schedules:
        _create_dependent_runs(triggered_schedules, claim, upstream_run_ids)


def _is_triggered_by(schedule: Any, run: FinishedRun) -> bool:
    """Disabled and paused schedules count too: they get a skipped run."""
    is_in_range = (schedule.start or run.finished_at) <= run.finished_at <= (schedule.end or run.finished_at)
    return (
        is_in_range
        and schedule.outcome in (run.status, "finished")
        and schedule.inactive_cause in ("", SkipReason.DISABLED, SkipReason.PAUSED)
    )


def _record_upstream_events(schedules: list[Any], run: FinishedRun) -> None:
    claim = run.claim
    UpstreamEvent.objects.bulk_create(
        [
            UpstreamEvent(upstream_id=schedule.upstream_id, run_id=claim.id, date=claim.date, at=run.finished_at)
            for schedule in schedules
        ],
        update_conflicts=True,
        unique_fields=["upstream", "date"],
        update_fields=["run", "at"],
    )


def _claim_complete_events(schedules: list[Any], run: FinishedRun) -> dict[int, list[int]]:
    """Delete the events of the schedules that have one from every upstream. Return their run ids, by schedule id."""
    claim, schedule_ids = run.claim, [schedule.id for schedule in schedules]
    links = Upstream.objects.filter(schedule__in=schedule_ids).order_by()
    upstream_counts = dict(links.values_list("schedule").annotate(Count("pk")))
    windows = {schedule.id: schedule.within for schedule in schedules if schedule.within}
    events = UpstreamEvent.objects.filter(upstream__schedule__in=schedule_ids)
    if not windows:
        events = events.filter(date=claim.date)
    matching_run_ids: dict[int, dict[int, int]] = {schedule_id: {} for schedule_id in schedule_ids}
    for schedule_id, link_id, run_id, day, finished_at in events.order_by("at").values_list(
        "upstream__schedule", "upstream", "run", "date", "at"
    ):
        if finished_at >= run.finished_at - windows[schedule_id] if schedule_id in windows else day == claim.date:
            matching_run_ids[schedule_id][link_id] = run_id
    complete = {
        schedule_id: list(run_ids.values())
        for schedule_id, run_ids in matching_run_ids.items()
        if len(run_ids) == upstream_counts[schedule_id]
    }
    if matched_by_date := complete.keys() - windows.keys():
        UpstreamEvent.objects.filter(upstream__schedule__in=matched_by_date, date=claim.date).delete()
    if matched_by_window := complete.keys() & windows.keys():
        UpstreamEvent.objects.filter(upstream__schedule__in=matched_by_window).delete()
    return complete


def _create_dependent_runs(schedules: list[Any], claim: Claim, upstream_run_ids: dict[int, list[int]]) -> None:
    run_ids = _join_unstarted_runs([schedule.id for schedule in schedules if not schedule.inactive_cause], claim)
    initial_origin = _initialize_window_origins(schedules, claim)
    new_runs = []
    for schedule in schedules:
        if schedule.id in run_ids:
            continue
        origin = claim.window_start if claim.is_backfill else schedule.window_origin or initial_origin
        dependent = NewRun(
            schedule.pipeline_id,
            Source.DEPENDENCY,
            claim.scheduled_for,
            claim.timezone,
            claim.date,
            schedule.id,
            params=json.loads(schedule.params),
            window_start=origin if origin and origin < claim.scheduled_for else None,
            is_backfill=claim.is_backfill,
        )
        if schedule.inactive_cause:
            dependent.status, dependent.cause = Status.SKIPPED, schedule.inactive_cause
            dependent.reason = ledger.build_skip_reason(schedule.inactive_cause, schedule.inactive_note)
        new_runs.append(dependent)
    run_ids |= {created.schedule_id: created.id for created in create_runs(new_runs) if created.schedule_id}
    run_updates.link_causes({run_id: upstream_run_ids[schedule_id] for schedule_id, run_id in run_ids.items()})
    skip_compaction.compact_skipped_runs([schedule.id for schedule in schedules if schedule.inactive_cause])


def _join_unstarted_runs(schedule_ids: list[int], claim: Claim) -> dict[int, int]:
    """Return the ids of the unstarted runs for `claim.date`, by schedule id.

    They advance to the later slot, so that their windows include it. Backfill runs each have a separate window, and
    never join.
    """
    if claim.is_backfill:
        return {}
    run_ids = dict(execute_query(sql.LOCK_JOINABLE_RUNS, {"schedules": schedule_ids, "date": claim.date}))
    run_updates.advance_slot(run_ids.values(), claim.scheduled_for)
    return run_ids


def _initialize_window_origins(schedules: list[Any], claim: Claim) -> datetime | None:
    """Set a missing `window_origin` to the upstream's previous slot, and return it. It applies until a run succeeds."""
    schedule_ids = [schedule.id for schedule in schedules if not (schedule.window_origin or schedule.inactive_cause)]
    if claim.is_backfill or not schedule_ids:
        return None
    upstream = Schedule.objects.filter(pk=claim.schedule_id, error=NO_REASON).first() if claim.schedule_id else None
    previous_slot = None
    if upstream and upstream.is_timed:
        with suppress(InvalidInputError):
            previous_slot = upstream.timing.unbounded.get_previous_slot(claim.scheduled_for)
    elif upstream:
        previous_slot = claim.window_start
    origin = previous_slot or claim.scheduled_for - timedelta(days=1)
    Schedule.objects.filter(pk__in=schedule_ids).update(window_origin=origin)
    return origin
