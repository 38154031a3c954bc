"""Casts the text that drivers return to column types. A column that cannot be cast without loss stays text."""

from collections import Counter

import duckdb

from pipelines.connectors.databases.columns import (
    DECIMAL,
    LOSSLESS_PATTERNS,
    MAX_PRECISION,
    TIMESTAMPTZ,
    UNDECLARED_TYPE,
    UNSUPPORTED_TYPE,
    DatabaseColumn,
)
from pipelines.connectors.databases.context import TransferContext
from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.errors import StepError

_WIDER_TYPES = {"BOOLEAN": "BIGINT", "BIGINT": DECIMAL, "DATE": "TIMESTAMP", "TIMESTAMP": TIMESTAMPTZ}
# A column's maximum integer digits, fractional digits, and fractional digits without trailing zeros.
_DIGIT_COUNTS_SQL = (
    "[coalesce(max(length(ltrim(split_part({0}, '.', 1), '-0'))), 0), "
    "coalesce(max(length(split_part({0}, '.', 2))), 0), "
    "coalesce(max(length(rtrim(split_part({0}, '.', 2), '0'))), 0)]"
)


def build_text_column_names(columns: list[DatabaseColumn]) -> list[str]:
    """Validate the names of `columns`, and return positional names for their text form."""
    if not columns:
        raise StepError("The query returns no columns. To change data, use a SQL script step.")
    name, occurrences = Counter(column.name.lower() for column in columns).most_common(1)[0]
    if occurrences > 1:
        raise StepError(f"The query returns {occurrences} columns named {name!r}. Rename them with AS.")
    return [f"c{index}" for index in range(len(columns))]


def create_typed_table(ctx: TransferContext, source: str, columns: list[DatabaseColumn], into: str) -> None:
    columns_by_name = dict(zip(build_text_column_names(columns), columns, strict=True))
    types = _resolve_types(ctx, source, columns_by_name)

    def create_table() -> None:
        select_list = ", ".join(
            f"{_build_cast(name, column_type)} AS {quote_name(columns_by_name[name].name)}"
            for name, column_type in types.items()
        )
        ctx.tables.db.execute(f"CREATE TABLE {into} AS SELECT {select_list} FROM {source}")

    with ctx.tables.translate_errors():
        try:
            create_table()
        except (duckdb.ConversionException, duckdb.InvalidInputException):
            failure_conditions = {
                name: f"TRY({_build_cast(name, column_type)}) IS NULL" for name, column_type in types.items()
            }
            for name, invalid_value in _find_invalid_values(ctx, source, failure_conditions).items():
                types[name] = _fall_back_to_text(ctx, columns_by_name[name], invalid_value)
            create_table()


def _build_cast(name: str, column_type: str) -> str:
    if column_type == "BLOB":
        return rf"unhex(ltrim({name}, '\x'))"
    if column_type == "INTERVAL":
        return f"CAST(replace({name}, '+', '') AS INTERVAL)"
    if column_type in ("DATE", "TIMESTAMP", TIMESTAMPTZ):
        # DuckDB ignores PostgreSQL's suffix, and expects the era in parentheses after the date.
        before_christ = rf"regexp_replace({name}, '^(\S+)(.*) BC$', '\1 (BC)\2')"
        return f"CAST(CASE WHEN suffix({name}, 'C') THEN {before_christ} ELSE {name} END AS {column_type})"
    return name if column_type == "VARCHAR" else f"CAST({name} AS {column_type})"


def _resolve_types(ctx: TransferContext, source: str, columns: dict[str, DatabaseColumn]) -> dict[str, str]:
    """Each query checks all columns in one scan, because `source` may be a file with a thousand columns."""
    types = {
        name: "VARCHAR" if column.type in (UNSUPPORTED_TYPE, UNDECLARED_TYPE) else column.type
        for name, column in columns.items()
    }
    # DuckDB casts round numbers and truncate times, so values must also match `LOSSLESS_PATTERNS`.
    unverified = [name for name, column in columns.items() if column.is_loosely_typed or column.type == DECIMAL]
    types |= {name: DECIMAL for name in unverified if columns[name].decimal_size}
    while patterns := {
        name: quote_text(LOSSLESS_PATTERNS[types[name]]) for name in unverified if types[name] in LOSSLESS_PATTERNS
    }:
        invalid_values = _find_invalid_values(
            ctx, source, {name: f"NOT regexp_full_match({name}, {patterns[name]})" for name in patterns}
        )
        for name, invalid_value in invalid_values.items():
            types[name] = _WIDER_TYPES.get(types[name]) or _fall_back_to_text(ctx, columns[name], invalid_value)
        unverified = list(invalid_values)
    if decimals := [name for name, column_type in types.items() if column_type == DECIMAL]:
        [digit_counts] = ctx.tables.fetch_rows(
            f"SELECT {', '.join(map(_DIGIT_COUNTS_SQL.format, decimals))} FROM {source}"
        )
        types |= {
            name: _choose_decimal_type(ctx, columns[name], *counts)
            for name, counts in zip(decimals, digit_counts, strict=True)
        }
    return types


def _choose_decimal_type(
    ctx: TransferContext, column: DatabaseColumn, integer_digits: int, scale: int, min_scale: int
) -> str:
    if (
        column.decimal_size
        and min_scale <= column.decimal_size[1]
        and integer_digits <= column.decimal_size[0] - column.decimal_size[1]
    ):
        return column.type
    if integer_digits + min_scale > MAX_PRECISION:
        ctx.log.warning("The column %r stays text: its numbers need more than %d digits.", column.name, MAX_PRECISION)
        return "VARCHAR"
    return f"DECIMAL({MAX_PRECISION},{min(scale, MAX_PRECISION - integer_digits)})"


def _find_invalid_values(ctx: TransferContext, source: str, conditions: dict[str, str]) -> dict[str, str]:
    """Return, for each column that has one, a value that satisfies its entry in `conditions`."""
    select_list = ", ".join(
        f"any_value(CASE WHEN {condition} THEN {name} END)" for name, condition in conditions.items()
    )
    [row] = ctx.tables.fetch_rows(f"SELECT {select_list} FROM {source}")
    return {name: value for name, value in zip(conditions, row, strict=True) if value is not None}


def _fall_back_to_text(ctx: TransferContext, column: DatabaseColumn, invalid_value: str) -> str:
    ctx.log.warning(
        "The column %r stays text: %.100r cannot be read as %s.", column.name, invalid_value, column.display_type
    )
    return "VARCHAR"
