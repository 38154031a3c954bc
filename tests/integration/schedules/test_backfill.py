import pytest
from schedules.backfill_request import BackfillRequest
from schedules.selectors.backfills import BackfillProgress, build_backfill_plan, get_backfill_progress

from executions.models import Run
from pipelines.access import Role
from pipelines.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from pipelines.services.connections import save_connection
from pipelines.services.projects import share_project
from pipelines.validation import validate_model
from schedules.models import ScheduleStatus
from schedules.services import backfills
from tests.integration.schedules.helpers import (
    at,
    finish,
    fresh,
    make_pipelines,
    run_by_hand,
    runs_of,
    take,
    window_start,
)
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline, make_schedule
from tests.system.steps import read_events

DAILY = "0 6 * * *"


def request(start="2079-12-29", end="2079-12-31", **options):
    return validate_model(BackfillRequest, {"start": start, "end": end, **options})


def test_it_runs_only_the_slots_that_have_no_success_unless_asked(clock, pipeline):
    make_schedule(pipeline, cron=DAILY)
    for day, ending in enumerate(["succeeded", "failed"]):
        clock.tick("06:00", day)
        finish(pipeline, ending)
    clock.tick("06:00", day=3)
    asked = request("2079-12-31", "2080-12-31")
    plan = build_backfill_plan(SYSTEM, pipeline, asked)
    assert plan.summary == (
        "3 runs, for 2079-12-31 to 2080-01-03. Left out: 1 already succeeded and 1 already queued or running."
    )
    assert build_backfill_plan(SYSTEM, pipeline, request("2079-12-31", "2080-12-31", rerun=True)).count == 4
    started = backfills.start_backfill(SYSTEM, pipeline, asked)
    assert [run.scheduled_for for run in started.runs.order_by("pk")] == [at("06:00", day) for day in (-1, 1, 2)]


@pytest.mark.parametrize("rerun", [False, True])
def test_asking_twice_doubles_nothing(clock, pipeline, rerun):
    make_schedule(pipeline, cron=DAILY)
    backfills.start_backfill(SYSTEM, pipeline, request(rerun=rerun))
    with pytest.raises(ConflictError, match="3 already queued"):
        backfills.start_backfill(SYSTEM, pipeline, request(rerun=rerun))
    assert backfills.start_backfill(SYSTEM, pipeline, request("2079-12-28", rerun=rerun)).total == 1


def test_a_slot_that_beat_is_about_to_run_is_left_to_it(clock, pipeline):
    make_schedule(pipeline, cron=DAILY)
    clock.set("06:00:01")
    plan = build_backfill_plan(SYSTEM, pipeline, request("2079-12-31", "2080-01-01"))
    assert plan.summary == "1 run, for 2079-12-31. Left out: 1 that Beat has not reached yet."


def test_each_run_has_its_own_window_and_the_parameters_override_the_schedules(clock, project):
    declared = {"region": {"default": "eu"}, "limit": {"type": "integer", "default": 1}}
    pipeline = make_pipeline(project, params=declared)
    schedule = make_schedule(pipeline, every="1 day", start="2080-06-01 06:00", params={"region": "us", "limit": 5})
    backfills.start_backfill(SYSTEM, pipeline, request(params={"limit": "9"}))
    finish(pipeline, "failed")
    claim = take(pipeline)
    assert (window_start(claim), claim.scheduled_for) == (at("06:00", -3), at("06:00", -2))
    assert claim.params == {"region": "us", "limit": 9}
    assert fresh(schedule).status == ScheduleStatus.ACTIVE


def test_it_yields_to_scheduled_work_and_goes_oldest_first(clock, project):
    pipeline, other = make_pipelines(project, "orders", "other")
    for each in (pipeline, other):
        make_schedule(each, cron=DAILY)
    started = backfills.start_backfill(SYSTEM, pipeline, request())
    clock.tick("06:00")
    execute_queued_runs()
    assert [event[1] for event in read_events(project.directory)][2:] == [run.pk for run in runs_of(pipeline)[:3]]
    assert get_backfill_progress(started).summary == "3 of 3 done: 3 succeeded."


@pytest.mark.parametrize("dependents", [False, True])
def test_dependents_start_only_if_asked_and_no_condition_is_met(clock, project, dependents):
    load, follows, gathers, waits, other = make_pipelines(project, "load", "follows", "gathers", "waits", "other")
    make_schedule(load, cron="0 1,2 * * *", enabled=False)
    make_schedule(follows, after=["load"])
    make_schedule(gathers, after=["load", "other"], require="all")
    make_schedule(waits, cron=DAILY, wait_for=["load"])
    run_by_hand(other)
    clock.tick("06:00")
    backfills.start_backfill(SYSTEM, load, request("2080-01-01", "2080-01-01", dependents=dependents))
    finish(load)
    finish(load)
    windows = [(run.window_start, run.scheduled_for, run.is_backfill) for run in runs_of(follows)]
    assert windows == [(at("02:00", -1), at("01:00"), True), (at("01:00"), at("02:00"), True)] * dependents
    assert runs_of(gathers) == []
    assert runs_of(waits)[0].is_waiting_for_upstream


@pytest.mark.parametrize("options", [{"after": ["load"]}, None])
def test_without_slots_it_is_one_run_a_day(clock, project, options):
    _, report = make_pipelines(project, "load", "report")
    if options:
        make_schedule(report, **options)
    run_by_hand(report, day=-2)
    plan = build_backfill_plan(SYSTEM, report, request("2079-12-29 15:00"))
    assert [(run.window_start, run.scheduled_for) for run in plan.runs] == [
        (at("00:00", day - 1), at("00:00", day)) for day in (-3, -1)
    ]


def test_several_schedules_each_keep_to_their_own_period_and_one_can_be_chosen(clock, pipeline):
    clock.set("00:00", day=-30)
    old = make_schedule(pipeline, cron=DAILY, end="2079-12-29")
    make_schedule(pipeline, cron="0 7 * * *", start="2079-12-30")
    clock.tick("00:00")
    Run.objects.all().delete()
    assert [run.scheduled_for.hour for run in build_backfill_plan(SYSTEM, pipeline, request()).runs] == [6, 7, 7]
    assert [run.scheduled_for.hour for run in build_backfill_plan(SYSTEM, pipeline, request(), old).runs] == [6, 6, 6]


def test_cancelling_stops_what_is_left_of_that_backfill_only(clock, pipeline):
    first, second = [
        backfills.start_backfill(SYSTEM, pipeline, each) for each in (request(), request("2079-12-01", "2079-12-02"))
    ]
    finish(pipeline)
    assert backfills.cancel_backfill(SYSTEM, first) == 2
    assert get_backfill_progress(first) == BackfillProgress(3, succeeded=1, cancelled=2)
    finish(pipeline)
    assert get_backfill_progress(second).summary == "1 of 2 done: 1 queued, 1 succeeded."
    assert build_backfill_plan(SYSTEM, pipeline, request()).count == 2


@pytest.mark.parametrize(
    ("options", "field", "cause"),
    [
        ({"start": "2079-01-01"}, "end", "100,000 slots at most"),
        ({"start": "2080-01-01"}, "end", "before the start"),
        ({"start": "2080-02-01", "end": "2080-03-01"}, "start", "future"),
        ({"start": "1066-10-14"}, "start", "out of range"),
        ({"params": {"region": "eu"}}, "params.region", "no parameter"),
    ],
)
def test_a_bad_request_is_refused_with_its_field(clock, pipeline, options, field, cause):
    make_schedule(pipeline, cron="* * * * *")
    with pytest.raises(InvalidInputError, match=cause) as refusal:
        backfills.start_backfill(SYSTEM, pipeline, request(**options))
    assert (refusal.value.field, runs_of(pipeline)) == (field, [])


def test_delta_ingestion_and_drafts_are_refused(clock, project):
    save_connection(SYSTEM, "shop", "sqlite", {"path": str(project.directory / "shop.db")}, [project])
    step = {"type": "read_database", "connection": "shop", "table": "orders"}
    assert build_backfill_plan(SYSTEM, make_pipeline(project, steps=[step]), request()).count == 3
    with pytest.raises(ConflictError, match="watermark"):
        build_backfill_plan(SYSTEM, make_pipeline(project, steps=[step | {"watermark": "id"}]), request())
    with pytest.raises(ConflictError, match="draft"):
        build_backfill_plan(SYSTEM, make_pipeline(project, "sketch", publish=False), request())


def test_only_operators_start_and_cancel(clock, pipeline, owner, non_member):
    started = backfills.start_backfill(owner, pipeline, request())
    for refusal in (NotFoundError, ForbiddenError):
        with pytest.raises(refusal):
            backfills.start_backfill(non_member, pipeline, request("2079-01-01"))
        with pytest.raises(refusal):
            backfills.cancel_backfill(non_member, started)
        share_project(owner, pipeline.project, non_member.user, Role.VIEWER)
