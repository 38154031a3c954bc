"""SQL and expressions, which any User can write, can access only the run's tables."""

import pytest

from pipelines.errors import StepError
from pipelines.steps.registry import parse_step
from tests.support.step_harness import StepHarness
from tests.unit.steps.transforms.helpers import build_table_step

SECRET = "s3cret-of-another-project"


@pytest.fixture(scope="module")
def ctx(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    ctx = StepHarness(home).create_context()
    for directory in home, ctx.scratch:
        (directory / "key.csv").write_text(f"key\n{SECRET}\n")
    parse_step(build_table_step("a", "1", name="source")).run(ctx)
    ctx.tables.register_output("source")
    yield ctx
    ctx.close()


def assert_rejected(ctx, options):
    files = sorted(ctx.files.parent.rglob("*"))
    with pytest.raises(StepError) as error_info:
        parse_step(options).run(ctx)
    assert SECRET not in str(error_info.value)
    assert ctx.tables.fetch_rows(f"FROM {ctx.tables.current}") == [(1,)]
    assert sorted(ctx.files.parent.rglob("*")) == files
    return str(error_info.value)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{home}/key.csv')",
        "FROM '{home}/key.csv'",
        "FROM '{scratch}/key.csv'",
        "FROM system.main.\"READ_CSV\"('{scratch}/key.csv')",
        "FROM (WITH \"{scratch}/key.csv\" AS (SELECT 1) SELECT 1), '{scratch}/key.csv'",
        "SUMMARIZE '{scratch}/key.csv'",
        "FROM glob('{home}/*')",
        "FROM query('SELECT 1')",
        "FROM duckdb_settings()",
        "FROM pg_catalog.pg_settings",
        "FROM enable_logging()",
        "SELECT getenv('PIPEBEAT_SECRET_KEY')",
        "SELECT current_setting('temp_directory')",
        "SHOW ALL TABLES",
        "SET enable_external_access = true",
        "PRAGMA enable_profiling",
        "CALL checkpoint()",
        "LOAD json",
        "ATTACH '{scratch}/new.db'",
        "COPY input TO '{scratch}/out.csv'",
        "SELECT 1; SELECT 2",
        "SELECT 1); DROP TABLE step_1; SELECT (1",
        "WITH gone AS (DELETE FROM step_1 RETURNING *) FROM gone",
        "WITH gone AS (COPY (SELECT 1) TO '{scratch}/out.csv') FROM gone",
        "-- nothing",
    ],
)
def test_a_query_only_reads_the_runs_tables(ctx, sql):
    assert assert_rejected(ctx, {"type": "sql", "query": sql.format(home=ctx.files.parent, scratch=ctx.scratch)})


@pytest.mark.parametrize(
    "expression",
    [
        "(SELECT content FROM read_text('{scratch}/key.csv')) > ''",
        "true); DROP TABLE step_1; SELECT (true",
        "true) OR (true",
        "true FROM input",
        "true, true",
        "true /*",
        "true;",
    ],
)
def test_every_step_rejects_sql_injection_in_an_expression(ctx, expression):
    text = expression.format(scratch=ctx.scratch)
    assert assert_rejected(ctx, {"type": "filter", "where": text})
    assert assert_rejected(ctx, {"type": "derive", "columns": {"x": text}})
    assert assert_rejected(ctx, {"type": "aggregate", "columns": {"x": text}})
    assert assert_rejected(ctx, {"type": "check", "expressions": text})


@pytest.mark.parametrize(
    "sql", ["FROM read_text('{scratch}/../key.csv')", "SET lock_configuration = false", "SET memory_limit = '1TB'"]
)
def test_the_connection_is_locked_even_without_the_parser(ctx, sql):
    with pytest.raises(StepError, match=r"disabled by configuration|locked"):
        ctx.tables.fetch_rows(sql.format(scratch=ctx.scratch))


def test_bad_rows_cannot_be_written_outside_the_project(ctx):
    step = parse_step({"type": "check", "not_null": "a", "bad_rows_path": "../out.csv"})
    with pytest.raises((StepError, ValueError), match="outside"):
        step.run(ctx)
    assert not (ctx.files.parent / "out.csv").exists()


@pytest.mark.parametrize("text", ["(" * 5000 + "1" + ")" * 5000, "1" + "+1" * 5000, "'" + "x" * 200_000 + "'"], ids=len)
def test_sql_that_is_too_deep_or_long_is_rejected(ctx, text):
    assert assert_rejected(ctx, {"type": "filter", "where": text})
