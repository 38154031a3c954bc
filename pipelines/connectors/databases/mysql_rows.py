"""Rows as the text of an INSERT, spelled by DuckDB. PyMySQL takes several times as long over each value."""

from collections.abc import Iterable, Iterator

from pipelines.connectors.databases.dbapi import NATIVE
from pipelines.engine.sql_text import quote_text

STATEMENT_BYTES = 1_000_000  # well within the usual `max_allowed_packet`

_QUOTE = quote_text("'")


def spelled_row(values: list[tuple[str, str]], backslash_escapes: bool) -> str:
    """DuckDB's SQL for one row of an INSERT, as bytes. Each value is DuckDB's SQL and the type of its column."""
    literals = ", ".join(f"coalesce({_literal(*value, backslash_escapes)}, 'NULL')" for value in values)
    return f"encode('(' || concat_ws(',', {literals}) || ')')"


def _literal(value: str, type: str, backslash_escapes: bool) -> str:
    if type == "BLOB":
        return f"'X' || {_QUOTE} || hex({value}) || {_QUOTE}"
    text = f"{value}::VARCHAR"
    if type == "DOUBLE":
        # Without an exponent, it would be a decimal.
        return rf"regexp_replace({text}, '^[^e]*$', '\0e0')"
    if type in NATIVE:
        return text
    if backslash_escapes:
        text = rf"replace({text}, '\', '\\')"
    return f"{_QUOTE} || replace({text}, {_QUOTE}, {_QUOTE} || {_QUOTE}) || {_QUOTE}"


def for_statements(rows: Iterable[bytes]) -> Iterator[list[bytes]]:
    """As many rows at a time as fit in one statement."""
    group, size = list[bytes](), 0
    for row in rows:
        if (size := size + len(row) + 1) > STATEMENT_BYTES and group:
            yield group
            group, size = [], len(row)
        group.append(row)
    if group:
        yield group
