import pytest

from pipelines.definition import PipelineSpec
from pipelines.engine.graph import are_tables_needed, list_dependents
from pipelines.engine.sql_references import find_table_names, rename_table

SOURCES = [{"type": "read_file", "path": "in.csv", "name": name, "id": name[0]} for name in ("orders", "Shops")]
APPEND = {"type": "write_database", "connection": "db", "table": "log", "id": "w"}


def test_dependents_follow_names_and_the_current_table():
    steps = [
        *SOURCES,
        {"type": "use", "step": "ORDERS", "id": "u"},
        {"type": "union", "steps": ["shops", "orders"], "id": "n"},
        {"type": "sql_script", "connection": "db", "sql": "SELECT * FROM orders", "id": "q"},
    ]
    parsed_steps = PipelineSpec(steps=steps).steps
    dependent_ids = [[step.step_id for step in list_dependents(parsed_steps, index)] for index in range(5)]
    assert dependent_ids == [["u", "n"], ["n"], ["n"], [], []]
    assert [are_tables_needed(parsed_steps, index) for index in range(1, 5)] == [True, True, True, False]


@pytest.mark.parametrize(
    ("last_step", "expected"),
    [
        ({"type": "sql", "query": "FROM orders"}, True),
        ({"type": "filter", "where": "id IN (SELECT id FROM orders)"}, True),
        ({"type": "sql", "query": "SELECT FROM WHERE ("}, True),
        ({"type": "sql", "query": "SELECT orders FROM input -- orders"}, False),
    ],
)
def test_a_step_depends_on_the_tables_that_its_sql_reads(last_step, expected):
    steps = PipelineSpec(steps=[*SOURCES, APPEND, last_step | {"id": "z"}]).steps
    assert (steps[-1] in list_dependents(steps, 0)) is expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("FROM a JOIN B USING (id) WHERE day = ${date} AND x = '${date:%Y}';", {"a", "b"}),
        ("WITH a AS (SELECT 1) FROM a, input", set()),
        ("WITH a AS (FROM a) FROM a", {"a"}),
        ("WITH RECURSIVE a AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM a, b) FROM a", {"b"}),
        ("WITH RECURSIVE a AS (FROM a UNION ALL SELECT n + 1 FROM a WHERE n < 3) FROM a", {"a"}),
    ],
)
def test_table_names_come_from_the_parser(sql, expected):
    assert find_table_names(sql) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 'é a', ${date}, a.a FROM a", """SELECT 'é a', ${date}, a.a FROM "b c" AS a"""),
        ('FROM "A" x JOIN a AS y USING (id)', 'FROM "b c" x JOIN "b c" AS y USING (id)'),
        ("a IN (TABLE a)", 'a IN (TABLE "b c")'),
        ("WITH a AS (FROM a) FROM a", 'WITH a AS (FROM "b c" AS a) FROM a'),
        ("FROM a WHERE (", "FROM a WHERE ("),
        ('WITH "B c" AS (SELECT 1) FROM a', 'WITH "B c" AS (SELECT 1) FROM a'),
        ("FROM x: a", "FROM x: a"),
    ],
)
def test_renaming_changes_only_table_references(sql, expected):
    assert rename_table(sql, "a", "b c") == expected
