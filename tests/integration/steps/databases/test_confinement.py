import subprocess
import sys
import traceback

import pytest

from pipelines.connectors.registry import get_connection_class
from pipelines.errors import StepError
from tests.integration.steps.databases.conftest import build_read_step, build_script_step, limit_to_kinds
from tests.support.servers.databases import create_sqlite_database


def test_a_read_cannot_write(harness, database):
    database.sql("CREATE TABLE orders (id int)", "INSERT INTO orders VALUES (1)")
    queries = [
        "DROP TABLE orders",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM orders",
        "SELECT 1) TO STDOUT; COMMIT; DELETE FROM orders; COPY (SELECT 1",
    ]
    if database.kind == "postgresql":
        database.sql("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM orders RETURNING id' LANGUAGE sql")
        queries.append("SELECT wipe()")
    for query in queries:
        with pytest.raises(StepError):
            harness.run(build_read_step(query=query))
    with pytest.raises(StepError, match=r"(?i)read.?only"), database.connection.open() as session:
        session.execute("DROP TABLE orders")
    assert database.sql("SELECT * FROM orders") == [(1,)]


@limit_to_kinds("sqlite")
def test_sqlite_reaches_no_other_file(harness, database, tmp_path):
    other = create_sqlite_database(tmp_path / "other.sqlite")
    other.sql("CREATE TABLE private (x)")
    for sql in [
        f"ATTACH '{tmp_path}/other.sqlite' AS other",
        "ATTACH ${params.file} AS other",
        f"VACUUM INTO '{tmp_path}/copy.sqlite'",
        f"PRAGMA temp_store_directory = '{tmp_path}'",
        f"SELECT load_extension('{tmp_path}/other.sqlite')",
    ]:
        with pytest.raises(StepError, match="not allowed"):
            harness.run(build_script_step(sql), params={"file": str(tmp_path / "copy.sqlite")})
    with pytest.raises(StepError, match="not allowed"), database.connection.open(write=True) as session:
        session.execute("COMMIT")
        session.execute(f"VACUUM INTO '{tmp_path}/copy.sqlite'")
    assert not (tmp_path / "copy.sqlite").exists()


@limit_to_kinds("mysql")
def test_mysql_cannot_read_the_workers_files(harness, database, tmp_path):
    (tmp_path / "key").write_text("private")
    database.sql("CREATE TABLE loot (line text)")
    with pytest.raises(StepError, match=r"(?i)local"):
        harness.run(build_script_step(f"LOAD DATA LOCAL INFILE '{tmp_path}/key' INTO TABLE loot"))
    assert database.sql("SELECT * FROM loot") == []


@limit_to_kinds("mysql")
def test_a_wrong_password_is_reported_without_it(database):
    connection = get_connection_class("mysql")(**database.options | {"password": "not-this-one"})
    with pytest.raises(StepError, match="Access denied") as failure:
        connection.test()
    assert "not-this-one" not in "".join(traceback.format_exception(failure.value)) + repr(connection)


@limit_to_kinds("postgresql", "mysql")
def test_a_slow_statement_is_given_up(harness, database):
    harness.connections["db"] = get_connection_class(database.kind)(**database.options, statement_timeout="1 second")
    with pytest.raises(StepError, match=r"timeout|timed out"):
        harness.run(build_read_step(query=f"SELECT {'pg_' if database.kind == 'postgresql' else ''}sleep(20) AS z"))


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_a_server_that_is_down_is_a_clear_error(kind, tmp_path):
    with pytest.raises(StepError, match="No such file"):
        get_connection_class(kind)(host=str(tmp_path / "none"), database="shop", username="me").test()


def test_a_missing_driver_names_its_extra():
    code = (
        "import sys; sys.modules['pymysql'] = None; from pipelines.connectors.databases.connections import Mysql;"
        "Mysql(host='/none', database='shop', username='me').test()"
    )
    assert "pipebeat[mysql]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
