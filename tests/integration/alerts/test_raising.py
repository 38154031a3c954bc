from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from executions.database import get_database_time
from executions.models import Alert, Run
from executions.reasons import Reason, ReasonCode
from executions.services import claims, recovery
from executions.services.run_control import trigger_run
from executions.services.run_creation import NewRun, create_runs
from pipebeat.alerts.inbox import count_unread_alerts, list_alerts, mark_read
from pipelines.access import Role
from pipelines.models import Membership
from schedules.models import Schedule
from schedules.services.dispatcher import dispatch_due_schedules
from tests.integration.alerts.helpers import let_pass, make_failable_pipeline, run_slot, stored
from tests.support.factories import execute_queued_runs, make_schedule, make_worker


@pytest.fixture
def schedule(project):
    return make_schedule(make_failable_pipeline(project), cron="0 6 * * *", notify_on_failure=True)


def test_a_failure_reaches_the_inbox_with_its_step_error_and_link(schedule, owner, non_member, settings):
    run_id = run_slot(schedule, "The totals do not add up")
    [alert] = list_alerts(owner)
    assert alert.subject == "sales/orders failed at load"
    assert "The totals do not add up" in alert.message
    assert alert.message.endswith(f"{settings.PIPEBEAT_URL}/runs/{run_id}/")
    assert (count_unread_alerts(non_member), mark_read(non_member, [alert.pk]), count_unread_alerts(owner)) == (0, 0, 1)
    assert (mark_read(owner), count_unread_alerts(owner)) == (1, 0)


def test_only_the_last_retry_alerts(project):
    run_slot(make_schedule(make_failable_pipeline(project, retries=1), cron="0 6 * * *", notify_on_failure=True), "No")
    assert stored() == []
    Run.objects.update(not_before=get_database_time())
    execute_queued_runs()
    assert "after 2 attempts" in Alert.objects.get().body


def test_a_lost_worker_alerts(schedule):
    create_runs([NewRun(schedule.pipeline_id, "SCHEDULE", get_database_time(), schedule_id=schedule.pk)])
    worker = make_worker()
    claims.claim_next_run(worker.pk, claims.generate_fencing_token())
    worker.delete()
    recovery.recover_expired_attempts()
    assert "Worker lost" in Alert.objects.get(kind="failed").body


def test_a_timeout_alerts_with_the_step_that_it_stopped(schedule):
    create_runs([NewRun(schedule.pipeline_id, "SCHEDULE", get_database_time(), schedule_id=schedule.pk)])
    claim = claims.claim_next_run(make_worker().pk, claims.generate_fencing_token())
    reason = Reason(ReasonCode.TIMED_OUT, {"timeout_seconds": 60, "step_number": 1, "step_title": "python"})
    recovery.abort_attempt(claim.fencing_token, "failed", lambda _: reason)
    alert = Alert.objects.get()
    assert (alert.subject, str(reason) in alert.body) == ("sales/orders failed at python", True)


def test_unticked_schedules_backfills_and_runs_by_hand_do_not_alert(schedule, owner):
    run_slot(schedule, "No", is_backfill=True)
    run_slot(make_schedule(schedule.pipeline, cron="0 7 * * *"), "No")
    trigger_run(owner, schedule.pipeline)
    execute_queued_runs()
    assert (Run.objects.filter(status="failed").count(), stored()) == (3, [])


def test_another_schedules_success_is_no_recovery(schedule):
    run_slot(schedule, "No")
    run_slot(make_schedule(schedule.pipeline, cron="0 7 * * *", notify_on_failure=True))
    assert stored() == [("failed", 1)]
    run_slot(schedule)
    assert stored() == [("failed", 1), ("recovered", 1)]


def test_a_success_costs_no_query_about_alerts(schedule):
    run_slot(schedule, "No")
    run_slot(schedule)
    with CaptureQueriesContext(connection) as queries:
        run_slot(schedule)
    assert not [query for query in queries if "alert" in query["sql"] or "schedules_" in query["sql"]]


def test_alerts_go_to_whoever_ticked_until_they_lose_access(project, owner, non_member):
    membership = Membership.objects.create(project=project, user=non_member.user, role=Role.OPERATOR)
    schedule = make_schedule(
        make_failable_pipeline(project), actor=non_member, cron="0 6 * * *", notify_on_failure=True
    )
    run_slot(schedule, "No")
    assert (count_unread_alerts(non_member), count_unread_alerts(owner)) == (1, 0)
    membership.delete()
    run_slot(schedule, "No")
    assert (len(list_alerts(non_member)), count_unread_alerts(non_member), count_unread_alerts(owner)) == (0, 0, 1)


def test_repeats_are_counted_and_wait_an_hour(schedule):
    last = [run_slot(schedule, "No") for _ in range(6)][-1]
    first, repeats = Alert.objects.order_by("pk")
    assert (repeats.count, repeats.run_id, repeats.send_at - first.send_at) == (5, last, timedelta(hours=1))
    assert "5 events" in repeats.message


def test_a_recovery_is_not_held_behind_repeats(schedule):
    for error in ("No", "No", "No", None):
        run_slot(schedule, error)
    alert = Alert.objects.latest("pk")
    assert (alert.kind, alert.counts) == ("recovered", {"failed": 2, "recovered": 1})
    assert alert.send_at <= get_database_time()


def test_flapping_sends_three_alerts_an_hour_and_ends_on_the_failure(schedule):
    for error in ("No", None) * 10:
        run_slot(schedule, error)
    assert stored() == [("failed", 1), ("recovered", 1), ("failed", 1), ("recovered", 17)]
    assert Alert.objects.filter(send_at__lte=get_database_time()).count() == 3
    let_pass(hours=2)
    run_slot(schedule, "No")
    assert Alert.objects.filter(send_at__lte=get_database_time()).count() == 5


def test_missed_strict_slots_are_counted_and_caught_up_ones_are_not(project):
    pipeline = make_failable_pipeline(project)
    strict = make_schedule(pipeline, cron="0 * * * *", tolerance="5 minutes", notify_on_failure=True)
    make_schedule(pipeline, cron="0 * * * *", notify_on_failure=True)
    dispatch_due_schedules(strict.next_slot + timedelta(hours=30, minutes=20))
    alert = Alert.objects.get()
    assert (alert.kind, alert.schedule_id, alert.count) == ("missed", strict.pk, 31)
    assert "tolerance of 5 minutes" in alert.body


def test_a_strict_run_that_no_worker_took_in_time_alerts(project):
    schedule = make_schedule(
        make_failable_pipeline(project), cron="0 * * * *", tolerance="5 minutes", notify_on_failure=True
    )
    dispatch_due_schedules(schedule.next_slot)
    Run.objects.update(expires_at=get_database_time())
    recovery.clean_up_queue()
    assert stored() == [("missed", 1)]


def test_a_schedule_that_beat_sets_aside_alerts_once(schedule):
    Schedule.objects.update(timezone="Mars/Olympus", ready_by="07:00")
    dispatch_due_schedules(schedule.next_slot)
    dispatch_due_schedules(schedule.next_slot)
    assert stored() == [("set_aside", 1)]
    assert "Mars/Olympus" in Alert.objects.get().body
