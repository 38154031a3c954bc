"""SQLite. It runs in the worker process, so it is restricted to the connection's file."""

import math
import re
import sqlite3
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from pipelines.connectors.databases import sqlite_checks, sqlite_schema
from pipelines.connectors.databases.base import MANAGED_TABLE_COMMENT, BoundQuery, TableName, WatermarkValue
from pipelines.connectors.databases.columns import TIMESTAMPTZ, DatabaseColumn
from pipelines.connectors.databases.connections import Sqlite
from pipelines.connectors.databases.context import TransferContext
from pipelines.connectors.databases.dbapi import DbapiSession, fetch_column_batches, spool_text_batches
from pipelines.connectors.databases.sqlite_types import (
    adapt_value,
    convert_to_text,
    format_decimal,
    get_affinity,
    get_ddl_type,
    infer_column_type,
    parse_column,
)
from pipelines.connectors.databases.statements import is_drop_table, quote_identifiers_strictly
from pipelines.connectors.databases.transfer import fetch_value_batches
from pipelines.connectors.databases.value_checks import EXACT_DIGITS, ValueCheck
from pipelines.durations import format_duration
from pipelines.engine.sql_text import quote_name
from pipelines.errors import StepError

MAX_BOUND_VALUES = 999  # the lowest SQLITE_MAX_VARIABLE_NUMBER of any SQLite version

# Other pragmas could relocate temporary files or change process-wide state.
_ALLOWED_PRAGMAS = re.compile(
    r"table_x?info|table_list|index_(x?info|list)|foreign_key\w*|defer_foreign_keys|database_list|read_uncommitted"
    r"|user_version|(integrity|quick)_check|optimize|data_version|page_size"
)


class SqliteSession(DbapiSession):
    max_name_bytes = 1000
    staging_table = "temp.pipebeat_stage"
    driver_errors = (sqlite3.Error, OverflowError)

    @staticmethod
    def connect(database: Sqlite, write: bool) -> sqlite3.Connection:
        if not write and not Path(database.path).exists():
            raise StepError(f"The SQLite file {database.path} does not exist.")
        connection = sqlite3.connect(
            f"{Path(database.path).as_uri()}?mode={'rwc' if write else 'ro'}",
            uri=True,
            timeout=database.timeout.total_seconds(),
            isolation_level=None,
        )
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_authorizer(_authorize_action)
        # SQLite has no built-in REGEXP implementation, and some builds lack floor().
        connection.create_function("regexp", 2, _match_regexp, deterministic=True)
        connection.create_function("floor", 1, math.floor, deterministic=True)
        connection.create_function("pipebeat_decimal_text", 1, format_decimal, deterministic=True)
        # Lets Python handle a signal, such as a cancellation, in the middle of a long statement.
        connection.set_progress_handler(lambda: 0, 1_000_000)
        return connection

    @staticmethod
    def translate_error(database: Sqlite, error: Exception) -> StepError:
        if re.search("not authorized|authorization denied|cannot VACUUM", str(error)):
            return StepError(
                "SQLite rejected the statement. A connection is limited to one file, in one transaction, "
                "so ATTACH, VACUUM, extensions and most PRAGMAs are not allowed."
            )
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            timeout = format_duration(database.timeout)
            return StepError(
                f"SQLite: the database is locked, and stayed so for the connection's `timeout` of {timeout}."
            )
        return database.create_error(f"SQLite: {error}")

    def begin(self, write: bool) -> None:
        self.execute("PRAGMA foreign_keys = ON")
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        if write:
            # Checked at the commit, so that a replace may delete the referenced rows that it inserts again.
            self.execute("PRAGMA defer_foreign_keys = ON")

    def bind_placeholders(self, ctx: TransferContext, sql: str) -> BoundQuery:
        parameterized_sql, values = ctx.bind(sql, ":pipebeat_{}".format)
        return BoundQuery(parameterized_sql, {f"pipebeat_{name}": adapt_value(value) for name, value in values.items()})

    def run_script(self, ctx: TransferContext, script: BoundQuery) -> int:
        # `executescript` commits first and binds no parameters.
        statement = ""
        for fragment in f"{script.sql}\n".split(";"):
            statement += fragment + ";"
            if sqlite3.complete_statement(statement):
                self._run_statement(BoundQuery(statement, script.values))
                statement = ""
        if statement:
            raise StepError(f"The script's last statement is not complete: {statement.strip()[:100]}")
        return int(self.connection.total_changes)

    def _run_statement(self, statement: BoundQuery) -> None:
        self._check_identifiers(statement)
        # With foreign keys enforced, DROP TABLE deletes the table's rows first.
        cascades = [
            (parent, child)
            for parent, child in (sqlite_schema.list_cascades(self) if is_drop_table(statement.sql, "sqlite") else [])
            if self.has_rows(TableName("main", child))
        ]
        self.connection.execute(statement.sql, statement.values).fetchall()
        for parent, child in cascades:
            if parent not in self.list_tables("main"):
                raise StepError(
                    f"Dropping {parent} would also delete or change rows of {child}, through its foreign key. "
                    f"Drop or empty {child} first."
                )

    def _check_identifiers(self, statement: BoundQuery) -> None:
        """Reject a double-quoted name that matches no column, which SQLite would take as a string literal."""
        if (strict_sql := quote_identifiers_strictly(statement.sql)) == statement.sql:
            return
        try:
            self.connection.execute(f"EXPLAIN {strict_sql}", statement.values).close()
        except sqlite3.OperationalError as error:
            if str(error).startswith("no such column"):  # the statement itself raises any other error
                raise self.database.create_error(
                    f"SQLite: {error}. Double quotes enclose a name, and single quotes a text."
                ) from None

    def get_version(self) -> str:
        self.list_tables("main")  # raises if the file is not a database
        return f"SQLite {sqlite3.sqlite_version}"

    def get_default_schema(self) -> str:
        return "main"

    def list_schemas(self) -> list[str]:
        return ["main"]

    def list_tables(self, schema: str) -> list[str]:
        rows = self.fetch_rows("SELECT name FROM main.sqlite_master WHERE type IN ('table', 'view') ORDER BY 1")
        return [name for (name,) in rows if schema == "main" and not name.startswith("sqlite_")]

    def get_primary_key(self, table: TableName) -> list[str]:
        rows = self.fetch_rows(
            "SELECT name FROM pragma_table_xinfo(?, ?) WHERE pk ORDER BY pk", [table.name, table.schema]
        )
        return [name for (name,) in rows]

    def create_schema(self, schema: str) -> None:
        raise StepError(f"SQLite has no schemas, so it cannot create the schema {schema!r}.")

    def list_columns(self, table: TableName) -> list[DatabaseColumn]:
        rows = self.fetch_rows(f"PRAGMA {quote_name(table.schema)}.table_xinfo({quote_name(table.name)})")
        has_single_key = sum(bool(row[5]) for row in rows) == 1
        definition = sqlite_schema.get_table_definition(self, table).upper()
        is_strict = bool(re.search(r"\)[^)]*\bSTRICT\b[^)]*$", definition))
        return [
            parse_column(
                name,
                "" if is_strict and declared_type.upper() == "ANY" else declared_type,
                has_default=bool(
                    default is not None or hidden or (key and has_single_key and declared_type == "INTEGER")
                ),
                is_generated=bool(hidden),
                has_inexact_collation="COLLATE" in definition or definition.startswith("CREATE VIEW"),
            )
            for _, name, declared_type, _, default, key, hidden in rows
            if hidden != 1
        ]

    def describe_query(self, query: BoundQuery) -> list[DatabaseColumn]:
        self._check_identifiers(query)
        # Only a view exposes the declared types of a query, and a view accepts no parameters.
        view_sql = re.sub(r":pipebeat_\w+", "(NULL)", query.sql)
        self.execute(f"CREATE TEMP VIEW pipebeat_shape AS {view_sql}")
        columns = self.list_columns(TableName("temp", "pipebeat_shape"))
        self.execute("DROP VIEW temp.pipebeat_shape")
        return columns

    def build_watermark_condition(self, column: str, operator: str, watermark: WatermarkValue) -> str:
        if isinstance(watermark, date):
            # Timestamps are stored as text in several formats, so they are compared with julianday().
            return f"julianday({column}) {operator} julianday('{adapt_value(watermark)}')"
        return f"{f'CAST({column} AS NUMERIC)' if isinstance(watermark, Decimal) else column} {operator} {watermark}"

    def read_query(self, ctx: TransferContext, query: BoundQuery, into: str) -> None:
        from pipelines.connectors.databases.type_conversion import create_typed_table

        declared_columns = query.columns or self.describe_query(query)
        cursor = self.connection.execute(query.sql, query.values)
        columns = [
            replace(column, name=description[0])
            for column, description in zip(declared_columns, cursor.description, strict=True)
        ]
        value_types: list[set[type]] = [set() for _ in columns]
        batches = (list(map(convert_to_text, batch, columns, value_types)) for batch in fetch_column_batches(cursor))
        with spool_text_batches(ctx, columns, batches) as source:
            create_typed_table(
                ctx, source, [infer_column_type(*pair) for pair in zip(columns, value_types, strict=True)], into
            )

    def inspect_column(self, ctx: TransferContext, source: str, column: DatabaseColumn) -> DatabaseColumn:
        bounds, name = column.type_bounds, quote_name(column.name)
        exact_bound = 10 ** (EXACT_DIGITS["DOUBLE"] - column.type_scale)
        if bounds is None or bounds[1] <= exact_bound or column.type == "BIGINT":
            return column
        condition = sqlite_checks.build_long_number_sql(name)
        if not column.decimal_size:
            condition = f"{name} IS NOT NULL AND TRY_CAST({name} AS BIGINT) IS NULL"
        condition = f"CASE WHEN abs({name}::DOUBLE) >= {exact_bound:e} THEN {condition} END"
        rows = ctx.tables.fetch_rows(f"SELECT 1 FROM {source} WHERE {condition} LIMIT 1")
        return replace(column, has_long_numbers=bool(rows))

    def get_column_type(self, column: DatabaseColumn, is_key: bool) -> str:
        return get_ddl_type(column)

    def check_writable(self, table: TableName, replacing: bool) -> None:
        if replacing:
            sqlite_schema.check_delete_scope(self, table)

    def create_table(self, table: TableName, definitions: str) -> None:
        self.execute(f"CREATE TABLE {self.quote_table(table)} (/* {MANAGED_TABLE_COMMENT} */ {definitions})")

    def is_managed_table(self, table: TableName) -> bool:
        return MANAGED_TABLE_COMMENT in sqlite_schema.get_table_definition(self, table)

    def change_column_type(self, table: TableName, column: DatabaseColumn, ddl_type: str) -> None:
        sqlite_schema.change_column_type(self, table, column, ddl_type)

    def build_value_checks(self, value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterable[ValueCheck]:
        return sqlite_checks.build_value_checks(value, source, target)

    def build_exact_text_sql(self, value: str) -> str:
        return f"{value} COLLATE BINARY"

    def delete_rows(self, table: TableName, condition: str = "") -> int:
        # SQLite reports no row count for a view, whose trigger does the deleting.
        previous_changes = self.connection.total_changes
        return super().delete_rows(table, condition) or int(self.connection.total_changes - previous_changes)

    def insert_rows(
        self, ctx: TransferContext, source: str, columns: list[tuple[DatabaseColumn, DatabaseColumn]], target: str
    ) -> int:
        select_list = ", ".join(
            self.build_export_sql(source_column, target_column) for source_column, target_column in columns
        )
        names = self.quote_columns([target_column for _, target_column in columns])
        insert_prefix = f"{sqlite_schema.build_insert_clause(self, target)} ({names}) VALUES "
        column_count, row_count = len(columns), 0
        markers = f"({','.join(_build_marker(*pair) for pair in columns)})"
        # Multi-row INSERT, because the overhead per statement exceeds the cost of binding a row.
        values_per_statement = max(1, MAX_BOUND_VALUES // column_count) * column_count
        for values in fetch_value_batches(ctx, source, select_list):
            for start in range(0, len(values), values_per_statement):
                parameters = values[start : start + values_per_statement]
                self.connection.execute(
                    insert_prefix + ",".join([markers] * (len(parameters) // column_count)), parameters
                )
            row_count += len(values) // column_count
        return row_count

    def insert_from_staging(self, target: str, columns: list[DatabaseColumn], select: str) -> int:
        insert_clause = sqlite_schema.build_insert_clause(self, target)
        return self.execute(f"{insert_clause} ({self.quote_columns(columns)}) {select}")

    def build_export_sql(self, source_column: DatabaseColumn, target_column: DatabaseColumn) -> str:
        if source_column.type == TIMESTAMPTZ:
            # SQLite's date functions cannot parse DuckDB's `+00` offset.
            return f"{quote_name(source_column.name)}::TIMESTAMP::VARCHAR || '+00:00'"
        return super().build_export_sql(source_column, target_column)


def _build_marker(source_column: DatabaseColumn, target_column: DatabaseColumn) -> str:
    """Most number types are bound as text, which a column without an affinity would keep as text."""
    is_exact_number = source_column.family == "number" and not source_column.has_long_numbers
    needs_cast = (
        is_exact_number and source_column.type != "DOUBLE" and get_affinity(target_column.declared_type) == "BLOB"
    )
    return "CAST(? AS NUMERIC)" if needs_cast else "?"


def _match_regexp(pattern: str, text: str | None) -> bool | None:
    return None if text is None else bool(re.search(pattern, text))


def _authorize_action(action: int, first_argument: str | None, second_argument: str | None, *_: Any) -> int:
    is_denied = (
        action == sqlite3.SQLITE_ATTACH
        or (action == sqlite3.SQLITE_PRAGMA and not _ALLOWED_PRAGMAS.fullmatch(str(first_argument).lower()))
        or (action == sqlite3.SQLITE_FUNCTION and second_argument in ("load_extension", "fts3_tokenizer"))
    )
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK
