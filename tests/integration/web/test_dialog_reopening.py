"""Opening a schedule and saving it changes only the edited options."""

from datetime import UTC, datetime

import pytest
from django.db import transaction
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from pipelines.errors import InvalidInputError
from pipelines.services.connections import save_connection
from schedules.calendar_definition import CalendarDefinition
from schedules.models import Schedule, Upstream
from schedules.services.activation import set_enabled
from schedules.services.calendars import save_calendar
from tests.integration.web.dialog_page import Dialog
from tests.support.factories import SYSTEM, make_pipeline, make_schedule

pytestmark = pytest.mark.django_db


PARAMETERS = {
    "note": {"default": "none"},
    "limit": {"type": "integer", "optional": True},
    "share": {"type": "number", "optional": True},
    "dry": {"type": "boolean", "default": True},
    "since": {"type": "date", "optional": True},
    "region": {"choices": ["eu", "us"], "default": "eu"},
}


@pytest.fixture
def orders(project):
    for name in ("rates", "customers"):
        make_pipeline(project, name)
        save_connection(SYSTEM, f"{name}-chat", "apprise", {"url": "json://localhost/unused"}, [project])
    save_calendar(SYSTEM, CalendarDefinition(name="office"))
    return make_pipeline(project, params=PARAMETERS)


def build_optional_dict(**options):
    return st.fixed_dictionaries({}, optional=options)


def sample_from(*values):
    return st.sampled_from(values)


def merge_dicts(*strategies):
    return st.tuples(*strategies).map(lambda dicts: {key: value for options in dicts for key, value in options.items()})


def read_schedule_rows():
    return list(Schedule.objects.values()), list(Upstream.objects.values())


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0") | sample_from(*"\r\n <&\"'"), max_size=12)
durations = sample_from("90s", "5 minutes", "1h 30m", "2 weeks")
upstreams = st.lists(sample_from("rates", "customers"), min_size=1, unique=True)
in_2090 = st.datetimes(datetime.fromisoformat("2090-01-01"), datetime.fromisoformat("2091-01-01"))
# The last value is the second 02:30 in Berlin on the night when DST ends.
timestamps = in_2090 | sample_from("2090-05-01", "2090-10-29T01:30:00+00:00")
crons = sample_from(
    *("*/15 * * * *", "5 * * * *", "0 9 * * MON-FRI", "0  9 * * 7", "59 7 8 * *", "0 7 L 1 *", "0 9 31 * *", "@daily"),
    *("0 0 10 * * ?", "0 0/15 * * * ?", "*/10 * * * * *", "0 0 9 ? * 6#3", "0 9,17 * * *\n", "0 0 9 * * ? 2090"),
)
timings = st.one_of(
    st.fixed_dictionaries({"cron": crons}),
    st.fixed_dictionaries(
        {"every": sample_from("90m", "day", "1 week", "24 hours", "3 Months", "1 month", "45 seconds")}
    ),
    st.fixed_dictionaries({"once": timestamps}),
    merge_dicts(
        st.fixed_dictionaries({"working_day": sample_from(1, 3, 23, "last", -2)}),
        build_optional_dict(at=sample_from("0:00", "6:30", "17:00:30")),
    ),
)
timed = merge_dicts(
    timings,
    build_optional_dict(
        calendar=sample_from("office"),
        non_working_days=sample_from("skip", "next", "previous"),
        wait_for=upstreams,
        tolerance=durations,
        jitter=durations,
        catch_up=sample_from("all"),
        overlap=sample_from("queue_all", "skip"),
    ),
)
dependent = merge_dicts(
    st.fixed_dictionaries({"after": upstreams}),
    build_optional_dict(outcome=sample_from("failed", "finished")),
    sample_from({}, {"require": "all"}, {"require": "all", "within": "36h"}),
)
schedules = merge_dicts(
    st.one_of(timed, timed.map(dict), dependent),
    build_optional_dict(
        timezone=sample_from("Europe/Berlin", "Asia/Kathmandu", "America/New_York"),
        name=sample_from("nightly", "Früh 2"),
        description=texts,
        start=timestamps | sample_from("2020-01-31 09:00"),
        end=sample_from("2095-12-31", "2095-06-01T10:00:00.5", "8000-01-01"),
        enabled=st.booleans(),
        notify_on_failure=st.booleans(),
        notify=st.lists(sample_from("rates-chat", "customers-chat"), unique=True),
        ready_by=sample_from("07:00", "7:00:30"),
        params=build_optional_dict(
            note=texts,
            limit=st.integers(-5, 5),
            share=sample_from(0.0, 2.5, 1e20),
            dry=st.booleans(),
            since=sample_from("2027-01-31"),
            region=sample_from("eu", "us"),
        ),
    ),
)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(schedules)
@example({"cron": "CRON_TZ=Asia/Tokyo 0 9 * * *"})
@example({"cron": "0 0 10 * * ?"})
@example({"cron": "*/10 * * * * *"})
@example({"every": "90m"})
@example({"every": "day", "start": "2090-10-29T01:30:00+00:00", "timezone": "Europe/Berlin"})
@example({"working_day": -2, "calendar": "office", "params": {"note": "", "dry": False, "limit": 0}})
def test_saving_an_unedited_schedule_changes_nothing(owner, orders, options):
    with transaction.atomic():
        try:
            schedule = make_schedule(orders, **options)
        except InvalidInputError:
            assume(False)
        before = read_schedule_rows()
        assert Dialog(owner, schedule).save()
        assert read_schedule_rows() == before
        transaction.set_rollback(True)


def test_a_finished_one_off_accepts_a_description_and_stays_finished(owner, orders):
    schedule = make_schedule(orders, once="2090-01-01 09:00")
    Schedule.objects.update(once=datetime(2020, 1, 1, 9, 0, 0, 250, UTC), next_slot=None, next_fire_at=None)
    before, dialog = read_schedule_rows(), Dialog(owner, schedule)
    assert "It has no runs left." in dialog.text
    assert dialog.save()
    assert read_schedule_rows() == before
    assert dialog.save(description="Done.")
    assert Schedule.objects.get().status.label == "Finished"


def test_editing_another_option_preserves_an_interval_s_next_slot(owner, orders):
    schedule = make_schedule(orders, every="90m")
    assert Dialog(owner, schedule).save(notify_on_failure="on")
    saved = Schedule.objects.get()
    assert (saved.notify_on_failure, saved.every, saved.next_slot) == (True, "90m", schedule.next_slot)


def test_changing_the_zone_preserves_the_wall_clock_time(owner, orders):
    schedule = make_schedule(orders, once="2090-10-29T01:30:00+00:00", timezone="Europe/Berlin")
    assert Dialog(owner, schedule).save(timezone="UTC")
    assert Schedule.objects.get().once == datetime(2090, 10, 29, 2, 30, tzinfo=UTC)


@pytest.mark.parametrize(("choice", "non_working_days"), [("/weekdays", "skip"), ("", "")])
def test_a_calendar_can_be_removed(owner, orders, choice, non_working_days):
    assert Dialog(owner, make_schedule(orders, cron="0 9 * * *", calendar="office")).save(calendar=choice)
    assert Schedule.objects.values_list("calendar", "non_working_days").get() == (None, non_working_days)


def test_manually_entered_cron_is_saved_verbatim(owner, orders):
    assert Dialog(owner, make_schedule(orders, cron="0 0 10 * * ?")).save(manual="on", cron="0 10 * * *")
    assert Schedule.objects.get().cron == "0 10 * * *"


def test_saving_does_not_revert_a_concurrent_disable(owner, orders):
    schedule = make_schedule(orders, cron="0 9 * * *")
    dialog = Dialog(owner, schedule)
    set_enabled(owner, [schedule], False)
    assert dialog.save(time="10:00")
    assert Schedule.objects.values_list("cron", "enabled").get() == ("0 10 * * *", False)


def test_a_concurrent_change_is_overwritten_only_after_confirmation(owner, orders):
    schedule = make_schedule(orders, cron="0 9 * * *")
    dialog = Dialog(owner, schedule)
    make_schedule(orders, schedule, cron="0 8 * * *")
    assert not dialog.save(time="10:00")
    assert "Someone changed this schedule" in dialog.text
    assert Schedule.objects.get().cron == "0 8 * * *"
    assert dialog.save()
    assert Schedule.objects.get().cron == "0 10 * * *"


@pytest.mark.parametrize(
    "invalid_columns", [{"cron": "nonsense"}, {"timezone": "Mars/Base"}, {"cron": "", "every": "soon"}]
)
def test_a_schedule_with_an_error_opens_for_repair(owner, orders, invalid_columns):
    schedule = make_schedule(orders, cron="0 9 * * *")
    Schedule.objects.update(
        error={"code": "schedule_error", "arguments": {"message": "It cannot be read."}},
        next_fire_at=None,
        **invalid_columns,
    )
    dialog = Dialog(owner, schedule)
    assert not dialog.save()
    assert dialog.save(mode="calendar", manual="", timezone="UTC")
    assert Schedule.objects.get().status.label == "Active"
