"""Value checks for SQLite, which converts a value to its column's affinity whenever it can."""

from collections.abc import Iterator

from pipelines.connectors.databases.columns import FLOAT_TYPES, DatabaseColumn
from pipelines.connectors.databases.sqlite_types import LONG_DECIMAL, get_affinity
from pipelines.connectors.databases.value_checks import (
    EXACT_DIGITS,
    ValueCheck,
    build_limit_checks,
    build_significant_digits_sql,
)

_NUMERIC_TEXT = r"[\s\v]*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[\s\v]*"
_CANONICAL_NUMBER = r"0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d*[1-9]"


def build_value_checks(value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterator[ValueCheck]:
    affinity, text = get_affinity(target.declared_type), f"{value}::VARCHAR"
    if affinity == "TEXT":
        return
    if source.type in FLOAT_TYPES:
        yield ValueCheck(f"isnan({value})", "SQLite would store NaN as null")
    yield from build_limit_checks(value, source, target)
    if affinity == "BLOB":
        return
    if source.family == "text" and target.family != "number":
        condition = f"regexp_full_match({text}, '{_NUMERIC_TEXT}')"
        if affinity != "REAL":
            condition += f" AND NOT regexp_full_match({text}, '{_CANONICAL_NUMBER}')"
        yield ValueCheck(condition, f"its {affinity} affinity would turn the text into a number; declare it as TEXT")
    if affinity != "REAL" and (source.has_long_numbers or source.family == "text"):
        yield ValueCheck(
            f"regexp_full_match({text}, '{_NUMERIC_TEXT}') AND {build_long_number_sql(value)}",
            f"SQLite rounds numbers of more than {EXACT_DIGITS['DOUBLE']} digits unless it is {LONG_DECIMAL}",
        )


def build_long_number_sql(value: str) -> str:
    """Build the condition that SQLite can store the number `value` neither as an integer nor as a float."""
    is_integer = f"NOT contains({value}::VARCHAR, '.') AND TRY_CAST({value} AS BIGINT) IS NOT NULL"
    return f"length({build_significant_digits_sql(value)}) > {EXACT_DIGITS['DOUBLE']} AND NOT ({is_integer})"
