"""Helpers that move rows between DuckDB and a database driver."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from pipelines.connectors.databases.columns import INTEGER_TYPES, TIMESTAMPTZ, DatabaseColumn
from pipelines.connectors.databases.context import TransferContext
from pipelines.engine.sql_text import quote_name

FETCH_SIZE = 500


@contextmanager
def create_scratch_file(ctx: TransferContext, name: str) -> Iterator[Path]:
    ctx.scratch.mkdir(parents=True, exist_ok=True)
    path = ctx.scratch / f"database-{name}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def fetch_value_batches(ctx: TransferContext, source: str, select_list: str) -> Iterator[list[Any]]:
    """Yield batches of rows as flat, row-major lists. The DuckDB connection is busy until iteration ends."""
    with ctx.tables.translate_errors():
        result = ctx.tables.db.execute(f"SELECT {select_list} FROM {source}")
        while rows := result.fetchmany(FETCH_SIZE):
            yield list(chain.from_iterable(rows))


def build_conversion_sql(source_column: DatabaseColumn, target_column: DatabaseColumn) -> str:
    """Build the DuckDB expression for `source_column` in a form that any database parses as the target type."""
    name = quote_name(source_column.name)
    if source_column.is_nested:
        return f"to_json({name})"
    if source_column.family == "boolean" and target_column.family == "number":
        return f"{name}::INTEGER"
    if target_column.limits.scale == 0 and source_column.family == "number" and source_column.type not in INTEGER_TYPES:
        if target_column.family == "number" and target_column.type not in INTEGER_TYPES:
            return name  # a decimal column accepts 3.0, and its range may exceed HUGEINT's
        return f"{name}::HUGEINT"  # writes 3.0 as 3; fractional values were already rejected
    if source_column.type == TIMESTAMPTZ and target_column.family == "timestamp":
        return f"{name}::TIMESTAMP"  # both sessions are in UTC
    return name
