import pytest

from tests.unit.steps.transforms.helpers import build_sql_step, build_table_step, get_column, get_step_error

# More than one of DuckDB's row groups, so that its threads could mix the order.
MANY = build_sql_step("SELECT range AS i, (range * 7919) % 1000 AS k FROM range(300000)")


def test_filtering_keeps_the_order(harness):
    step = {"type": "filter", "where": "k IN (1, 2, 3, 4, 5, 6, 7, 8) AND i >= ${params.least}"}
    expected = [i for i in range(10, 300000) if 1 <= i * 7919 % 1000 <= 8]
    assert get_column(harness.run(MANY, step, params={"least": 10}), "i") == expected


def test_a_filter_may_use_a_window(harness):
    step = {"type": "filter", "where": "v = max(v) OVER (PARTITION BY k)"}
    assert get_column(harness.run(build_table_step("k, v", "2, 9", "1, 1", "1, 5", "2, 3"), step), "v") == [9, 5]


@pytest.mark.parametrize("name", [None, "kept"])
@pytest.mark.parametrize(("keep", "expected"), [("first", range(1000)), ("last", range(299000, 300000))])
def test_the_first_or_last_of_equal_rows_stays_in_its_place(harness, name, keep, expected):
    rows = harness.run(MANY | {"name": name}, {"type": "remove_duplicates", "columns": "K", "keep": keep})
    assert get_column(rows, "i") == list(expected)


def test_removing_duplicates_leaves_a_named_table_as_it_was(harness):
    start = build_table_step("a", "1", "1", name="raw")
    assert len(harness.run(start, {"type": "remove_duplicates"}, {"type": "use", "step": "raw"})) == 2


def test_a_column_called_rowid_is_a_column_like_any_other(harness):
    start = build_table_step("rowid, k", "9, 1", "9, 0", "3, 1", "9, 1")
    rows = harness.run(start, {"type": "remove_duplicates"}, {"type": "sort", "by": "k"})
    assert [tuple(row.values()) for row in rows] == [(9, 0), (9, 1), (3, 1)]


def test_sorting_is_stable(harness):
    rows = harness.run(MANY, {"type": "sort", "by": "k desc"}, {"type": "limit", "rows": 900, "skip": 5})
    assert get_column(rows, "i") == sorted(range(300000), key=lambda i: -(i * 7919 % 1000))[5:905]


@pytest.mark.parametrize(
    ("values", "by", "expected"),
    [
        (["NULL", "10", "9"], "v", [9, 10, None]),
        (["NULL", "9", "10"], "v DESC", [10, 9, None]),
        (["''", "'b'", "'10'", "'9'"], "v", ["10", "9", "b", ""]),
        (["'NA'", "'100'", "'007'", "'9.5'", "''"], "v", ["007", "9.5", "100", "NA", ""]),
        ([f"'{10**40 + n}'" for n in (2, 1, 3)], "v desc", [str(10**40 + n) for n in (3, 2, 1)]),
    ],
)
def test_numbers_sort_as_numbers_and_missing_values_last(harness, values, by, expected):
    assert get_column(harness.run(build_table_step("v", *values), {"type": "sort", "by": by}), "v") == expected


def test_groups_and_the_values_in_them_keep_the_order_of_the_rows(harness):
    columns = {"n": "count(*)", "last": "last(i) + ${params.more}", "two": "list(i)[:2]", "ks": "list(DISTINCT k)"}
    rows = harness.run(MANY, {"type": "aggregate", "by": "K", "columns": columns}, params={"more": 1})
    assert rows == [
        {"k": i * 7919 % 1000, "n": 300, "last": 299001 + i, "two": [i, i + 1000], "ks": [i * 7919 % 1000]}
        for i in range(1000)
    ]


def test_an_aggregate_without_groups_gives_one_row_even_of_none(harness):
    step = {"type": "aggregate", "columns": {"n": "count(*)"}}
    assert harness.run(build_sql_step("FROM range(0)"), step) == [{"n": 0}]


def test_a_value_that_is_not_aggregated_is_refused(harness):
    assert "aggregate function" in get_step_error(
        harness, build_table_step("a, b", "1, 2"), {"type": "aggregate", "columns": {"x": "b"}}
    )


def test_sql_reads_the_current_table_and_named_ones(harness):
    sql = """WITH big AS (FROM input WHERE n > 1)
             SELECT 'é;' AS t, n * r AS v FROM big, "Day Rates", step_2 ORDER BY n DESC; -- done"""
    start = (
        build_table_step("r", "10", name="day rates"),
        build_table_step("x", "0"),
        build_table_step("y", "0", name="step_2"),
        build_table_step("n", *"123"),
    )
    assert harness.run(*start, build_sql_step(sql)) == [{"t": "é;", "v": 30}, {"t": "é;", "v": 20}]


def test_sql_does_not_guess_between_the_current_table_and_a_step_named_input(harness):
    assert "Rename it" in get_step_error(
        harness, build_table_step("a", "1", name="Input"), build_table_step("a", "2"), build_sql_step("FROM input")
    )


def test_an_unknown_table_gets_a_list_of_those_that_exist(harness):
    message = get_step_error(harness, build_table_step("a", "1", name="orders"), build_sql_step("FROM order_lines"))
    assert (
        message == "There is no table 'order_lines'. The current table is called input. Named steps left: \"orders\"."
    )


def test_a_pivot_needs_its_values_listed(harness):
    start = build_table_step("y, v", "2026, 1", "2027, 2")
    assert harness.run(start, build_sql_step("PIVOT input ON y IN (2026, 2027) USING max(v)")) == [
        {"2026": 1, "2027": 2}
    ]
    assert "must list its values" in get_step_error(harness, start, build_sql_step("PIVOT input ON y USING max(v)"))
