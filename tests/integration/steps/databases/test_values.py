from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from pipelines.engine.sql_text import quote_text
from pipelines.errors import StepError
from tests.integration.steps.databases.conftest import build_read_step, build_write_step, limit_to_kinds, write_rows

TEXTS = [
    "",
    " ",
    "\\N",
    "\\.",
    "NULL",
    'a,"b"\r\nc\\',
    "007",
    "a\tb\\t",
    "\\'), (1); --",
    "ü😀",
    "\ufeffx",
    "%s :p0 ?",
    "'); DROP TABLE orders; --",
]


def test_decimals_zones_and_nulls_survive_a_round_trip(harness):
    write_rows(
        harness,
        r"""SELECT * FROM (VALUES (1, 9007199254740993, 12.50::DECIMAL(10,2), 12345678901234567890.123456789,
        0.1::DOUBLE + 0.2::DOUBLE, true, DATE '1899-12-31', TIME '23:59:59.000001',
        TIMESTAMP '2027-03-28 02:30:00.123456',
        TIMESTAMPTZ '2050-06-01 12:00:00.5+05:30', '\x00\xFF'::BLOB, '{"a": [1]}'::JSON),
        (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL))
        t(id, big, price, long, ratio, paid, day, clock, local, instant, bytes, extra)""",
        build_write_step(),
    )
    first_row, null_row = harness.run(build_read_step(table="orders"))
    assert first_row == {
        "id": 1,
        "big": 9007199254740993,
        "price": Decimal("12.50"),
        "long": Decimal("12345678901234567890.123456789"),
        "ratio": 0.1 + 0.2,
        "paid": True,
        "day": date(1899, 12, 31),
        "clock": time(23, 59, 59, 1),
        "local": datetime.fromisoformat("2027-03-28 02:30:00.123456"),
        "instant": datetime(2050, 6, 1, 6, 30, 0, 500000, tzinfo=UTC),
        "bytes": b"\x00\xff",
        "extra": '{"a": [1]}',
    }
    assert first_row["paid"] is True
    assert isinstance(first_row["price"], Decimal)
    assert null_row == dict.fromkeys(first_row) | {"id": 2}
    assert harness.run(build_read_step(query="SELECT id, big, price, ratio, day, bytes FROM orders ORDER BY id")) == [
        {name: row[name] for name in ("id", "big", "price", "ratio", "day", "bytes")} for row in (first_row, null_row)
    ]


def test_special_characters_are_escaped_in_values_and_names(harness, database):
    values = [*TEXTS, None, "x" * 3_000_000]
    literals = ", ".join("NULL" if text is None else quote_text(text) for text in values)
    table = 'a"b`c %s; --'
    write_rows(harness, f'SELECT unnest([{literals}]) AS "100% ""sure`:x"', build_write_step(table))
    assert harness.run(build_read_step(table=table)) == [{'100% "sure`:x': text} for text in values]


def test_placeholders_are_bound_values(harness, database):
    database.sql(
        "CREATE TABLE orders (name text, day date)", "INSERT INTO orders VALUES ('a', '2027-03-15'), ('b', NULL)"
    )
    query = "SELECT ${params.text} AS text FROM orders WHERE day = ${date} AND name LIKE 'a%'; -- today's"
    for text in TEXTS:
        assert harness.run(build_read_step(query=query), params={"text": text}) == [{"text": text}]


def test_a_bound_time_keeps_its_instant(harness):
    write_rows(harness, "SELECT TIMESTAMPTZ '2027-03-15 06:00:00+00' AS seen", build_write_step())
    slot = datetime.fromisoformat("2027-03-15T07:00:00+01:00")
    query = "SELECT count(*) AS n FROM orders WHERE seen >= ${scheduled_for} AND seen < ${scheduled_for | +1 second}"
    assert harness.run(build_read_step(query=query), scheduled_for=slot) == [{"n": 1}]


def test_invalid_options_fail_with_their_cause(harness, database):
    database.sql("CREATE TABLE orders (id int)")
    assert harness.run(build_read_step(table="ORDERS")) == []
    for options, message in [
        ({"table": "order"}, "no table 'order'.*orders"),
        ({"table": "nowhere.orders"}, "no schema 'nowhere'"),
        ({"query": "SELECT nope FROM orders"}, "nope"),
        ({"query": "SELECT id, id FROM orders"}, "2 columns named 'id'"),
        ({"query": "SELECT 1; SELECT 2"}, "one statement"),
    ]:
        with pytest.raises(StepError, match=message):
            harness.run(build_read_step(**options))


def test_the_catalog_lists_schemas_tables_and_columns(database):
    database.sql("CREATE TABLE orders (id int, note text)", "CREATE VIEW recent AS SELECT id FROM orders")
    schema = {"postgresql": "public", "sqlite": "main"}.get(database.kind) or database.options["database"]
    assert schema in database.connection.list_schemas()
    assert database.connection.list_tables(schema) == ["orders", "recent"]
    assert list(database.connection.get_column_types(schema, "orders")) == ["id", "note"]
    assert "responded" in database.connection.test()


@limit_to_kinds("postgresql")
def test_types_unsupported_by_duckdb_round_trip_unchanged(harness, database):
    database.sql(
        "CREATE TYPE mood AS ENUM ('good')",
        "CREATE DOMAIN price AS numeric(6,2)",
        "CREATE TABLE a (m mood, tags text[], span int4range, p price, u uuid, i interval, n numeric, d date)",
        """INSERT INTO a VALUES ('good', '{"x,y",NULL}', '[1,5)', 1.5, gen_random_uuid(), '-1 mon 2 days -03:00:00.5',
           1e50, '0001-03-15'), (NULL, '{}', NULL, NULL, NULL, '1 year', 0.001, 'infinity')""",
        "CREATE TABLE b (LIKE a)",
    )
    rows = harness.run(
        build_read_step(table="a"),
        build_write_step("b"),
        build_read_step(query="SELECT p, n, '90 min'::interval AS i FROM a"),
    )
    assert database.sql("SELECT b::text FROM b") == database.sql("SELECT a::text FROM a")
    assert (rows[0]["p"], rows[0]["n"]) == (Decimal("1.50"), "1" + "0" * 50)
    assert timedelta(microseconds=rows[0]["i"].nanoseconds / 1000) == timedelta(minutes=90)


@limit_to_kinds("postgresql")
def test_a_query_that_fails_mid_stream_returns_no_rows(harness):
    with pytest.raises(StepError, match="division by zero"):
        harness.run(build_read_step(query="SELECT 1 / (50000 - n) FROM generate_series(1, 60000) n"))


@limit_to_kinds("mysql")
def test_values_that_only_mysql_allows_stay_text(harness, database):
    database.sql(
        "SET sql_mode = ''",
        "CREATE TABLE a (day date, span time, flag tinyint(1), big bigint unsigned, size enum('s'))",
        "INSERT INTO a VALUES ('0000-00-00', '100:00:00', 2, 18446744073709551615, 's')",
    )
    expected = [{"day": "0000-00-00", "span": "100:00:00", "flag": 2, "big": 2**64 - 1, "size": "s"}]
    assert harness.run(build_read_step(table="a")) == harness.run(build_read_step(query="SELECT * FROM a")) == expected


@limit_to_kinds("sqlite")
def test_a_sqlite_value_that_violates_its_declared_type_is_not_altered(harness, database):
    database.sql(
        "CREATE TABLE a (n INTEGER, m INTEGER, day DATE, at DATETIME, price DECIMAL(5,2), free)",
        "INSERT INTO a VALUES (1.5, 'n/a', '2027-01-01 10:00', '2027-01-01T10:00:00+02:00', 1e-7, 3)",
    )
    assert harness.run(build_read_step(table="a")) == [
        {
            "n": Decimal("1.5"),
            "m": "n/a",
            "day": datetime.fromisoformat("2027-01-01 10:00"),
            "at": datetime(2027, 1, 1, 8, tzinfo=UTC),
            "price": Decimal("0.0000001"),
            "free": 3,
        }
    ]


@limit_to_kinds("sqlite")
def test_values_that_sqlite_would_alter_are_rejected(harness, database):
    database.sql("CREATE TABLE orders (price DECIMAL(30,10), ratio REAL)")
    write_rows(harness, "SELECT 1.5::DECIMAL(30,10) AS price, 1.5::DOUBLE AS ratio", build_write_step())
    with pytest.raises(StepError, match="more than 15 digits"):
        write_rows(harness, "SELECT 1234567890.1234567891 AS price, 1.5::DOUBLE AS ratio", build_write_step())
    with pytest.raises(StepError, match="NaN"):
        write_rows(harness, "SELECT 1.5 AS price, 'nan'::DOUBLE AS ratio", build_write_step())


def test_multiple_batches_are_complete_and_ordered(harness):
    select = "SELECT n, repeat('é', n % 400) AS text, nullif(n % 3, 0) / 7 AS ratio FROM range(9000) t(n)"
    write_rows(harness, select, build_write_step())
    assert harness.run(build_read_step(table="orders")) == [
        {"n": n, "text": "é" * (n % 400), "ratio": n % 3 / 7 or None} for n in range(9000)
    ]


def test_floats_keep_every_digit(harness):
    values = [-1.5, 0.1 + 0.2, 5e-300, 1e16, 123456789012345.6, 1.7976931348623157e308]
    write_rows(harness, f"SELECT unnest({list(map(repr, values))})::DOUBLE AS ratio", build_write_step())
    assert [row["ratio"] for row in harness.run(build_read_step(table="orders"))] == values


@limit_to_kinds("mysql")
def test_non_finite_floats_are_rejected_for_mysql(harness):
    with pytest.raises(StepError, match=r"'inf' .* no NaN or infinity"):
        write_rows(harness, "SELECT 'inf'::DOUBLE AS inf", build_write_step())


@limit_to_kinds("mysql")
@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES", "ANSI"])
def test_text_is_escaped_in_every_sql_mode(harness, database, mode):
    values = [*TEXTS, "a\0b\x1a"]
    literals = ", ".join(f"decode(unhex('{text.encode().hex()}'))" for text in values)
    database.sql(f"SET GLOBAL sql_mode = '{mode}'")
    try:
        write_rows(harness, f"SELECT unnest([{literals}]) AS text", build_write_step())
        assert harness.run(build_read_step(table="orders")) == [{"text": text} for text in values]
    finally:
        database.sql("SET GLOBAL sql_mode = DEFAULT")


@limit_to_kinds("sqlite")
def test_sqlite_has_regexp_and_floor(harness, database):
    database.sql("CREATE TABLE orders (id int)")
    query = "SELECT 'order 7' REGEXP '[0-9]$' AS numbered, floor(1.5) AS whole"
    assert harness.run(build_read_step(query=query)) == [{"numbered": 1, "whole": 1}]
