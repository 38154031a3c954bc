"""Type and value mapping between SQLite and DuckDB."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from pipelines.connectors.databases.columns import (
    DECIMAL,
    FLOAT_TYPES,
    INTEGER_TYPES,
    TIMESTAMPTZ,
    UNDECLARED_TYPE,
    DatabaseColumn,
    ValueLimits,
    parse_decimal_type,
)
from pipelines.errors import StepError

# A type name that contains TEXT has text affinity, so values are stored unchanged.
LONG_DECIMAL = "DECIMAL_TEXT"
UNTYPED_TEXT = "UNTYPED_TEXT"  # SQLite has no column comments
MAX_EXACT_INTEGER = 2**53  # in a float
_AFFINITIES = {"INT": "INTEGER", "CHAR|CLOB|TEXT": "TEXT", "BLOB|^$": "BLOB", "REAL|FLOA|DOUB": "REAL"}
# The first pattern that occurs in the declared type applies.
_DUCKDB_TYPES = {
    "DEC|NUM|MONEY": DECIMAL,
    "BOOL": "BOOLEAN",
    "JSON": "JSON",
    "CHAR|CLOB|TEXT": "VARCHAR",
    "TIMESTAMP ?(TZ|WITH TIME)": TIMESTAMPTZ,
    "TIMESTAMP|DATETIME": "TIMESTAMP",
    "DATE": "DATE",
    "TIME": "TIME",
    "INT": "BIGINT",
    "REAL|FLOA|DOUB": "DOUBLE",
}
_DDL_TYPES = {"BOOLEAN": "BOOLEAN", "DATE": "DATE", "TIME": "TIME", TIMESTAMPTZ: "TIMESTAMPTZ", "BLOB": "BLOB"}


def get_affinity(declared_type: str) -> str:
    return next(
        (affinity for pattern, affinity in _AFFINITIES.items() if re.search(pattern, declared_type.upper())), "NUMERIC"
    )


def parse_column(name: str, declared_type: str, **attributes: bool) -> DatabaseColumn:
    column_type = next(
        (column_type for pattern, column_type in _DUCKDB_TYPES.items() if re.search(pattern, declared_type.upper())),
        UNDECLARED_TYPE,
    )
    if column_type == DECIMAL:
        column_type = parse_decimal_type(declared_type)
    # SQLite enforces no length, precision or scale. Whole numbers are required so that the column keeps its type.
    limits = ValueLimits(
        scale=0 if column_type in ("BIGINT", "BOOLEAN") else None,
        bounds=ValueLimits.for_integer(64).bounds if column_type == "BIGINT" else None,
        float_type="DOUBLE" if get_affinity(declared_type) == "REAL" else None,
    )
    is_untyped = declared_type == UNTYPED_TEXT
    return DatabaseColumn(
        name, column_type, declared_type, is_loosely_typed=True, is_untyped=is_untyped, limits=limits, **attributes
    )


def adapt_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return (value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value).isoformat(" ")
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, date) else value


def convert_to_text(values: Sequence[Any], column: DatabaseColumn, value_types: set[type]) -> Any:
    """Convert `values` to strings, and add their Python types to `value_types`: `Decimal` for a long integer."""
    import pyarrow

    batch_types = set(map(type, values)) - {type(None)}
    value_types |= batch_types
    if int in batch_types and column.type in (UNDECLARED_TYPE, "DOUBLE"):
        integers = values if batch_types == {int} else [value for value in values if isinstance(value, int)]
        if max(map(abs, filter(None, integers)), default=0) > MAX_EXACT_INTEGER:
            value_types.add(Decimal)
    if batch_types <= {str}:
        return values
    if batch_types == {int}:
        return pyarrow.array(values, pyarrow.int64()).cast(pyarrow.large_string())
    if bytes in batch_types:
        return [value.hex() if isinstance(value, bytes) else None for value in values]  # mixed types are rejected later
    return [
        None if value is None else _expand_exponent(value) if "e" in (text := str(value)) else text for value in values
    ]


def format_decimal(value: object) -> str | None:
    return None if value is None else _expand_exponent(value)


def _expand_exponent(value: object) -> str:
    return f"{Decimal(repr(value)).normalize():f}" if isinstance(value, float) else str(value)


def infer_column_type(column: DatabaseColumn, value_types: set[type]) -> DatabaseColumn:
    if bytes in value_types and len(value_types) > 1:
        raise StepError(f"The column {column.name!r} mixes binary values with others. Cast it in a query.")
    if bytes in value_types or (not value_types and column.declared_type.upper() == "BLOB"):
        return replace(column, type="BLOB")
    if Decimal in value_types and (float in value_types or column.type == "DOUBLE"):
        return replace(column, type=DECIMAL)
    if (
        value_types
        and str not in value_types
        and (column.type == UNDECLARED_TYPE or column.family in ("date", "timestamp", "time"))
    ):
        return replace(column, type="DOUBLE" if float in value_types else "BIGINT")
    return column


def get_ddl_type(column: DatabaseColumn) -> str:
    if column.type in _DDL_TYPES:
        return _DDL_TYPES[column.type]
    if column.type in FLOAT_TYPES:
        return "REAL"
    if column.is_untyped:
        return UNTYPED_TEXT
    if column.has_long_numbers:
        return LONG_DECIMAL
    if column.type in INTEGER_TYPES:
        return "INTEGER"
    if column.decimal_size:
        return column.type
    if column.is_nested or column.type == "JSON":
        return "JSON_TEXT"
    return "TIMESTAMP" if column.family == "timestamp" else "TEXT"
