"""Hive partitions: a directory such as `region=north` gives a column to the rows of the files below it."""

import re
from collections.abc import Collection, Sequence
from datetime import date
from urllib.parse import unquote

from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.engine.tables import Tables
from pipelines.formats.options import ReadOptions

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_PARTITION = re.compile(r"([^=]+)=(.*)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Partitions = dict[str, dict[str, str]]  # by column name, the non-null value of each file path


def parse_partitions(paths: Sequence[str]) -> Partitions:
    partitions: Partitions = {}
    names_by_key: dict[str, str] = {}
    for path in paths:
        for match in filter(None, map(_PARTITION.fullmatch, path.split("/")[:-1])):
            name, value = (unquote(text).replace("\0", "") or text for text in match.groups())
            values = partitions.setdefault(names_by_key.setdefault(name.casefold(), name), {})
            if value not in ("", _NULL_VALUE):
                values[path] = value
    return partitions


def add_partition_columns(tables: Tables, partitions: Partitions, file_column: str, options: ReadOptions) -> None:
    """Add the columns to the current table. In one that the files have too, only nulls are replaced."""
    existing_types = {name.casefold(): column_type for name, column_type in tables.get_column_types().items()}
    text_keys = {name.casefold() for name, column_type in options.types.items() if column_type == "text"}
    for name, values in partitions.items():
        column, column_type = quote_name(name), existing_types.get(name.casefold())
        if column_type is None:
            is_text = not options.detect_types or name.casefold() in text_keys
            column_type = "VARCHAR" if is_text else _infer_type(set(values.values()))
            tables.alter_current(f"ALTER TABLE {tables.current} ADD COLUMN {column} {column_type}")
        if values:
            rows_sql = ", ".join(f"({quote_text(path)}, {quote_text(value)})" for path, value in values.items())
            tables.alter_current(f"""
                UPDATE {tables.current} AS file_rows SET {column} = partitions.value::{column_type}
                FROM (VALUES {rows_sql}) AS partitions(path, value)
                WHERE file_rows.{quote_name(file_column)} = partitions.path AND file_rows.{column} IS NULL""")


def _infer_type(values: Collection[str]) -> str:
    if values and all(map(_INTEGER.fullmatch, values)):
        return "BIGINT"
    try:
        return (
            "DATE" if values and all(date.fromisoformat(value).isoformat() == value for value in values) else "VARCHAR"
        )
    except ValueError:
        return "VARCHAR"
