import pytest

from pipelines.steps.registry import parse_step
from pipelines.steps.selecting_placeholders import find_selecting_placeholders, format_scope_values, parse_scope

SOURCE = {"type": "read_database", "connection": "db", "table": "orders", "watermark": "id", "name": "orders"}
LOOKUP = {"type": "read_database", "connection": "db", "name": "stores", "query": "SELECT 1 FROM s WHERE ${params.p}"}
APPEND = {"type": "write_database", "connection": "db", "table": "copy"}
FILE = {"type": "write_file", "path": "${params.p}/${run_id}.csv"}
DERIVE = {"type": "derive", "columns": {"is_selected": "region = ${params.p}"}}


def build_query(query):
    return SOURCE | {"table": None, "query": query}


def build_join(how, step="stores"):
    return {"type": "join", "step": step, "by": "id", "how": how}


@pytest.mark.parametrize(
    ("steps", "is_selecting"),
    [
        ([build_query("SELECT id, ${params.p} AS label, extract(day FROM at) FROM orders")], False),
        ([build_query("SELECT extract(day FROM at), '${params.p}' AS label FROM orders")], False),
        ([build_query("SELECT id FROM orders WHERE region LIKE ${params.p}")], True),
        ([build_query("WITH p AS (SELECT ${params.p} AS region) SELECT id FROM orders JOIN p USING (region)")], True),
        ([build_query("SELECT id, ${params.p} AS bound FROM orders"), {"type": "filter", "where": "id > bound"}], True),
        ([SOURCE, {"type": "filter", "where": "starts_with(region, ${params.p})"}], True),
        ([SOURCE, {"type": "sql", "query": "SELECT *, ${params.p} AS label FROM orders"}], False),
        ([SOURCE, {"type": "sql", "query": "SELECT * FROM orders WHERE region IN ('all', ${params.p})"}], True),
        ([SOURCE, DERIVE], False),
        ([SOURCE, DERIVE, {"type": "filter", "where": "is_selected"}], True),
        ([LOOKUP, SOURCE, build_join("inner")], True),
        ([LOOKUP, SOURCE, build_join("left")], False),
        ([LOOKUP, SOURCE, build_join("left"), {"type": "filter", "where": "store IS NOT NULL"}], True),
        ([SOURCE, LOOKUP, build_join("left", "orders")], True),
        ([LOOKUP, SOURCE, {"type": "union", "steps": "stores"}], False),
        ([SOURCE, APPEND | {"table": "${params.p}"}], True),
        ([SOURCE, FILE], True),
        ([SOURCE, FILE, APPEND], False),
    ],
)
def test_only_a_parameter_that_selects_rows_is_found(steps, is_selecting):
    steps = list(map(parse_step, steps))
    selection = find_selecting_placeholders(steps, next(step for step in steps if step.is_delta))
    assert [placeholder.parameter for placeholder in selection] == ["p"] * is_selecting


@pytest.mark.parametrize("values", [{}, {"a": ""}, {"a": '"x, b=\\"y\\""', "b": "1", "date - 1 day": "2027-01-01"}])
def test_a_formatted_scope_is_parsed_again(values):
    assert parse_scope(format_scope_values(values)) == values
