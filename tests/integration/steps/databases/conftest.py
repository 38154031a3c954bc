from contextlib import ExitStack
from itertools import count

import pytest

from pipelines.steps.registry import parse_step
from tests.support.servers.databases import MysqlServer, create_postgresql_database, create_sqlite_database
from tests.support.step_harness import StepHarness

KINDS = ["postgresql", "mysql", "sqlite"]


@pytest.fixture(scope="package")
def mysql_server():
    with MysqlServer() as server:
        yield server


@pytest.fixture
def create_database(request, tmp_path):
    """A factory that creates an empty database of the given kind."""
    file_numbers = count()
    with ExitStack() as stack:

        def create_empty_database(kind):
            if kind == "postgresql":
                return stack.enter_context(create_postgresql_database(request.getfixturevalue("services")))
            if kind == "mysql":
                return request.getfixturevalue("mysql_server").create_database()
            return create_sqlite_database(tmp_path / f"{next(file_numbers)}.sqlite")

        yield create_empty_database


@pytest.fixture(params=KINDS)
def database(request, create_database):
    return create_database(request.param)


@pytest.fixture
def harness(tmp_path, database):
    return StepHarness(tmp_path, db=database.connection)


def limit_to_kinds(*kinds):
    return pytest.mark.parametrize("database", kinds, indirect=True)


def build_read_step(**options):
    return {"type": "read_database", "connection": "db", **options}


def build_write_step(table="orders", **options):
    return {"type": "write_database", "connection": "db", "table": table, **options}


def build_script_step(sql):
    return {"type": "sql_script", "connection": "db", "sql": sql}


def write_rows(harness, select, *steps, **fields):
    """Run `steps` on the result of the DuckDB query `select`."""
    ctx = harness.create_context(**fields)
    try:
        ctx.tables.replace(select)
        for options in steps:
            parse_step(options).run(ctx)
    finally:
        ctx.close()
