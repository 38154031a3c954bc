import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import md5

import pytest

from pipelines.connectors.databases.source_status import fetch_source_status
from pipelines.errors import StepError
from pipelines.steps.databases import watermarks
from tests.integration.steps.databases.conftest import build_read_step, build_write_step, limit_to_kinds

INCREMENTAL_READ = build_read_step(table="orders", watermark="Changed", name="orders")


@pytest.fixture
def add_orders(database):
    database.sql(
        f"CREATE TABLE orders (id int, changed {'timestamptz' if database.kind == 'postgresql' else 'datetime'})"
    )

    def add_orders(*rows):
        values = (f"({id}, {f'{chr(39)}2020-01-01 {hour}:00{chr(39)}' if hour else 'NULL'})" for id, hour in rows)
        database.sql(f"INSERT INTO orders (id, changed) VALUES {', '.join(values)}")

    return add_orders


@pytest.fixture
def elapse_overlap(monkeypatch):
    """A function that advances the source's clock, as the step sees it, by two hours."""
    offsets = []

    def fetch_later_status(*arguments):
        status = fetch_source_status(*arguments)
        return replace(status, clock=status.clock + sum(offsets, timedelta()))

    monkeypatch.setattr(watermarks, "fetch_source_status", fetch_later_status)
    return lambda: offsets.append(timedelta(hours=2))


def get_position(harness, name="orders"):
    return harness.state[f"position:{name}:"]["position"]


def get_ids(rows):
    return sorted(row["id"] for row in rows)


def test_rows_at_the_watermark_are_neither_lost_nor_duplicated(harness, database, add_orders):
    add_orders((1, "09:00"), (2, "10:00"), (3, None))
    assert get_ids(harness.run(INCREMENTAL_READ, build_write_step("copy"))) == [1, 2, 3]
    assert get_position(harness)["watermark"].startswith("2020-01-01 10:00:00")
    assert harness.run(INCREMENTAL_READ, build_write_step("copy")) == []
    add_orders((2, "10:00"), (4, "10:00"), (5, None))
    database.sql("ALTER TABLE orders ADD COLUMN note text")
    assert get_ids(harness.run(INCREMENTAL_READ, build_write_step("copy"))) == [2, 4, 5]
    add_orders((6, "11:00"))
    assert get_ids(harness.run(INCREMENTAL_READ, build_write_step("copy"))) == [6]
    assert database.sql("SELECT id FROM copy ORDER BY id") == database.sql("SELECT id FROM orders ORDER BY id")


def test_failed_run_does_not_advance_the_watermark(harness, database, add_orders):
    add_orders((1, "09:00"))
    with pytest.raises(StepError):
        harness.run(INCREMENTAL_READ, build_write_step("copy", mode="upsert"))
    assert get_ids(harness.run(INCREMENTAL_READ)) == [1]


def test_look_back_extends_the_overlap_and_can_be_appended(harness, database, add_orders):
    steps = INCREMENTAL_READ | {"look_back": "15 hours"}, build_write_step("copy")
    add_orders((1, "01:00"), (2, "16:00"))
    harness.run(*steps)
    add_orders((3, "01:00"), (4, "15:00"))
    assert get_ids(harness.run(*steps)) == [3, 4]
    assert harness.run(*steps) == []
    assert database.sql("SELECT id FROM copy ORDER BY id") == [(1,), (2,), (3,), (4,)]


def test_row_behind_the_overlap_is_delivered_or_fails_the_step(harness, add_orders):
    add_orders((1, "05:00"), (2, "10:00"))
    harness.run(INCREMENTAL_READ)
    add_orders((3, "04:00"), (4, "06:00"))
    assert get_ids(harness.run(INCREMENTAL_READ)) == [3, 4]
    assert harness.run(INCREMENTAL_READ) == []
    add_orders((5, "05:00"))
    with pytest.raises(StepError, match=r"1 row.* from 2020-01-01 05:00:00.*`look_back`"):
        harness.run(INCREMENTAL_READ)


def test_changed_row_is_delivered_and_a_dropped_column_duplicates_nothing(harness, database, add_orders):
    database.sql("ALTER TABLE orders ADD COLUMN note text")
    add_orders((1, "10:00"), (1, "10:00"), (2, "10:00"), (3, None))
    harness.run(INCREMENTAL_READ)
    database.sql("UPDATE orders SET note = 'changed' WHERE id = 2")
    assert get_ids(harness.run(INCREMENTAL_READ)) == [2]
    database.sql("ALTER TABLE orders DROP COLUMN note")
    add_orders((1, "10:00"), (4, "10:00"), (5, None))
    assert get_ids(harness.run(INCREMENTAL_READ)) == [1, 4, 5]
    assert harness.run(INCREMENTAL_READ) == []


@limit_to_kinds("sqlite")
def test_rows_that_only_a_dropped_column_tells_apart_fail_the_step(harness, database, add_orders):
    database.sql("ALTER TABLE orders ADD COLUMN note text")
    add_orders((1, "10:00"))
    harness.run(INCREMENTAL_READ)
    database.sql("ALTER TABLE orders DROP COLUMN id", "INSERT INTO orders VALUES ('2020-01-01 10:00:00', 'new')")
    with pytest.raises(StepError, match="no longer has the column 'id'"):
        harness.run(INCREMENTAL_READ)


@pytest.mark.parametrize("source", [{"table": "orders"}, {"query": "SELECT * FROM orders"}], ids=["table", "query"])
def test_update_does_not_deliver_an_id_again(harness, database, source):
    database.sql("CREATE TABLE orders (id int PRIMARY KEY, total int)", "INSERT INTO orders VALUES (1, 0), (3, 0)")
    step = build_read_step(**source, watermark="id", name="orders", look_back="1 day")
    harness.run(step)
    database.sql("UPDATE orders SET total = 5 WHERE id = 1", "INSERT INTO orders VALUES (2, 0)")
    assert get_ids(harness.run(step)) == [2]


def test_volatile_columns_do_not_make_a_row_new(harness, database, add_orders):
    random_sql = "rand()" if database.kind == "mysql" else "random()"
    query = f"SELECT ${{run_id}} AS run, abs({random_sql}) sample, id, changed FROM orders WHERE id < ${{run_id}}"
    step = build_read_step(query=query, watermark="changed", name="orders")
    add_orders((1, "10:00"))
    harness.run(step, run_id=10)
    add_orders((2, "10:00"))
    assert get_ids(harness.run(step, run_id=11)) == [2]


@limit_to_kinds("sqlite")
def test_type_that_depends_on_other_rows_duplicates_nothing(harness, database):
    database.sql(
        "CREATE TABLE orders (id int, changed datetime, due date, paid boolean, total decimal)",
        "INSERT INTO orders VALUES (1, '2020-01-01T10:00', '2020-02-01', 1, 1.5)",
    )
    harness.run(INCREMENTAL_READ)
    database.sql("INSERT INTO orders VALUES (2, '2020-01-01 10:00:00+00:00', 'unknown', 7, 'unknown')")
    assert get_ids(harness.run(INCREMENTAL_READ)) == [2]


@pytest.mark.parametrize("type", ["float4", "decimal(8,2)"])
def test_fractional_watermark_delivers_each_row_once(harness, database, type, elapse_overlap):
    database.sql(f"CREATE TABLE orders (id int, changed {type})")
    for id, value in enumerate([0.1, 0.7, 0.7, 0.9, 1.1, 1.1]):
        database.sql(f"INSERT INTO orders VALUES ({id}, {value})")
        assert get_ids(harness.run(INCREMENTAL_READ)) == [id]
        elapse_overlap()


def test_date_watermark_delivers_late_rows_of_the_previous_day(harness, database):
    database.sql(
        "CREATE TABLE orders (id int, changed date)",
        "INSERT INTO orders VALUES (1, '2020-01-01'), (2, '2020-01-02'), (3, '2020-01-03')",
    )
    harness.run(INCREMENTAL_READ)
    database.sql("INSERT INTO orders VALUES (4, '2020-01-02'), (5, '2020-01-03')")
    assert get_ids(harness.run(INCREMENTAL_READ)) == [4, 5]
    assert get_position(harness)["watermark"] == "2020-01-03"


@limit_to_kinds("mysql")
@pytest.mark.parametrize("type", ["datetime NOT NULL", "timestamp NULL", "date"])
def test_zero_date_is_null(harness, database, type):
    def insert_rows(values):
        database.sql("SET sql_mode = ''", f"INSERT INTO orders VALUES {values}")

    database.sql(f"CREATE TABLE orders (id int, changed {type}, KEY (changed))")
    insert_rows("(1, '0000-00-00'), (2, '2020-01-01')")
    rows = harness.run(INCREMENTAL_READ, build_write_step("copy"))
    assert {row["id"]: row["changed"] is None for row in rows} == {1: True, 2: False}
    insert_rows("(3, '0000-00-00'), (4, '2020-01-02')")
    assert get_ids(harness.run(INCREMENTAL_READ, build_write_step("copy"))) == [3, 4]
    assert harness.run(INCREMENTAL_READ) == []


def test_position_of_the_first_release_continues(harness, database, add_orders):
    add_orders((1, "09:55"), (2, "10:00"), (3, "10:00"))
    text = "2020-01-01 10:00:00" + ("+00" if database.kind == "postgresql" else "")
    position = {"watermark": text, "columns": ["id", "changed"]}
    fingerprint = md5(f'["2","{text}"]1'.encode()).hexdigest()[:16]
    harness.state = {"watermark:orders": text, "boundary:orders": position | {"rows": fingerprint}}
    assert get_ids(harness.run(INCREMENTAL_READ)) == [3]
    assert harness.run(INCREMENTAL_READ) == []
    assert get_position(harness).items() >= {"column": "changed", "kind": "time"}.items()
    harness.state = {"watermark:orders": text, "boundary:orders": position | {"rows": None}}
    with pytest.raises(StepError, match="does not record which rows"):
        harness.run(INCREMENTAL_READ, build_write_step("copy"))
    assert get_ids(harness.run(INCREMENTAL_READ)) == [2, 3]


def test_watermark_can_be_set_manually(harness, add_orders):
    add_orders((1, "09:00"), (2, "10:00"), (3, "11:00"))
    harness.run(INCREMENTAL_READ)
    harness.state = {"watermark:orders": "2020-01-01T11:00:00+01:00"}
    assert get_ids(harness.run(INCREMENTAL_READ)) == [2, 3]
    harness.state = {"watermark:orders": None}
    assert get_ids(harness.run(INCREMENTAL_READ)) == [1, 2, 3]
    for invalid_value in ("' OR 1=1 --", "17"):
        harness.state = {"watermark:orders": invalid_value}
        with pytest.raises(StepError, match="watermark"):
            harness.run(INCREMENTAL_READ)


def test_future_timestamp_does_not_skip_later_rows(harness, database, add_orders):
    add_orders((1, "09:00"))
    database.sql("INSERT INTO orders VALUES (2, '2999-01-01')")
    assert get_ids(harness.run(INCREMENTAL_READ)) == [1, 2]
    add_orders((3, "10:00"))
    assert get_ids(harness.run(INCREMENTAL_READ)) == [3]


@pytest.mark.parametrize("server_offset", [0, -8])
def test_watermark_without_a_zone_passes_neither_utc_nor_the_servers_clock(
    harness, database, server_offset, request, monkeypatch
):
    zone = f"Etc/GMT+{-server_offset}"
    if database.kind == "postgresql":
        database.sql(f"ALTER DATABASE {database.options['database']} SET TimeZone = '{zone}'")
    elif database.kind == "mysql":
        database.sql(f"SET GLOBAL time_zone = '{server_offset:+03}:00'")
        request.addfinalizer(lambda: database.sql("SET GLOBAL time_zone = SYSTEM"))
    else:
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    local_time = datetime.now(UTC).replace(tzinfo=None, microsecond=0) + timedelta(hours=server_offset, seconds=-5)
    database.sql(
        f"CREATE TABLE orders (id int, changed {'datetime' if database.kind == 'mysql' else 'timestamp'})",
        f"INSERT INTO orders VALUES (1, '{local_time}'), (2, '{local_time + timedelta(hours=7)}')",
    )
    assert get_ids(harness.run(INCREMENTAL_READ)) == [1, 2]
    assert get_position(harness)["watermark"] == str(local_time)
    database.sql(f"INSERT INTO orders VALUES (3, '{local_time}')")
    assert get_ids(harness.run(INCREMENTAL_READ)) == [3]


@limit_to_kinds("sqlite")
def test_two_steps_cannot_share_a_watermark(harness, add_orders):
    with pytest.raises(StepError, match="Give each step a `name`"):
        harness.run(*[build_read_step(table="orders", watermark="id")] * 2)


def test_query_can_have_a_numeric_watermark(harness, add_orders):
    step = build_read_step(query="SELECT id FROM orders WHERE id < ${run_id};", watermark="id", name="new")
    add_orders((9, None), (50, None))
    assert get_ids(harness.run(step)) == [9]
    add_orders((10, None))
    assert get_ids(harness.run(step)) == [10]
    assert get_position(harness, "new")["watermark"] == "10"


@limit_to_kinds("postgresql")
def test_60000_rows_at_one_value_are_delivered_once(harness, database, add_orders):
    database.sql(
        "WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 60000) "
        "INSERT INTO orders SELECT id, '2020-01-01 09:00:00' FROM ids"
    )
    assert len(harness.run(INCREMENTAL_READ)) == 60_000
    add_orders((0, "09:00"))
    assert get_ids(harness.run(INCREMENTAL_READ)) == [0]


def test_rows_above_max_tracked_rows_are_counted_or_fail_the_step(harness, add_orders):
    step = INCREMENTAL_READ | {"max_tracked_rows": 2}
    add_orders((1, "09:00"), (2, "09:00"), (3, "09:00"))
    assert get_ids(harness.run(step)) == [1, 2, 3]
    add_orders((4, "09:01"))
    assert get_ids(harness.run(step)) == [4]
    add_orders((5, None), (6, None), (7, None))
    with pytest.raises(StepError, match="`max_tracked_rows` is 2"):
        harness.run(step)
    assert get_ids(harness.run(INCREMENTAL_READ)) == [5, 6, 7]
    add_orders((8, "09:00"))
    with pytest.raises(StepError, match=r"committed late.*`max_tracked_rows`"):
        harness.run(INCREMENTAL_READ)


@limit_to_kinds("sqlite")
def test_sqlite_timestamps_are_compared_as_instants_in_any_format(harness, database):
    database.sql("CREATE TABLE orders (id int, changed text)", "INSERT INTO orders VALUES (1, '2020-01-01T10:00:00Z')")
    harness.run(INCREMENTAL_READ)
    database.sql("INSERT INTO orders VALUES (2, '2020-01-01 10:30:00'), (3, '2020-01-01T11:00:00+02:00')")
    assert get_ids(harness.run(INCREMENTAL_READ)) == [2, 3]
    assert get_position(harness)["watermark"] == "2020-01-01 10:30:00"


def test_restarted_ids_fail_but_a_deleted_newest_row_does_not(harness, database):
    database.sql(
        "CREATE TABLE events (id int PRIMARY KEY, total int)", "INSERT INTO events VALUES (1, 1), (2, 2), (3, 3)"
    )
    step = build_read_step(table="events", watermark="id")
    harness.run(step)
    database.sql("DELETE FROM events WHERE id = 3")
    assert harness.run(step) == []
    database.sql("DELETE FROM events", "INSERT INTO events VALUES (1, 4), (2, 5)")
    with pytest.raises(StepError, match="ids seem to have restarted"):
        harness.run(step)


def test_a_query_whose_limit_hides_new_rows_fails(harness, add_orders):
    add_orders((1, "09:00"))
    step = build_read_step(name="orders", query="SELECT id FROM orders ORDER BY id LIMIT 2", watermark="id")
    assert (get_ids(harness.run(step)), harness.run(step)) == ([1], [])
    add_orders((2, "09:00"), (3, "09:00"))
    assert get_ids(harness.run(step)) == [2]
    with pytest.raises(StepError, match="Remove the LIMIT"):
        harness.run(step)
