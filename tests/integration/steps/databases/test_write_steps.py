from concurrent.futures import ThreadPoolExecutor

import pytest

from pipelines.errors import StepError
from tests.integration.steps.databases.conftest import build_script_step, build_write_step, limit_to_kinds, write_rows


def build_orders_query(*rows):
    return f"SELECT * FROM (VALUES {', '.join(map(repr, rows)).replace('None', 'NULL')}) t(id, name)"


EMPTY_QUERY = build_orders_query((1, "a")) + " WHERE false"


def fetch_orders(database):
    return database.sql("SELECT * FROM orders ORDER BY 1, 2")


def test_append_upsert_and_replace(harness, database):
    write_rows(harness, build_orders_query((1, "a"), (2, "b")), build_write_step(mode="upsert", key="ID"))
    write_rows(harness, build_orders_query((3, "c")), build_write_step())
    write_rows(harness, build_orders_query((2, None), (4, "d")), build_write_step(mode="upsert"))
    assert fetch_orders(database) == [(1, "a"), (2, None), (3, "c"), (4, "d")]
    database.sql("CREATE VIEW names AS SELECT name FROM orders")
    write_rows(harness, build_orders_query((9, "z")), build_write_step(mode="replace"))
    assert database.sql("SELECT * FROM names") == [("z",)]


def test_an_upsert_needs_no_index_and_keys_are_case_sensitive(harness, database):
    database.sql("CREATE TABLE orders (id int, name text)", "INSERT INTO orders VALUES (1, 'a')")
    write_rows(harness, build_orders_query((1, "b"), (2, "c")), build_write_step(mode="upsert", key="id"))
    assert fetch_orders(database) == [(1, "b"), (2, "c")]
    write_rows(harness, build_orders_query((1, "a"), (2, "A")), build_write_step("by_name", mode="upsert", key="name"))
    assert database.sql("SELECT count(*) FROM by_name") == [(2,)]


def test_an_upsert_rejects_duplicate_null_and_missing_keys(harness, database):
    database.sql("CREATE TABLE orders (id int, name text)")
    for rows, key, message in [
        (build_orders_query((1, "a"), (1, "b")), "id", "2 rows have the same key, id = 1"),
        (build_orders_query((1, "a"), (None, "b")), "id", "no value in the key"),
        (build_orders_query((1, "a")), [], "needs `key`"),
        (build_orders_query((1, "a")), "nr", "no column 'nr'. The columns are: id, name"),
    ]:
        with pytest.raises(StepError, match=message):
            write_rows(harness, rows, build_write_step(mode="upsert", key=key))
    assert fetch_orders(database) == []


def test_an_empty_input_succeeds_but_replaces_rows_only_with_allow_empty(harness, database):
    write_rows(harness, EMPTY_QUERY, build_write_step(mode="replace"))
    write_rows(harness, build_orders_query((1, "a")), build_write_step())
    write_rows(harness, EMPTY_QUERY, build_write_step(), build_write_step(mode="upsert", key="id"))
    with pytest.raises(StepError, match="allow_empty"):
        write_rows(harness, EMPTY_QUERY, build_write_step(mode="replace"))
    assert fetch_orders(database) == [(1, "a")]
    write_rows(harness, EMPTY_QUERY, build_write_step(mode="replace", allow_empty=True))
    assert fetch_orders(database) == []


def test_a_write_that_fails_or_loses_its_lease_leaves_the_old_rows(harness, database):
    database.sql("CREATE TABLE orders (id int CHECK (id < 9000), name text)", "INSERT INTO orders VALUES (1, 'a')")
    with pytest.raises(StepError, match=r"(?i)check"):
        write_rows(harness, "SELECT range AS id, 'x' AS name FROM range(9001)", build_write_step(mode="replace"))

    def raise_lease_lost():
        raise TimeoutError

    harness.confirm_lease = raise_lease_lost
    for step in (
        build_write_step(),
        build_write_step(mode="replace"),
        build_write_step(mode="upsert", key="id"),
        build_script_step("DELETE FROM orders"),
    ):
        with pytest.raises(TimeoutError):
            write_rows(harness, build_orders_query((1, "b")), step)
    assert fetch_orders(database) == [(1, "a")]


def test_a_new_column_is_added_and_a_removed_or_retyped_one_is_rejected(harness, database):
    write_rows(harness, build_orders_query((1, "a")), build_write_step())
    write_rows(harness, "SELECT 'b' AS NAME, 7 AS size, 2.0 AS id", build_write_step())
    for select, message in [
        ("SELECT 3 AS id, 'c' AS name", "has the column 'size', which the source does not"),
        ("SELECT 3 AS id, 'c' AS name, 'big' AS size", "'size' is varchar in the source"),
    ]:
        with pytest.raises(StepError, match=message):
            write_rows(harness, select, build_write_step())
    write_rows(harness, "SELECT 3 AS id, NULL::VARCHAR AS size", build_write_step(allow_missing_columns=True))
    assert fetch_orders(database) == [(1, "a", None), (2, "b", 7), (3, None, None)]


def test_the_destination_may_have_extra_columns_with_defaults(harness, database):
    database.sql("CREATE TABLE orders (id int, name text, origin varchar(9) DEFAULT 'shop')")
    write_rows(harness, build_orders_query((1, "a")), build_write_step(mode="upsert", key="id"))
    assert fetch_orders(database) == [(1, "a", "shop")]


@limit_to_kinds("postgresql", "mysql")
def test_decimals_are_never_rounded_and_text_never_truncated(harness, database):
    database.sql("CREATE TABLE orders (price decimal(6,2), name varchar(3))")
    write_rows(harness, "SELECT 0.1::DOUBLE AS price, 'a' AS name", build_write_step())
    with pytest.raises(StepError, match=r"cannot store the value 1\.005"):
        write_rows(harness, "SELECT 1.005 AS price, 'a' AS name", build_write_step())
    with pytest.raises(StepError, match="too long"):
        write_rows(harness, "SELECT 1 AS price, 'long' AS name", build_write_step())
    assert len(fetch_orders(database)) == 1


def test_a_replace_never_cascades_into_other_tables(harness, database):
    database.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, name text)",
        "CREATE TABLE items (id int, FOREIGN KEY (id) REFERENCES orders (id) ON DELETE CASCADE)",
    )
    with pytest.raises(StepError, match="also delete or change rows of items"):
        write_rows(harness, build_orders_query((1, "a")), build_write_step(mode="replace"))


@limit_to_kinds("mysql")
def test_a_table_without_transactions_is_rejected(harness, database):
    database.sql("CREATE TABLE orders (id int, name text) ENGINE = MyISAM")
    with pytest.raises(StepError, match="MyISAM"):
        write_rows(harness, build_orders_query((1, "a")), build_write_step(mode="replace"))


def test_concurrent_writes_to_one_table_are_serialized(harness, database):
    def replace_rows(_):
        write_rows(harness, "SELECT range AS id FROM range(500)", build_write_step(mode="replace"))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(replace_rows, range(3)))
    assert database.sql("SELECT count(*) FROM orders") == [(500,)]


def test_a_script_is_atomic(harness, database):
    database.sql("CREATE TABLE orders (id int, name text)")
    valid_script = (
        "BEGIN;\nINSERT INTO orders VALUES (${run_id}, ${params.name}); -- it's; ok\nUPDATE orders SET id = id % 40;"
    )
    harness.run(build_script_step(f"{valid_script} COMMIT;"), params={"name": "'); DELETE FROM orders; --"})
    for sql, message in [
        ("DELETE FROM orders; INSERT INTO nowhere VALUES (1)", "nowhere"),
        ("DELETE FROM orders;\nCOMMIT; SELECT 1", "COMMIT in line 2"),
    ]:
        with pytest.raises(StepError, match=message):
            harness.run(build_script_step(sql))
    assert fetch_orders(database) == [(1, "'); DELETE FROM orders; --")]


def test_a_script_may_contain_blocks_with_semicolons(harness, database):
    database.sql("CREATE TABLE orders (id int)")
    insert = "INSERT INTO orders VALUES (1);"
    sql = {
        "postgresql": f"DO $$ BEGIN {insert} END $$",
        "mysql": f"CREATE PROCEDURE p() BEGIN {insert} END",
        "sqlite": f"CREATE TABLE t(x); CREATE TRIGGER g AFTER INSERT ON t BEGIN {insert} END; INSERT INTO t VALUES(0)",
    }
    harness.run(build_script_step(sql[database.kind]))
    if database.kind == "mysql":
        harness.run(build_script_step("CALL p()"))
    assert database.sql("SELECT * FROM orders") == [(1,)]
