"""When schedules fire: through edits, pauses, outages and clock changes."""

from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from executions.models import Run
from executions.services import fleet
from executions.services.run_control import trigger_run
from executions.services.run_creation import NewRun, create_runs
from pipelines.services import lifecycle
from schedules.columns import build_schedule_definition
from schedules.models import Schedule, ScheduleStatus
from schedules.selectors.diagnostics import diagnose_pipeline
from schedules.services.activation import set_enabled
from schedules.services.dispatcher import dispatch_due_schedules
from tests.integration.schedules.helpers import at, finish, fresh, ledger_of, make_pipelines, runs_of
from tests.support.factories import SYSTEM, make_pipeline, make_schedule

DAILY = "0 17 * * *"
ROUTES = {
    "switch": lambda schedule, on: set_enabled(SYSTEM, [schedule], on),
    "bulk": lambda schedule, on: set_enabled(SYSTEM, Schedule.objects.all(), on),
    "edit": lambda schedule, on: make_schedule(schedule.pipeline, schedule, cron=DAILY, enabled=on),
    "pause": lambda schedule, on: (lifecycle.resume_pipeline if on else lifecycle.pause_pipeline)(
        SYSTEM, schedule.pipeline
    ),
    "archive": lambda schedule, on: (
        lifecycle.restore_pipeline(SYSTEM, schedule.pipeline)
        if on
        else lifecycle.archive_pipelines(SYSTEM, [schedule.pipeline])
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_slot_missed_while_stopped_is_not_caught_up(clock, pipeline, route):
    schedule = make_schedule(pipeline, cron=DAILY)
    clock.tick("16:00")
    ROUTES[route](schedule, False)
    clock.tick("18:00")
    ROUTES[route](schedule, True)
    clock.tick("16:59", day=1)
    cause = {"pause": "paused", "archive": "archived"}.get(route, "disabled")
    assert ledger_of(schedule) == [("17:00", cause)]
    clock.tick("17:00", day=1)
    assert ledger_of(schedule) == [("17:00", cause), ("17:00", "queued")]


def test_a_changed_time_runs_at_the_new_time_and_not_at_once(clock, pipeline):
    schedule = make_schedule(pipeline, cron="30 13 * * *")
    clock.set("12:20")
    make_schedule(pipeline, schedule, cron="0 16 * * *")
    clock.tick("15:59:59")
    assert ledger_of(schedule) == []
    clock.tick("16:00")
    assert ledger_of(schedule) == [("16:00", "queued")]


def test_a_due_slot_survives_an_edit_of_the_description(clock, pipeline):
    schedule = make_schedule(pipeline, cron=DAILY)
    clock.set("17:00:01")
    make_schedule(pipeline, schedule, cron=DAILY, description="Evening load")
    clock.tick()
    assert ledger_of(schedule) == [("17:00", "queued")]


def test_a_start_in_the_past_catches_nothing_up(clock, pipeline):
    clock.set("10:02:30")
    schedule = make_schedule(pipeline, cron="* * * * *", start=at("10:00:30"))
    clock.tick()
    clock.tick("10:03")
    assert ledger_of(schedule) == [("10:03", "queued")]


def test_one_off_schedules_that_are_due_together_run_once_each(clock, project):
    first, second, other = make_pipelines(project, "first", "second", "other")
    schedules = [make_schedule(pipeline, once=at("09:00")) for pipeline in (first, second)]
    unrelated = make_schedule(other, cron=DAILY)
    clock.set("09:00")
    assert dispatch_due_schedules(clock.now, limit=1) == 1
    make_schedule(other, unrelated, cron="0 18 * * *")
    clock.tick("09:00:05")
    clock.tick("09:10")
    assert [ledger_of(schedule) for schedule in schedules] == [[("09:00", "queued")]] * 2
    assert [fresh(schedule).status for schedule in schedules] == [ScheduleStatus.FINISHED] * 2


def test_an_interval_does_not_drift_over_a_thousand_slots(clock, pipeline):
    anchor, step = at("00:07:13"), timedelta(minutes=10)
    schedule = make_schedule(pipeline, every="10 minutes", start=anchor, catch_up="all")
    for slot in range(1000):
        if slot % 7 and slot != 999:  # Beat comes late for most, and is down for the whole of the 300s
            continue
        clock.set(anchor + slot * step + timedelta(seconds=slot % 500))
        if slot == 210:
            trigger_run(SYSTEM, pipeline)
        if slot in (700, 714):
            (lifecycle.pause_pipeline if slot == 700 else lifecycle.resume_pipeline)(SYSTEM, pipeline)
        if not 300 <= slot < 390:
            clock.tick()
    assert [run.scheduled_for for run in runs_of(schedule)] == [anchor + slot * step for slot in range(1000)]


@pytest.mark.parametrize(("damage", "error"), [("cron = '0 0 31 2 *'", "never"), ("timezone = 'Mars/Olympus'", "Mars")])
def test_a_schedule_that_is_damaged_by_sql_is_set_aside_until_it_is_repaired(clock, project, damage, error):
    broken, sound = [make_schedule(pipeline, cron=DAILY) for pipeline in make_pipelines(project, "broken", "sound")]
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE schedules_schedule SET {damage} WHERE id = %s", [broken.pk])
    clock.tick("17:00")
    broken = fresh(broken)
    assert ledger_of(sound) == [("17:00", "queued")]
    assert (broken.status, broken.next_run) == (ScheduleStatus.SET_ASIDE, None)
    assert error in broken.error.arguments["message"] and error in diagnose_pipeline(SYSTEM, broken.pipeline).text
    assert diagnose_pipeline(SYSTEM, broken.pipeline, at("17:00")).code == "broken"
    assert broken.summary and build_schedule_definition(broken).cron

    make_schedule(broken.pipeline, broken, cron=DAILY)
    clock.tick("17:00", day=1)
    assert ledger_of(broken) == [("17:00", "broken"), ("17:00", "queued")]


@pytest.mark.parametrize("cron", ["30 2 * * *", "*/15 * * * *", "0 2,3 * * *"])
def test_the_next_time_is_always_later_on_the_night_that_clocks_go_back(clock, pipeline, cron):
    timing = make_schedule(pipeline, cron=cron, timezone="Europe/Berlin").timing
    evening = datetime(2080, 10, 26, 22, tzinfo=UTC)
    assert (
        evening.astimezone(timing.zone).utcoffset() > (evening + timedelta(hours=6)).astimezone(timing.zone).utcoffset()
    )
    for minute in range(6 * 60):
        asked = evening + timedelta(minutes=minute)
        assert timing.get_next_slot(asked.astimezone(timing.zone)) > asked


def test_two_times_that_meet_when_clocks_go_forward_make_one_run(clock, pipeline):
    night = datetime(2080, 3, 31, tzinfo=UTC)
    clock.set(night)
    schedule = make_schedule(pipeline, cron="0 2,3 * * *", timezone="Europe/Berlin", catch_up="all")
    for hour in range(1, 6):
        clock.tick(night + timedelta(hours=hour))
    assert ledger_of(schedule) == [("01:00", "queued")]


def test_a_slot_still_fires_when_a_backfill_and_a_manual_run_have_it_already(clock, project):
    pipeline, other = make_pipelines(project, "orders", "other")
    schedule = make_schedule(pipeline, cron=DAILY)
    make_schedule(other, cron=DAILY)
    clock.set("17:00")
    create_runs([NewRun(pipeline.pk, "BACKFILL", at("17:00"), schedule_id=schedule.pk, is_backfill=True)])
    trigger_run(SYSTEM, pipeline, scheduled_for=at("17:00"))
    clock.tick()
    assert [run.source for run in runs_of(pipeline)] == ["BACKFILL", "MANUAL", "SCHEDULE"]
    assert ledger_of(other) == [("17:00", "queued")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["superseded"] * 3 + ["queued"]),
        ({"catch_up": "all"}, ["queued"] * 4),
        ({"tolerance": "5 minutes"}, ["too_late"] * 4),
        ({"tolerance": "20 minutes"}, ["too_late"] * 4),
        ({"tolerance": "21 minutes"}, ["too_late"] * 3 + ["queued"]),
    ],
)
def test_an_outage_is_caught_up_by_policy_and_every_dropped_slot_has_its_reason(clock, pipeline, options, expected):
    clock.set("09:50")
    schedule = make_schedule(pipeline, cron="0 * * * *", **options)
    clock.tick("13:20")
    assert ledger_of(schedule) == list(zip(["10:00", "11:00", "12:00", "13:00"], expected, strict=True))
    assert not any(run.reason.arguments["during_maintenance"] for run in runs_of(schedule) if run.cause)


def test_all_twelve_slots_of_an_hour_long_outage_are_explained(clock, pipeline):
    clock.set("09:00:10")
    make_schedule(pipeline, cron="*/5 * * * *")
    slots = [at("09:00") + timedelta(minutes=5 * number) for number in range(1, 13)]
    clock.set("10:00:10")
    assert {diagnose_pipeline(SYSTEM, pipeline, slot).code for slot in slots} == {"beat_down"}
    clock.tick()
    finish(pipeline)
    answers = [diagnose_pipeline(SYSTEM, pipeline, slot) for slot in slots]
    assert [answer.run.scheduled_for for answer in answers] == slots
    assert [answer.code for answer in answers] == ["superseded"] * 11 + ["succeeded"]
    assert answers[0].text == (
        "The slot at 2080-01-01 09:05 UTC was skipped. Beat was down or behind, and a later slot superseded this one."
    )


def test_maintenance_holds_slots_back_and_is_named_as_the_reason(clock, pipeline):
    clock.set(datetime(2020, 1, 1, 9, 50, tzinfo=UTC))
    schedule = make_schedule(pipeline, cron="0 * * * *")
    fleet.set_maintenance(SYSTEM, True)
    clock.tick(clock.now + timedelta(hours=2))
    assert diagnose_pipeline(SYSTEM, pipeline).code == "maintenance"
    fleet.set_maintenance(SYSTEM, False)
    clock.tick()
    assert ledger_of(schedule) == [("10:00", "superseded"), ("11:00", "queued")]
    assert runs_of(schedule)[0].reason.arguments["during_maintenance"]


@pytest.mark.parametrize(("catch_up", "started"), [("latest", 1), ("all", 100)])
@pytest.mark.parametrize("timing", [{"every": "1 second"}, {"cron": "* * * * * ?"}])
def test_eleven_days_under_a_per_second_schedule_are_caught_up_in_one_small_pass(
    clock, project, timing, catch_up, started
):
    schedule = make_schedule(make_pipeline(project, "ticking"), **timing, start=at("00:00:31"), catch_up=catch_up)
    other = make_schedule(make_pipeline(project, "other"), once=at("00:00:30", day=11))
    assert dispatch_due_schedules(at("00:00:30", day=11)) == 2
    stretch, *runs = runs_of(schedule)
    assert (len(runs), stretch.slot_count) == (started, 11 * 86_400 - started)
    assert stretch.skipped_until + timedelta(seconds=1) == runs[0].scheduled_for
    assert ledger_of(other) == [("00:00", "queued")]


def test_a_pruned_slot_does_not_fire_again(clock, pipeline):
    schedule = make_schedule(pipeline, cron=DAILY)
    clock.tick("17:00")
    Run.objects.all().delete()
    make_schedule(pipeline, schedule, cron=DAILY, tolerance="1 hour")
    clock.tick("17:01")
    assert ledger_of(schedule) == []
