import hashlib
from datetime import date

import pytest

from tests.unit.steps.transforms.helpers import build_sql_step, build_table_step, get_column, get_step_error

PEOPLE = build_table_step('Id, "Full ""Name""", age', "1, 'Ann', 30", "2, 'Bob', NULL")


def test_columns_are_selected_in_the_given_order_in_any_letter_case(harness):
    assert list(harness.run(PEOPLE, {"type": "select", "columns": ["AGE", "id"]})[0]) == ["age", "Id"]


def test_dropping_keeps_the_other_columns(harness):
    assert harness.run(PEOPLE, {"type": "drop", "columns": 'full "name"'})[0] == {"Id": 1, "age": 30}
    assert "every column" in get_step_error(harness, build_table_step("a", "1"), {"type": "drop", "columns": "a"})


@pytest.mark.parametrize(
    ("step", "row"),
    [
        ({"type": "select", "columns": ["a", "c"]}, {"a": 1, "c": 3}),
        ({"type": "drop", "columns": ["a", "c"]}, {"b": 2}),
        ({"type": "rename", "columns": {"a": "rowid", "b": "x y"}}, {"rowid": 1, "x y": 2, "c": 3}),
        ({"type": "rename", "columns": {"a": "A"}}, {"A": 1, "b": 2, "c": 3}),
    ],
)
def test_choosing_and_naming_columns_leaves_a_named_table_alone(harness, step, row):
    assert harness.run(build_table_step("a, b, c", "1, 2, 3", "1, 2, 3"), {"type": "remove_duplicates"}, step) == [row]
    first = build_table_step("a, b, c", "1, 2, 3", name="first")
    assert harness.run(first, step) == [row]
    assert harness.run(first, step, {"type": "use", "step": "first"}) == [{"a": 1, "b": 2, "c": 3}]


def test_two_columns_can_swap_names_but_not_share_one(harness):
    assert harness.run(build_table_step("a, b", "1, 2"), {"type": "rename", "columns": {"A": "b", "b": "a"}}) == [
        {"b": 1, "a": 2}
    ]
    assert "Two columns" in get_step_error(harness, PEOPLE, {"type": "rename", "columns": {"age": "ID"}})


@pytest.mark.parametrize(
    "step",
    [
        {"type": "select", "columns": "nope"},
        {"type": "rename", "columns": {"nope": "x"}},
        {"type": "cast", "columns": {"nope": "text"}},
        {"type": "sort", "by": "nope desc"},
        {"type": "filter", "where": "nope > 1"},
        {"type": "derive", "columns": {"x": "input.nope"}},
        {"type": "aggregate", "columns": {"x": "sum(nope)"}},
        {"type": "check", "expressions": "nope > 1"},
        {"type": "sql", "query": "SELECT * EXCLUDE (nope) FROM input"},
    ],
    ids=lambda step: step["type"],
)
def test_an_unknown_column_gets_a_list_of_those_that_exist(harness, step):
    assert (
        get_step_error(harness, PEOPLE, step) == "There is no column 'nope'. The columns are: Id, Full \"Name\", age."
    )


def test_a_transformation_without_a_table_says_what_to_do(harness):
    assert "no table yet" in get_step_error(harness, {"type": "limit", "rows": 1})
    assert "no table yet" in get_step_error(harness, build_sql_step("FROM input"))


def test_derived_columns_see_the_ones_before_them(harness):
    columns = {"A": "a * 10", "c": "a + b -- the new a", "d": "c * 2", "flag": True}
    rows = harness.run(build_table_step("a, b", "1, 2"), {"type": "derive", "columns": columns})
    assert list(rows[0].items()) == [("a", 10), ("b", 2), ("c", 12), ("d", 24), ("flag", True)]


def test_placeholders_in_expressions_are_values_and_never_sql(harness):
    columns = {"who": "${params.who}", "month": "${date | -1 month | start of month}", "again": "who || ${params.who}"}
    [row] = harness.run(build_table_step("a", "1"), {"type": "derive", "columns": columns}, params={"who": "'); --"})
    assert row == {"a": 1, "who": "'); --", "month": date(2027, 2, 1), "again": "'); --'); --"}


def test_a_window_or_a_look_up_leaves_the_rows_in_order(harness):
    columns = {"rank": "row_number() OVER (PARTITION BY i % 7 ORDER BY i DESC)", "v": "(FROM Rates WHERE k = i % 3)"}
    start = build_sql_step("SELECT range k FROM range(3)", "rates"), build_sql_step("SELECT range i FROM range(5000)")
    rows = harness.run(*start, {"type": "derive", "columns": columns})
    assert [(row["i"], row["v"]) for row in rows] == [(i, i % 3) for i in range(5000)]
    assert get_column(rows, "rank")[-1] == 1


def test_text_is_trimmed_of_every_kind_of_space_and_numbers_are_left_alone(harness):
    rows = harness.run(
        build_table_step("t, n", "' a b\u00a0\t', 1", "'  ', 2", "'é', 3", "NULL, 4"), {"type": "clean_text"}
    )
    assert rows == [{"t": "a b", "n": 1}, {"t": "", "n": 2}, {"t": "é", "n": 3}, {"t": None, "n": 4}]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"collapse_spaces": True, "case": "title"}, ["Émile Du-Pont", "", None]),
        ({"remove_accents": True, "case": "upper", "empty_as_null": True}, ["EMILE  DU-PONT", None, None]),
        ({"replace": {".": "!", "-": "'"}}, ["éMILE  du'pont", "", None]),
        ({"replace": {r"(\w+)-(\w+)": r"\2"}, "regex": True}, ["éMILE  pont", "", None]),
    ],
)
def test_cleaning_options(harness, options, expected):
    rows = harness.run(build_table_step("t", "' éMILE  du-pont'", "' '", "NULL"), {"type": "clean_text", **options})
    assert get_column(rows, "t") == expected


def test_missing_values_are_filled_in_the_type_of_their_column(harness):
    start = build_table_step("t, n, d, f", "'', NULL::INT, NULL::DATE, 'NaN'::DOUBLE", "'x', 5, DATE '2020-01-01', 1")
    rows = harness.run(start, {"type": "fill_nulls", "values": {"T": "none", "n": 0, "d": "${date}", "f": 0.5}})
    assert rows[0] == {"t": "none", "n": 0, "d": date(2027, 3, 15), "f": 0.5}
    assert rows[1] == {"t": "x", "n": 5, "d": date(2020, 1, 1), "f": 1}
    assert "'0.5' does not fit column 'n'" in get_step_error(
        harness, start, {"type": "fill_nulls", "values": {"n": 0.5}}
    )


def test_missing_values_can_be_taken_from_above(harness):
    step = {"type": "fill_nulls", "from_above": "t", "values": {"t": "?"}}
    assert get_column(harness.run(build_table_step("t", "NULL", "'a'", "''", "NULL", "'b'"), step), "t") == [
        "?",
        "a",
        "a",
        "a",
        "b",
    ]


def test_splitting_loses_nothing(harness):
    start = build_table_step("n, z", "'a b c', 0", "'a', 0", "NULL, 0")
    rows = harness.run(start, {"type": "split", "column": "N", "separator": " ", "into": ["x", "y"]})
    assert list(rows[0]) == ["x", "y", "z"]
    assert [(row["x"], row["y"]) for row in rows] == [("a", "b c"), ("a", None), (None, None)]


def test_hashes_are_those_of_other_tools_and_missing_values_get_none(harness):
    step = {"type": "hash", "columns": "e", "normalize": True, "salt": "s"}
    rows = harness.run(build_table_step("e", "' Ann@Example.org'", "NULL", "''"), step)
    assert get_column(rows, "e") == [hashlib.sha256(b"sann@example.org").hexdigest(), None, ""]


def test_a_column_derived_from_a_bare_null_is_text(harness):
    steps = {"type": "derive", "columns": {"z": "NULL"}}, {"type": "derive", "columns": {"type": "typeof(z)"}}
    assert harness.run(build_table_step("a", "1"), *steps) == [{"a": 1, "z": None, "type": "VARCHAR"}]
