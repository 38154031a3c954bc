import json
import subprocess
import sys
from decimal import Decimal

import pytest

from pipelines.errors import StepError
from tests.support.polling import wait_until
from tests.support.step_harness import StepHarness

ROUTES = [("postgresql", "postgresql"), ("postgresql", "mysql"), ("mysql", "sqlite"), ("sqlite", "postgresql")]
only_streamed = pytest.mark.parametrize("route", ROUTES[:1], indirect=True)


@pytest.fixture(params=ROUTES, ids="-to-".join)
def route(request, create_database, tmp_path):
    source, warehouse = map(create_database, request.param)
    source.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, price decimal(8,2), changed timestamp NULL)",
        "INSERT INTO orders VALUES (1, 1.25, '2020-01-01 07:00:00'), (2, NULL, '2020-01-01 10:00:00')",
    )
    return source, warehouse, StepHarness(tmp_path, shop=source.connection, warehouse=warehouse.connection)


def build_ingest_step(*tables, **options):
    return {"type": "ingest_tables", "connection": "shop", "destination": "warehouse", "tables": tables, **options}


INCREMENTAL_INGEST = build_ingest_step("orders", watermarks={"orders": "changed"})


def get_prices(database):
    return {id: price and Decimal(str(price)) for id, price in database.sql("SELECT id, price FROM orders")}


def test_snapshot_mirrors_the_source_unless_it_is_empty(route):
    source, warehouse, harness = route
    harness.run(build_ingest_step("orders"))
    source.sql("DELETE FROM orders WHERE id = 2", "ALTER TABLE orders ADD COLUMN note text")
    harness.run(build_ingest_step("orders"))
    assert warehouse.sql("SELECT id, note FROM orders") == [(1, None)]
    source.sql("DELETE FROM orders")
    with pytest.raises(StepError, match="allow_empty"):
        harness.run(build_ingest_step("orders"))
    assert get_prices(warehouse) == {1: Decimal("1.25")}


def test_incremental_load_upserts_changes_and_reloads_a_dropped_destination(route):
    source, warehouse, harness = route
    harness.run(INCREMENTAL_INGEST)
    source.sql(
        "UPDATE orders SET price = 2, changed = '2020-01-01 11:00:00' WHERE id = 2",
        "UPDATE orders SET price = 9 WHERE id = 1",
        "INSERT INTO orders VALUES (3, 3, '2020-01-01 10:00:00'), (4, 4, NULL)",
    )
    harness.run(INCREMENTAL_INGEST)
    harness.run(INCREMENTAL_INGEST)
    assert get_prices(warehouse) == {1: Decimal("1.25"), 2: 2, 3: 3, 4: 4}
    (watermark,) = (value for key, value in harness.state.items() if key.startswith("watermark:"))
    assert watermark.startswith("2020-01-01 11:00:00")
    warehouse.sql("DROP TABLE orders")
    harness.run(INCREMENTAL_INGEST)
    assert get_prices(warehouse) == get_prices(source)


def test_keyless_incremental_load_adds_no_duplicates_after_losing_its_watermark(route):
    source, warehouse, harness = route
    source.sql("CREATE TABLE events (n int, what text)", "INSERT INTO events VALUES (1, 'a'), (2, 'b'), (NULL, 'c')")
    step = build_ingest_step("events", watermarks={"events": "n"}, prefix="shop_")
    harness.run(step)
    source.sql("INSERT INTO events VALUES (2, 'b'), (3, 'd')")
    harness.run(step)
    harness.state.clear()
    harness.run(step)
    assert warehouse.sql("SELECT what FROM shop_events ORDER BY what") == [("a",), ("b",), ("b",), ("c",), ("d",)]


def test_changed_watermark_column_reads_the_table_again(route):
    source, warehouse, harness = route
    source.sql("CREATE TABLE events (n int, what text)", "INSERT INTO events VALUES (5, 'a'), (6, 'b'), (7, 'c')")
    harness.run(build_ingest_step("orders", "events", watermarks={"orders": "changed", "events": "n"}))
    source.sql(
        "UPDATE orders SET price = 9",
        "DELETE FROM events WHERE n = 5",
        "ALTER TABLE events ADD COLUMN line int DEFAULT 1",
        "INSERT INTO events VALUES (8, 'd', 2)",
    )
    for _ in range(2):
        harness.run(build_ingest_step("orders", "events", watermarks={"orders": "id", "events": "line"}))
        assert get_prices(warehouse) == {1: 9, 2: 9}
        assert warehouse.sql("SELECT what FROM events ORDER BY what") == [("a",), ("b",), ("c",), ("d",)]


def test_row_behind_the_overlap_is_copied(route):
    source, warehouse, harness = route
    harness.run(INCREMENTAL_INGEST)
    source.sql("INSERT INTO orders VALUES (3, 3, '2020-01-01 07:00:00')")
    harness.run(INCREMENTAL_INGEST)
    assert get_prices(warehouse) == get_prices(source)


@only_streamed
@pytest.mark.parametrize(
    ("type", "value_sql", "special_values"),
    [
        ("bigint", "n * n", ["-9223372036854775808"]),
        ("numeric", "n / 7.0", ["NaN"]),
        ("real", "n / 7.0", ["NaN", "-Infinity"]),
        ("date", "date '1980-01-01' + n", ["infinity", "-infinity"]),
        ("timestamptz", "to_timestamp(n * 60.1)", ["infinity", "-infinity"]),
    ],
)
def test_streamed_load_with_an_open_transaction_copies_each_row_once(route, type, value_sql, special_values):
    source, warehouse, harness = route
    insert_sql = f"INSERT INTO events SELECT n, {value_sql} FROM generate_series"
    source.sql(
        f"CREATE TABLE events (n int, value {type})",
        *(f"INSERT INTO events VALUES (0, '{value}')" for value in special_values),
        f"{insert_sql}(1, 12000) n",
    )
    step = build_ingest_step("events", watermarks={"events": "value"})
    with source.connect() as writer, writer.transaction():
        writer.execute(f"{insert_sql}(500, 501) n")
        harness.run(step)
        harness.run(step)
    harness.run(step)
    query = "SELECT n, value::text FROM events ORDER BY 1, 2"
    assert warehouse.sql(query) == source.sql(query)


@only_streamed
def test_mutable_rows_without_a_primary_key_require_the_keys_option(route):
    source, warehouse, harness = route
    source.sql("ALTER TABLE orders DROP CONSTRAINT orders_pkey")
    with pytest.raises(StepError, match="Name its key"):
        harness.run(INCREMENTAL_INGEST)
    harness.run(INCREMENTAL_INGEST | {"keys": {"orders": "id"}})
    source.sql("UPDATE orders SET price = 2, changed = '2020-01-02'")
    harness.run(INCREMENTAL_INGEST | {"keys": {"orders": "id"}})
    assert warehouse.sql("SELECT id, price FROM orders ORDER BY id") == [(1, 2), (2, 2)]


def test_a_removed_or_retyped_column_fails_its_table_and_no_other(route):
    source, warehouse, harness = route
    source.sql("CREATE TABLE notes (id int, note text)", "INSERT INTO notes VALUES (1, 'a')")
    step = build_ingest_step("notes", "orders")
    harness.run(step)
    source.sql("ALTER TABLE notes DROP COLUMN note", "UPDATE orders SET price = 5")
    with pytest.raises(StepError, match=r"1 of 2 tables.*\nnotes: .* has the column 'note'"):
        harness.run(step)
    assert get_prices(warehouse) == {1: 5, 2: 5}
    source.sql("ALTER TABLE notes ADD COLUMN note int DEFAULT 7")
    with pytest.raises(StepError, match=r"'note' is \w+ in the source"):
        harness.run(step)
    assert warehouse.sql("SELECT * FROM notes") == [(1, "a")]


@only_streamed
def test_postgresql_to_postgresql_preserves_types_and_widens_its_own_tables(route):
    source, warehouse, harness = route
    source.sql(
        "CREATE TYPE mood AS ENUM ('good')",
        "CREATE TABLE odd (a numeric(50,3), b varchar(5)[], c timestamp(3) with time zone, d inet, e mood)",
        "INSERT INTO odd VALUES ('NaN', '{x}', 'infinity', '10.0.0.0/8', 'good')",
    )
    step = build_ingest_step("odd", "orders", destination_schema="raw")
    harness.run(step)
    assert warehouse.sql("SELECT odd::text FROM raw.odd") == source.sql("SELECT odd::text FROM odd")
    assert warehouse.connection.get_column_types("raw", "odd") == source.connection.get_column_types(None, "odd") | {
        "e": "text"
    }
    harness.run(step)
    source.sql("ALTER TABLE orders ALTER price TYPE numeric(10,4)")
    harness.run(step)
    assert warehouse.connection.get_column_types("raw", "orders")["price"] == "numeric(8,2)"
    source.sql("UPDATE orders SET price = 1.2345")
    harness.run(step)
    assert warehouse.sql("SELECT DISTINCT price FROM raw.orders") == [(Decimal("1.2345"),)]


def test_tables_can_be_copied_within_one_database_but_not_onto_themselves(database, tmp_path):
    database.sql("CREATE TABLE orders (id int)", "INSERT INTO orders VALUES (1)")
    harness = StepHarness(tmp_path, shop=database.connection, warehouse=database.connection)
    harness.run(build_ingest_step("orders", prefix="old_"))
    assert database.sql("SELECT * FROM old_orders") == [(1,)]
    with pytest.raises(StepError, match="onto itself"):
        harness.run(build_ingest_step("orders"))


INGEST_SCRIPT = """
import json, sys, pathlib
from pipelines.connectors.databases.connections import Postgresql
from tests.support.step_harness import StepHarness
directory, shop, warehouse, state, step = json.loads(sys.argv[1])
harness = StepHarness(pathlib.Path(directory), shop=Postgresql(**shop), warehouse=Postgresql(**warehouse))
harness.state = state
harness.run(step)
"""


@only_streamed
def test_rerun_after_a_killed_load_writes_the_correct_rows(route, tmp_path):
    source, warehouse, harness = route
    harness.run(INCREMENTAL_INGEST)
    source.sql("INSERT INTO orders SELECT n, 1, '2020-01-02' FROM generate_series(3, 5000) n")
    with warehouse.connect() as lock_holder, lock_holder.transaction():
        # The load blocks on this row lock, after sending its new rows and before committing.
        lock_holder.execute("SELECT FROM orders WHERE id = 2 FOR UPDATE")
        arguments = json.dumps([str(tmp_path), source.options, warehouse.options, harness.state, INCREMENTAL_INGEST])
        with subprocess.Popen([sys.executable, "-c", INGEST_SCRIPT, arguments]) as load:
            try:
                wait_until(lambda: warehouse.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'"))
            finally:
                load.kill()
    assert len(get_prices(warehouse)) == 2
    harness.run(INCREMENTAL_INGEST)
    assert get_prices(warehouse) == get_prices(source)
