"""Compares `Timing` with a brute-force oracle that scans the time line in steps of 15 minutes."""

from datetime import timedelta
from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from schedules.timing.calendars import Calendar
from schedules.timing.catch_up import plan_due_slots
from schedules.timing.preview import build_preview
from tests.unit.timing.helpers import make_timing, parse_utc

STEP, DAY = timedelta(minutes=15), timedelta(days=1)
TRANSITIONS = st.sampled_from(
    [
        ("Europe/Berlin", "2027-03-28"),
        ("Europe/Berlin", "2027-10-31"),
        ("Europe/Dublin", "2024-10-27"),
        ("Australia/Lord_Howe", "2024-04-06"),
        ("Australia/Lord_Howe", "2024-10-05"),
        ("Asia/Kathmandu", "1985-12-31"),
        ("America/Sao_Paulo", "2017-10-15"),
        ("America/Sao_Paulo", "2017-02-19"),
        ("America/Nuuk", "2024-03-31"),
        ("America/Havana", "2024-11-03"),
        ("Antarctica/Troll", "2024-03-31"),
        ("Antarctica/Troll", "2024-10-27"),
        ("Pacific/Chatham", "2024-09-28"),
        ("Pacific/Apia", "2011-12-30"),
        ("Pacific/Kwajalein", "1969-09-30"),
    ]
)
MINUTES = st.sampled_from([("*/15", {0, 15, 30, 45}), ("0", {0}), ("30", {30}), ("0,15,45", {0, 15, 45})])
HOURS = st.sampled_from([("*", set(range(24))), ("*/2", set(range(0, 24, 2)))]) | st.sets(
    st.sampled_from([0, 1, 2, 3, 12, 23]), min_size=1
).map(lambda hours: (",".join(map(str, hours)), hours))
OFFSETS = st.integers(-2 * 96, 2 * 96).map(lambda steps: steps * STEP) | st.timedeltas(-2 * DAY, 2 * DAY)
EXAMPLE_SETTINGS = settings(max_examples=200, derandomize=True, deadline=None)


def scan_slots(zone, transition_date, is_match, *, elapsed=False, days=11):
    def to_wall_time(timestamp):
        return timestamp.astimezone(ZoneInfo(zone)).replace(tzinfo=None)

    timestamp = transition_date - days * DAY
    reached, slots = to_wall_time(timestamp), []
    while (timestamp := timestamp + STEP) < transition_date + days * DAY:
        wall, passed = to_wall_time(timestamp), []
        while reached < wall:
            reached += STEP
            passed.append(reached)
        if any(map(is_match, [wall] if elapsed else passed)):
            slots.append(timestamp)
    return slots


def assert_slots_match(timing, slots, transition_date, offsets):
    start_time, end_time = sorted(transition_date + offset for offset in offsets)
    expected_slots = [slot for slot in slots if start_time <= slot <= end_time]
    assert list(timing.iter_slots(start_time, end_time)) == expected_slots
    assert timing.count_slots(start_time, end_time) == len(expected_slots)
    for timestamp in (start_time, end_time, *expected_slots[:: len(expected_slots) // 20 + 1]):
        if slots and slots[0] < timestamp < slots[-1]:
            assert timing.get_next_slot(timestamp) == next(slot for slot in slots if slot > timestamp)
            assert timing.get_previous_slot(timestamp.astimezone(timing.zone)) == max(
                slot for slot in slots if slot < timestamp
            )
    assert len(build_preview(timing, start_time, 3).times) == 3


@EXAMPLE_SETTINGS
@given(TRANSITIONS, MINUTES, HOURS, st.sets(st.integers(0, 6), min_size=4), st.booleans(), st.tuples(OFFSETS, OFFSETS))
def test_cron_matches_the_oracle(transition, minutes, hours, weekdays, skip, offsets):
    zone, transition_date = transition[0], parse_utc(transition[1])
    cron = f"{minutes[0]} {hours[0]} * * {','.join(map(str, weekdays))}"

    def is_match(wall):
        return wall.minute in minutes[1] and wall.hour in hours[1] and wall.isoweekday() % 7 in weekdays

    slots = scan_slots(zone, transition_date, is_match, elapsed="*" in minutes[0] + hours[0])
    timing = make_timing(cron, timezone=zone, non_working_days="skip" if skip else "")
    working = [slot for slot in slots if not skip or slot.astimezone(timing.zone).weekday() < 5]
    assert_slots_match(timing, working, transition_date, offsets)
    start_time, end_time = transition_date - 3 * DAY, transition_date + 3 * DAY
    skipped_slots = [slot for slot in set(slots) - set(working) if start_time <= slot <= end_time]
    assert sum(skipped_range.count for skipped_range in timing.list_non_working_ranges(start_time, end_time)) == len(
        skipped_slots
    )
    assert timing.get_next_non_working_slot(start_time - STEP / 2, end_time + STEP / 2) == min(
        skipped_slots, default=None
    )


@EXAMPLE_SETTINGS
@given(TRANSITIONS, st.integers(1, 3), st.integers(0, 4 * 96), st.tuples(OFFSETS, OFFSETS))
def test_day_intervals_match_the_oracle(transition, days, steps, offsets):
    zone, transition_date = transition[0], parse_utc(transition[1])
    start = transition_date - 8 * DAY + steps * STEP
    anchor = start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    slots = scan_slots(zone, transition_date, lambda wall: wall >= anchor and not (wall - anchor) % (days * DAY))
    assert_slots_match(make_timing(every=f"{days} days", start=start, timezone=zone), slots, transition_date, offsets)


@EXAMPLE_SETTINGS
@given(
    TRANSITIONS,
    st.sets(st.integers(0, 6), min_size=1),
    st.sets(st.integers(-3, 3), max_size=2),
    st.sampled_from(["next", "previous"]),
    st.tuples(OFFSETS, OFFSETS),
)
def test_moved_days_match_the_oracle(transition, weekdays, holidays, move, offsets):
    zone, transition_date = transition[0], parse_utc(transition[1])
    calendar = Calendar("Office", holidays=tuple((transition_date + days * DAY).date() for days in holidays))
    target_days = set()
    for day in ((transition_date + days * DAY).date() for days in range(-20, 20)):
        if day.isoweekday() % 7 in weekdays:
            while not calendar.is_working(day):
                day += DAY if move == "next" else -DAY
            target_days.add(day)
    slots = scan_slots(
        zone, transition_date, lambda wall: wall.date() in target_days and (wall.hour, wall.minute) == (2, 30)
    )
    cron = f"30 2 * * {','.join(map(str, weekdays))}"
    assert_slots_match(
        make_timing(cron, timezone=zone, calendar=calendar, non_working_days=move), slots, transition_date, offsets
    )


@EXAMPLE_SETTINGS
@given(
    TRANSITIONS, MINUTES, HOURS, st.tuples(OFFSETS, OFFSETS), st.none() | st.timedeltas(STEP, DAY), st.integers(0, 5)
)
def test_a_plan_classifies_each_slot_exactly_once(transition, minutes, hours, offsets, tolerance, cap):
    timing = make_timing(f"{minutes[0]} {hours[0]} * * *", timezone=transition[0])
    since, now = sorted(parse_utc(transition[1]) + offset for offset in offsets)
    due = list(timing.iter_slots(timing.get_next_slot(since), now))
    plan = plan_due_slots(
        timing,
        timing.get_next_slot(since),
        now,
        catch_up="all" if cap else "latest",
        tolerance=tolerance,
        max_slots=cap,
    )
    in_time = [slot for slot in due if tolerance is None or now - slot < tolerance]
    assert plan.slots_to_run == in_time[-(cap or 1) :]
    assert [slot for gap in plan.skipped for slot in timing.iter_slots(gap.first, gap.last)] + plan.slots_to_run == due
    assert sum(gap.count for gap in plan.skipped) == len(due) - len(plan.slots_to_run)
    assert sum(gap.count for gap in plan.skipped if gap.cause == "too_late") == len(due) - len(in_time)
    assert plan.next_slot == timing.get_next_slot(now)
