from datetime import timedelta

from schedules.timing.catch_up import CatchUpPlan, SkippedRange, plan_due_slots
from schedules.timing.jitter import compute_offset
from tests.unit.timing.helpers import timing, utc

HOURS = [utc(f"2027-01-04 {hour}:00") for hour in range(10, 15)]


def after_outage(catch_up, tolerance=None):
    return plan_due_slots(timing("@hourly"), HOURS[0], utc("2027-01-04 13:20"), catch_up=catch_up, tolerance=tolerance)


def test_latest_runs_one_slot_and_explains_the_rest():
    assert after_outage("latest") == CatchUpPlan(
        [HOURS[3]], [SkippedRange(HOURS[0], HOURS[2], 3, "superseded")], HOURS[4]
    )


def test_all_runs_every_slot():
    assert after_outage("all") == CatchUpPlan(HOURS[:4], [], HOURS[4])


def test_a_strict_rule_runs_nothing_late():
    assert after_outage("all", timedelta(minutes=5)) == CatchUpPlan(
        [], [SkippedRange(HOURS[0], HOURS[3], 4, "too_late")], HOURS[4]
    )


def test_exactly_the_tolerance_is_too_late():
    assert after_outage("latest", timedelta(minutes=20)).run == []
    assert after_outage("latest", timedelta(minutes=20, microseconds=1)).run == [HOURS[3]]


def test_eleven_days_of_a_per_second_rule_are_capped():
    now = HOURS[0] + timedelta(days=11)
    plan = plan_due_slots(timing("* * * * * ?"), HOURS[0], now, catch_up="all", tolerance=None)
    assert (len(plan.run), plan.run[-1]) == (100, now)
    assert plan.skipped == [SkippedRange(HOURS[0], now - timedelta(seconds=100), 11 * 86_400 - 99, "capped")]


def test_a_stored_slot_that_the_rule_no_longer_has_is_still_accounted_for():
    stored = utc("2027-01-04 09:30")
    plan = plan_due_slots(timing("@hourly"), stored, HOURS[0], catch_up="all", tolerance=None)
    assert plan.run == [stored, HOURS[0]]


def test_jitter_spreads_rules_within_its_length():
    offsets = [compute_offset(key, timedelta(minutes=10)) for key in range(200)]
    assert {value // timedelta(minutes=1) for value in offsets} == set(range(10))
    assert compute_offset(7, timedelta()) == timedelta()


def test_jitter_is_the_same_in_every_process_and_release():
    assert (
        compute_offset(7, timedelta(minutes=10))
        == compute_offset("7", timedelta(minutes=10))
        == timedelta(milliseconds=245890)
    )
