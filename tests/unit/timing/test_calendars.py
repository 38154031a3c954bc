from datetime import date

import pytest

from pipelines.errors import InvalidInputError
from schedules.timing.calendars import Calendar
from schedules.timing.timing import NonWorkingRange
from tests.unit.timing.helpers import timing, upcoming, utc

BAVARIA = Calendar("Munich", country="de", subdivision="by")


def test_a_calendar_says_why_a_day_is_off(monkeypatch):
    monkeypatch.setenv("LANGUAGE", "de")
    assert [BAVARIA.get_non_working_reason(date(2028, 1, day)) for day in (5, 6, 8)] == ["", "Epiphany", "Saturday"]
    assert Calendar("Exchange", market="nyse").get_non_working_reason(date(2027, 3, 26)) == "Good Friday"


def test_own_dates_and_weekends_win():
    calendar = Calendar("Shop", "Germany", weekend=(4,), holidays=(date(2027, 1, 4),), working_days=(date(2027, 1, 1),))
    assert [calendar.get_non_working_reason(date(2027, 1, day)) for day in (1, 2, 4, 8)] == [
        "",
        "",
        "a holiday in Shop",
        "Friday",
    ]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"country": "Atlantis"}, "country"),
        ({"subdivision": "BY"}, "country"),
        ({"country": "DE", "subdivision": "TX"}, "subdivision"),
        ({"market": "Bazaar"}, "market"),
        ({"weekend": (7,)}, "weekend"),
        ({"weekend": tuple(range(7))}, "weekend"),
        ({"holidays": (date(2027, 1, 4),), "working_days": (date(2027, 1, 4),)}, "working_days"),
    ],
)
def test_a_bad_calendar_is_refused_with_its_field(fields, field):
    with pytest.raises(InvalidInputError) as refusal:
        Calendar("Office", **fields).validate()
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ({"cron": "0 6 1 * *", "non_working_days": "skip"}, "02-01 03-01"),
        ({"cron": "0 6 1 * *"}, "02-01 03-01"),
        ({"cron": "0 6 1 * *", "non_working_days": "next"}, "01-04 02-01"),
        ({"cron": "0 6 1 * *", "non_working_days": "previous"}, "12-31 02-01"),
        ({"working_day": 3, "at": "06:00"}, "01-07 02-03"),
        ({"working_day": -1, "at": "06:00"}, "12-31 01-29"),
        ({"once": utc("2027-01-06 06:00"), "non_working_days": "next"}, "01-07"),
        ({"every": "month", "start": utc("2027-01-06 06:00"), "non_working_days": "previous"}, "01-05 02-05"),
    ],
)
def test_rules_skip_move_and_count_working_days(fields, days):
    assert upcoming(timing(calendar=BAVARIA, **fields), "2026-12-20", 2, "%m-%d") == days.split()


def test_skipped_slots_come_in_stretches_with_their_reasons():
    rule = timing(every="6 hours", start=utc("2026-12-01"), calendar=BAVARIA, non_working_days="skip")
    assert rule.days_off(utc("2027-01-01 01:00"), utc("2027-01-06 06:00")) == [
        NonWorkingRange(utc("2027-01-01 06:00"), utc("2027-01-03 18:00"), 11, "New Year's Day, Saturday, Sunday"),
        NonWorkingRange(utc("2027-01-06"), utc("2027-01-06 06:00"), 2, "Epiphany"),
    ]
    assert rule.get_next_non_working_slot(utc("2027-01-04"), utc("2027-01-06")) is None
    assert rule.get_next_non_working_slot(utc("2027-01-04"), None) == utc("2027-01-06")


def test_a_rule_that_only_names_days_off_has_no_slot():
    assert timing("0 6 25 12 *", calendar=BAVARIA, non_working_days="skip").after(utc("2027-01-01")) is None
