"""Value checks for the conversions that MySQL makes even in strict mode."""

import re
from collections.abc import Iterator

from pipelines.connectors.databases.columns import FLOAT_TYPES, DatabaseColumn
from pipelines.connectors.databases.value_checks import ValueCheck, build_float_loss_sql, build_limit_checks
from pipelines.engine.sql_text import quote_text

_MEMBER_ESCAPES = {"''": "'", r"\\": "\\", r"\0": "\0", r"\n": "\n", r"\r": "\r"}


def build_value_checks(value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterator[ValueCheck]:
    declared_type, text = target.declared_type, f"{value}::VARCHAR"
    if source.type in FLOAT_TYPES and target.family != "text":
        yield ValueCheck(f"NOT isfinite({value})", "MySQL has no NaN or infinity")
    yield from build_limit_checks(value, source, target)
    if source.family in ("date", "timestamp") and target.family != "text":
        condition = f"{value} NOT BETWEEN '0001-01-01'::{source.type} AND '9999-12-31 23:59:59.999999'::{source.type}"
        if source.type != "TIMESTAMP_NS":  # its whole range fits
            yield ValueCheck(condition, "it keeps the years 1 to 9999")
    elif declared_type.startswith(("enum(", "set(")):
        # MySQL would ignore letter case and trailing spaces, and take any other number as a member's index.
        members = f"[{', '.join(map(quote_text, _parse_members(declared_type)))}]"
        is_valid = (
            f"list_contains({members}, {text})"
            if declared_type.startswith("enum(")
            else f"({text} = '' OR list_has_all({members}, string_split({text}, ',')))"
        )
        yield ValueCheck(f"NOT {is_valid}", "the value is not among its members")
    elif declared_type.startswith("year"):
        is_zero = f"{value} = 0" if source.family == "number" else "false"  # the text '0' means 2000
        condition = f"TRY_CAST({value} AS DOUBLE) NOT BETWEEN 1901 AND 2155 AND NOT ({is_zero})"
        yield ValueCheck(condition, "it keeps the years 1901 to 2155")
    elif (match := re.fullmatch(r"binary\((\d+)\)", declared_type)) and source.family == "binary":
        yield ValueCheck(f"octet_length({value}) <> {match[1]}", f"it pads or cuts each value to {match[1]} bytes")
    elif target.type == "JSON":
        yield _check_json_numbers(text)


def _parse_members(declared_type: str) -> list[str]:
    return [
        re.sub(r"''|\\[\\0nr]", lambda escape: _MEMBER_ESCAPES[escape[0]], member)
        for member in re.findall(r"'((?:[^']|'')*)'", declared_type)
    ]


def _check_json_numbers(text: str) -> ValueCheck:
    without_strings = rf"""regexp_replace({text}, '"(?:[^"\\]|\\.)*"', '', 'g')"""
    numbers = f"regexp_extract_all({without_strings}, '-?[0-9][0-9.eE+-]*')"
    is_integer = "regexp_full_match(n, '-?[0-9]+') AND coalesce(TRY_CAST(n AS BIGINT), TRY_CAST(n AS UBIGINT)) NOTNULL"
    inexact_numbers = f"list_filter({numbers}, lambda n: NOT ({is_integer}) AND {build_float_loss_sql('n', 'DOUBLE')})"
    return ValueCheck(
        f"CASE WHEN regexp_matches({text}, '[0-9.]{{17}}|[0-9][eE]-[0-9]{{3}}') THEN len({inexact_numbers}) > 0 END",
        "it keeps about 15 significant digits of a JSON number",
    )
