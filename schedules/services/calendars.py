"""Making, changing and deleting business calendars."""

import json
from dataclasses import asdict
from datetime import datetime

from django.db import transaction

from executions import database
from executions.formatting import join_names
from executions.models import SkipReason
from executions.reasons import NO_REASON
from executions.services.run_creation import NewRun
from pipelines.access import Actor
from pipelines.errors import ConflictError, InvalidInputError, NotFoundError
from pipelines.services import audit
from pipelines.validation import check_text
from schedules.calendar_definition import CalendarDefinition
from schedules.models import BusinessCalendar, Schedule
from schedules.services import activation
from schedules.slots import ledger
from schedules.timing.calendars import WEEKDAYS
from schedules.timing.timing import Timing


def calendar_named(name: str) -> BusinessCalendar:
    if found := BusinessCalendar.objects.filter(name=check_text(name, "name")).first():
        return found
    raise NotFoundError(f"There is no calendar {name!r}.")


def definition_of(calendar: BusinessCalendar) -> CalendarDefinition:
    values = {field: getattr(calendar, field) for field in CalendarDefinition.model_fields}
    values["weekend"] = [WEEKDAYS[day] for day in calendar.weekend]
    return CalendarDefinition.model_construct(**values)


@transaction.atomic
def save_calendar(
    actor: Actor, definition: CalendarDefinition, calendar: BusinessCalendar | None = None
) -> BusinessCalendar:
    """Make or change the calendar of that name, or with `calendar` rename that one. Anyone may save it unchanged."""
    rows = BusinessCalendar.objects.select_for_update(no_key=True)
    stored = (rows.filter(pk=calendar.pk) if calendar else rows.filter(name=definition.name)).first()
    if stored and stored.days == definition.days:
        return stored
    actor.require_administrator("make or change a calendar")
    if calendar and rows.filter(name=definition.name).exclude(pk=calendar.pk).exists():
        raise InvalidInputError(f"There is already a calendar called {definition.name!r}.", "name")
    schedules = list(activation.locked(Schedule.objects.filter(calendar=stored, error=NO_REASON))) if stored else []
    values = {
        field: list(value) if isinstance(value, tuple) else value for field, value in asdict(definition.days).items()
    }
    saved, _ = BusinessCalendar.objects.update_or_create(
        name=stored.name if stored else definition.name, defaults=values
    )
    now = database.get_database_time()
    activation.store(schedules, [record for schedule in schedules for record in _follow(schedule, saved, now)], now)
    audit.record_action(
        actor, "changed calendar" if stored else "made calendar", saved, detail=json.dumps(definition.dump_options())
    )
    return saved


def _follow(schedule: Schedule, calendar: BusinessCalendar, now: datetime) -> list[NewRun]:
    """A slot that is due stays due if the change does not touch it. A new working day is not caught up."""

    def open_slots(timing: Timing) -> tuple[int, datetime | None]:
        count = timing.count_slots(schedule.processed_until + ledger.TICK, now)
        return count, timing.get_previous_slot(now + ledger.TICK) if count else None

    former, before = schedule.calendar, open_slots(schedule.timing)
    schedule.calendar = calendar
    try:
        touched = open_slots(schedule.timing) != before
    except InvalidInputError as error:
        raise ConflictError(f"A schedule of {schedule.pipeline} would no longer make sense. {error}") from None
    schedule.calendar = former
    records = ledger.close_books(schedule, now, SkipReason.CHANGED) if touched else []
    schedule.calendar, schedule.timing_changed_at = calendar, schedule.processed_until
    ledger.aim(schedule)
    return records


@transaction.atomic
def delete_calendar(actor: Actor, calendar: BusinessCalendar) -> None:
    actor.require_administrator("delete a calendar")
    if users := sorted({str(schedule.pipeline) for schedule in calendar.schedules.select_related("pipeline__project")}):
        raise ConflictError(f"The calendar {calendar} is used by {join_names(users)}.")
    audit.record_action(actor, "deleted calendar", calendar)
    calendar.delete()
