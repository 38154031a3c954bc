"""What is changed while a run waits, runs or is being made still ends as the person meant it."""

from datetime import timedelta

import pytest
from django.contrib.messages import get_messages
from django.db import connection
from django.db.models import F
from django.db.models.signals import pre_delete

from executions.models import Alert, Run
from executions.reasons import Reason, ReasonCode
from executions.selectors.wait_reasons import refresh_wait_reasons
from executions.services import recovery, run_control
from pipelines.access import Role
from pipelines.models import Pipeline
from pipelines.services import lifecycle
from pipelines.services.pools import delete_pool, save_pool
from pipelines.services.projects import create_project, share_project
from schedules.dependencies.wait_conditions import recheck_all_waiting_runs
from tests.integration.schedules.helpers import end, finish, make_pipelines, run_by_hand, runs_of, take, together
from tests.integration.web.clients import build_url, make_client
from tests.support.factories import SYSTEM, make_pipeline, make_schedule, make_worker


def test_a_retry_follows_its_pipeline_out_of_a_pool_that_was_deleted_meanwhile(project):
    pool = save_pool(SYSTEM, "source", 1)
    pipeline = make_pipeline(project, pool="source", retries=1)
    run_control.trigger_run(SYSTEM, pipeline)
    claim = take(pipeline)
    make_pipeline(project, queue="heavy", priority=5, retries=1)
    delete_pool(SYSTEM, pool)
    run = end(claim, "failed")
    assert (run.status, run.pool, run.queue, run.priority) == ("queued", "", "heavy", 5)


def test_a_run_whose_pool_was_deleted_just_as_it_was_published_says_so(project):
    pool = save_pool(SYSTEM, "source", 1)
    run = run_control.trigger_run(SYSTEM, make_pipeline(project, pool="source"))
    pool.delete()
    make_worker()
    refresh_wait_reasons([run])
    assert run.reason == Reason(ReasonCode.POOL_MISSING, {"pool": "source"})


def test_a_run_that_goes_back_to_the_queue_just_as_it_is_cancelled_is_cancelled(project):
    pipeline = make_pipeline(project, retries=1)
    run = run_control.trigger_run(SYSTEM, pipeline)
    running = [take(pipeline)]

    def fail_after_the_first_write(execute, sql, *rest):
        result = execute(sql, *rest)
        if sql.startswith("UPDATE") and running:
            end(running.pop(), "failed")
        return result

    with connection.execute_wrapper(fail_after_the_first_write):
        assert run_control.cancel_run(SYSTEM, run).status == "cancelled"


def test_a_held_run_starts_when_its_upstream_no_longer_has_a_slot_that_day(clock, project):
    load, report = make_pipelines(project, "load", "report")
    loading = make_schedule(load, cron="0 7 * * *")
    make_schedule(report, cron="0 6 * * *", wait_for=["load"])
    clock.tick("06:00")
    recheck_all_waiting_runs()
    assert runs_of(report)[0].is_waiting_for_upstream
    make_schedule(load, loading, cron="0 7 * * SAT")
    recheck_all_waiting_runs()
    assert not runs_of(report)[0].is_waiting_for_upstream


def test_a_held_run_starts_when_access_to_its_upstream_returns(clock, pipeline, owner, non_member):
    payroll = make_pipeline(create_project(non_member, "finance"), "payroll")
    share_project(non_member, payroll.project, owner.user, Role.VIEWER)
    make_schedule(pipeline, cron="0 6 * * *", wait_for=["finance/payroll"], actor=owner)
    clock.tick("06:00")
    share_project(non_member, payroll.project, owner.user, None)
    success = run_by_hand(payroll)
    recheck_all_waiting_runs()
    assert runs_of(pipeline)[0].is_waiting_for_upstream
    share_project(non_member, payroll.project, owner.user, Role.VIEWER)
    recheck_all_waiting_runs()
    assert not runs_of(pipeline)[0].is_waiting_for_upstream
    assert finish(pipeline).causes.get() == success


def test_a_held_run_does_not_start_because_its_upstream_was_deleted(clock, project):
    load, report = make_pipelines(project, "load", "report")
    make_schedule(report, cron="0 6 * * *", wait_for=["load"])
    clock.tick("06:00")
    lifecycle.delete_pipelines(SYSTEM, [load], force=True)
    recheck_all_waiting_runs()
    assert runs_of(report)[0].is_waiting_for_upstream


def test_slots_that_expire_one_by_one_become_one_record_to_which_their_alerts_lead(clock, pipeline):
    schedule = make_schedule(pipeline, cron="* * * * *", tolerance="45 s", notify_on_failure=True)
    for _ in range(23):
        clock.tick(clock.now + timedelta(minutes=1))
        Run.objects.filter_unstarted().update(expires_at=F("created_at"))
        recovery.clean_up_queue()
    assert [(run.cause, run.slot_count) for run in runs_of(schedule)] == [("too_late", 23)]
    assert {alert.run_id for alert in Alert.objects.all()} == {runs_of(schedule)[0].pk}


def test_a_page_whose_edit_loses_a_deadlock_says_to_try_again(owner, pipeline):
    def lose(execute, sql, params, *rest):
        if sql.startswith('INSERT INTO "pipelines_auditentry"'):
            sql, params = "DO $$ BEGIN RAISE deadlock_detected; END $$", None
        return execute(sql, params, *rest)

    client = make_client(owner)
    with connection.execute_wrapper(lose):
        response = client.post(build_url("pipeline_run", pipeline))
    assert [str(message) for message in get_messages(response.wsgi_request)] == [
        "Something else was changing this just then. Try again."
    ]
    assert (response.status_code, runs_of(pipeline)) == (302, [])


@pytest.mark.django_db(transaction=True)
def test_a_pipeline_is_deleted_though_its_slot_comes_due_meanwhile(clock, pipeline):
    make_schedule(pipeline, cron="* * * * *")

    def beat(**_):
        together(lambda: clock.tick("00:01"))

    pre_delete.connect(beat, Pipeline)
    try:
        lifecycle.delete_pipelines(SYSTEM, [pipeline])
    finally:
        pre_delete.disconnect(beat, Pipeline)
    assert not Pipeline.objects.exists() and not Run.objects.exists()
