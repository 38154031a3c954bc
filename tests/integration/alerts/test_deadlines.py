from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from executions.models import Alert
from pipebeat.alerts import deadlines
from pipelines.services.projects import create_project
from schedules.models import Deadline, Schedule
from schedules.services.activation import set_enabled
from tests.integration.alerts.helpers import list_alert_counts, make_failable_pipeline, run_slot
from tests.support.factories import SYSTEM, make_schedule

MONDAY = date(2091, 3, 19)  # European clocks go forward on the Sunday after it


def make_timestamp(days, hour):
    return datetime(2091, 3, 19, hour, tzinfo=UTC) + timedelta(days=days)


def collect_missed_deadlines(start, end):
    """Simulate Beat's checks from `start` to `end`. Return each missed deadline's day offset and detection time."""
    Deadline.objects.all().delete()
    deadlines.sync_deadlines(Schedule.objects.all(), start)
    missed = []
    while (due := Deadline.objects.earliest("due_at").due_at) <= end:
        deadlines.check_due_deadlines(due - timedelta(seconds=1))
        assert not Alert.objects.exists()
        deadlines.check_due_deadlines(due)
        missed += [(date.fromisoformat(alert.body.split()[5]) - MONDAY, due) for alert in Alert.objects.all()]
        Alert.objects.all().delete()
    return [(offset.days, due) for offset, due in missed]


@pytest.fixture
def report(project):
    return make_failable_pipeline(project, "report")


def test_a_deadline_alerts_only_on_expected_days_without_a_success_in_its_zone(report):
    schedule = make_schedule(report, cron="30 5 * * MON-FRI", timezone="Europe/Berlin", ready_by="07:00")
    for days in (0, 1, 2):
        run_slot(schedule, date=MONDAY + timedelta(days))
    run_slot(schedule, date=MONDAY + timedelta(3), is_backfill=True)
    assert collect_missed_deadlines(make_timestamp(0, 0), make_timestamp(7, 23)) == [
        (3, make_timestamp(3, 6)),
        (4, make_timestamp(4, 6)),
        (7, make_timestamp(7, 5)),
    ]


def test_a_deadline_before_the_slot_is_on_the_next_morning(report):
    schedule = make_schedule(report, cron="0 23 * * MON,TUE", ready_by="02:00")
    run_slot(schedule, date=MONDAY)
    assert collect_missed_deadlines(make_timestamp(0, 0), make_timestamp(6, 0)) == [(1, make_timestamp(2, 2))]


def test_a_dependent_is_expected_when_its_upstreams_are(project, report):
    make_schedule(make_failable_pipeline(project, "prices"), cron="0 5 * * WED")
    make_schedule(make_failable_pipeline(project, "clean"), after=["prices"])
    make_schedule(make_failable_pipeline(project, "orders"), cron="0 4 * * *")
    make_schedule(report, after=["clean", "orders"], require="all", ready_by="07:00")
    assert collect_missed_deadlines(make_timestamp(0, 0), make_timestamp(6, 23)) == [(2, make_timestamp(2, 7))]


def test_a_disabled_schedule_has_no_deadline_and_an_edit_loses_none(report):
    schedule = make_schedule(report, cron="0 0 * * *", ready_by="00:00")
    set_enabled(SYSTEM, [schedule], False)
    assert not Deadline.objects.exists()
    set_enabled(SYSTEM, [schedule], True)
    overdue_at = Deadline.objects.get().due_at - timedelta(days=1)
    Deadline.objects.update(due_at=overdue_at)
    make_schedule(report, schedule, cron="0 0 * * *", ready_by="00:00", description="Edited")
    deadlines.check_due_deadlines(overdue_at)
    assert list_alert_counts() == [("late", 1)]


def test_a_broken_schedule_blocks_no_other_deadline(report):
    broken, _ = (make_schedule(report, cron="0 6 * * *", ready_by="07:00") for _ in range(2))
    Schedule.objects.filter(pk=broken.pk).update(timezone="Mars/Olympus")
    Deadline.objects.update(due_at=make_timestamp(0, 7))
    deadlines.check_due_deadlines(make_timestamp(0, 7))
    assert list_alert_counts() == [("late", 1)]


def test_a_failure_further_upstream_warns_early_and_once(project, report):
    prices = make_schedule(make_failable_pipeline(project, "prices"), cron="0 5 * * *")
    make_schedule(make_failable_pipeline(project, "clean"), after=["prices"])
    make_schedule(report, cron="0 6 * * *", wait_for=["clean"], ready_by="07:30")
    run_id = run_slot(prices, "No file", date=MONDAY)
    run_slot(prices, "No file", date=MONDAY)
    alert = Alert.objects.get()
    assert (alert.subject, alert.count, alert.run_id) == ("sales/report may not be ready by 07:30", 1, run_id)
    assert "No file" in alert.body


def test_a_failure_that_puts_no_deadline_at_risk_does_not_warn(project, report):
    prices, orders = (
        make_schedule(make_failable_pipeline(project, name), cron="0 5 * * *") for name in ("prices", "orders")
    )
    make_schedule(report, after=["prices", "orders"], ready_by="07:30")
    make_schedule(make_failable_pipeline(project, "summary"), cron="0 6 * * *", wait_for=["orders"], ready_by="07:30")
    run_slot(prices, "The other upstream will do", date=MONDAY)
    run_slot(orders, date=MONDAY)
    run_slot(orders, "It has succeeded today", date=MONDAY)
    run_slot(orders, "That day is long past", date=date(2020, 1, 1))
    assert list_alert_counts() == []


def test_a_warning_shows_nothing_of_another_project(owner, report):
    payroll = make_schedule(make_failable_pipeline(create_project(owner, "staff"), "payroll"), cron="0 5 * * *")
    make_schedule(report, after=["staff/payroll"], ready_by="07:30")
    run_slot(payroll, "Salaries", date=MONDAY)
    alert = Alert.objects.get(kind="at_risk")
    assert not any(word in alert.message for word in ("payroll", "Salaries", "/runs/"))


@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Kiritimati"]),
    st.sampled_from(["00:00", "02:15", "02:30:30", "23:30"]),
)
def test_every_day_of_a_year_has_one_deadline_across_dst_transitions(zone, ready_by):
    schedule, times = Schedule(timezone=zone, ready_by=ready_by), [datetime(2027, 1, 1, tzinfo=UTC)]
    for _ in range(366):
        times.append(deadlines._get_next_deadline(schedule, times[-1] + timedelta.resolution))
    assert all(timedelta(hours=23) <= b - a <= timedelta(hours=25) for a, b in pairwise(times[1:]))
