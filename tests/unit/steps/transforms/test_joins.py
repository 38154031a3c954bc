import logging
from decimal import Decimal

import pytest

from tests.unit.steps.transforms.helpers import build_sql_step, build_table_step, get_column, get_step_error

RATES = build_table_step("Code, rate, note", "'USD', 2, 'x'", "'CHF', 3, 'y'", "NULL, 4, 'z'", name="rates")
DEALS = build_table_step("code, note", "'GBP', 'a'", "'USD', 'b'", "NULL, 'c'", "'USD', 'd'")


def join(**options):
    return {"type": "join", "step": "Rates", "by": "code", **options}


def test_a_join_keeps_every_row_in_order_and_names_clashing_columns_after_their_step(harness, caplog):
    caplog.set_level(logging.INFO)
    rows = harness.run(RATES, DEALS, join())
    assert rows[1] == {"code": "USD", "note": "b", "rate": 2, "Rates_note": "x"}
    assert get_column(rows, "rate") == [None, 2, None, 2]
    assert "2 of 4 rows have a match" in caplog.text


@pytest.mark.parametrize(
    ("how", "codes"),
    [
        ("inner", ["USD", "USD"]),
        ("semi", ["USD", "USD"]),
        ("anti", ["GBP", None]),
        ("right", ["USD", "USD", "CHF", None]),
        ("full", ["GBP", "USD", None, "USD", "CHF", None]),
    ],
)
def test_kinds_of_join(harness, how, codes):
    assert get_column(harness.run(RATES, DEALS, join(how=how)), "code") == codes


def test_keys_may_have_other_names_and_the_added_columns_can_be_chosen(harness):
    rows = harness.run(
        RATES, build_table_step("c", "'CHF'"), join(by="c", other_by="code", columns="RATE", prefix="fx_")
    )
    assert rows == [{"c": "CHF", "fx_rate": 3}]
    assert "In the table of 'Rates': There is no column 'c'" in get_step_error(
        harness, RATES, build_table_step("c", "'CHF'"), join(by="c")
    )


def test_rows_never_multiply_unnoticed(harness, caplog):
    start = build_table_step("code, n", "1, 'b'", "1, 'a'", name="rates"), build_table_step("code", "1")
    assert get_column(harness.run(*start, join()), "n") == ["b", "a"]
    assert "several matches" in caplog.text
    assert "The key '1' is in 2 rows" in get_step_error(harness, *start, join(one_match=True))


def test_text_is_not_matched_with_numbers(harness):
    message = get_step_error(
        harness, build_table_step("code", "7", name="rates"), build_table_step("code", "'007'"), join()
    )
    assert "holds VARCHAR in this table and 'code' holds INTEGER in 'Rates'" in message


def test_an_empty_table_joins_whatever_its_types(harness):
    empty = build_sql_step("SELECT '' AS code, 1 AS rate LIMIT 0", "rates")
    assert harness.run(empty, build_table_step("code", "7"), join()) == [{"code": 7, "rate": None}]


def test_a_union_matches_columns_by_name_and_keeps_the_order(harness):
    start = (
        build_table_step("B, a", "1.5, 'x'", name="one"),
        build_table_step("a, b", "'y', NULL::TEXT", name="two"),
        build_table_step("a, b", "'z', 2"),
    )
    rows = harness.run(*start, {"type": "union", "steps": ["two", "one"]})
    assert rows == [{"a": "z", "b": 2}, {"a": "y", "b": None}, {"a": "x", "b": Decimal("1.5")}]


def test_a_union_leaves_a_column_empty_only_when_asked(harness):
    start, step = (
        (build_table_step("a, b", "1, 2", name="one"), build_table_step("a", "0")),
        {"type": "union", "steps": "one"},
    )
    assert "Column 'b' is not in this table" in get_step_error(harness, *start, step)
    assert get_column(harness.run(*start, step | {"allow_missing_columns": True}), "b") == [None, 2]


def test_a_union_rounds_nothing(harness):
    start = build_table_step("a", "9007199254740993", name="one"), build_table_step("a", "0.5::DOUBLE")
    assert "9007199254740993 would change" in get_step_error(harness, *start, {"type": "union", "steps": "one"})


def test_a_step_that_was_switched_off_is_named(harness):
    assert "switched off" in get_step_error(harness, DEALS, {"type": "use", "step": "rates"})


def test_a_large_look_up_puts_each_value_beside_its_own_row(harness):
    rates = build_sql_step("SELECT range * 2 AS code, range * 2 AS rate FROM range(100000)", "rates")
    deals = (
        build_sql_step("SELECT (range // 2 * 7919) % 200003 AS code FROM range(400000)"),
        {"type": "remove_duplicates"},
    )
    codes = [i * 7919 % 200003 for i in range(200000)]
    expected = [{"code": code, "rate": None if code % 2 or code >= 200000 else code} for code in codes]
    assert harness.run(rates, *deals, join()) == expected
