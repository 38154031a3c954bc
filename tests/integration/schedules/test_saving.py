"""Each kind of schedule, what is refused, and the preview."""

from datetime import timedelta

import pytest

from pipelines.access import Role
from pipelines.errors import ForbiddenError, InvalidInputError, NotFoundError
from pipelines.services.projects import share_project
from schedules.columns import build_schedule_definition
from schedules.models import Schedule, ScheduleStatus
from schedules.selectors.preview import build_schedule_preview
from schedules.services.activation import delete_schedules, set_enabled
from schedules.services.schedules import save_schedule
from tests.integration.schedules.helpers import at, finish, fresh, ledger_of, runs_of
from tests.support.factories import SYSTEM, make_pipeline, make_schedule

KINDS = [
    ({"cron": "0 10 * * *"}, ["01-01 10:00:00", "01-02 10:00:00"]),
    ({"cron": "0 9 * * MON,WED"}, ["01-01 09:00:00", "01-03 09:00:00"]),
    ({"cron": "15 0 10 ? * 2"}, ["01-01 10:00:15", "01-08 10:00:15"]),
    ({"cron": "0 0 L * *"}, ["01-31 00:00:00", "02-29 00:00:00"]),
    ({"cron": "@daily", "start": "2080-02-01", "end": "2080-02-01"}, ["02-01 00:00:00"]),
    ({"cron": "CRON_TZ=Asia/Kathmandu 0 9 * * *"}, ["01-01 03:15:00", "01-02 03:15:00"]),
    ({"every": "90 minutes"}, ["01-01 00:00:30", "01-01 01:30:30"]),
    ({"every": "1 month", "start": "2079-12-31 08:00"}, ["01-31 08:00:00", "02-29 08:00:00"]),
    ({"once": "2080-03-01T09:00:00+01:00"}, ["03-01 08:00:00"]),
    ({"working_day": "last", "at": "18:00"}, ["01-31 18:00:00", "02-29 18:00:00"]),
    ({"working_day": 6}, ["01-08 00:00:00", "02-08 00:00:00"]),
    ({"cron": "0 6 6 * *", "non_working_days": "next"}, ["01-08 06:00:00", "02-06 06:00:00"]),
    ({"cron": "0 6 6 * *", "non_working_days": "previous"}, ["01-05 06:00:00", "02-06 06:00:00"]),
]
REFUSALS = [
    ({"cron": "61 * * * *"}, "cron", "61"),
    ({"cron": "R * * * *"}, "cron", "R"),
    ({"cron": "0 0 30 2 *"}, "cron", "never"),
    ({"cron": "CRON_TZ=Asia/Tokyo @daily", "timezone": "Europe/Berlin"}, "timezone", "contradicts"),
    ({"cron": "@daily", "timezone": "Europe/Berln"}, "timezone", "Europe/Berlin"),
    ({"cron": "@daily", "end": "2079-01-01"}, "end", "no time left"),
    ({"cron": "@daily", "start": "2081-01-01", "end": "2080-06-01"}, "end", "before the start"),
    ({"cron": "@daily", "calendar": "office"}, "calendar", "no calendar"),
    ({"cron": "@daily", "every": "1 day"}, "every", "exactly one"),
    ({"cron": "@daily", "catch_up": "all", "overlap": "skip"}, "overlap", "contradicts"),
    ({"cron": "@daily", "require": "all"}, "require", "does not go with"),
    ({"every": "0 minutes"}, "every", "zero"),
    ({"every": "1.5 hours"}, "every", "whole number"),
    ({"once": "2079-12-31 09:00"}, "once", "no time left"),
    ({"working_day": 24}, "working_day", "from 1 to 23"),
]


@pytest.mark.parametrize(("options", "slots"), KINDS)
def test_each_kind_fires_at_the_times_that_its_preview_showed(clock, pipeline, options, slots):
    shown = build_schedule_preview(options, clock.now, count=2)
    schedule = make_schedule(pipeline, **options)
    for time in shown.times:
        assert fresh(schedule).next_run == time.at
        clock.tick(time.at)
    assert [f"{run.scheduled_for:%m-%d %H:%M:%S}" for run in runs_of(schedule)] == slots
    assert shown.description == fresh(schedule).summary


@pytest.mark.parametrize(("options", "field", "cause"), REFUSALS)
def test_saving_and_previewing_refuse_alike_with_the_field_and_the_cause(clock, pipeline, options, field, cause):
    with pytest.raises(InvalidInputError, match=cause) as saving:
        make_schedule(pipeline, **options)
    with pytest.raises(InvalidInputError) as previewing:
        build_schedule_preview(options, clock.now)
    assert (saving.value.field, previewing.value.field, str(previewing.value)) == (field, field, str(saving.value))
    assert not Schedule.objects.exists()


def test_the_preview_has_notes_and_keeps_the_rhythm_of_a_schedule_that_is_being_edited(clock, pipeline):
    assert "not always 45 minutes apart" in build_schedule_preview({"cron": "*/45 * * * *"}, clock.now).notes[0]
    assert (
        "Saturday" in build_schedule_preview({"cron": "0 6 6 * *", "non_working_days": "next"}, clock.now).times[0].note
    )
    assert build_schedule_preview({"after": ["a", "b"]}, clock.now).description == "After a or b succeeds"
    schedule = make_schedule(pipeline, every="1 hour")
    assert build_schedule_preview({"every": "1 hour"}, at("05:20"), schedule=schedule).times[0].at == at("06:00:30")


def test_typed_cron_is_kept_and_an_unchanged_schedule_is_left_alone(clock, pipeline):
    typed = make_schedule(pipeline, cron="0  9-9 * * mon")
    one_off = make_schedule(pipeline, once=at("08:00"))
    clock.tick("08:30")
    before = list(Schedule.objects.order_by("pk").values())
    for schedule in (typed, one_off):
        save_schedule(SYSTEM, pipeline, build_schedule_definition(fresh(schedule)), schedule)
    assert list(Schedule.objects.order_by("pk").values()) == before
    assert before[0]["cron"] == "0  9-9 * * mon"


def test_jitter_delays_each_run_by_the_same_amount_and_tolerance_counts_from_there(clock, pipeline):
    schedule = make_schedule(pipeline, cron="0 * * * *", jitter="30 minutes", tolerance="1 second", overlap="queue_all")
    assert timedelta() <= schedule.jitter_offset <= timedelta(minutes=30)
    for count, slot in enumerate([at("01:00"), at("02:00")]):
        clock.tick(slot + schedule.jitter_offset - timedelta(milliseconds=1))
        assert len(runs_of(schedule)) == count
        clock.tick(slot + schedule.jitter_offset)
    assert ledger_of(schedule) == [("01:00", "queued"), ("02:00", "queued")]


def test_parameters_are_checked_against_the_pipeline_and_reach_the_run(clock, project):
    pipeline = make_pipeline(project, params={"limit": {"type": "integer", "default": 1}})
    for params, field in [({"limit": "many"}, "params.limit"), ({"region": "eu"}, "params.region")]:
        with pytest.raises(InvalidInputError) as refusal:
            make_schedule(pipeline, cron="0 6 * * *", params=params)
        assert refusal.value.field == field
    schedule = make_schedule(pipeline, cron="0 6 * * *", params={"limit": "7"})
    clock.tick("06:00")
    assert runs_of(schedule)[0].params == {"limit": 7}


def test_a_schedule_shows_its_status_and_its_next_and_last_run(clock, project):
    pipeline = make_pipeline(project, publish=False)
    schedule = make_schedule(pipeline, cron="0 * * * *", end=at("03:00"))
    assert (fresh(schedule).status, fresh(schedule).next_run) == (ScheduleStatus.DRAFT, None)
    make_pipeline(project)
    assert (fresh(schedule).status, fresh(schedule).next_run) == (ScheduleStatus.ACTIVE, at("01:00"))
    for time, ending, status in [
        ("01:00", "failed", ScheduleStatus.FAILED),
        ("02:00", "succeeded", ScheduleStatus.ACTIVE),
    ]:
        clock.tick(time)
        run = finish(pipeline, ending)
        assert fresh(schedule).status == status
    assert Schedule.objects.annotate_last_run().get().last_run_id == run.pk
    set_enabled(SYSTEM, [schedule], False)
    assert (fresh(schedule).status, fresh(schedule).next_run) == (ScheduleStatus.DISABLED, None)
    set_enabled(SYSTEM, [schedule], True)
    clock.tick("03:00")
    assert fresh(schedule).status == ScheduleStatus.FINISHED


def test_only_operators_change_schedules(clock, pipeline, owner, non_member):
    schedule = make_schedule(pipeline, cron="@daily", actor=owner)
    changes = [
        lambda: make_schedule(pipeline, schedule, cron="@hourly", actor=non_member),
        lambda: set_enabled(non_member, [schedule], False),
        lambda: delete_schedules(non_member, [schedule]),
    ]
    for refusal, role in [(NotFoundError, Role.VIEWER), (ForbiddenError, Role.OPERATOR)]:
        for change in changes:
            with pytest.raises(refusal):
                change()
        share_project(owner, pipeline.project, non_member.user, role)
    for change in changes:
        change()
    assert not Schedule.objects.exists()
