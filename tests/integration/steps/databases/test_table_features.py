"""Foreign keys, inheritance, row-level security, sequences, generated columns, views and locks."""

from contextlib import closing
from uuid import uuid4

import pytest

from pipelines.connectors.databases import lock_waits
from pipelines.errors import StepError
from tests.integration.steps.databases.conftest import (
    build_read_step,
    build_script_step,
    build_write_step,
    limit_to_kinds,
    write_rows,
)

ORDERS = ["CREATE TABLE orders (id int PRIMARY KEY, name text)", "INSERT INTO orders VALUES (1, 'a'), (2, 'b')"]
NEW_ORDER = "SELECT 1 AS id, 'new' AS name"


def create_items(database, parent="orders", action="CASCADE"):
    database.sql(
        f"CREATE TABLE items (id int, FOREIGN KEY (id) REFERENCES {parent} (id) ON DELETE {action})",
        "INSERT INTO items VALUES (1)",
    )


def override_options(harness, database, **options):
    harness.connections["db"] = type(database.connection)(**database.options | options)


def switch_to_new_account(harness, database, *grants):
    name = f"account_{uuid4().hex[:8]}"
    database.sql(f"CREATE USER {name}", *(f"GRANT {grant} TO {name}" for grant in grants))
    override_options(harness, database, username=name, password=None)
    return name


def test_a_replace_never_cascades_through_a_view(harness, database):
    database.sql(*ORDERS, "CREATE VIEW inner_view AS SELECT * FROM orders", "CREATE VIEW v AS SELECT * FROM inner_view")
    if database.kind == "sqlite":
        database.sql("CREATE TRIGGER d INSTEAD OF DELETE ON v BEGIN DELETE FROM orders WHERE id = old.id; END")
    create_items(database)
    with pytest.raises(StepError, match="also delete or change rows of items"):
        write_rows(harness, NEW_ORDER, build_write_step("v", mode="replace"))


@limit_to_kinds("postgresql")
def test_a_replace_never_reaches_a_referenced_partition_or_an_inheriting_table(harness, database):
    database.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, name text) PARTITION BY RANGE (id)",
        "CREATE TABLE part PARTITION OF orders DEFAULT",
        "CREATE TABLE base (id int, name text)",
        "CREATE TABLE derived () INHERITS (base)",
    )
    write_rows(harness, NEW_ORDER, build_write_step(mode="replace"))
    with pytest.raises(StepError, match="rows of derived, which inherits"):
        write_rows(harness, NEW_ORDER, build_write_step("base", mode="replace"))
    for parent, table in [("part", "orders"), ("orders", "part")]:
        create_items(database, parent)
        with pytest.raises(StepError, match="rows of items"):
            write_rows(harness, NEW_ORDER, build_write_step(table, mode="replace"))
        database.sql("DROP TABLE items")


@limit_to_kinds("mysql")
@pytest.mark.parametrize("action", ["CASCADE", "SET NULL", "RESTRICT"])
@pytest.mark.parametrize("is_in_other_schema", [False, True])
def test_a_replace_never_changes_a_table_that_the_account_cannot_see(
    harness, database, create_database, action, is_in_other_schema
):
    database.sql(*ORDERS)
    switch_to_new_account(harness, database, f"SELECT, INSERT, DELETE ON {'*' if is_in_other_schema else 'orders'}")
    other_database = create_database("mysql") if is_in_other_schema else database
    write_rows(harness, "SELECT 3000 - range AS id, 'a' AS name FROM range(3000)", build_write_step(mode="replace"))
    create_items(other_database, f"{database.options['database']}.orders", action)
    for referenced_id in (1, 3000):
        other_database.sql(f"UPDATE items SET id = {referenced_id}")
        with pytest.raises(StepError, match="foreign key"):
            write_rows(harness, NEW_ORDER, build_write_step(mode="replace"))
        assert other_database.sql("SELECT id FROM items") == [(referenced_id,)]


@limit_to_kinds("mysql")
def test_a_replace_fires_a_trigger_once_for_each_row(harness, database):
    database.sql(
        *ORDERS,
        "CREATE TABLE audit (id int)",
        "CREATE TRIGGER d AFTER DELETE ON orders FOR EACH ROW INSERT INTO audit VALUES (old.id)",
    )
    write_rows(harness, NEW_ORDER, build_write_step(mode="replace"))
    assert database.sql("SELECT id FROM audit") == [(1,), (2,)]


@limit_to_kinds("sqlite")
def test_sqlite_enforces_foreign_keys(harness, database):
    database.sql(*ORDERS)
    create_items(database, action="NO ACTION")
    write_rows(harness, NEW_ORDER, build_write_step(mode="replace"))
    for step in (build_write_step("items"), build_script_step("DELETE FROM orders")):
        with pytest.raises(StepError, match="FOREIGN KEY"):
            write_rows(harness, "SELECT 9 AS id", step)
    database.sql("DROP TABLE items")
    create_items(database)
    with pytest.raises(StepError, match="Dropping orders would also delete"):
        harness.run(build_script_step('DROP TABLE "orders"'))
    assert database.sql("SELECT * FROM items JOIN orders USING (id)") == [(1, "new")]


@limit_to_kinds("postgresql")
def test_a_policy_never_hides_source_rows_unless_the_role_accepts_it(harness, database):
    database.sql(*ORDERS, "ALTER TABLE orders ENABLE ROW LEVEL SECURITY", "CREATE POLICY p ON orders USING (id = 1)")
    name = switch_to_new_account(harness, database, "SELECT ON orders", "CREATE ON SCHEMA public")
    ingest_step = {
        "type": "ingest_tables",
        "connection": "db",
        "destination": "db",
        "tables": ["orders"],
        "prefix": "x",
    }
    for step in (build_read_step(table="orders"), build_read_step(query="SELECT * FROM orders"), ingest_step):
        with pytest.raises(StepError, match=r"(?s)row-level security.*BYPASSRLS"):
            harness.run(step)
    database.sql(f"ALTER ROLE {name} SET row_security = on")
    assert harness.run(build_read_step(table="orders")) == [{"id": 1, "name": "a"}]


@limit_to_kinds("postgresql")
def test_a_destination_may_have_row_level_security(harness, database):
    database.sql(*ORDERS, "ALTER TABLE orders ENABLE ROW LEVEL SECURITY", "CREATE POLICY p ON orders USING (id <> 2)")
    switch_to_new_account(harness, database, "ALL ON orders")
    write_rows(harness, NEW_ORDER, build_write_step(mode="replace"), build_write_step(mode="upsert"))
    write_rows(harness, "SELECT 3 AS id, 'c' AS name", build_write_step())
    for mode, action in [("replace", "delete"), ("upsert", "update")]:
        database.sql(f"CREATE POLICY no_{action} ON orders AS RESTRICTIVE FOR {action} USING (false)")
        with pytest.raises(StepError, match=f"may not {action}"):
            write_rows(harness, NEW_ORDER, build_write_step(mode=mode))
    assert database.sql("SELECT * FROM orders ORDER BY id") == [(1, "new"), (2, "b"), (3, "c")]


@limit_to_kinds("postgresql", "mysql")
def test_a_destination_may_be_an_updatable_view(harness, database):
    database.sql(*ORDERS, "CREATE VIEW v AS SELECT * FROM orders WHERE id <> 2")
    write_rows(
        harness, NEW_ORDER, build_write_step("v", mode="replace"), build_write_step("v", mode="upsert", key="id")
    )
    write_rows(harness, "SELECT 3 AS id, 'c' AS name", build_write_step("v"))
    assert database.sql("SELECT * FROM orders ORDER BY id") == [(1, "new"), (2, "b"), (3, "c")]


def test_the_destination_computes_its_generated_columns(harness, database):
    for table in ("orders", "raw_orders"):
        database.sql(f"CREATE TABLE {table} (id int, name text, loud text GENERATED ALWAYS AS (upper(name)) STORED)")
    select = "SELECT 1 AS id, 'ann' AS name, 'ANN' AS loud"
    write_rows(harness, select, build_write_step(), build_write_step(mode="replace"))
    upsert_step = build_write_step(mode="upsert", key="id")
    write_rows(harness, f"{select} UNION ALL SELECT 2, 'bob', NULL", upsert_step)
    harness.run(
        {"type": "ingest_tables", "connection": "db", "destination": "db", "tables": ["orders"], "prefix": "raw_"}
    )
    assert database.sql("SELECT * FROM raw_orders ORDER BY id") == [(1, "ann", "ANN"), (2, "bob", "BOB")]


@limit_to_kinds("postgresql")
@pytest.mark.parametrize("id_type", ["serial", "int GENERATED ALWAYS AS IDENTITY"])
def test_a_sequence_continues_after_the_loaded_ids(harness, database, id_type):
    database.sql(f"CREATE TABLE orders (id {id_type} PRIMARY KEY)", "CREATE VIEW v AS SELECT * FROM orders")
    for loaded_id, step, expected_id in [
        (1, build_write_step(), 2),
        (10, build_write_step(mode="upsert"), 11),
        (20, build_write_step("v"), 21),
        (5, build_write_step(mode="replace"), 22),
    ]:
        write_rows(harness, f"SELECT {loaded_id} AS id", step)
        assert database.sql("INSERT INTO orders DEFAULT VALUES RETURNING id") == [(expected_id,)]


@limit_to_kinds("postgresql")
def test_a_sequence_that_the_account_may_not_advance_is_logged(harness, database, caplog):
    database.sql("CREATE TABLE orders (id serial)")
    switch_to_new_account(harness, database, "INSERT ON orders")
    write_rows(harness, "SELECT 7 AS id", build_write_step())
    assert "orders_id_seq may now be behind" in caplog.text


@limit_to_kinds("postgresql", "mysql")
def test_a_wait_for_a_lock_is_logged_and_bounded(harness, database, caplog, monkeypatch):
    monkeypatch.setattr(lock_waits, "FIRST_POLL_SECONDS", 0.05)
    database.sql(*ORDERS)
    override_options(harness, database, lock_timeout="1 second")

    def assert_timeout(step):
        caplog.clear()
        with pytest.raises(StepError, match="`lock_timeout` of 1 second"):
            write_rows(harness, NEW_ORDER, step)
        assert "Waiting up to 1 second" in caplog.text

    with closing(database.connect()) as connection:
        connection.cursor().execute("BEGIN")
        connection.cursor().execute("UPDATE orders SET name = 'locked'")
        assert_timeout(build_script_step("DELETE FROM orders"))
    with database.connection.open(write=True) as session:
        session.acquire_lock(f"{session.get_default_schema()}.orders")
        assert_timeout(build_write_step())
