"""Row sources for a load: one of the run's tables, or a COPY stream between two PostgreSQL databases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, cast

from pipelines.connectors.databases.base import BoundQuery, DatabaseSession
from pipelines.connectors.databases.columns import DatabaseColumn
from pipelines.connectors.databases.postgresql_relations import reject_rewritten_tables
from pipelines.engine.sql_text import quote_name
from pipelines.steps.context import StepContext

if TYPE_CHECKING:
    from pipelines.connectors.databases.postgresql import PostgresqlSession

CHECKED_TABLE = "checked_column"


class RowSource(Protocol):
    columns: list[DatabaseColumn]

    def has_values(self, column: DatabaseColumn) -> bool:
        """Whether `column` is not null in some row."""

    def find_value(self, ctx: StepContext, column: DatabaseColumn, conditions: Sequence[str]) -> tuple[int, str] | None:
        """Return the index of one of the DuckDB `conditions` that a value of `column` satisfies, and that value."""

    def insert_into(self, columns: list[tuple[DatabaseColumn, DatabaseColumn]], target: str) -> int: ...


class TableRows:
    def __init__(self, ctx: StepContext, table: str, destination: DatabaseSession) -> None:
        self.ctx, self.table, self.destination = ctx, table, destination
        self.columns = [
            destination.inspect_column(ctx, table, DatabaseColumn(name, type))
            for name, type in ctx.tables.get_column_types(table).items()
        ]

    def has_values(self, column: DatabaseColumn) -> bool:
        return self.ctx.tables.has_values(column.name, self.table)

    def find_value(self, ctx: StepContext, column: DatabaseColumn, conditions: Sequence[str]) -> tuple[int, str] | None:
        return _find_value(ctx, self.table, column, conditions)

    def insert_into(self, columns: list[tuple[DatabaseColumn, DatabaseColumn]], target: str) -> int:
        return self.destination.insert_rows(self.ctx, self.table, columns, target)


@dataclass
class StreamedRows:
    source: DatabaseSession
    query: BoundQuery
    destination: DatabaseSession
    columns: list[DatabaseColumn]

    def has_values(self, column: DatabaseColumn) -> bool:
        name = self.source.quote_name(column.name)
        return bool(self.source.fetch_rows(f"{self._build_select_sql([column])} WHERE {name} IS NOT NULL LIMIT 1"))

    def find_value(self, ctx: StepContext, column: DatabaseColumn, conditions: Sequence[str]) -> tuple[int, str] | None:
        """Read the column's text, from the same snapshot as the stream."""
        query = BoundQuery(self._build_select_sql([column]), columns=[DatabaseColumn(column.name, "VARCHAR")])
        self.source.read_query(ctx, query, CHECKED_TABLE)
        try:
            return _find_value(ctx, CHECKED_TABLE, column, conditions)
        finally:
            ctx.tables.db.execute(f"DROP TABLE {CHECKED_TABLE}")

    def insert_into(self, columns: list[tuple[DatabaseColumn, DatabaseColumn]], target: str) -> int:
        from pipelines.connectors.databases.postgresql_copy import copy_in, copy_out

        source, destination = cast("tuple[PostgresqlSession, PostgresqlSession]", (self.source, self.destination))
        names = destination.quote_columns([target_column for _, target_column in columns])
        select_sql = self._build_select_sql([source_column for source_column, _ in columns])
        chunks = copy_out(source.connection, f"COPY ({select_sql}) TO STDOUT")
        row_count = copy_in(destination.connection, f"COPY {target} ({names}) FROM STDIN", chunks)
        reject_rewritten_tables(source)
        return row_count

    def _build_select_sql(self, columns: list[DatabaseColumn]) -> str:
        return f"SELECT {self.source.quote_columns(columns)} FROM ({self.query.sql}) AS streamed"


def build_value_sql(column: DatabaseColumn) -> str:
    """Build the expression by which the conditions of `find_value` refer to the value of `column`."""
    return f"to_json({quote_name(column.name)})" if column.is_nested else quote_name(column.name)


def _find_value(
    ctx: StepContext, table: str, column: DatabaseColumn, conditions: Sequence[str]
) -> tuple[int, str] | None:
    value = build_value_sql(column)
    for index, condition in enumerate(conditions):
        for (text,) in ctx.tables.fetch_rows(f"SELECT {value}::VARCHAR FROM {table} WHERE {condition} LIMIT 1"):
            return index, text
    return None
