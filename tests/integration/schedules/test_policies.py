"""Overlap, tolerance, pauses, drafts and windows."""

from datetime import timedelta

import pytest
from django.utils import timezone

from executions.reasons import Reason, ReasonCode
from executions.services import claims, recovery
from executions.services.run_control import trigger_run
from pipelines.services import lifecycle
from schedules.services.activation import delete_schedules, set_enabled
from tests.integration.schedules.helpers import at, end, finish, fresh, ledger_of, runs_of, take, window_start
from tests.support.factories import SYSTEM, make_pipeline, make_schedule, make_worker

HOURLY = "0 * * * *"


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [("queue_one", ["overlap", "queued"]), ("skip", ["overlap", "overlap"]), ("queue_all", ["queued", "queued"])],
)
def test_slots_behind_a_long_run_follow_the_overlap_policy(clock, pipeline, overlap, expected):
    schedule = make_schedule(pipeline, cron=HOURLY, overlap=overlap)
    clock.tick("01:00")
    take(pipeline)
    clock.tick("02:00")
    clock.tick("03:00")
    assert [state for _, state in ledger_of(schedule)] == ["running", *expected]


def test_overlap_concerns_only_a_schedules_own_runs(clock, pipeline):
    schedules = [make_schedule(pipeline, cron=HOURLY, overlap="skip") for _ in range(2)]
    trigger_run(SYSTEM, pipeline)
    take(pipeline)
    clock.tick("01:00")
    assert [ledger_of(schedule) for schedule in schedules] == [[("01:00", "queued")]] * 2


def test_tolerance_is_checked_again_when_a_worker_comes(clock, pipeline):
    slot = timezone.now() - timedelta(minutes=10)
    clock.set(slot - timedelta(minutes=1))
    schedule = make_schedule(pipeline, once=slot, tolerance="5 minutes")
    clock.tick(slot)
    assert claims.claim_next_run(make_worker().pk, claims.generate_fencing_token()) is None
    recovery.clean_up_queue()
    assert runs_of(schedule)[0].cause == "too_late"


@pytest.mark.parametrize(
    ("cause", "stop"),
    [
        ("disabled", lambda schedule: set_enabled(SYSTEM, [schedule], False)),
        ("paused", lambda schedule: lifecycle.pause_pipeline(SYSTEM, schedule.pipeline)),
        ("archived", lambda schedule: lifecycle.archive_pipelines(SYSTEM, [schedule.pipeline])),
        ("deleted", lambda schedule: delete_schedules(SYSTEM, [schedule])),
    ],
)
def test_stopping_skips_what_waits_and_spares_what_runs(clock, pipeline, cause, stop):
    schedule = make_schedule(pipeline, cron=HOURLY)
    clock.tick("01:00")
    running = take(pipeline)
    clock.tick("02:00")
    stop(schedule)
    end(running)
    clock.tick("03:00")
    assert ledger_of(pipeline) == [("01:00", "succeeded"), ("02:00", cause)]


def test_a_pause_ends_by_itself_and_its_slots_keep_the_reason_of_their_time(clock, pipeline):
    schedule = make_schedule(pipeline, cron=HOURLY)
    lifecycle.pause_pipeline(SYSTEM, pipeline, "Warehouse move")
    clock.tick("01:30")
    lifecycle.pause_pipeline(SYSTEM, pipeline, "Audit", resume_at=at("02:30"))
    clock.tick("02:30")
    lifecycle.resume_due_pipelines(clock.now)
    clock.tick("03:00")
    assert [run.reason for run in runs_of(schedule)] == [
        Reason(ReasonCode.PIPELINE_PAUSED, {"note": "Warehouse move"}),
        Reason(ReasonCode.PIPELINE_PAUSED, {"note": "Audit"}),
        Reason(ReasonCode.WAITING_FOR_WORKER),
    ]


def test_a_slot_at_the_very_end_of_a_pause_runs(clock, pipeline):
    schedule = make_schedule(pipeline, cron=HOURLY)
    lifecycle.pause_pipeline(SYSTEM, pipeline, resume_at=at("02:00"))
    clock.tick("02:00:01")
    lifecycle.resume_due_pipelines(clock.now)
    clock.tick()
    assert ledger_of(schedule) == [("01:00", "paused"), ("02:00", "queued")]


def test_a_slot_that_was_overdue_when_its_schedule_stopped_says_so(clock, pipeline):
    schedule = make_schedule(pipeline, cron=HOURLY)
    clock.set("01:30")
    set_enabled(SYSTEM, [schedule], False)
    assert [run.reason for run in runs_of(schedule)] == [
        Reason(ReasonCode.SLOT_NOT_DISPATCHED, cause=Reason(ReasonCode.SCHEDULE_DISABLED))
    ]


def test_a_schedule_on_a_draft_starts_at_publishing(clock, project):
    draft = make_pipeline(project, publish=False)
    timed, interval = make_schedule(draft, cron=HOURLY), make_schedule(draft, every="1 day")
    clock.tick("02:30")
    pipeline = make_pipeline(project)
    clock.tick()
    finish(pipeline)
    clock.tick("03:00")
    assert ledger_of(interval) == [("02:30", "succeeded")]
    assert ledger_of(timed) == [("01:00", "draft"), ("02:00", "draft"), ("03:00", "queued")]
    assert window_start(take(pipeline)) == at("02:00")


def test_an_interval_that_is_switched_off_and_on_and_published_in_one_second_still_runs(clock, project):
    schedule = make_schedule(make_pipeline(project, publish=False), every="1 day")
    set_enabled(SYSTEM, [schedule], False)
    set_enabled(SYSTEM, [schedule], True)
    make_pipeline(project)
    clock.tick("00:00:31")
    assert runs_of(schedule)[-1].status == "queued"


def test_windows_leave_no_hole_after_failed_and_skipped_slots(clock, pipeline):
    make_schedule(pipeline, cron=HOURLY)
    windows = []
    for time, ending in [("01:00", "failed"), ("02:00", "succeeded"), ("05:10", "succeeded"), ("06:00", "failed")]:
        clock.tick(time)
        claim = take(pipeline)
        windows.append((window_start(claim).hour, claim.scheduled_for.hour))
        end(claim, ending)
    assert windows == [(0, 1), (0, 2), (2, 5), (5, 6)]


def test_the_first_window_follows_a_timing_that_was_changed_before_any_run(clock, pipeline):
    schedule = make_schedule(pipeline, cron="0 6 1 6 *")
    make_schedule(pipeline, schedule, cron=HOURLY)
    clock.tick("01:00")
    assert window_start(take(pipeline)) == at("00:00")


def test_a_late_run_works_on_the_day_of_its_slot_in_the_schedules_zone(clock, pipeline):
    schedule = make_schedule(pipeline, cron="30 23 * * *", timezone="America/New_York")
    clock.tick("20:00", day=1)
    assert str(runs_of(schedule)[-1].date) == "2080-01-01"
    assert fresh(schedule).next_run == at("04:30", day=2)
