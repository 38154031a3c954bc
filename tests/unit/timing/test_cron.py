from datetime import UTC, datetime, time, timedelta

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pipelines.errors import InvalidInputError
from schedules.timing import fields
from schedules.timing.cron import parse_cron_zone
from schedules.timing.preview import build_preview
from tests.unit.timing.helpers import format_next_slots, make_timing, parse_utc


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("5 4 L * *", "01-31 02-28 03-31"),
        ("5 4 L-4 * *", "01-27 02-24 03-27"),
        ("5 4 LW * *", "01-29 02-26 03-31"),
        ("5 4 1W 5,8 *", "05-03 08-02 05-01"),
        ("5 4 31W * *", "01-29 03-31 05-31"),
        ("5 4 30-L * *", "01-30 01-31 03-30"),
        ("5 4 * * tue#2", "01-12 02-09 03-09"),
        ("5 4 * * L2", "01-26 02-23 03-30"),
        ("5 4 * * 2L", "01-26 02-23 03-30"),
        ("5 4 * * 7", "01-03 01-10 01-17"),
        ("5 4 * * sat-mon", "01-02 01-03 01-04"),
        ("5 4 * * Wednesday", "01-06 01-13 01-20"),
        ("5 4 7-7 * *", "01-07 02-07 03-07"),
        ("5 4 6 * mon", "01-04 01-06 01-11"),
        ("5 4 1-31 * mon", "01-01 01-02 01-03"),
        ("5 4 */2 * mon", "01-11 01-25 02-01"),
        ("5 4 30 feb mon", "02-01 02-08 02-15"),
        ("0 5 4 ? * 2", "01-04 01-11 01-18"),
        ("0 5 4 * * 2", "01-04 01-11 01-18"),
        ("0 5 4 ? * 3L", "01-26 02-23 03-30"),
        ("0 5 4 ? * L", "01-02 01-09 01-16"),
        ("0 5 4 9 3,4 ? 2027", "03-09 04-09"),
        ("@Weekly", "01-03 01-10 01-17"),
    ],
)
def test_day_fields_select_the_expected_days(cron, days):
    assert format_next_slots(make_timing(cron), "2027-01-01", 3, "%m-%d") == days.split()


def test_quartz_seconds_are_honoured():
    assert format_next_slots(make_timing("50/5 0 * * * *"), "2027-01-01", 3, "%X") == [
        "00:00:50",
        "00:00:55",
        "01:00:50",
    ]


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("61 * * * *", "minute field, 61 is out of range"),
        ("*/0 * * * *", "at least 1"),
        ("*/90 * * * *", "fixed interval"),
        ("R 4 * * *", "random"),
        ("H/5 4 * * *", "random"),
        ("1, 4 * * *", "comma"),
        ("\u0663 4 * * *", "minute field"),
        ("5 4 * * mon#0", "must be 1-5"),
        ("5 4 31 sep *", "never fire.*September"),
        ("0 5 4 29 2 ? 2027", "never fire"),
        ("0 5 4 2 * TUE", "not both"),
        ("5 4 * *", "This has 4"),
        ("@reboot", "names no time"),
        ("CRON_TZ=Europe/Pari 5 4 * * *", "Did you mean Europe/Paris"),
        ("1," * 600 + "1 * * * *", "at most 1000"),
    ],
)
def test_a_bad_expression_is_rejected_with_its_cause(cron, cause):
    with pytest.raises(InvalidInputError, match=cause) as raised:
        make_timing(cron)
    assert raised.value.field == "cron"


def test_cron_tz_must_agree_with_the_schedule_timezone():
    cron = "CRON_TZ=asia/seoul 5 4 * * *"
    assert (parse_cron_zone(cron), parse_cron_zone("5 4 * * *")) == ("Asia/Seoul", None)
    assert make_timing(cron, timezone="Asia/Seoul").get_next_slot(parse_utc("2027-01-01")) == parse_utc(
        "2027-01-01 19:05"
    )
    with pytest.raises(InvalidInputError, match="contradicts"):
        make_timing(cron, timezone="Europe/Oslo")


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        (fields.HOUR, "9-9", [9]),
        (fields.HOUR, "9-9/2", [9]),
        (fields.HOUR, "23/5", [23]),
        (fields.HOUR, "21-4/3", [0, 3, 21]),
        (fields.HOUR, "5-4", range(24)),
        (fields.SECOND, "50-10/7", [4, 50, 57]),
        (fields.MONTH, "NOVEMBER-FEB", [1, 2, 11, 12]),
        (fields.WEEKDAY, "0-7", range(7)),
        (fields.WEEKDAY, "1-7/2", [0, 1, 3, 5]),
        (fields.WEEKDAY, "7-0", [0]),
        (fields.WEEKDAY, "7/2", [0]),
        (fields.QUARTZ_WEEKDAY, "FRI-2", [1, 2, 6, 7]),
        (fields.QUARTZ_WEEKDAY, "*/3", [1, 4, 7]),
        (fields.YEAR, "2027-2031/2", [2027, 2029, 2031]),
        (fields.YEAR, "2097-1972/2", [1971, 2097, 2099]),
    ],
)
def test_equal_bounds_wrapped_ranges_and_weekday_numbers_expand_as_documented(field, text, expected):
    assert fields.expand_field(field, text) == tuple(expected)


@st.composite
def draw_field(draw, min_value, max_value):
    """Draw the text of a field and its values, computed without croniter. Ranges may wrap or have equal bounds."""
    cycle = list(range(min_value, max_value + 1))
    bounds = st.sampled_from(cycle)
    terms, values = [], set()
    for start, end, step in draw(st.lists(st.tuples(bounds, bounds, st.integers(0, 5)), max_size=3)):
        rotated = cycle[cycle.index(start) :] + cycle[: cycle.index(start)]
        terms.append({0: f"{start}", 1: f"{start}-{end}"}.get(step, f"{start}-{end}/{step}"))
        values.update(rotated[: rotated.index(end) + 1 : step] if step else [start])
    return ",".join(terms) or "*", values or set(cycle)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.tuples(draw_field(0, 59), draw_field(0, 23), draw_field(1, 31), draw_field(1, 12), draw_field(0, 6)),
    st.integers(10**9, 4 * 10**9),
)
def test_standard_cron_matches_a_brute_force_search(drawn_fields, seconds):
    texts, (minutes, hours, days, months, weekdays) = zip(*drawn_fields, strict=True)
    assume(min(days) <= 28)
    timestamp = datetime.fromtimestamp(seconds, UTC)
    combine_day_fields = all if "*" in (texts[2], texts[4]) else any

    def find_slot(direction):
        times = sorted((time(hour, minute) for hour in hours for minute in minutes), reverse=direction < 0)
        day = timestamp.date()
        while True:
            if day.month in months and combine_day_fields((day.day in days, day.isoweekday() % 7 in weekdays)):
                for slot in (datetime.combine(day, time_of_day, UTC) for time_of_day in times):
                    if (slot - timestamp) * direction > timedelta():
                        return slot
            day += timedelta(days=direction)

    timing = make_timing(" ".join(texts))
    assert timing.get_next_slot(timestamp) == find_slot(1)
    assert timing.get_previous_slot(timestamp) == find_slot(-1)


TERMS = st.sampled_from(["*", "*", "1", "2"]) | st.lists(
    st.sampled_from([*"*?,-/#LW0125", "31", "MON", "FEB", "2030", "\u00b2"]), min_size=1, max_size=3
).map("".join)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.just("*") | st.just("1"), min_size=5, max_size=7), st.integers(0, 4), TERMS)
def test_any_text_is_rejected_or_has_slots_and_a_description(field_texts, index, term):
    field_texts[-1 - index] = term
    try:
        timing = make_timing(" ".join(field_texts))
    except InvalidInputError:
        return
    assert build_preview(timing, parse_utc("1969-01-01"), 2).times
    assert timing.describe()
