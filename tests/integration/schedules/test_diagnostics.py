"""The answer to "why didn't it run?"."""

import pytest

from executions.models import Run
from executions.services.run_control import trigger_run
from pipelines.errors import InvalidInputError, NotFoundError
from pipelines.services import lifecycle
from schedules.selectors.diagnostics import diagnose_pipeline
from schedules.services.activation import set_enabled
from tests.integration.schedules.helpers import at, finish, make_beat, make_pipelines, run_by_hand, take
from tests.support.factories import SYSTEM, make_pipeline, make_schedule, make_worker

DAILY = "0 6 * * *"


def answer(pipeline, asked=None, schedule=None):
    found = diagnose_pipeline(SYSTEM, pipeline, asked, schedule)
    return found.code, found.text


def test_now_it_names_whatever_stands_in_the_way(clock, project):
    pipeline = make_pipeline(project, publish=False)
    assert answer(pipeline) == ("draft", "The pipeline is a draft. Its schedules start when it is published.")
    make_pipeline(project)
    assert answer(pipeline)[0] == "no_schedule"
    schedule = make_schedule(pipeline, cron=DAILY, enabled=False)
    assert answer(pipeline) == ("disabled", "The schedule is disabled.")
    set_enabled(SYSTEM, [schedule], True)
    assert answer(pipeline)[1] == "Beat is down, so no schedule fires. This one is next due at 2080-01-01 06:00 UTC."
    make_beat()
    assert answer(pipeline) == ("not_due", "Its next run is at 2080-01-01 06:00 UTC.")
    lifecycle.pause_pipeline(SYSTEM, pipeline, "Warehouse move", at("12:00"))
    assert answer(pipeline) == ("paused", "The pipeline is paused until 2080-01-01 12:00 UTC: Warehouse move.")
    lifecycle.archive_pipelines(SYSTEM, [pipeline])
    assert answer(pipeline)[0] == "archived"


def test_it_follows_a_run_from_the_queue_to_its_end(clock, project):
    pipeline = make_pipeline(project, queue="gpu")
    make_schedule(pipeline, cron=DAILY)
    make_beat()
    make_worker()
    clock.tick("06:00")
    assert answer(pipeline)[1].endswith("is queued. No worker serves its queue, gpu.")
    run = finish(pipeline, "failed")
    assert diagnose_pipeline(SYSTEM, pipeline).run == run
    assert "It broke" in answer(pipeline, "2080-01-01")[1]
    assert answer(pipeline)[1].endswith("Its next run is at 2080-01-02 06:00 UTC.")
    again = trigger_run(SYSTEM, pipeline, scheduled_for=at("06:00"))
    finish(pipeline)
    assert (
        answer(pipeline, "2080-01-01 06:00")[1] == f"It did run: run {again.pk}, for 2080-01-01 06:00 UTC, succeeded."
    )


def test_it_names_the_run_ahead(clock, pipeline):
    make_schedule(pipeline, cron=DAILY)
    trigger_run(SYSTEM, pipeline)
    ahead = take(pipeline)
    clock.tick("06:00")
    for asked in (None, at("06:00")):
        assert f"Behind run {ahead.id}" in answer(pipeline, asked)[1]


def test_a_slot_in_a_pause_is_explained_during_the_pause_and_after_it(clock, pipeline):
    make_schedule(pipeline, cron=DAILY)
    lifecycle.pause_pipeline(SYSTEM, pipeline, "Audit")
    clock.tick("07:00", day=40)
    asked = at("06:00", day=10)
    assert answer(pipeline, asked)[1] == "The slot at 2080-01-11 06:00 UTC has no run. The pipeline is paused: Audit."
    lifecycle.resume_pipeline(SYSTEM, pipeline)
    assert answer(pipeline, asked)[1] == (
        "The 41 slots from 2080-01-01 06:00 UTC to 2080-02-10 06:00 UTC were skipped. The pipeline was paused: Audit."
    )
    assert answer(pipeline, at("06:30", day=10))[0] == "no_slot"


def test_a_time_without_a_record_gets_its_own_reason(clock, pipeline):
    schedule = make_schedule(pipeline, cron=DAILY, timezone="Europe/Berlin", non_working_days="skip")
    clock.tick("12:00", day=7)
    assert answer(pipeline, "2080-01-02 07:00")[1] == (
        "It has no slot at 2080-01-02 07:00 CET. The nearest are 2080-01-02 06:00 CET and 2080-01-03 06:00 CET."
    )
    assert answer(pipeline, "2080-01-02T05:00Z")[0] == "superseded"
    for day in ("2080-01-06", "2080-01-07", "2080-01-13"):
        assert answer(pipeline, day)[0] == "holiday"
    assert answer(pipeline, "2080-01-09")[0] == "not_due"
    assert answer(pipeline, "2079-12-01")[0] == "too_early"
    Run.objects.all().delete()
    assert answer(pipeline, "2080-01-02") == (
        "pruned",
        "The slot at 2080-01-02 06:00 CET is older than the history that is kept.",
    )
    make_schedule(pipeline, schedule, cron="0 7 * * *", timezone="Europe/Berlin")
    assert "changed since" in answer(pipeline, "2080-01-02 07:00")[1]


def test_of_a_day_it_picks_the_slot_that_did_not_succeed(clock, pipeline):
    make_schedule(pipeline, cron="0 * * * *")
    runs = []
    for time, ending in [("01:00", "succeeded"), ("02:00", "failed"), ("03:00", "succeeded")]:
        clock.tick(time)
        runs.append(finish(pipeline, ending))
    assert diagnose_pipeline(SYSTEM, pipeline, "2080-01-01").run == runs[1]


def test_an_earlier_success_does_not_hide_a_slot_that_is_missing(clock, pipeline):
    make_schedule(pipeline, cron="0 1,20 * * *")
    evening = make_schedule(pipeline, cron="0 18 * * *", enabled=False)
    clock.tick("01:00")
    finish(pipeline)
    clock.tick("19:00")
    assert answer(pipeline, "2080-01-01 18:00")[0] == answer(pipeline, schedule=evening)[0] == "disabled"
    assert answer(pipeline, "2080-01-01")[0] == "succeeded"
    clock.set("21:00")
    assert answer(pipeline, "2080-01-01")[0] == "beat_down"


def test_a_dependent_is_explained_by_its_day(clock, project):
    load, report = make_pipelines(project, "load", "report")
    make_schedule(report, after=["load"])
    run_by_hand(load)
    run = finish(report)
    clock.set("12:00", day=2)
    assert diagnose_pipeline(SYSTEM, report, "2080-01-01 09:00").run == run
    assert answer(report, "2080-01-02")[0] == "not_triggered"
    assert answer(report, "2080-01-03") == ("waiting", "Waiting for load to succeed.")


def test_it_answers_only_about_what_the_asker_may_see(clock, pipeline, non_member, project):
    other = make_schedule(make_pipeline(project, "other"), cron=DAILY)
    with pytest.raises(NotFoundError):
        diagnose_pipeline(non_member, pipeline)
    with pytest.raises(NotFoundError):
        diagnose_pipeline(SYSTEM, pipeline, schedule=other)


@pytest.mark.parametrize("text", ["soon", "2080-02-30", "0001-01-01", "9999-12-31T23:59:59-12:00"])
def test_a_time_that_cannot_be_read_is_refused(clock, pipeline, text):
    with pytest.raises(InvalidInputError) as refusal:
        diagnose_pipeline(SYSTEM, pipeline, text)
    assert refusal.value.field == "at"
