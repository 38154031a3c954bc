from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.db.models import F
from django.utils import timezone

from executions.models import Alert, Attempt, Node, Run
from executions.services import claims, retention
from executions.services.run_control import trigger_run
from pipebeat.operations.retention import prune_expired_data
from schedules.models import Schedule, UpstreamEvent
from schedules.services.dispatcher import dispatch_due_schedules
from tests.integration.alerts.helpers import make_failable_pipeline, run_slot
from tests.support.factories import SYSTEM, execute_queued_runs, make_schedule, make_worker

EXPIRED_AGE = timedelta(days=100)


def backdate_rows():
    Run.objects.update(finished_at=F("finished_at") - EXPIRED_AGE, created_at=F("created_at") - EXPIRED_AGE)
    UpstreamEvent.objects.update(at=F("at") - EXPIRED_AGE)
    Alert.objects.update(last_at=F("last_at") - EXPIRED_AGE)


def get_remaining_run_ids():
    return set(Run.objects.values_list("pk", flat=True))


def get_past_date(days):
    return timezone.now().date() - timedelta(days)


@pytest.fixture
def schedule(project):
    return make_schedule(make_failable_pipeline(project), cron="0 6 * * *", notify_on_failure=True)


def test_expired_runs_are_pruned_except_active_runs_and_each_last_success(schedule):
    manual_runs = [
        trigger_run(SYSTEM, make_failable_pipeline(schedule.pipeline.project, "manual")).pk for _ in range(2)
    ]
    run_slot(schedule)
    last_success = run_slot(schedule)
    run_slot(schedule, is_backfill=True)
    run_slot(schedule, "No")
    waiting = trigger_run(SYSTEM, make_failable_pipeline(schedule.pipeline.project, "stuck", queue="unserved")).pk
    backdate_rows()
    recent = run_slot(schedule, "No")
    assert not prune_expired_data()
    assert get_remaining_run_ids() == {manual_runs[1], last_success, waiting, recent}
    assert Attempt.objects.count() == 3
    assert [alert.run_id for alert in Alert.objects.all()] == [recent]


def test_zero_days_retains_every_run(schedule, settings):
    settings.PIPEBEAT_RETENTION_DAYS = 0
    failed = run_slot(schedule, "No")
    backdate_rows()
    prune_expired_data()
    assert get_remaining_run_ids() == {failed}


def test_pruning_stops_at_the_end_of_its_time_slice(schedule, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_SIZE", 2)
    for _ in range(5):
        run_slot(schedule, "No")
    backdate_rows()
    assert (prune_expired_data(seconds=0), len(get_remaining_run_ids())) == (True, 3)
    assert (prune_expired_data(seconds=60), len(get_remaining_run_ids())) == (False, 0)


def test_a_pruned_slot_does_not_fire_again(schedule):
    (schedule.pipeline.project.directory / "orders.error").write_text("No")
    dispatch_due_schedules(schedule.next_slot)
    execute_queued_runs()
    backdate_rows()
    prune_expired_data()
    Schedule.objects.update(next_fire_at=schedule.next_slot)
    dispatch_due_schedules(schedule.next_slot)
    assert get_remaining_run_ids() == set()


def test_an_unconsumed_upstream_outcome_is_retained_and_still_triggers(project, schedule):
    prices_schedule = make_schedule(make_failable_pipeline(project, "prices"), cron="0 6 * * *")
    report = make_schedule(make_failable_pipeline(project, "report"), after=["orders", "prices"], require="all")
    needed = run_slot(schedule, date=get_past_date(100))
    stale = run_slot(schedule, date=get_past_date(101))
    last_success = run_slot(schedule, date=get_past_date(102))
    backdate_rows()
    prune_expired_data()
    assert stale not in get_remaining_run_ids() == {needed, last_success}
    run_slot(prices_schedule, date=get_past_date(100))
    assert report.runs.get().status == "succeeded"


def test_a_success_that_a_waiting_run_needs_is_retained(project, schedule):
    make_failable_pipeline(project, "prices")
    report = make_schedule(make_failable_pipeline(project, "report"), cron="0 7 * * *", wait_for=["orders", "prices"])
    unneeded, needed, _ = (run_slot(schedule, date=get_past_date(days)) for days in (101, 100, 99))
    run_slot(report, date=get_past_date(100), is_waiting_for_upstream=True)
    backdate_rows()
    prune_expired_data()
    assert get_remaining_run_ids() & {unneeded, needed} == {needed}


def test_only_unused_directories_nodes_and_sessions_are_pruned(schedule):
    succeeded, failed = run_slot(schedule), run_slot(schedule, "No")
    trigger_run(SYSTEM, schedule.pipeline)
    worker, dead = make_worker(), make_worker()
    Node.objects.filter(pk=dead.pk).update(heartbeat_at=timezone.now() - EXPIRED_AGE)
    running = claims.claim_next_run(worker.pk, claims.generate_fencing_token())
    used = [
        claims.get_checkpoint_directory(failed),
        running.scratch_directory,
        running.scratch_directory.with_name("not-an-attempt"),
    ]
    unused = [
        claims.get_checkpoint_directory(succeeded),
        claims.get_checkpoint_directory(10**9),
        running.scratch_directory.with_name(f"{running.id}-1"),
    ]
    for directory in used + unused:
        (directory / "tables").mkdir(parents=True, exist_ok=True)
    for key, change in (("expired", -EXPIRED_AGE), ("valid", EXPIRED_AGE)):
        Session.objects.create(session_key=key, expire_date=timezone.now() + change)
    prune_expired_data()
    assert [directory for directory in used + unused if directory.exists()] == used
    assert (Node.objects.get(), Session.objects.get().pk) == (worker, "valid")
