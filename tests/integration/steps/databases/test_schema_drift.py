from contextlib import closing
from datetime import date, datetime
from decimal import Decimal

import pytest

from pipelines.errors import StepError
from tests.integration.steps.databases.conftest import build_read_step, build_write_step, limit_to_kinds, write_rows


def read_orders(harness):
    return [tuple(row.values()) for row in harness.run(build_read_step(query="SELECT * FROM orders ORDER BY id"))]


def test_columns_of_a_created_table_are_widened(harness, database):
    names = "t(id, score, count, price, ratio, seen, long)"
    step = build_write_step(mode="upsert", key="id")
    write_rows(harness, f"FROM (VALUES (1, 5, 1::SMALLINT, 1.5, 2, DATE '2027-01-04', 0.0000001)) {names}", step)
    database.sql("CREATE UNIQUE INDEX by_score ON orders (score)")
    values = "2.5, 3.7, 5000000000, 100.125, 1e-40, TIMESTAMP '2027-01-05 10:00:00', 0.12345678901234567891"
    write_rows(harness, f"FROM (VALUES ({values})) {names}", step)
    assert read_orders(harness) == [
        (1, 5, 1, Decimal("1.5"), 2, datetime.fromisoformat("2027-01-04"), Decimal("0.0000001")),
        (
            *(Decimal("2.5"), Decimal("3.7"), 5_000_000_000, Decimal("100.125"), 1e-40),
            *(datetime.fromisoformat("2027-01-05 10:00"), Decimal("0.12345678901234567891")),
        ),
    ]
    with pytest.raises(StepError, match=r"(?i)unique|duplicate"):
        write_rows(harness, "SELECT 3 AS id, 5 AS score", build_write_step(allow_missing_columns=True))


@limit_to_kinds("mysql")
def test_a_text_key_is_widened(harness):
    for length in (1, 300):
        write_rows(harness, f"SELECT repeat('é', {length}) AS id", build_write_step(mode="upsert", key="id"))
    assert read_orders(harness) == [("é",), ("é" * 300,)]


def test_a_column_is_not_widened_to_text_or_at_the_cost_of_its_values(harness):
    write_rows(harness, "SELECT 9007199254740993 AS id", build_write_step())
    for value in ("'n/a'", "0.5::DOUBLE"):
        with pytest.raises(StepError, match="The column 'id'"):
            write_rows(harness, f"SELECT {value} AS id", build_write_step())
    assert read_orders(harness) == [(9007199254740993,)]


def test_an_all_null_column_gets_its_type_from_its_first_value(harness, database):
    write_rows(harness, "SELECT 1 AS id, NULL::VARCHAR AS refund, NULL::VARCHAR AS code", build_write_step())
    nulls = "NULL::VARCHAR AS refund, NULL::VARCHAR AS code, NULL::VARCHAR AS day, NULL::INTEGER AS note"
    write_rows(harness, f"SELECT 2 AS id, {nulls}", build_write_step())
    values = "9.50 AS refund, '007' AS code, DATE '2027-01-05' AS day, 'a' AS note"
    write_rows(harness, f"SELECT 3 AS id, {values}", build_write_step())
    assert read_orders(harness)[1:] == [(2, None, None, None, None), (3, Decimal("9.5"), "007", date(2027, 1, 5), "a")]
    # The type is final, even if the table is emptied.
    database.sql("DELETE FROM orders")
    write_rows(harness, "SELECT 4 AS id, 8 AS code", build_write_step(allow_missing_columns=True))
    assert read_orders(harness) == [(4, None, "8", None, None)]


def test_the_types_of_another_table_never_change(harness, database):
    database.sql("CREATE TABLE orders (id integer, refund text)", "INSERT INTO orders VALUES (1, NULL)")
    column_types = database.connection.get_column_types(None, "orders")
    with pytest.raises(StepError, match=r"cannot store the value 3\.7"):
        write_rows(harness, "SELECT 3.7 AS id, 9.5 AS refund", build_write_step())
    write_rows(harness, "SELECT 2 AS id, 9.5 AS refund", build_write_step())
    assert database.connection.get_column_types(None, "orders") == column_types


@limit_to_kinds("postgresql", "mysql")
def test_widening_keeps_a_default_and_not_null(harness, database):
    write_rows(harness, "SELECT 1 AS id, 5 AS score", build_write_step())
    changes = {
        "postgresql": "ALTER score SET NOT NULL, ALTER score SET DEFAULT 7",
        "mysql": "MODIFY score bigint NOT NULL DEFAULT 7",
    }
    database.sql(f"ALTER TABLE orders {changes[database.kind]}")
    write_rows(harness, "SELECT 2 AS id, 3.7 AS score", build_write_step())
    write_rows(harness, "SELECT 3 AS id", build_write_step())
    assert read_orders(harness) == [(1, 5), (2, Decimal("3.7")), (3, 7)]
    with pytest.raises(StepError, match="null"):
        write_rows(harness, "SELECT 4 AS id, NULL::INTEGER AS score", build_write_step())


@limit_to_kinds("postgresql")
def test_a_read_that_began_before_a_widening_never_returns_an_empty_table(harness, database):
    write_rows(harness, "SELECT 1 AS id", build_write_step())
    ctx = harness.create_context()
    with closing(ctx), database.connection.open() as session:
        query = session.build_table_query(session.require_table(None, "orders"))
        write_rows(harness, "SELECT 2.5 AS id", build_write_step())
        with pytest.raises(StepError, match="orders was truncated or rewritten"):
            session.read_query(ctx, query, "result")
