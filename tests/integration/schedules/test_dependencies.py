"""ScheduleQuerySet that follow other pipelines: `after` and `wait_for`."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from executions.models import Run
from executions.reasons import Reason, ReasonCode
from executions.services import recovery
from executions.services.run_control import trigger_run
from pipelines.access import Role
from pipelines.errors import ConflictError, InvalidInputError
from pipelines.services import lifecycle
from pipelines.services.projects import create_project, share_project
from schedules.models import ScheduleStatus, UpstreamEvent
from schedules.selectors.diagnostics import diagnose_pipeline
from schedules.selectors.upstream_status import get_dependency_status
from tests.integration.schedules.helpers import (
    at,
    end,
    finish,
    fresh,
    ledger_of,
    make_pipelines,
    run_by_hand,
    runs_of,
    take,
    window_start,
)
from tests.support.factories import SYSTEM, make_pipeline, make_schedule


@pytest.fixture
def abc(project):
    return make_pipelines(project, "a", "b", "c")


@pytest.fixture
def foreign(owner, non_member):
    """A pipeline in a project that its owner has shared with the owner of `project`."""
    other = create_project(non_member, "finance")
    share_project(non_member, other, owner.user, Role.VIEWER)
    return make_pipeline(other, "payroll")


def states(schedule):
    return {need.name: need.state for need in get_dependency_status(SYSTEM, schedule).upstreams}


@pytest.mark.parametrize(("outcome", "days"), [("succeeded", [1]), ("failed", [2]), ("finished", [1, 2])])
def test_a_dependent_follows_its_outcome_with_the_upstreams_date_and_a_link(abc, outcome, days):
    a, _, c = abc
    make_schedule(c, after=["a", "b"], outcome=outcome)
    causes = {1: run_by_hand(a), 2: run_by_hand(a, "failed", day=1)}
    assert [(run.date.day, run.causes.get()) for run in runs_of(c)] == [(day, causes[day]) for day in days]


def test_neither_a_failure_that_will_be_retried_nor_a_test_run_triggers(project):
    a, c = make_pipeline(project, "a", retries=1), make_pipeline(project, "c")
    make_schedule(c, after=["a"], outcome="finished")
    trigger_run(SYSTEM, a, test=True)
    finish(a)
    assert run_by_hand(a, "failed").status == "queued"
    assert runs_of(c) == []


def test_triggers_for_one_date_join_an_unstarted_run_which_moves_to_the_later_slot(clock, abc):
    a, _, c = abc
    make_schedule(a, cron="0 * * * *")
    make_schedule(c, after=["a"])
    for time in ("01:00", "02:00"):
        clock.tick(time)
        finish(a)
    claim = take(c)
    assert (window_start(claim), claim.scheduled_for, runs_of(c)[0].causes.count()) == (at("00:00"), at("02:00"), 2)
    clock.tick("03:00")
    finish(a)
    end(claim, "failed")
    assert ledger_of(c) == [("02:00", "failed"), ("03:00", "queued")]
    assert window_start(take(c)) == at("00:00")


def test_all_needs_a_new_outcome_from_each_for_the_same_date(abc):
    a, b, c = abc
    run_by_hand(b)
    schedule = make_schedule(c, after=["a", "b"], require="all")
    run_by_hand(a)
    assert (
        get_dependency_status(SYSTEM, schedule).summary
        == diagnose_pipeline(SYSTEM, c).text
        == "Waiting for b to succeed for 2080-01-01."
    )
    run_by_hand(b, day=1)
    assert (runs_of(c), states(schedule)) == ([], {"a": "stale", "b": "arrived"})
    run_by_hand(a, day=1)
    run_by_hand(a, day=1)
    assert [run.date.day for run in runs_of(c)] == [2]
    assert runs_of(c)[0].causes.count() == 2


def test_within_matches_outcomes_by_time_instead_of_by_date(abc):
    a, b, c = abc
    schedule = make_schedule(c, after=["a", "b"], require="all", within="1 hour")
    run_by_hand(a)
    UpstreamEvent.objects.update(at=F("at") - timedelta(hours=2))
    run_by_hand(b, day=1)
    assert (runs_of(c), states(schedule)) == ([], {"a": "stale", "b": "arrived"})
    run_by_hand(a, day=2)
    assert (len(runs_of(c)), states(schedule)) == (1, {"a": "needed", "b": "needed"})


def test_a_paused_dependent_records_what_it_missed(abc):
    a, _, c = abc
    make_schedule(c, after=["a"])
    lifecycle.pause_pipeline(SYSTEM, c, "Audit")
    run_by_hand(a)
    assert [run.reason for run in runs_of(c)] == [Reason(ReasonCode.PIPELINE_PAUSED, {"note": "Audit"})]


def test_a_circle_is_refused_with_its_path(abc):
    a, b, c = abc
    make_schedule(b, after=["a"])
    make_schedule(c, cron="@daily", wait_for=["b"])
    with pytest.raises(InvalidInputError, match="sales/a → sales/b"):
        make_schedule(a, after=["c"])
    with pytest.raises(InvalidInputError, match="sales/a → sales/a"):
        make_schedule(a, after=["a"])


def test_removing_an_upstream_names_its_dependents_and_then_shows_in_their_status(abc):
    a, _, c = abc
    schedule = make_schedule(c, after=["a", "b"], require="all")
    for remove in (lifecycle.archive_pipelines, lifecycle.delete_pipelines):
        with pytest.raises(ConflictError, match="sales/c"):
            remove(SYSTEM, [a])
    lifecycle.archive_pipelines(SYSTEM, [a], force=True)
    assert (fresh(schedule).status, states(schedule)["a"], diagnose_pipeline(SYSTEM, c).code) == (
        ScheduleStatus.BLOCKED,
        "archived",
        "blocked",
    )
    lifecycle.delete_pipelines(SYSTEM, [a], force=True)
    run_by_hand(abc[1])
    assert (fresh(schedule).status, runs_of(c)) == (ScheduleStatus.SET_ASIDE, [])


def test_losing_access_stops_a_dependency_visibly_and_regaining_it_resumes(pipeline, foreign, owner, non_member):
    schedule = make_schedule(pipeline, after=["finance/payroll"], actor=owner)
    share_project(non_member, foreign.project, owner.user, None)
    run_by_hand(foreign)
    assert (runs_of(pipeline), fresh(schedule).status) == ([], ScheduleStatus.BLOCKED)
    assert (
        diagnose_pipeline(owner, pipeline).text
        == "The project's owner no longer has access to a pipeline that you cannot see."
    )
    with pytest.raises(InvalidInputError, match="no pipeline"):
        make_schedule(pipeline, after=["finance/payroll"], actor=owner)
    share_project(non_member, foreign.project, owner.user, Role.VIEWER)
    run_by_hand(foreign)
    assert (len(runs_of(pipeline)), fresh(schedule).status) == (1, ScheduleStatus.ACTIVE)


def test_a_timed_run_is_held_until_its_inputs_are_in(clock, abc):
    a, b, c = abc
    schedule = make_schedule(c, cron="0 6 * * *", wait_for=["a", "b"])
    run_by_hand(b, day=-1)
    clock.tick("06:00")
    inputs = {run_by_hand(a)}
    run_by_hand(b, "failed")
    (run,) = runs_of(schedule)
    assert (run.is_waiting_for_upstream, run.reason.code) == (True, ReasonCode.WAITING_FOR_UPSTREAMS)
    assert run.reason.arguments["upstreams"] == ["b"]
    assert diagnose_pipeline(SYSTEM, c).text.endswith("is queued. Waiting for b to succeed for 2080-01-01.")
    inputs.add(run_by_hand(b))
    assert set(finish(c).causes.all()) == inputs


def test_inputs_that_are_in_already_or_have_no_slot_that_day_are_not_awaited(clock, abc):
    a, b, c = abc
    make_schedule(b, cron="0 5 * * SAT")
    schedule = make_schedule(c, cron="0 6 * * *", wait_for=["a", "b"])
    success = run_by_hand(a)
    assert states(schedule) == {"a": "arrived", "b": "no_slot"}
    clock.tick("06:00")
    assert finish(c).causes.get() == success


def test_a_wait_ends_at_the_next_slot_and_names_what_was_missing(clock, abc):
    a, _, c = abc
    schedule = make_schedule(c, cron="0 6 * * *", wait_for=["a", "b"])
    clock.tick("06:00")
    run_by_hand(a)
    clock.tick("06:00", day=1)
    Run.objects.filter(is_waiting_for_upstream=True).update(expires_at=F("created_at"))
    recovery.clean_up_queue()
    assert [(run.cause, run.reason.code, run.reason.arguments["upstreams"]) for run in runs_of(schedule)] == [
        ("upstream", ReasonCode.UPSTREAM_TIMEOUT, ["b"]),
        ("upstream", ReasonCode.UPSTREAM_TIMEOUT, ["a", "b"]),
    ]


def test_dropping_the_condition_releases_the_run_that_waits(clock, pipeline, abc):
    schedule = make_schedule(pipeline, cron="0 6 * * *", wait_for=["a"])
    clock.tick("06:00")
    make_schedule(pipeline, schedule, cron="0 6 * * *")
    assert finish(pipeline).schedule == schedule


def test_a_wait_for_a_pipeline_that_the_owner_lost_is_not_met_and_does_not_name_it(
    clock, pipeline, foreign, owner, non_member
):
    make_schedule(pipeline, cron="0 6 * * *", wait_for=["finance/payroll"], actor=owner)
    clock.tick("06:00")
    clock.tick("06:00", day=1)
    assert "finance/payroll" in diagnose_pipeline(owner, pipeline, at("06:00")).text
    share_project(non_member, foreign.project, owner.user, None)
    run_by_hand(foreign, day=1)
    assert runs_of(pipeline)[-1].is_waiting_for_upstream
    for asked in (None, at("06:00"), at("06:00", day=1)):
        assert "payroll" not in diagnose_pipeline(owner, pipeline, asked).text
        assert "payroll" in diagnose_pipeline(SYSTEM, pipeline, asked).text


@pytest.mark.parametrize("options", [{"after": ["a"]}, {"cron": "0 6 * * *", "wait_for": ["a"]}])
def test_more_dependents_take_no_more_queries(clock, project, options):
    a, counts = make_pipeline(project, "a"), []
    for day, size in enumerate([1, 5]):
        for number in range(size):
            make_schedule(make_pipeline(project, f"dependent-{day}-{number}"), **options)
        with CaptureQueriesContext(connection) as queries:
            clock.tick("06:00", day)
            run_by_hand(a, day=day)
        counts.append(len(queries))
    assert counts[1] <= counts[0]
    assert Run.objects.filter_unstarted().filter(date=at("06:00", 1), is_waiting_for_upstream=False).count() == 6
