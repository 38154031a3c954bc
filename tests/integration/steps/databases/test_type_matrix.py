"""Every supported type, with its boundary values, from each database into each other."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from tests.integration.steps.databases.conftest import KINDS, build_read_step, build_write_step, write_rows
from tests.support.step_harness import StepHarness

BYTES = [b"", b"\x00\xff\\x'"]
TEXTS = ["", "007", " a ", "ü😀\\'\"\n", "1e5"]
DOUBLES = [5e-324, -1.7976931348623157e308, 0.1 + 0.2, 1e16, 0.0]
FLOATS = [1234567.0, 0.1, -3.4e38, 16777216.0, 1.1754944e-38]
DATES = [date.min, date.max, date(1582, 10, 10)]
TIMES = [time.min, time.max]
TIMESTAMPS = [datetime.combine(day, clock) for day, clock in zip(DATES, TIMES, strict=False)]
INSTANTS = [datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), datetime(2038, 1, 19, 3, 14, 7, 999999, tzinfo=UTC)]
DOCUMENTS = ['{"a": [1, 0.1, "é", null, 9223372036854775807]}', '"1.50"', "12"]
LONG_DECIMALS = [Decimal("-" + "9" * 28 + "." + "9" * 10), Decimal("0.0000000001")]


def list_integer_bounds(bit_count, is_unsigned=False):
    return [0, 2**bit_count - 1] if is_unsigned else [-(2 ** (bit_count - 1)), 2 ** (bit_count - 1) - 1]


SHARED_TYPES = {
    "boolean": [True, False],
    "smallint": list_integer_bounds(16),
    "integer": list_integer_bounds(32),
    "bigint": list_integer_bounds(64),
    "decimal(15,2)": [Decimal("-9999999999999.99"), Decimal("0.01"), Decimal("0.00")],
    "double precision": DOUBLES,
    "date": DATES,
    "text": TEXTS,
    "varchar(9)": TEXTS,
}
SERVER_TYPES = {
    "decimal(38,10)": LONG_DECIMALS,
    "decimal(65,30)": ["9" * 35 + "." + "9" * 30],
    "time(6)": TIMES,
    "char(2)": ["ab"],
}
TYPES = {
    "postgresql": SHARED_TYPES
    | SERVER_TYPES
    | {
        "numeric": LONG_DECIMALS,
        "real": FLOATS,
        "timestamp": TIMESTAMPS,
        "timestamptz": INSTANTS,
        "bytea": BYTES,
        "json": DOCUMENTS,
        "jsonb": DOCUMENTS,
        "uuid": [UUID(int=0), UUID(int=2**128 - 1)],
        "interval": ["1 day", "-838:59:59.000001"],
        "money": ["-$92,233,720,368,547,758.08"],
        "name": ["n" * 63],
        "timetz": ["23:59:59.999999+14"],
        "inet": ["10.0.0.0/8"],
        "bit(3)": ["001"],
        "int4range": ["[1,5)"],
        "text[]": ['{"x,y",NULL}'],
    },
    "mysql": SHARED_TYPES
    | SERVER_TYPES
    | {
        "tinyint": list_integer_bounds(8),
        "mediumint": list_integer_bounds(24),
        "int unsigned": list_integer_bounds(32, is_unsigned=True),
        "bigint unsigned": list_integer_bounds(64, is_unsigned=True),
        "float": FLOATS,
        "year": [1901, 2155],
        "datetime(6)": TIMESTAMPS,
        "timestamp(6)": INSTANTS,
        "blob": BYTES,
        "binary(2)": [b"a\x00"],
        "bit(8)": [b"\x00", b"\xff"],
        "json": DOCUMENTS,
        "enum('0','1')": ["0", "1"],
        "set('a','b')": ["", "a,b"],
    },
    "sqlite": SHARED_TYPES
    | {
        "DECIMAL_TEXT": LONG_DECIMALS,
        "TIME": TIMES,
        "TIMESTAMP": TIMESTAMPS,
        "TIMESTAMPTZ": INSTANTS,
        "BLOB": BYTES,
        "JSON_TEXT": DOCUMENTS,
        "": [2**53 + 1, 0],
    },
}
ROW_COUNT = 6  # each column has a null


def build_parameter(value, kind):
    if isinstance(value, datetime) and kind == "mysql":
        value = value.replace(tzinfo=None)
    return (
        f"{value:f}" if isinstance(value, Decimal) else str(value) if isinstance(value, date | time | UUID) else value
    )


def create_source_table(database):
    """Insert the values through the driver alone, and return them by column name."""
    types = TYPES[database.kind]
    columns = {f"c{index}": (values + [None] * ROW_COUNT)[:ROW_COUNT] for index, values in enumerate(types.values())}
    database.sql(f"CREATE TABLE source (id int, {', '.join(map(' '.join, zip(columns, types, strict=True)))})")
    markers = ", ".join(["?" if database.kind == "sqlite" else "%s"] * (len(columns) + 1))
    connection = database.connect()
    cursor = connection.cursor()
    if database.kind == "mysql":
        cursor.execute("SET time_zone = '+00:00'")
    for row in zip(range(ROW_COUNT), *columns.values(), strict=True):
        cursor.execute(
            f"INSERT INTO source VALUES ({markers})", [build_parameter(value, database.kind) for value in row]
        )
    connection.close()
    return columns


def normalize_value(value, declared_type):
    if value is None:
        return None
    if "json" in declared_type.lower():
        return json.loads(value)
    if isinstance(value, float) and declared_type in ("real", "float"):
        return f"{value:.6e}" if abs(value) < 1 or abs(value) > 1e8 else value  # single precision has 7 digits
    return str(value) if isinstance(value, UUID) else value


@pytest.mark.parametrize("source_kind", KINDS)
def test_every_type_round_trips_between_all_databases(source_kind, create_database, tmp_path):
    source = create_database(source_kind)
    columns = create_source_table(source)
    for target_kind in KINDS:
        # Within one kind, the destination also has a table with the source's own declarations.
        target = source if target_kind == source_kind else create_database(target_kind)
        harness = StepHarness(tmp_path, db=source.connection, target=target.connection)
        ingest_step = {"type": "ingest_tables", "connection": "db", "destination": "target", "tables": ["source"]}
        tables = ["written", "upserted", "ingested_source"]
        steps = [
            build_read_step(query="SELECT * FROM source"),
            build_write_step("written", connection="target", mode="replace"),
            build_write_step("upserted", connection="target", mode="upsert", key="id"),
        ]
        if target is source:
            tables.append("source")
            steps.append(build_write_step("source", mode="replace"))
        for _ in ("new tables", "existing tables"):
            harness.run(ingest_step | {"prefix": "ingested_"}, *steps)
        for table in tables:
            read_step = build_read_step(connection="target", table=table)
            intervals = [name for name, type in zip(columns, TYPES[source_kind], strict=True) if type == "interval"]
            as_text = [{"type": "cast", "columns": {name: "text"}} for name in intervals]
            rows = sorted(harness.run(read_step, *as_text), key=lambda row: row["id"])
            for (name, expected_values), declared_type in zip(columns.items(), TYPES[source_kind], strict=True):
                assert [normalize_value(row[name], declared_type) for row in rows] == [
                    normalize_value(value, declared_type) for value in expected_values
                ], (declared_type, target_kind, table)


def test_types_that_only_pipelines_have_round_trip(harness):
    cases = [
        ("(-128)::TINYINT", -128),
        ("255::UTINYINT", 255),
        ("65535::USMALLINT", 2**16 - 1),
        ("4294967295::UINTEGER", 2**32 - 1),
        (f"{1 - 10**38}::HUGEINT", 1 - 10**38),
        (f"{10**38 - 1}::UHUGEINT", 10**38 - 1),
        ("0.999::DECIMAL(3,3)", Decimal("0.999")),
        ("TIMESTAMP_S '9999-12-31 23:59:59'", datetime.fromisoformat("9999-12-31 23:59:59")),
        ("TIMESTAMP_MS '9999-12-31 23:59:59.999'", datetime.fromisoformat("9999-12-31 23:59:59.999")),
        ("TIMESTAMP_NS '2027-01-01 00:00:00.000001'", datetime.fromisoformat("2027-01-01 00:00:00.000001")),
        ("TIMETZ '23:59:59.5+02'", "23:59:59.5+02"),
        ("'007'::ENUM('007')", "007"),
        ("[1]", "[1]"),
        ("NULL", None),
    ]
    select_list = ", ".join(f"{value} AS c{index}" for index, (value, _) in enumerate(cases))
    write_rows(harness, f"SELECT {select_list}", build_write_step(), build_write_step(mode="replace"))
    [row] = harness.run(build_read_step(table="orders"))
    assert list(row.values()) == [expected_value for _, expected_value in cases]
