"""Reads MySQL results without the rounding and truncation that its text protocol and functions allow."""

import pymysql

from pipelines.connectors.databases.base import BoundQuery
from pipelines.connectors.databases.columns import DatabaseColumn
from pipelines.connectors.databases.context import TransferContext
from pipelines.connectors.databases.dbapi import DbapiSession, fetch_column_batches, spool_text_batches
from pipelines.connectors.databases.mysql_types import convert_to_text, is_single_precision, list_result_columns
from pipelines.connectors.databases.statements import has_unlimited_order

MAX_ROW_COUNT = 2**64 - 1
# Warnings: a GROUP_CONCAT was cut, or a result exceeded `max_allowed_packet` and became null.
_READ_LOSS_CODES = frozenset({1260, 1301})
# Warnings and notes: a value was out of range, truncated, or invalid for its column.
WRITE_LOSS_CODES = frozenset({1264, 1265, 1292, 1366})


def describe_query(session: DbapiSession, query: BoundQuery) -> list[DatabaseColumn]:
    return list_result_columns(session.execute_cursor(f"SELECT * FROM (\n{query.sql}\n) AS source LIMIT 0"))


def read_query(session: DbapiSession, ctx: TransferContext, query: BoundQuery, into: str) -> None:
    from pipelines.connectors.databases.type_conversion import build_text_column_names, create_typed_table

    cursor, columns = session.connection.cursor(pymysql.cursors.SSCursor), query.columns
    try:
        if not columns:
            # Only a query with a FLOAT column runs twice. `describe_query` could run any single-row query twice.
            cursor.execute(query.sql)
            columns = list_result_columns(cursor)
            build_text_column_names(columns)  # rejects duplicate names
        if any(map(is_single_precision, columns)):
            cursor.close()
            cursor = session.connection.cursor(pymysql.cursors.SSCursor)
            cursor.execute(_select_floats_as_doubles(session, query.sql, columns))
        elif query.columns:
            cursor.execute(query.sql)
        batches = (list(map(convert_to_text, batch, columns)) for batch in fetch_column_batches(cursor))
        with spool_text_batches(ctx, columns, batches) as source:
            reject_altered_values(session, _READ_LOSS_CODES)
            create_typed_table(ctx, source, columns, into)
    finally:
        # Otherwise PyMySQL drains all remaining rows after a failure.
        if cursor._result:
            cursor._result.unbuffered_active = False


def reject_altered_values(session: DbapiSession, codes: frozenset[int]) -> None:
    """Raise if the last statement has a warning with one of `codes`."""
    if session.connection._result.warning_count:
        for _, code, message in session.fetch_rows("SHOW WARNINGS"):
            if int(code) in codes:
                raise session.database.create_error(f"MySQL would alter a value: {message}")


def _select_floats_as_doubles(session: DbapiSession, sql: str, columns: list[DatabaseColumn]) -> str:
    """MySQL sends a FLOAT with 6 significant digits, and a DOUBLE with all."""
    names = [session.quote_name(column.name) for column in columns]
    select_list = ", ".join(
        f"{name} + 0e0 AS {name}" if is_single_precision(column) else name
        for name, column in zip(names, columns, strict=True)
    )
    # MariaDB ignores the order of a subquery that has no limit.
    limit = f"LIMIT {MAX_ROW_COUNT}" if has_unlimited_order(sql, "mysql") else ""
    return f"SELECT {select_list} FROM (\n{sql}\n{limit}) AS source"
