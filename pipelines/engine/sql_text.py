"""Quoting of identifiers and string literals for DuckDB. Unlike `tables`, this module does not import DuckDB."""

from collections.abc import Iterable

ROW_ID = '"#row"'  # the column that `Tables.add_row_ids` adds; it increases in row order


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_names(names: Iterable[str]) -> str:
    return ", ".join(map(quote_name, names))


def quote_text(text: str) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted
