"""`wait_for`: a timed run waits, without occupying a worker, until its upstreams have succeeded for its date."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from django.db import transaction

from executions.models import Run, Source
from executions.reasons import NO_REASON, Reason, ReasonCode
from executions.services import run_status, run_updates
from executions.services.run_creation import NewRun
from schedules.dependencies.upstream_results import UpstreamResults
from schedules.models import Schedule
from schedules.slots import ledger

# The ids of upstream runs, by the dependent's schedule id and slot.
UpstreamRunIds = dict[tuple[int, datetime], list[int]]


def apply_wait_conditions(runs: Sequence[tuple[Schedule, NewRun]]) -> UpstreamRunIds:
    """Mark the unsaved runs that have a pending upstream as waiting. Pass the result to `link_upstream_runs`."""
    if not runs:
        return {}
    results = UpstreamResults({schedule.pk for schedule, _ in runs}, {run.date for _, run in runs if run.date})
    upstream_run_ids = {}
    for schedule, run in runs:
        assert run.date
        success_ids, pending_links = results.evaluate_condition(schedule.pk, run.date)
        if pending_links:
            next_slot = schedule.timing.get_next_slot(run.scheduled_for)
            deadlines = run.expires_at, next_slot and next_slot + schedule.jitter_offset
            run.is_waiting_for_upstream, run.reason = True, _build_wait_reason(pending_links)
            run.expires_at = min(filter(None, deadlines), default=None)
        elif success_ids:
            upstream_run_ids[schedule.pk, run.scheduled_for] = success_ids
    return upstream_run_ids


def link_upstream_runs(upstream_run_ids: UpstreamRunIds) -> None:
    """Record the upstream runs as the causes of the dependent runs, which must exist by now."""
    if upstream_run_ids:
        schedule_ids, slots = map(set, zip(*upstream_run_ids, strict=True))
        runs = Run.objects.filter(schedule__in=schedule_ids, scheduled_for__in=slots, source=Source.SCHEDULE)
        run_updates.link_causes(
            {
                run_id: upstream_run_ids.get((schedule_id, slot), [])
                for run_id, schedule_id, slot in runs.values_list("pk", "schedule", "scheduled_for")
            }
        )


def recheck_waiting_runs(schedules: Collection[Any]) -> None:
    """Release the waiting runs of `schedules` that have no pending upstream. The caller must have locked the rows."""
    schedule_ids = {schedule.id for schedule in schedules}
    candidates = Run.objects.filter_unstarted().filter(
        pipeline__in={schedule.pipeline_id for schedule in schedules},
        is_blocked_by_backlog=False,
        is_waiting_for_upstream=True,
    )
    candidates = candidates.only("schedule", "date", "scheduled_for", "reason", "queue")
    runs: list[Any] = [run for run in candidates if run.schedule_id in schedule_ids]
    if not runs:
        return
    results = UpstreamResults({run.schedule_id for run in runs}, {run.date for run in runs})
    strict_schedules = Schedule.objects.filter(pk__in=schedule_ids, tolerance__isnull=False).in_bulk()
    upstream_run_ids, ready_runs_by_deadline, run_ids_by_reason = {}, defaultdict(list), defaultdict(list)
    for run in runs:
        success_ids, pending_links = results.evaluate_condition(run.schedule_id, run.date)
        if not pending_links:
            upstream_run_ids[run.pk] = success_ids
            schedule = strict_schedules.get(run.schedule_id)
            deadline = ledger.compute_start_deadline(schedule, run.scheduled_for) if schedule else None
            ready_runs_by_deadline[deadline].append(run)
        elif run.reason != (reason := _build_wait_reason(pending_links)):
            run_ids_by_reason[reason].append(run.pk)
    for reason, run_ids in run_ids_by_reason.items():
        run_updates.set_wait_reason(run_ids, reason)
    for expires_at, ready_runs in ready_runs_by_deadline.items():
        run_status.release_waiting_runs(ready_runs, expires_at)
    run_updates.link_causes(upstream_run_ids)


@transaction.atomic
def recheck_all_waiting_runs() -> None:
    """Poll for waits that end without a signal: an upstream loses its slot that day, or access to it is restored."""
    waiting_runs = (
        Run.objects.filter_unstarted().filter(is_blocked_by_backlog=False, is_waiting_for_upstream=True).order_by()
    )
    if schedule_ids := set(waiting_runs.values_list("schedule", flat=True)):
        # A schedule's error may be the deletion of the upstream that its run waits for, which must not release the run.
        schedules = Schedule.objects.filter(pk__in=schedule_ids, error=NO_REASON).only("pipeline").order_by()
        recheck_waiting_runs(list(schedules.select_for_update(no_key=True, skip_locked=True)))


def _build_wait_reason(links: list[Any]) -> Reason:
    """`external_pipeline_ids` decides who may read the names: see `executions.selectors.redaction`."""
    names = [link.name if link.project == link.dependent_project else f"{link.project}/{link.name}" for link in links]
    external_ids = [link.pipeline_id for link in links if link.project != link.dependent_project]
    return Reason(ReasonCode.WAITING_FOR_UPSTREAMS, {"upstreams": names, "external_pipeline_ids": external_ids})
