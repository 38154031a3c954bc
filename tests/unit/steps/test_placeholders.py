from datetime import UTC, date, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.errors import InvalidInputError
from pipelines.steps import placeholders

BERLIN = ZoneInfo("Europe/Berlin")
SLOT = datetime(2027, 3, 31, 6, 0, tzinfo=BERLIN)


def run(slot=SLOT, **params):
    return SimpleNamespace(run_id=7, scheduled_for=slot, date=slot.date(), params=params)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("out-${date}-${run_id}.csv", "out-2027-03-31-7.csv"),
        ("${date | -1 month}", "2027-02-28"),
        ("${date | -1 month | start of month | %Y/%m/%d}", "2027/02/01"),
        ("${date|+1 Quarter|end of quarter}", "2027-06-30"),
        ("${date | start of week}", "2027-03-29"),
        ("${scheduled_for | -4 days}", "2027-03-27T06:00:00+01:00"),
        ("${scheduled_for | -96 hours}", "2027-03-27T05:00:00+01:00"),
        ("${scheduled_for | utc | %H:%M}", "04:00"),
        ("${params.day | +1 day} ${params.on} ${params.none}.", "2027-01-01 true ."),
        ("$${date} costs $5", "${date} costs $5"),
        ("${params.text}", "${date}"),
    ],
)
def test_placeholders_are_filled(text, expected):
    assert placeholders.fill_text(text, run(day=date(2026, 12, 31), on=True, none=None, text="${date}")) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${today}", "is not a placeholder"),
        ("${date", "no closing brace"),
        ("${date | yesterday}", "cannot read 'yesterday'"),
        ("${date | %Q}", "not a date format"),
        ("${date | +9000 years}", "outside the years"),
        ("${params.nope}", "no parameter 'nope'"),
    ],
)
def test_a_bad_placeholder_is_explained(text, message):
    with pytest.raises(InvalidInputError, match=message):
        placeholders.fill_text(text, run())


def test_in_sql_they_are_bound_except_in_comments():
    sql, values = placeholders.bind_sql("SELECT ${date}, '${run_id}', 5 % 2 -- ${date}", run(), ":{}".format)
    assert sql == "SELECT :p0, :p1, 5 % 2 -- ${date}"
    assert values == {"p0": date(2027, 3, 31), "p1": "7"}


@pytest.mark.parametrize("sql", ["SELECT 'on ${date}'", 'FROM "t_${date}"', "SELECT $$ ${date} $$", "DATE '${date}'"])
def test_in_sql_one_cannot_be_part_of_a_text_or_name(sql):
    with pytest.raises(InvalidInputError, match="value of its own"):
        placeholders.find_placeholders(sql, sql=True)


@given(
    st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Asia/Kolkata"]),
    st.sampled_from(["hour", "day", "week", "month", "quarter", "year"]),
)
def test_a_time_lies_between_the_start_and_the_end_of_its_period(moment, zone, unit):
    ctx = run(moment.astimezone(ZoneInfo(zone)))
    start, end = (
        placeholders.resolve_expression(f"scheduled_for | {edge} of {unit} | utc", ctx) for edge in ("start", "end")
    )
    assert start <= moment <= end


@given(st.text("${}|%dateY -1'\"", max_size=30), st.booleans())
def test_any_text_is_read_or_refused_with_a_message(text, sql):
    try:
        found = placeholders.find_placeholders(text, sql=sql)
    except InvalidInputError as error:
        assert "${" in str(error)
    else:
        assert all(one.text in text for one in found)
