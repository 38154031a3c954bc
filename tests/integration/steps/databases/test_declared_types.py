"""A column stores a value unchanged, or the step fails and names it."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.errors import StepError
from tests.integration.steps.databases.conftest import (
    build_read_step,
    build_script_step,
    build_write_step,
    limit_to_kinds,
    write_rows,
)

# The declared type, a DuckDB value that fits, its text in the database, and values that the database would alter.
SERVER_CASES = [
    ("decimal(40,2)", "1.500", "1.50", ["1.005", "1.005::DOUBLE", "'1.005'", "1e-7", "1e39"]),
    ("smallint", "32767.0", "32767", ["32768", "-32769", "1.5", "0.5::DOUBLE", "'1.5'", "'007'"]),
    ("float(24)", "0.5::DOUBLE", "0.5", ["123456789.012", "16777217", "0.1::DOUBLE + 0.2", "1e-60", "'0.123456789'"]),
    ("double precision", "0.25", "0.25", ["9007199254740993", "0.12345678901234567891"]),
    ("time(1)", "TIME '10:00:00.5'", "10:00:00.5", ["TIME '23:59:59.96'", "'10:00:00.25'"]),
    ("varchar(2)", "'é😀'", "é😀", ["'abc'", "'ab '", "0.125::DOUBLE"]),
    ("char(3)", "'abc'", "abc", ["'a '", "'abc '"]),
]
LATE_TIMESTAMPS = [
    "TIMESTAMP '2027-12-31 23:59:59.6'",
    "TIMESTAMPTZ '2027-12-31 23:59:59.6'",
    "'2027-12-31 23:59:59.6'",
]
CASES = {
    "postgresql": [
        *SERVER_CASES,
        ("timestamp(0)", "TIMESTAMP '2027-12-31 23:59:59'", "2027-12-31 23:59:59", LATE_TIMESTAMPS),
        ("timestamp", "TIMESTAMP_NS '2027-01-01'", "2027-01-01 00:00:00", ["TIMESTAMP_NS '2027-01-01 0:0:0.0000005'"]),
        ("timetz(0)", "'10:00:00+02'", "10:00:00+02", ["'10:00:00.6+02'"]),
        ("numeric(3,-1)", "120", "120", ["125"]),
        ("money", "1.5", "$1.50", ["1.005", "'$1,000.005'"]),
        ("name", "'a'", "a", ["repeat('n', 70)", "repeat('é', 32)"]),
        ('"char"', "'a'", "a", ["'ab'"]),
        ("interval(0)", "INTERVAL 90 SECOND", "00:01:30", ["INTERVAL 1500 MILLISECOND", "'1.5 seconds'"]),
        ("interval day", "INTERVAL 2 DAY", "2 days", ["INTERVAL 90 MINUTE"]),
        ("numeric(5,2)[]", "'{1.25,NULL}'", "{1.25,NULL}", ["'{1,1.005}'"]),
        ("price[]", "'{1.25}'", "{1.25}", ["'{1.005}'"]),
        ("date[]", "'{2027-01-01}'", "{2027-01-01}", ["""'{"2027-01-01 10:00"}'"""]),
        ("varchar(2)[]", """'{"a,",NULL}'""", '{"a,",NULL}', ["""'{"ab "}'"""]),
        ("price", "1.25", "1.25", ["1.005"]),
    ],
    "mysql": [
        *SERVER_CASES,
        ("datetime", "TIMESTAMP '2027-12-31 23:59:59'", "2027-12-31 23:59:59", LATE_TIMESTAMPS),
        ("date", "DATE '0044-03-15'", "0044-03-15", ["DATE '0044-03-15 (BC)'", "DATE 'infinity'"]),
        ("tinyint(1)", "2", "2", ["1.5", "300"]),
        ("float(7,2)", "1.25", "1.25", ["1.005"]),
        ("enum('0','1','it''s')", "1", "1", ["2", "'3'", "'1 '", "'IT''S'"]),
        ("set('2','1')", "1", "1", ["3", "'1,x'"]),
        ("year", "2027", "2027", ["27", "'0'", "2027.5"]),
        ("binary(2)", "'ab'::BLOB", "ab", ["'a'::BLOB"]),
        ("longtext", "0.1::DOUBLE + 0.2", "0.30000000000000004", []),
        ("json", """'["0.12345678901234567891"]'""", '["0.12345678901234567891"]', ["'[0.12345678901234567891]'"]),
    ],
    "sqlite": [
        ("STRING", "'A01067'", "A01067", ["'01067'", "'1.50'", "'1e5'", "' 1'", "'12345678901234567890'"]),
        ("JSON", "'[1.50]'::JSON", "[1.50]", ["'1.50'::JSON"]),
        ("INTEGER", "7.0", "7", ["7.5", "18446744073709551615", "'007'"]),
        ("BOOLEAN", "true", "1", ["1.5"]),
        ("REAL", "0.25", "0.25", ["9007199254740993", "'nan'::DOUBLE"]),
        ("NUMERIC", "9007199254740993", "9007199254740993", ["0.12345678901234567891", "'0.12345678901234567891'"]),
        ("TEXT", "0.1::DOUBLE + 0.2", "0.30000000000000004", []),
        ("", "'01067'", "01067", []),
        ("", "1.50", "1.5", []),
    ],
}


def test_a_value_is_stored_unchanged_or_rejected(harness, database):
    if database.kind == "postgresql":
        database.sql("CREATE DOMAIN amount AS numeric(6,2)", "CREATE DOMAIN price AS amount")
    text_type = "char" if database.kind == "mysql" else "text"
    ctx = harness.create_context()
    ctx.close, close_context = lambda: None, ctx.close  # one DuckDB connection serves all cases
    harness.create_context = lambda: ctx
    for index, (declared_type, valid_value, expected_text, invalid_values) in enumerate(CASES[database.kind]):
        table = f"table_{index}"
        database.sql(f"CREATE TABLE {table} (value {declared_type})")
        write_rows(harness, f"SELECT unnest([{valid_value}, NULL]) AS value", build_write_step(table))
        for value in invalid_values:
            with pytest.raises(StepError, match="The column 'value'"):
                write_rows(harness, f"SELECT {value} AS value", build_write_step(table))
                pytest.fail(f"{declared_type} accepted {value}")
        assert set(database.sql(f"SELECT CAST(value AS {text_type}) FROM {table}")) == {(expected_text,), (None,)}
    close_context()


@limit_to_kinds("postgresql")
def test_a_number_is_accepted_exactly_if_it_fits_the_precision_and_scale(harness, database):
    database.sql("CREATE TABLE orders (price numeric(5,2))")

    @settings(max_examples=15, deadline=None, derandomize=True, database=None)
    @given(st.integers(-(10**5), 10**5), st.integers(-4, 1), st.sampled_from(["DECIMAL(20,4)", "DOUBLE", "VARCHAR"]))
    def check_number(coefficient, exponent, source_type):
        number = Decimal(coefficient).scaleb(exponent)
        select, step = f"SELECT '{number:f}'::{source_type} AS price", build_write_step(mode="replace")
        if abs(number) < 1000 and number == round(number, 2):
            write_rows(harness, select, step)
            assert database.sql("SELECT price FROM orders") == [(number,)]
        else:
            with pytest.raises(StepError, match=r"cannot store|overflow"):
                write_rows(harness, select, step)

    check_number()


@limit_to_kinds("postgresql")
def test_streamed_values_are_checked_against_the_destination(harness, database):
    step = {"type": "ingest_tables", "connection": "db", "destination": "db", "tables": ["source"], "prefix": "raw_"}
    for source_type, target_type, valid_value, invalid_value in [
        ("numeric", "numeric(40,2)", "1.25", "1.005"),
        ("numeric(9,3)", "numeric(9,2)", "1.25", "1.005"),
        ("float8", "real", "0.5", "123456789.012"),
        ("bigint", "float8", "7", "9007199254740993"),
        ("timestamp", "timestamp(0)", "2027-12-31 23:59:59", "2027-12-31 23:59:59.6"),
        ("text", "name", "a", "n" * 70),
        ("text", "varchar(2)", "ab", "ab "),
        ("interval", "interval(0)", "-1 days +00:00:01", "-1 days +00:00:01.5"),
        ("numeric[]", "numeric(5,2)[]", "{1.25}", "{1.005}"),
    ]:
        database.sql(
            "DROP TABLE IF EXISTS source, raw_source",
            f"CREATE TABLE source AS SELECT '{valid_value}'::{source_type} AS value",
            f"CREATE TABLE raw_source (value {target_type})",
        )
        harness.run(step)
        database.sql(f"INSERT INTO source VALUES ('{invalid_value}')")
        with pytest.raises(StepError, match="cannot store the value"):
            harness.run(step)
        assert database.sql("SELECT value::text FROM raw_source") == [(valid_value,)]


@limit_to_kinds("postgresql")
def test_a_nul_character_is_rejected_with_a_remedy_that_works(harness, database):
    select = "SELECT 'a' || chr(0) || 'b' AS note"
    for nul_select in (select, "SELECT ['a' || chr(0)] AS note"):
        with pytest.raises(StepError, match=r"'note' has a NUL character.*clean_text"):
            write_rows(harness, nul_select, build_write_step())
    write_rows(harness, select, {"type": "clean_text", "regex": True, "replace": {r"\x00": ""}}, build_write_step())
    assert database.sql("SELECT * FROM orders") == [("ab",)]


@limit_to_kinds("postgresql")
def test_dates_before_christ_keep_their_era(harness, database):
    database.sql(
        "CREATE TABLE a (day date, local timestamp, instant timestamptz)",
        "INSERT INTO a VALUES ('0044-03-15 BC', '0044-03-15 12:00:00.5 BC', '0044-03-15 12:00+00 BC')",
    )
    harness.run(build_read_step(table="a"), build_write_step("b"), build_read_step(query="SELECT 1"))
    assert database.sql("SELECT b::text FROM b") == database.sql("SELECT a::text FROM a")


@limit_to_kinds("mysql")
def test_mysql_results_are_neither_rounded_nor_cut(harness, database):
    database.sql(
        "CREATE TABLE a (ratio float, note text)",
        "INSERT INTO a VALUES (0.1, repeat('a', 900)), (1234567, repeat('b', 900))",
    )
    assert harness.run(build_read_step(query="SELECT ratio FROM a ORDER BY ratio DESC -- largest first")) == [
        {"ratio": 1234567},
        {"ratio": 0.1},
    ]
    [row] = harness.run(build_read_step(query="SELECT group_concat(note) AS notes FROM a"))
    assert len(row["notes"]) == 1801
    assert len(harness.run(build_read_step(query="SHOW TABLES"))) == 1
    with pytest.raises(StepError, match="max_allowed_packet"):
        harness.run(build_read_step(query="SELECT repeat(note, 1000000) AS notes FROM a"))


def test_an_upsert_never_overwrites_a_key_that_only_the_collation_makes_equal(harness, database):
    for code in ("A1", "A1 ", "a1"):
        write_rows(harness, f"SELECT '{code}' AS code, 1 AS n", build_write_step(mode="upsert", key="code"))
    assert database.sql("SELECT count(*) FROM orders") == [(3,)]
    if database.kind == "postgresql":
        database.sql("CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    collation = "utf8mb4_general_ci" if database.kind == "mysql" else "nocase"
    database.sql(f"CREATE TABLE codes (code varchar(9) COLLATE {collation} PRIMARY KEY, n int)")
    for number in (1, 2):
        write_rows(harness, f"SELECT 'A1' AS code, {number} AS n", build_write_step("codes", mode="upsert"))
    with pytest.raises(StepError, match="'a1' would overwrite the row of 'A1'"):
        write_rows(harness, "SELECT 'a1' AS code, 3 AS n", build_write_step("codes", mode="upsert"))
    assert database.sql("SELECT * FROM codes") == [("A1", 2)]


@limit_to_kinds("sqlite")
def test_a_long_integer_beside_a_float_in_sqlite_is_not_rounded(harness, database):
    database.sql("CREATE TABLE a (n)", "INSERT INTO a VALUES (9007199254740993), (0.5)")
    assert harness.run(build_read_step(table="a")) == [{"n": 9007199254740993}, {"n": Decimal("0.5")}]


@limit_to_kinds("sqlite")
def test_a_misspelt_quoted_name_in_sqlite_is_an_error(harness, database):
    database.sql('CREATE TABLE a ("x ""`y" text)', "INSERT INTO a VALUES ('\"b\"')")
    query = """SELECT max("x ""`y") FROM "a" WHERE "x ""`y" = '"b"' AND ${run_id} /* "no" */"""
    assert harness.run(build_read_step(query=query)) == [{'max("x ""`y")': '"b"'}]
    for step in (build_read_step(query='SELECT "nmae" FROM a'), build_script_step('DELETE FROM a WHERE "nmae" <> 1')):
        with pytest.raises(StepError, match="no such column: nmae"):
            harness.run(step)


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("policy", ["IGNORE", "REPLACE"])
@pytest.mark.parametrize("options", [{}, {"mode": "upsert", "key": "code"}])
def test_a_conflict_clause_drops_no_row(harness, database, policy, options):
    database.sql(f"CREATE TABLE orders (id int UNIQUE ON CONFLICT {policy}, code text)")
    with pytest.raises(StepError, match="UNIQUE"):
        write_rows(harness, "FROM (VALUES (1, 'a'), (1, 'b')) t(id, code)", build_write_step(**options))
