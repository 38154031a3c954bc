import pytest
from schedules.selectors.calendars import build_calendar_definition

from executions.reasons import Reason, ReasonCode
from pipelines.errors import ConflictError, ForbiddenError, InvalidInputError
from pipelines.models import AuditEntry
from pipelines.validation import validate_model
from schedules.calendar_definition import CalendarDefinition
from schedules.models import BusinessCalendar
from schedules.services.activation import delete_schedules
from schedules.services.calendars import delete_calendar, save_calendar
from tests.integration.schedules.helpers import at, fresh, ledger_of, make_calendar, runs_of
from tests.support.factories import SYSTEM, make_schedule

SCHEDULE = {"cron": "0 6 * * *", "calendar": "office"}


def test_a_holiday_is_recorded_by_name_when_its_slot_passes(clock, pipeline):
    make_calendar(country="Germany")
    schedule = make_schedule(pipeline, **SCHEDULE)
    assert schedule.next_run == at("06:00", day=1)
    clock.tick("06:00")
    assert [run.reason for run in runs_of(schedule)] == [
        Reason(ReasonCode.NON_WORKING_DAY, {"names": ["New Year's Day"], "has_more": False})
    ]


def test_a_change_re_aims_its_schedules_and_catches_nothing_up(clock, pipeline):
    make_calendar(holidays=["2080-01-01"])
    schedule = make_schedule(pipeline, **SCHEDULE)
    clock.set("07:00")
    make_calendar(holidays=["2080-01-02"])
    clock.tick()
    assert ledger_of(schedule) == [("06:00", "holiday")]
    assert fresh(schedule).next_run == at("06:00", day=2)


def test_a_due_slot_survives_a_change_that_does_not_touch_it(clock, pipeline):
    make_calendar()
    schedule = make_schedule(pipeline, **SCHEDULE)
    clock.set("06:00:01")
    make_calendar(holidays=["2080-12-24"])
    clock.tick()
    assert ledger_of(schedule) == [("06:00", "queued")]


def test_a_change_that_would_break_a_schedule_is_refused(clock, pipeline):
    make_calendar()
    make_schedule(pipeline, working_day=22, calendar="office")
    with pytest.raises(ConflictError, match="sales/orders"):
        make_calendar(weekend=["Fri", "Sat", "Sun"])
    assert BusinessCalendar.objects.get().weekend == [5, 6]


def test_only_administrators_change_calendars_but_anyone_may_save_one_unchanged(administrator, owner):
    calendar = make_calendar(actor=administrator, weekend=["sat", "FRIDAY"], holidays=["2080-02-02", "2080-01-02"])
    assert save_calendar(owner, build_calendar_definition(calendar)) == calendar
    assert AuditEntry.objects.filter(target="office").count() == 1
    for change in (
        lambda: make_calendar(actor=owner),
        lambda: make_calendar("mine", actor=owner),
        lambda: delete_calendar(owner, calendar),
    ):
        with pytest.raises(ForbiddenError):
            change()


def test_a_calendar_in_use_can_be_renamed_but_not_deleted(clock, pipeline):
    calendar, taken = make_calendar(), make_calendar("taken")
    schedule = make_schedule(pipeline, **SCHEDULE)
    with pytest.raises(InvalidInputError, match="already"):
        save_calendar(SYSTEM, CalendarDefinition(name="taken"), calendar)
    calendar = save_calendar(SYSTEM, CalendarDefinition(name="head office"), calendar)
    with pytest.raises(ConflictError, match="head office is used by sales/orders"):
        delete_calendar(SYSTEM, calendar)
    delete_schedules(SYSTEM, [schedule])
    delete_calendar(SYSTEM, calendar)
    assert BusinessCalendar.objects.get() == taken


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"country": "Atlantis"}, "country"),
        ({"country": "DE", "subdivision": "XX"}, "subdivision"),
        ({"market": "bazaar"}, "market"),
        ({"weekend": ["6"]}, "weekend"),
        ({"weekend": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]}, "weekend"),
        ({"holidays": ["24.12.2080"]}, "holidays.0"),
        ({"holidays": "2080-12-24", "working_days": "2080-12-24"}, "working_days"),
    ],
)
def test_a_bad_calendar_is_refused_with_its_field(options, field):
    with pytest.raises(InvalidInputError) as refusal:
        validate_model(CalendarDefinition, {"name": "office", **options})
    assert refusal.value.field == field
