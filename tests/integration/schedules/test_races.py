"""Races, staged with real threads and transactions."""

from datetime import timedelta
from threading import Barrier, Event

import pytest
from django.db import transaction
from schedules.backfill_request import BackfillRequest

from executions.models import Node, Run
from executions.retry_policy import AttemptResult
from executions.services import claims, run_status
from executions.services.run_control import trigger_run
from executions.services.run_creation import NewRun, create_runs
from pipelines.errors import ConflictError, InvalidInputError
from schedules.models import Schedule
from schedules.services import backfills
from schedules.services.dispatcher import dispatch_due_schedules
from tests.integration.schedules.helpers import (
    at,
    end,
    ledger_of,
    make_pipelines,
    runs_of,
    take,
    together,
)
from tests.support.factories import SYSTEM, make_pipeline, make_schedule, make_worker

pytestmark = pytest.mark.django_db(transaction=True)


def test_saving_without_pause_across_the_first_slot_leaves_one_run(clock, pipeline):
    clock.set("08:59:50")
    schedule = make_schedule(pipeline, cron="0 9 * * *")
    saved = Event()

    def save():
        try:
            for number in range(20):
                clock.now += timedelta(seconds=1)
                make_schedule(pipeline, schedule, cron="0 9 * * *", description=f"Take {number}")
        finally:
            saved.set()

    def beat():
        while not saved.wait(0.002):
            dispatch_due_schedules(clock.now)
        dispatch_due_schedules(clock.now)

    together(save, beat, beat)
    assert ledger_of(schedule) == [("09:00", "queued")]


def test_a_schedule_that_is_locked_across_its_slot_runs_once_and_holds_up_no_other(clock, project):
    locked, free = [make_schedule(pipeline, cron="0 9 * * *") for pipeline in make_pipelines(project, "locked", "free")]
    with transaction.atomic():
        Schedule.objects.select_for_update().get(pk=locked.pk)
        assert together(lambda: dispatch_due_schedules(at("09:00"))) == [1]
    assert (ledger_of(locked), ledger_of(free)) == ([], [("09:00", "queued")])
    assert sorted(together(*[lambda: dispatch_due_schedules(at("09:00:03"))] * 2)) == [0, 1]
    assert ledger_of(locked) == [("09:00", "queued")]


def test_upstreams_that_finish_at_the_same_instant_start_one_run_each_round(project):
    a, b = make_pipelines(project, "a", "b")
    c = make_pipeline(project, "c", queue="elsewhere")
    make_schedule(c, after=["a", "b"], require="all")
    worker, rounds = make_worker(), []
    Node.objects.update(heartbeat_at=at("00:00"))

    def next_round():
        create_runs([NewRun(each.pk, "MANUAL", at("05:00", day=len(rounds))) for each in (a, b)])
        rounds.append([claims.claim_next_run(worker.pk, claims.generate_fencing_token()) for _ in (a, b)])

    step = Barrier(2, action=next_round)

    def race(side):
        try:
            for _ in range(200):
                step.wait(30)
                with transaction.atomic():
                    run_status.finish_attempt(rounds[-1][side], AttemptResult("succeeded"))
        except BaseException:
            step.abort()
            raise

    together(lambda: race(0), lambda: race(1))
    runs = c.runs.order_by("pk").prefetch_related("causes")
    assert [{cause.pk for cause in run.causes.all()} for run in runs] == [{x.id, y.id} for x, y in rounds]


def test_an_upstream_that_succeeds_just_as_the_slot_comes_leaves_no_run_waiting(clock, project):
    load, report = make_pipelines(project, "load", "report")
    make_schedule(report, cron="0 6 * * *", wait_for=["load"], overlap="queue_all")
    for day in range(8):
        trigger_run(SYSTEM, load, scheduled_for=at("05:00", day))
        claim = take(load)
        together(lambda claim=claim: end(claim), lambda day=day: dispatch_due_schedules(at("06:00", day)))
        clock.tick("06:00", day)
        assert [run.is_waiting_for_upstream for run in runs_of(report)] == [False] * (day + 1)


def attempt(action, refusal):
    try:
        return action()
    except refusal:
        return None


def test_the_same_backfill_asked_for_twice_at_once_runs_once(clock, pipeline):
    request = BackfillRequest(start="2079-12-01", end="2079-12-31")
    results = together(
        *[lambda: attempt(lambda: backfills.start_backfill(SYSTEM, pipeline, request), ConflictError)] * 2
    )
    assert results.count(None) == 1
    assert Run.objects.count() == 31


def test_two_edits_cannot_close_a_circle_between_them(project):
    a, b = make_pipelines(project, "a", "b")
    together(
        lambda: attempt(lambda: make_schedule(a, after=["b"]), InvalidInputError),
        lambda: attempt(lambda: make_schedule(b, after=["a"]), InvalidInputError),
    )
    assert Schedule.objects.count() == 1
