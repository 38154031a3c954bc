"""One pass of Beat: turn the schedules that are due into runs, and advance them, in one transaction."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import prefetch_related_objects

from executions.database import TRANSIENT_DATABASE_ERRORS, as_json, execute_query
from executions.models import SkipReason
from executions.reasons import Reason, ReasonCode
from executions.services import recovery, run_status
from executions.services.run_creation import NewRun, create_runs
from pipelines.models import Installation
from schedules import sql
from schedules.dependencies import wait_conditions
from schedules.models import Schedule
from schedules.signals import schedules_changed
from schedules.slots import ledger, skip_compaction
from schedules.timing.catch_up import MAX_CATCH_UP_SLOTS, SkippedRange, plan_due_slots

BATCH = 250
ADVANCED = ("id", "processed_until", "next_slot", "next_fire_at")

logger = logging.getLogger(__name__)
_COLUMNS = [field.attname for field in Schedule._meta.concrete_fields]
_columns_of = attrgetter(*_COLUMNS)


def dispatch_due_schedules(now: datetime | None = None, limit: int = BATCH) -> int:
    """Returns how many schedules it took. ScheduleQuerySet that another Beat or an edit holds are left for the next pass."""
    try:
        return _take(now, limit, _emit)
    except TRANSIENT_DATABASE_ERRORS:
        raise
    except Exception:
        logger.exception("A batch of schedules failed, so they are taken one at a time.")
        return _take(now, limit, _emit_singly)


def _take(now: datetime | None, limit: int, emit: Callable[[list[Any]], None]) -> int:
    with transaction.atomic():
        if schedules := [_as_schedule(row) for row in execute_query(sql.DUE, {"now": now, "limit": limit})]:
            prefetch_related_objects([schedule for schedule in schedules if schedule.calendar_id], "calendar")
            emit(schedules)
            advanced = [{name: getattr(schedule, name) for name in ADVANCED} for schedule in schedules]
            for values, schedule in zip(advanced, schedules, strict=True):
                if schedule.error:
                    values["error"] = schedule.error.to_dict()
            execute_query(sql.ADVANCE, {"schedules": as_json(advanced)})
        if set_aside := [schedule for schedule in schedules if schedule.error]:
            schedules_changed.send(Schedule, schedules=set_aside, now=schedules[0].now)
    return len(schedules)


def _as_schedule(row: Any) -> Any:
    schedule: Any = Schedule.from_db(DEFAULT_DB_ALIAS, _COLUMNS, _columns_of(row))
    schedule.params, schedule.error, schedule.now = json.loads(row.params), Reason.from_json(row.error), row.now
    return schedule


def _emit(schedules: list[Any]) -> None:
    batch = _Batch(schedules)
    for schedule in schedules:
        batch.add(schedule, schedule.now)
    batch.store()


def _emit_singly(schedules: list[Any]) -> None:
    """A schedule that raises is set aside where it stood, so that it cannot block the rest."""
    for schedule in schedules:
        stood = schedule.processed_until, schedule.next_slot
        try:
            with transaction.atomic():
                _emit([schedule])
        except TRANSIENT_DATABASE_ERRORS:
            raise
        except Exception as error:
            logger.error("Schedule %s is set aside: %s", schedule.pk, error)
            schedule.processed_until, schedule.next_slot = stood
            ledger.set_aside(schedule, ledger.build_error_reason(error))


def _keeps_all(schedule: Schedule) -> bool:
    return schedule.catch_up == "all" or schedule.overlap == "queue_all"


class _Batch:
    def __init__(self, schedules: list[Schedule]) -> None:
        self.runs: list[NewRun] = []
        self.superseded: list[int] = []
        self.given_up: list[int] = []
        self.conditional: list[tuple[Schedule, NewRun]] = []
        self.unfinished = defaultdict(list)
        if pipelines := {
            schedule.pipeline_id for schedule in schedules if schedule.has_wait_condition or not _keeps_all(schedule)
        }:
            for run in execute_query(sql.UNFINISHED, {"pipelines": list(pipelines)}):
                self.unfinished[run.schedule_id].append(run)
        self.maintenance_ended = cache(Installation.objects.values_list("maintenance_changed_at", flat=True).first)

    def add(self, schedule: Schedule, now: datetime) -> None:
        until = now - schedule.jitter_offset
        runs = ledger.days_off(schedule, until)
        following = schedule.next_slot or schedule.timing.get_next_slot(schedule.processed_until)
        if following:
            plan = plan_due_slots(
                schedule.timing, following, until, catch_up=schedule.catch_up, tolerance=schedule.tolerance
            )
            following = plan.next_slot
            for stretch in plan.skipped:
                runs += self._missed(schedule, stretch)
            runs += self._runs(schedule, plan.slots_to_run) if plan.slots_to_run else []
        schedule.processed_until = until
        ledger.aim_at(schedule, following)
        self.runs += runs

    def _runs(self, schedule: Schedule, slots: list[datetime]) -> list[NewRun]:
        self.given_up += [run.id for run in self.unfinished[schedule.pk] if run.is_waiting_for_upstream]
        earlier = (
            []
            if _keeps_all(schedule)
            else [run for run in self.unfinished[schedule.pk] if not run.is_waiting_for_upstream]
        )
        if earlier and schedule.overlap == "skip":
            reason = Reason(ReasonCode.PREVIOUS_RUN_ACTIVE, {"run_id": earlier[0].id})
            return [ledger.record(schedule, slots[0], SkipReason.OVERLAP, reason)]
        self.superseded += [run.id for run in earlier if not run.started]
        runs = [ledger.run_for(schedule, slot) for slot in slots]
        for run in runs:
            run.expires_at = wait_conditions.latest_start(schedule, run.scheduled_for)
            if schedule.has_wait_condition:
                self.conditional.append((schedule, run))
        return runs

    def _missed(self, schedule: Schedule, stretch: SkippedRange) -> list[NewRun]:
        ended = self.maintenance_ended()
        arguments: dict[str, Any] = {"during_maintenance": bool(ended and ended > stretch.first)}
        if stretch.cause == "too_late" and schedule.tolerance:
            cause, code = SkipReason.TOO_LATE, ReasonCode.MISSED_TOO_LATE
            arguments["tolerance_seconds"] = int(schedule.tolerance.total_seconds())
        elif stretch.cause == "capped":
            cause, code = SkipReason.SUPERSEDED, ReasonCode.MISSED_CATCH_UP_LIMIT
            arguments["max_slots"] = MAX_CATCH_UP_SLOTS
        else:
            cause, code = SkipReason.SUPERSEDED, ReasonCode.MISSED_SUPERSEDED
        return ledger.skipped(schedule, stretch.first, stretch.last, stretch.count, cause, Reason(code, arguments))

    def store(self) -> None:
        recovery.skip_runs_waiting_for_upstream(self.given_up)
        replaced = run_status.skip_runs(self.superseded, SkipReason.OVERLAP, Reason(ReasonCode.REPLACED_BY_NEXT_SLOT))
        inputs = wait_conditions.hold(self.conditional)
        created = create_runs(self.runs)
        wait_conditions.link_slots(inputs)
        skips: list[Any] = [*replaced, *(run for run in created if run.cause in skip_compaction.FOLDED)]
        skip_compaction.fold({run.schedule_id for run in skips})
