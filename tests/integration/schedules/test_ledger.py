"""Every slot is recorded exactly once, and a long skipped range is one record."""

from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from executions.reasons import Reason, ReasonCode
from pipelines.services import lifecycle
from schedules.selectors.diagnostics import diagnose_pipeline
from schedules.services.activation import set_enabled
from schedules.slots.ledger import MAX_ITEMIZED_SLOTS
from tests.integration.schedules.helpers import (
    claim_next_run,
    finish_claim,
    list_runs,
    make_pipelines,
    make_time,
    run_manually,
)
from tests.support.factories import SYSTEM, make_schedule

MINUTE = timedelta(minutes=1)
FRIDAY, SUNDAY = 4, 6


def list_slot_counts(schedule):
    return [(run.cause or run.status, run.slot_count) for run in list_runs(schedule)]


@pytest.mark.parametrize(
    ("overlap", "expected"), [("skip", [("overlap", 30)]), ("queue_one", [("overlap", 29), ("queued", 1)])]
)
def test_many_overlapping_slots_are_merged_into_one_record(clock, pipeline, overlap, expected):
    schedule = make_schedule(pipeline, cron="* * * * *", overlap=overlap)
    clock.tick("00:01")
    claim_next_run(pipeline)
    for slot_count in range(1, 31):
        clock.tick(clock.now + MINUTE)
        if slot_count == MAX_ITEMIZED_SLOTS:
            assert len(list_runs(schedule)) == 1 + slot_count
    assert list_slot_counts(schedule) == [("running", 1), *expected]
    skipped_range = list_runs(schedule)[1]
    assert (skipped_range.scheduled_for, skipped_range.skipped_until) == (
        make_time("00:02"),
        make_time("00:01") + expected[0][1] * MINUTE,
    )
    assert diagnose_pipeline(SYSTEM, pipeline, make_time("00:17")).run == skipped_range


def test_weekend_of_hourly_slots_is_one_record(clock, pipeline):
    clock.set_time("22:30", day=4)
    schedule = make_schedule(pipeline, cron="0 * * * *", non_working_days="skip", overlap="queue_all")
    for hour in range(50):
        clock.tick(make_time("23:00", day=4) + timedelta(hours=hour))
    assert list_slot_counts(schedule) == [("queued", 1), ("holiday", 48), ("queued", 1)]
    assert list_runs(schedule)[1].reason == Reason(
        ReasonCode.NON_WORKING_DAY, {"names": ["Saturday", "Sunday"], "has_more": False}
    )


def test_skipped_triggers_of_a_disabled_dependent_are_merged(project):
    load, report = make_pipelines(project, "load", "report")
    schedule = make_schedule(report, after=["load"], enabled=False)
    for day in range(25):
        run_manually(load, day=day)
    assert list_slot_counts(schedule) == [("disabled", 25)]
    assert list_runs(schedule)[0].skipped_until == make_time("05:00", day=24)


def test_long_pause_is_one_record(clock, pipeline):
    schedule = make_schedule(pipeline, cron="* * * * *")
    lifecycle.pause_pipeline(SYSTEM, pipeline)
    clock.set_time("00:00:30", day=365)
    lifecycle.resume_pipeline(SYSTEM, pipeline)
    assert list_slot_counts(schedule) == [("paused", 365 * 24 * 60)]


def test_ordinary_slot_runs_no_compaction_or_upstream_query(clock, pipeline, monkeypatch):
    make_schedule(pipeline, cron="* * * * *")
    monkeypatch.setattr(
        "schedules.slots.skip_compaction.execute_query", lambda *_: pytest.fail("Skip compaction ran a query.")
    )
    with CaptureQueriesContext(connection) as queries:
        clock.tick("00:01")
    assert [query for query in queries if "schedules_upstream" in query["sql"]] == []


ACTIONS = st.sampled_from(
    [*["tick"] * 4, "burst", "pause", "resume", "disable", "enable", "describe", "retime", "policy", "start", "end"]
)
POLICIES = st.sampled_from(
    [{}, {"catch_up": "all"}, {"overlap": "skip"}, {"overlap": "queue_all"}, {"tolerance": "90 s"}, {"jitter": "4 min"}]
)
STEPS = st.tuples(ACTIONS, st.sampled_from([0, 1, 30, 60, 200, 1500, 9000]), st.sampled_from([1, 2, 5]), POLICIES)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, min_size=6, max_size=20), st.booleans(), st.sampled_from([FRIDAY, SUNDAY]))
def test_every_slot_is_accounted_for_exactly_once(clock, pipeline, steps, weekdays_only, first_day):
    with transaction.atomic():
        clock.set_time("23:00:30", day=first_day)
        calendar_options = {"non_working_days": "skip"} if weekdays_only else {}
        minutes, policy, running, expected, paused = 1, {}, None, [], False
        schedule = make_schedule(pipeline, cron="* * * * *", **calendar_options)

        def advance_clock(seconds):
            """Enumerate the expected slots minute by minute, independently of the code under test."""
            timestamp, until = clock.now.replace(second=0), clock.now + timedelta(seconds=seconds)
            while (timestamp := timestamp + MINUTE) <= until:
                if timestamp.minute % minutes == 0:
                    expected.append(timestamp)
            clock.set_time(until)

        for index, (action, seconds, new_minutes, new_policy) in enumerate(steps):
            advance_clock(seconds)
            if action == "tick":
                clock.tick()
            elif action == "burst":
                for _ in range(MAX_ITEMIZED_SLOTS + 3):
                    advance_clock(60 * minutes)
                    clock.tick()
            elif action in ("pause", "resume"):
                paused = getattr(lifecycle, f"{action}_pipeline")(SYSTEM, pipeline).paused
            elif action in ("disable", "enable"):
                set_enabled(SYSTEM, [schedule], action == "enable")
            elif action == "start":
                startable = pipeline.runs.filter_unstarted().filter(is_blocked_by_backlog=False).exists()
                running = running or (claim_next_run(pipeline) if startable and not paused else None)
            elif action == "end":
                running = running and finish_claim(running) and None
            else:
                minutes = new_minutes if action == "retime" else minutes
                policy = new_policy if action == "policy" else policy
                cron = f"*/{minutes} * * * *"
                make_schedule(pipeline, schedule, cron=cron, description=str(index), **policy, **calendar_options)
        clock.tick()
        make_schedule(pipeline, schedule, cron="0 0 1 6 *")  # skips the pending slots

        accounted = []
        for run in list_runs(schedule):
            slots = [slot for slot in expected if run.scheduled_for <= slot <= (run.skipped_until or run.scheduled_for)]
            if weekdays_only:
                slots = [slot for slot in slots if (slot.weekday() > 4) == (run.cause == "holiday")]
            assert len(slots) == run.slot_count
            assert run.reason or run.status != "skipped"
            accounted += slots
        assert sorted(accounted) == expected
        transaction.set_rollback(True)
