from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from pipelines.steps.registry import parse_step
from tests.support.step_harness import StepHarness
from tests.unit.steps.transforms.helpers import build_table_step, get_column, get_step_error


def cast(type, **options):
    return {"type": "cast", "columns": {"v": type}, **options}


@pytest.mark.parametrize(
    ("value", "step", "expected"),
    [
        ("' 007 '", cast("integer"), 7),
        ("'12.00'", cast("int"), 12),
        ("'1e3'", cast("integer"), 1000),
        ("''", cast("integer"), None),
        ("'n/a'", cast("date", missing="n/a"), None),
        ("'-1'", cast("integer", missing="-1"), None),
        ("'12345678901234567890.123'", cast("decimal"), Decimal("12345678901234567890.123")),
        ("'1.234,50'", cast("decimal(12, 2)", decimal="comma"), Decimal("1234.50")),
        ("'1 234,5'", cast("decimal", decimal="comma", thousands="space"), Decimal("1234.5")),
        ("'1,234.5'", cast("float", thousands="comma"), 1234.5),
        ("'1.005'", cast("decimal(5,2)", allow_rounding=True), Decimal("1.01")),
        ("0.00001::DOUBLE", cast("decimal"), Decimal("0.00001")),
        ("19.99::DOUBLE", cast("decimal(5,2)"), Decimal("19.99")),
        ("19.99", cast("float"), 19.99),
        ("'0.30000000000000004'", cast("float"), 0.1 + 0.2),
        ("'Yes'", cast("boolean"), True),
        ("0", cast("boolean"), False),
        ("'2027-01-31'", cast("date"), date(2027, 1, 31)),
        ("'31.01.2027'", cast("date", date_format="%d.%m.%Y"), date(2027, 1, 31)),
        ("'1/2/2027'", cast("date", date_order="day_first"), date(2027, 2, 1)),
        ("'01-02-2027 00:00'", cast("date", date_order="month_first"), date(2027, 1, 2)),
        ("20270131", cast("date", date_format="%Y%m%d"), date(2027, 1, 31)),
        ("'10:30'", cast("time"), time(10, 30)),
        ("'2027-01-31T10:00+02:00'", cast("timestamptz"), datetime(2027, 1, 31, 8, tzinfo=UTC)),
        ("'2027-01-31T10:00:00+02:00'", cast("timestamp"), datetime.fromisoformat("2027-01-31 08:00")),
        ("'2027-07-01 10:00'", cast("timestamptz", timezone="Europe/Berlin"), datetime(2027, 7, 1, 8, tzinfo=UTC)),
        ("TIMESTAMPTZ '2027-01-31 23:30Z'", cast("date", timezone="Asia/Tokyo", allow_rounding=True), date(2027, 2, 1)),
        ("12.50", cast("text"), "12.50"),
        ("""'"12"'::JSON""", cast("integer"), 12),
    ],
)
def test_values_convert(harness, value, step, expected):
    assert harness.run(build_table_step("v", value, "NULL"), step) == [{"v": expected}, {"v": None}]


@pytest.mark.parametrize(
    ("value", "step", "hint"),
    [
        ("'1.5'", cast("integer"), "allow_rounding"),
        ("1.5", cast("integer"), "allow_rounding"),
        ("'15e-1'", cast("integer"), ""),
        ("'0x1F'", cast("integer"), ""),
        ("'99999999999999999999'", cast("integer"), ""),
        ("'1.005'", cast("decimal(5,2)"), "allow_rounding"),
        ("'1,5'", cast("decimal"), "`decimal`"),
        ("'1.5'", cast("decimal", decimal="comma"), ""),
        ("'1,5'", cast("decimal", thousands="comma"), ""),
        ("'9007199254740993'", cast("float"), ""),
        ("9007199254740993", cast("float"), ""),
        ("'12345678901234567.89'", cast("float"), "allow_rounding"),
        ("'2027-01-31 10:00:00.123456789'", cast("timestamp"), "microsecond"),
        ("'2027-03-28 02:30'", cast("timestamptz", timezone="Europe/Berlin"), ""),
        ("'1e999'", cast("float"), ""),
        ("2", cast("boolean"), ""),
        ("'01/02/03'", cast("date"), "date_format"),
        ("'1.2.27'", cast("date", date_format="%d.%m.%Y"), "date_format"),
        ("'2027-02-30'", cast("date"), ""),
        ("'2027-01-31 10:00'", cast("date"), "allow_rounding"),
        ("'{oops'", cast("json"), ""),
    ],
)
def test_a_value_that_would_change_is_refused(harness, value, step, hint):
    message = get_step_error(harness, build_table_step("v", value), step)
    assert message.startswith(f"Row 1, column 'v': '{value.strip(chr(39))}' cannot become")
    assert hint in message


def test_the_row_that_is_named_is_the_first_bad_one_of_the_current_table(harness):
    start = build_table_step("v", "'1'", "'1'", "'2'", "'x'", "'y'"), {"type": "remove_duplicates"}
    assert get_step_error(harness, *start, cast("integer")).startswith("Row 3, column 'v': 'x' cannot become integer")


@pytest.mark.parametrize("type", ["money", "decimal(50,2)", "decimal(2,3)", "int); DROP TABLE x", "text(3,1)"])
def test_an_unknown_type_is_refused_when_the_step_is_saved(type):
    with pytest.raises(ValidationError, match="is not a type"):
        parse_step(cast(type))


@settings(max_examples=15)
@given(st.lists(st.decimals(-(10**20), 10**20, places=6), min_size=1, max_size=20))
def test_decimals_come_back_from_text_exactly(tmp_path_factory, numbers):
    start = build_table_step("v", *(f"'{number}'" for number in numbers))
    assert get_column(StepHarness(tmp_path_factory.mktemp("cast")).run(start, cast("decimal")), "v") == numbers


def test_many_columns_are_cleaned_and_converted_each_in_its_place(harness):
    names = [f"c{number}" for number in range(200)]
    good = ", ".join(f"' {number} '" for number in range(200))
    steps = {"type": "clean_text"}, {"type": "cast", "columns": dict.fromkeys(reversed(names), "integer")}
    [row] = harness.run(build_table_step(", ".join(names), good), *steps)
    assert list(row.items()) == list(zip(names, range(200), strict=True))
    start = build_table_step(", ".join(names), good, good.replace(" 190 ", "x"))
    assert get_step_error(harness, start, *steps).startswith("Row 2, column 'c190': 'x'")


def test_a_value_that_spells_its_columns_name_stays_text_among_many_columns(harness):
    values = {f"c{number}": f'"c{number}"' for number in range(60)}
    start = build_table_step(", ".join(values), ", ".join(["NULL::VARCHAR"] * 60))
    assert harness.run(start, {"type": "fill_nulls", "values": values}) == [values]
