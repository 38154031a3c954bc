from datetime import date, datetime, timedelta

import pytest

from pipelines.errors import InvalidInputError
from schedules.timing.zones import get_zone, list_zone_offsets, localize_datetime
from tests.unit.timing.helpers import timing, upcoming, utc

BERLIN = "Europe/Berlin"
START = utc("2027-01-04 08:00")


@pytest.mark.parametrize("cron", ["30 2 * * *", "*/10 * * * *", "0 * * * *", "* 2 * * *"])
def test_the_next_time_is_strictly_later_from_every_minute_of_a_long_night(cron):
    rule = timing(cron, timezone=BERLIN)
    for minute in range(300):
        moment = utc("2027-10-30 22:00") + timedelta(minutes=minute)
        assert rule.before(moment) < moment < rule.after(moment.astimezone(rule.zone))


def test_a_skipped_time_and_the_end_of_its_gap_are_one_slot():
    rule = timing("0 2,3 * * *", timezone=BERLIN)
    assert upcoming(rule, "2027-03-27 12:00", 2) == ["2027-03-28 03:00", "2027-03-29 02:00"]
    assert rule.count(utc("2027-03-27 12:00"), utc("2027-03-28 12:00")) == 1


def test_an_interval_never_drifts_however_late_it_is_asked():
    anchor = START + timedelta(microseconds=250)
    rule = timing(every="10 minutes", start=anchor, timezone=BERLIN)
    assert rule.after(START) == anchor
    for k in range(1000):
        late = anchor + timedelta(minutes=10 * k, seconds=k % 599)
        assert rule.after(late) == anchor + timedelta(minutes=10 * (k + 1))


def test_hours_follow_elapsed_time_and_days_the_wall_clock():
    start = utc("2027-03-27 08:00")
    assert upcoming(timing(every="24 hours", start=start, timezone=BERLIN), "2027-03-28", 1) == ["2027-03-28 10:00"]
    assert upcoming(timing(every="1 day", start=start, timezone=BERLIN), "2027-03-28", 1) == ["2027-03-28 09:00"]


def test_months_count_from_their_anchor():
    rule = timing(every="month", start=utc("2027-01-31"))
    assert upcoming(rule, "2026-01-01", 3, "%m-%d") == ["01-31", "02-28", "03-31"]


def test_an_anchor_in_the_repeated_hour_is_still_the_first_slot():
    early, late = (datetime(2027, 10, 31, 2, 30, fold=fold, tzinfo=get_zone(BERLIN)) for fold in (0, 1))
    for start, first in ((early, utc("2027-10-31 00:30")), (late, utc("2027-10-31 01:30"))):
        rule = timing(every="day", start=start, timezone=BERLIN)
        assert list(rule.slots(START, utc("2027-11-02"))) == [first, utc("2027-11-01 01:30")]
        assert rule.count(START, utc("2027-11-02")) == 2
        assert rule.unbounded.get_previous_slot(first) == utc("2027-10-30 00:30")


def test_bounds_are_inclusive_and_unbounded_drops_them():
    end = START + timedelta(hours=2)
    for rule in (timing("0 * * * *", start=START, end=end), timing(every="hour", start=START, end=end)):
        assert (rule.after(utc("2020-01-01")), rule.before(utc("2030-01-01"))) == (START, end)
        assert (rule.before(START), rule.after(end)) == (None, None)
        assert rule.count(utc("2020-01-01"), utc("2030-01-01")) == 3
        assert rule.unbounded.get_previous_slot(START) == START - timedelta(hours=1)


def test_a_one_off_has_one_slot():
    rule = timing(once=START).unbounded
    assert list(rule.slots(utc("2020-01-01"), utc("2030-01-01"))) == [START]
    assert (rule.before(START), rule.after(START)) == (None, None)


def test_long_ranges_are_counted_without_listing_them():
    assert timing("* * * * * ?", timezone=BERLIN).count(utc("2027-03-20"), utc("2027-03-31")) == 11 * 86_400 + 1
    assert timing("* * * * *", timezone=BERLIN).count(utc("2020-01-01"), utc("2030-01-01")) == 3653 * 1440 + 1


def test_a_slots_day_depends_on_the_zone_that_asks():
    rule = timing("0 23 * * MON")
    assert rule.has_slot_on(date(2027, 1, 4), get_zone("UTC"))
    assert not rule.has_slot_on(date(2027, 1, 4), get_zone("Asia/Tokyo"))
    assert rule.has_slot_on(date(2027, 1, 5), get_zone("Asia/Tokyo"))


def test_a_rule_that_only_names_skipped_times_has_no_slot():
    assert timing("* 2 * 3 0L", timezone=BERLIN).after(START) is None


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({}, "cron"),
        ({"cron": "@daily", "once": START}, "cron"),
        ({"cron": "@daily", "timezone": "localtime"}, "timezone"),
        ({"cron": "@daily", "at": "06:00"}, "at"),
        ({"cron": "@daily", "start": START, "end": START - timedelta(days=1)}, "end"),
        ({"cron": "@daily", "non_working_days": "later"}, "non_working_days"),
        ({"every": "day"}, "start"),
        ({"every": "0 days", "start": START}, "every"),
        ({"every": "1.5 days", "start": START}, "every"),
        ({"every": "9999999999 weeks", "start": START}, "every"),
        ({"every": "2 hours", "start": START, "non_working_days": "next"}, "non_working_days"),
        ({"once": START.replace(tzinfo=None)}, "once"),
        ({"once": START.replace(year=9999)}, "once"),
        ({"working_day": 0}, "working_day"),
        ({"working_day": 24}, "working_day"),
        ({"working_day": 1, "at": "25:00"}, "at"),
    ],
)
def test_a_bad_spec_is_refused_with_its_field(fields, field):
    with pytest.raises(InvalidInputError) as refusal:
        timing(**fields)
    assert refusal.value.field == field


def test_zones_take_any_letter_case_and_suggest_a_spelling():
    assert get_zone(" america/new york").key == "America/New_York"
    with pytest.raises(InvalidInputError, match="Did you mean Europe/Lisbon"):
        get_zone("Lisbon")
    assert {("Asia/Kathmandu", "+05:45"), ("America/St_Johns", "-03:30")} <= set(list_zone_offsets(START))


def test_a_local_time_lands_after_a_gap_and_on_the_first_of_a_repeat():
    assert localize_datetime(datetime.fromisoformat("2027-03-28 02:30"), get_zone(BERLIN)) == utc("2027-03-28 01:00")
    assert localize_datetime(datetime.fromisoformat("2027-10-31 02:30"), get_zone(BERLIN)) == utc("2027-10-31 00:30")
