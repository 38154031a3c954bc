"""Incremental loads while other sessions hold transactions open, and replays of a load."""

import json
import random
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import pytest

from pipelines.connectors.databases.source_status import fetch_source_status
from pipelines.steps.databases import watermark_values, watermarks
from tests.integration.steps.databases.conftest import build_read_step, limit_to_kinds
from tests.support.step_harness import StepHarness

ID_TYPES = {"postgresql": "serial", "mysql": "int AUTO_INCREMENT", "sqlite": "INTEGER"}


@pytest.fixture
def clock(monkeypatch):
    """The source's clock, as the step sees it. Tests advance `now`."""
    clock = SimpleNamespace(now=datetime.fromisoformat("2020-01-01 12:00"))
    monkeypatch.setattr(
        watermarks,
        "fetch_source_status",
        lambda *arguments: replace(
            fetch_source_status(*arguments), clock=clock.now.replace(tzinfo=UTC), utc_offset=timedelta()
        ),
    )
    return clock


@pytest.fixture
def begin_transaction(database):
    """A function that returns the cursor of a new session with an open transaction."""
    with ExitStack() as stack:

        def begin_transaction():
            cursor = stack.enter_context(closing(database.connect())).cursor()
            cursor.execute("BEGIN")
            return cursor

        yield begin_transaction


def create_orders(database, row_count=0):
    timestamp_type = "datetime" if database.kind == "mysql" else "timestamp"
    database.sql(f"CREATE TABLE orders (id {ID_TYPES[database.kind]} PRIMARY KEY, total int, changed {timestamp_type})")
    if row_count:
        insert_orders(database, row_count)


def insert_orders(database, row_count, changed="2019-01-01 00:00:00"):
    values = ", ".join([f"(0, '{changed}')"] * row_count)
    database.sql(f"INSERT INTO orders (total, changed) VALUES {values}")


def read_ids(harness, column, **fields):
    rows = harness.run(build_read_step(table="orders", watermark=column, name="orders"), **fields)
    return sorted(row["id"] for row in rows)


def simulate_writers(database, clock, begin_transaction, seed, allows_updates):
    """Run seeded, interleaved transactions. Yield whenever a load should run, and last when all have ended."""
    generator, totals = random.Random(seed), count(1)
    # PostgreSQL tracks transactions of any length. Elsewhere they end within the overlap.
    max_duration = timedelta(hours=30) if database.kind == "postgresql" else timedelta(minutes=30)
    max_writers = 1 if database.kind == "sqlite" else 5
    writers = []

    def end_transaction(writer):
        writer.cursor.execute("ROLLBACK" if generator.random() < 0.15 else "COMMIT")
        writers.remove(writer)

    for iteration in range(80):
        clock.now += timedelta(minutes=generator.choice([0, 0, 0, 1, 3, 15] * 4 + [240]))
        for writer in [writer for writer in writers if clock.now - writer.start > max_duration]:
            end_transaction(writer)
        if len(writers) < max_writers and generator.random() < 0.5:
            # The application computes its timestamp before the transaction begins.
            start = clock.now - timedelta(minutes=generator.choice([0, 0, 5]))
            writers.append(SimpleNamespace(cursor=begin_transaction(), start=start, locked_ids=set()))
        if writers:
            writer = generator.choice(writers)
            locked_ids = set().union(*(other.locked_ids for other in writers))
            ids = sorted({id for (id,) in database.sql("SELECT id FROM orders")} - locked_ids)
            if allows_updates and ids and generator.random() < 0.4:
                writer.locked_ids.add(id := generator.choice(ids))
                writer.cursor.execute(
                    f"UPDATE orders SET total = {next(totals)}, changed = '{writer.start}' WHERE id = {id}"
                )
            else:
                changed = "NULL" if generator.random() < 0.1 else f"'{writer.start}'"
                writer.cursor.execute(f"INSERT INTO orders (total, changed) VALUES ({next(totals)}, {changed})")
            # The oldest transaction tends to stay open.
            if generator.random() < (0.1 if writer is writers[0] and max_writers > 1 else 0.6):
                end_transaction(writer)
        if iteration % 8 == 7:
            yield
    for writer in list(writers):
        end_transaction(writer)
    yield


@pytest.mark.parametrize("seed", [1])
@pytest.mark.parametrize("column", ["id", "changed"])
def test_reads_deliver_each_committed_row_exactly_once(
    harness, database, clock, begin_transaction, column, seed, monkeypatch
):
    monkeypatch.setattr(watermarks, "SEQUENCE_WINDOW_ROWS", 3)
    create_orders(database)
    step, delivered, visible = build_read_step(table="orders", watermark=column), Counter(), set()
    for _ in simulate_writers(database, clock, begin_transaction, seed, allows_updates=column == "changed"):
        delivered.update((row["id"], row["total"]) for row in harness.run(step))
        harness.state = json.loads(json.dumps(harness.state))
        visible.update(database.sql("SELECT id, total FROM orders"))
        assert delivered == Counter(visible)
    assert len(visible) > 10


@pytest.mark.parametrize("seed", [2])
@pytest.mark.parametrize(
    ("database", "column", "key"),
    [("postgresql", "id", "none"), ("postgresql", "changed", "id"), ("mysql", "id", "none")],
    indirect=["database"],
)
def test_ingested_table_equals_its_source(
    tmp_path, database, create_database, clock, begin_transaction, column, key, seed
):
    create_orders(database)
    warehouse = create_database("postgresql")
    harness = StepHarness(tmp_path, db=database.connection, warehouse=warehouse.connection)
    step = {"type": "ingest_tables", "connection": "db", "destination": "warehouse", "tables": "orders"}
    for _ in simulate_writers(database, clock, begin_transaction, seed, allows_updates=column == "changed"):
        harness.run(step | {"watermarks": {"orders": column}, "keys": {"orders": key}})
        query = "SELECT id, total FROM orders ORDER BY id"
        assert warehouse.sql(query) == database.sql(query)


@limit_to_kinds("postgresql", "mysql")
def test_id_that_is_uncommitted_during_a_large_first_load_is_delivered(harness, database, begin_transaction):
    create_orders(database, 5)
    writer = begin_transaction()
    writer.execute("INSERT INTO orders (total) VALUES (1)")
    insert_orders(database, 15_000)
    assert len(read_ids(harness, "id")) == 15_005
    assert len(json.dumps(harness.state)) < 15_000
    assert read_ids(harness, "id") == []
    writer.execute("COMMIT")
    assert read_ids(harness, "id") == [6]
    assert read_ids(harness, "id") == []


@limit_to_kinds("postgresql")
def test_transaction_of_another_role_without_an_xid_holds_the_floor(tmp_path, database, clock, begin_transaction):
    create_orders(database)
    role = f"reader_{database.options['database']}"
    database.sql(f"CREATE ROLE {role} LOGIN", f"GRANT SELECT ON orders TO {role}")
    harness = StepHarness(tmp_path, db=database.connection.model_copy(update={"username": role}))
    writer, start = begin_transaction(), clock.now
    for id in range(1, 4):
        insert_orders(database, 1, clock.now)
        assert read_ids(harness, "changed") == [id]
        clock.now += timedelta(days=1)
    writer.execute(f"INSERT INTO orders (changed) VALUES ('{start}'); COMMIT")
    assert read_ids(harness, "changed") == [4]
    position = harness.state["position:orders:"]["position"]
    assert (position["observations"], position["ranges"]) == ([], [])
    assert int(position["floor"]) > start.replace(tzinfo=UTC).timestamp() * 1e6


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("column", ["id", "changed"])
def test_position_does_not_grow_with_the_table(harness, database, clock, column, monkeypatch):
    monkeypatch.setattr(watermarks, "MAX_RANGES", {"number": 6, "time": 6})
    monkeypatch.setattr(watermark_values, "MAX_RANGES", watermarks.MAX_RANGES)
    create_orders(database)
    for index in range(24):
        clock.now += timedelta(hours=3)
        rows = [f"({index * 100 + 2 * minute}, '{clock.now - timedelta(minutes=20 - minute)}')" for minute in range(20)]
        database.sql(f"INSERT INTO orders (id, changed) VALUES {', '.join(rows)}")
        assert len(read_ids(harness, column)) == 20
    position = harness.state["position:orders:"]["position"]
    assert len(json.dumps(position)) < 1500
    assert sum(row_count or 1 for _, _, row_count in position["ranges"]) <= 12 * 20


@pytest.mark.parametrize("column", ["id", "changed"])
def test_replay_returns_the_rows_that_only_the_limit_has_delivered(harness, database, column, monkeypatch):
    monkeypatch.setattr(watermarks, "SEQUENCE_WINDOW_ROWS", 2)
    create_orders(database)

    def insert_ids(*ids):
        values = ", ".join(f"({id}, '2020-01-01 10:0{id // 2}:00')" for id in ids)
        database.sql(f"INSERT INTO orders (id, changed) VALUES {values}")

    def read_from(state, limit=None):
        harness.state = dict(state)
        return read_ids(harness, column, state_limit=limit), harness.state

    insert_ids(1, 2, 4)
    _, base = read_from({})
    insert_ids(6, 8)
    _, first = read_from(base)
    insert_ids(3, 9, 10)
    _, second = read_from(base)
    insert_ids(5, 7, 11)
    assert read_from({}, base) == ([1, 2, 4], base)
    assert read_from(base, first) == ([6, 8], first)
    assert read_from(base, second) == ([3, 6, 8, 9, 10], second)
    assert read_from(first, second) == ([3, 9, 10], second)
    assert read_from(second, first) == ([], first)
    assert read_from(second)[0] == [5, 7, 11]
