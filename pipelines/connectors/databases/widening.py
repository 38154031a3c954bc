"""Chooses a wider type for a column of a table that Pipebeat created."""

from pipelines.connectors.databases.base import DatabaseSession, TableName
from pipelines.connectors.databases.columns import (
    FLOAT_TYPES,
    INTEGER_TYPES,
    MAX_PRECISION,
    DatabaseColumn,
    ValueLimits,
)
from pipelines.connectors.databases.value_checks import EXACT_DIGITS

MAX_BIGINT_BOUND = 2**63
MAX_MYSQL_KEY_LENGTH = 768  # characters of utf8mb4 in one InnoDB index


def choose_wider_column(
    session: DatabaseSession, table: TableName, source: DatabaseColumn, target: DatabaseColumn
) -> DatabaseColumn | None:
    """Return a DuckDB column that holds the values of both `source` and `target`, or None if there is none.

    Nothing widens to text: one stray word would change how every query sorts and compares the column.
    """
    families = source.family, target.family
    if families == ("number", "number"):
        return _choose_number_column(session, table, source, target)
    if families == ("timestamp", "date"):
        return DatabaseColumn(target.name, source.type)
    has_size = target.limits.max_length is not None or "(" in target.declared_type
    if source.family == target.family and has_size and target.type in ("VARCHAR", source.type):
        if session.widens_sized_types:
            return DatabaseColumn(target.name, target.type)
        if target.limits.max_length and target.name in (key := session.get_primary_key(table)):
            max_length = max(MAX_MYSQL_KEY_LENGTH // len(key), target.limits.max_length)
            return DatabaseColumn(target.name, target.type, limits=ValueLimits(max_length=max_length))
    return None


def _choose_number_column(
    session: DatabaseSession, table: TableName, source: DatabaseColumn, target: DatabaseColumn
) -> DatabaseColumn | None:
    if target.type in FLOAT_TYPES:
        return DatabaseColumn(target.name, "DOUBLE") if target.type == "FLOAT" and session.widens_sized_types else None
    target_scale = max(target.type_scale, target.limits.scale or 0)
    if source.type in FLOAT_TYPES:
        exact_bound, name = 10 ** (EXACT_DIGITS["DOUBLE"] - target_scale), session.quote_name(target.name)
        has_inexact_values = session.fetch_rows(
            f"SELECT 1 FROM {session.quote_table(table)} WHERE {name} >= {exact_bound} OR {name} <= -{exact_bound} "
            "LIMIT 1"
        )
        return None if has_inexact_values else DatabaseColumn(target.name, "DOUBLE")
    if all(column.type in INTEGER_TYPES and _fits_bigint(column) for column in (source, target)):
        return DatabaseColumn(target.name, "BIGINT")
    scale = max(source.type_scale, target_scale)
    return DatabaseColumn(target.name, f"DECIMAL({MAX_PRECISION},{scale})", has_long_numbers=source.has_long_numbers)


def _fits_bigint(column: DatabaseColumn) -> bool:
    return column.type_bounds is not None and column.type_bounds[1] <= MAX_BIGINT_BOUND
