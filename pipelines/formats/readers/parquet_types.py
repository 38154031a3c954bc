"""Chooses the type of a column whose type differs between Parquet files, so that no value changes."""

import re
from collections.abc import Collection
from typing import NamedTuple

import duckdb

from pipelines.engine.sql_text import quote_name
from pipelines.engine.tables import Tables
from pipelines.formats.raw_table import SourceFile

MAX_PRECISION = 38  # of DuckDB's decimals

# A cast between families, such as from a local time to an instant, would reinterpret the value.
_TYPE_FAMILIES = {
    "nested": r".*\]|(STRUCT|MAP)\(.*",
    "number": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*",
    "local time": r"DATE|TIMESTAMP(_\w+)?",
    "instant": r"TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ\w*",
    "time of day": r"TIME(_NS)?",
}
_SCALE = re.compile(r"DECIMAL\(\d+, ?(\d+)\)")


class Part(NamedTuple):
    """Consecutive files with the same schema."""

    file: SourceFile  # the first of them
    query: str  # selects the columns in `column_types`, and `file_column`
    column_types: dict[str, str]
    file_column: str | None


class _PartColumn(NamedTuple):
    part: Part
    name: str
    column_type: str


def unify_columns(tables: Tables, parts: list[Part]) -> dict[str, str]:
    """Return the type of each column of `parts`. Columns are matched by name, ignoring case."""
    columns_by_key: dict[str, list[_PartColumn]] = {}
    for part in parts:
        for name, column_type in part.column_types.items():
            columns_by_key.setdefault(name.casefold(), []).append(_PartColumn(part, name, column_type))
    return {columns[0].name: _choose_type(tables, columns) for columns in columns_by_key.values()}


def build_cast_sql(name: str, source_type: str, target_type: str) -> str:
    column = quote_name(name)
    if source_type == target_type:
        return column
    if target_type == "VARCHAR" and source_type == "BLOB":  # some writers omit the string annotation
        return f"coalesce(try(decode({column})), {column}::VARCHAR)"
    if target_type == "VARCHAR" and _get_family(source_type) == "nested":
        return f"to_json({column})::VARCHAR"
    if target_type != "VARCHAR" and _get_family(source_type) != _get_family(target_type):
        return "NULL"  # `_choose_type` permits this only for a column without values
    return f"CAST({column} AS {target_type})"


def _choose_type(tables: Tables, columns: list[_PartColumn]) -> str:
    if len({column.column_type for column in columns}) > 1:
        # Writers give an arbitrary type to a column without values.
        columns = [
            column for column in columns if _has_row(tables, column.part, f"{quote_name(column.name)} IS NOT NULL")
        ] or columns[:1]
    file_names_by_type = {column.column_type: column.part.file.name for column in reversed(columns)}
    if len(file_names_by_type) == 1:
        return columns[0].column_type
    try:
        common_type = _find_common_type(tables, file_names_by_type)
        if common_type and all(_survives_cast(tables, column, common_type) for column in columns):
            return common_type
    except (duckdb.BinderException, duckdb.ConversionException, duckdb.TypeMismatchException):
        pass  # nested types without a common type
    columns[0].part.file.log.warning(
        "The column %r is read as text, because no other type fits all its values. It is %s.",
        columns[0].name,
        ", ".join(f"{column_type} in {name}" for column_type, name in reversed(file_names_by_type.items())),
    )
    return "VARCHAR"


def _find_common_type(tables: Tables, column_types: Collection[str]) -> str | None:
    if len(set(map(_get_family, column_types))) > 1:
        return None
    union_sql = " UNION ALL ".join(f"SELECT NULL::{column_type}" for column_type in column_types)
    common_type = str(tables.db.sql(union_sql).types[0])
    if common_type == "FLOAT":
        return "DOUBLE"
    if match := _SCALE.fullmatch(common_type):
        # If the precision overflows, DuckDB reduces the scale.
        scale = max(int(found[1]) for found in map(_SCALE.fullmatch, column_types) if found)
        return common_type if scale == int(match[1]) else f"DECIMAL({MAX_PRECISION},{scale})"
    return common_type


def _survives_cast(tables: Tables, column: _PartColumn, target_type: str) -> bool:
    if column.column_type == target_type:
        return True
    value, source_type = quote_name(column.name), column.column_type
    # The cast from DOUBLE to DECIMAL is inexact for large scales, unlike the one from its shortest text.
    cast_sql = f"TRY_CAST({value} AS {target_type})" + "::VARCHAR" * (
        target_type == "DOUBLE" and source_type != "FLOAT"
    )
    return not _has_row(tables, column.part, f"TRY_CAST({cast_sql} AS {source_type}) IS DISTINCT FROM {value}")


def _has_row(tables: Tables, part: Part, condition: str) -> bool:
    return bool(tables.db.execute(f"SELECT 1 FROM ({part.query}) WHERE {condition} LIMIT 1").fetchall())


def _get_family(column_type: str) -> str:
    families = (name for name, pattern in _TYPE_FAMILIES.items() if re.fullmatch(pattern, column_type, re.DOTALL))
    return next(families, column_type)
