import csv
from decimal import Decimal

import pytest
from pydantic import ValidationError

from pipelines.steps.registry import parse_step
from tests.unit.steps.transforms.helpers import build_sql_step, build_table_step, get_column, get_step_error

PRICES = build_table_step("sku, price", "'a', '1,50'", "'', '-1'", "'b', 'ask'", "'a', '2'", "'b', '3'")
RULES = {
    "type": "check",
    "types": {"price": "decimal(9,2)"},
    "decimal": "comma",
    "not_null": ["SKU", "price"],
    "unique": "sku",
    "expressions": "price > 0",
}
ASIDE = RULES | {"on_failure": "set_aside", "bad_rows_path": "bad/${date}.csv"}


def bad_rows(harness):
    with (harness.files / "bad/2027-03-15.csv").open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("values", [("0.0::DOUBLE", "-(0.0::DOUBLE)"), ("INTERVAL 1 DAY", "INTERVAL 24 HOUR")])
def test_keys_that_are_equal_but_stored_differently_are_repeated(harness, values):
    assert "a is repeated" in get_step_error(harness, build_table_step("a", *values), {"type": "check", "unique": "a"})


def test_keys_are_compared_as_converted(harness):
    check = {"type": "check", "unique": "a", "types": {"a": "integer"}}
    assert "a is repeated: 1" in get_step_error(harness, build_table_step("a", "'1'", "'01'"), check)


def test_keys_are_compared_by_their_collation(harness):
    names = {"type": "derive", "columns": {"a": "a COLLATE NOCASE"}}
    assert "a is repeated" in get_step_error(
        harness, build_table_step("a", "'x'", "'X'"), names, {"type": "check", "unique": "a"}
    )


def test_a_failure_names_the_rows_and_their_reasons(harness):
    assert get_step_error(harness, PRICES, RULES).splitlines() == [
        "3 of 5 rows (60%) are bad.",
        "Row 2: sku is missing; not true: price > 0",
        "Row 3: price cannot become decimal(9,2): ask",
        "Row 4: sku is repeated: a",
    ]


def test_bad_rows_are_set_aside_as_they_came_and_the_good_ones_go_on_converted(harness):
    assert harness.run(PRICES, ASIDE) == [{"sku": "a", "price": Decimal("1.50")}, {"sku": "b", "price": 3}]
    header, *rows = bad_rows(harness)
    assert header == ["sku", "price", "bad_row", "bad_reason"]
    assert [row[:3] for row in rows] == [["", "-1", "2"], ["b", "ask", "3"], ["a", "2", "4"]]
    assert rows[2][3] == "sku is repeated: a"


def test_a_clean_run_does_not_leave_an_earlier_runs_bad_rows(harness):
    harness.run(PRICES, ASIDE)
    harness.run(build_table_step("sku, price", "'a', '1'"), ASIDE)
    assert len(bad_rows(harness)) == 1


def test_too_many_bad_rows_fail_the_run_and_are_still_written(harness):
    assert len(harness.run(PRICES, ASIDE | {"max_bad_percent": "60%"})) == 2
    (harness.files / "bad/2027-03-15.csv").unlink()
    assert "more than the 59.9% allowed" in get_step_error(harness, PRICES, ASIDE | {"max_bad_percent": 59.9})
    assert len(bad_rows(harness)) == 4


def test_setting_every_row_aside_fails(harness):
    assert "1 of 1 rows" in get_step_error(harness, build_table_step("sku, price", "'a', 'ask'"), ASIDE)


def test_a_preview_removes_the_bad_rows_but_writes_nothing(harness):
    assert len(harness.run(PRICES, ASIDE, is_test=True)) == 2
    assert not list(harness.files.iterdir())


def test_a_warning_leaves_the_table_alone(harness, caplog):
    step = {"type": "check", "expressions": "a > ${params.n}", "min_rows": 9, "on_failure": "warn"}
    assert get_column(harness.run(build_table_step("a", "1", "NULL", "5"), step, params={"n": 1}), "a") == [1, None, 5]
    assert "2 of 3 rows" in caplog.text
    assert "at least 9" in caplog.text


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"columns": ["SKU", "cost"]}, "These columns are missing: cost. The columns are: sku, price."),
        ({"columns": "sku", "no_other_columns": True}, "These columns are not expected: price."),
        ({"min_rows": 6}, "The number of rows is 5, but must be at least 6."),
        ({"max_rows": 4}, "The number of rows is 5, but may be at most 4."),
    ],
)
def test_columns_and_the_number_of_rows_are_checked(harness, rule, message):
    assert get_step_error(harness, PRICES, {"type": "check", **rule}) == message


def test_no_rows_are_no_bad_rows(harness):
    assert harness.run(build_sql_step("SELECT '' AS sku, '' AS price LIMIT 0"), ASIDE | {"max_bad_percent": 2}) == []


@pytest.mark.parametrize(
    "options",
    [{}, RULES | {"on_failure": "set_aside"}, RULES | {"on_failure": "warn"}, RULES | {"max_bad_percent": 2}],
)
def test_options_that_would_check_nothing_or_lose_rows_are_refused(options):
    with pytest.raises(ValidationError):
        parse_step({"type": "check", **options})


def test_a_rule_about_a_total_is_shown_how_to_be_written(harness):
    assert "OVER ()" in get_step_error(
        harness, build_table_step("a", "1"), {"type": "check", "expressions": "sum(a) > 0"}
    )
    assert harness.run(build_table_step("a", "1"), {"type": "check", "expressions": "sum(a) OVER () > 0"}) == [{"a": 1}]
