"""Value checks for PostgreSQL's arrays, intervals and text."""

import re
from collections.abc import Iterator

from pipelines.connectors.databases.columns import MICROSECOND_DIGITS, DatabaseColumn
from pipelines.connectors.databases.context import TransferContext
from pipelines.connectors.databases.postgresql_types import parse_limits
from pipelines.connectors.databases.value_checks import ValueCheck, build_limit_checks
from pipelines.engine.sql_text import quote_name
from pipelines.errors import StepError

_INTERVAL_FIELDS = ("year", "month", "day", "hour", "minute", "microsecond")
_ARRAY_ELEMENT = r'"(?:[^"\\]|\\.)*"|[^{},"\s][^{},]*'


def build_value_checks(value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterator[ValueCheck]:
    if not target.declared_type.endswith("[]"):
        yield from build_limit_checks(value, source, target)
        yield from _check_interval(value, target.declared_type)
        return
    element_type = target.declared_type.removesuffix("[]")
    element = DatabaseColumn(target.name, target.type, element_type, limits=parse_limits(element_type))
    tokens = f"list_filter(regexp_extract_all({value}::VARCHAR, '{_ARRAY_ELEMENT}'), lambda t: upper(t) <> 'NULL')"
    elements = rf"""list_transform({tokens}, lambda t: regexp_replace(t, '^"|"$|\\(.)', '\1', 'g'))"""
    checks = list(build_value_checks("pipebeat_element", DatabaseColumn(source.name, "VARCHAR"), element))
    if element_type == "date":
        checks.append(ValueCheck(r"regexp_matches(pipebeat_element, '\d[ T][0:.]*[1-9]')", "it keeps no time of day"))
    for check in checks:
        yield ValueCheck(f"len(list_filter({elements}, lambda pipebeat_element: {check.condition})) > 0", check.reason)


def reject_nul_characters(
    ctx: TransferContext, source: str, columns: list[tuple[DatabaseColumn, DatabaseColumn]]
) -> None:
    for source_column, target_column in columns:
        if source_column.family != "text":
            continue
        text = f"{quote_name(source_column.name)}::VARCHAR"
        condition = f"contains({text}, chr(0))"
        if target_column.declared_type == "jsonb":
            condition += rf" OR contains(replace({text}, '\\', ''), '\u0000')"
        if row_count := ctx.tables.fetch_rows(f"SELECT count(*) FROM {source} WHERE {condition}")[0][0]:
            raise StepError(
                f"The column {source_column.name!r} has a NUL character in {row_count:,} of its rows, which PostgreSQL "
                r"cannot store. Remove it first, in a `clean_text` step with `regex: true` and `replace: {'\x00': ''}`."
            ) from None


def _check_interval(value: str, declared_type: str) -> Iterator[ValueCheck]:
    interval = f"TRY_CAST(replace({value}::VARCHAR, '+', '') AS INTERVAL)"
    if match := re.fullmatch(r"interval.*\(([0-5])\)", declared_type):
        condition = f"microsecond({interval}) % {10 ** (MICROSECOND_DIGITS - int(match[1]))} <> 0"
        reason = f"it keeps {match[1]} decimal places of a second"
    elif match := re.fullmatch(r"interval.* (year|month|day|hour|minute)", declared_type):
        smaller_fields = _INTERVAL_FIELDS[_INTERVAL_FIELDS.index(match[1]) + 1 :]
        condition = " OR ".join(f"{field}({interval}) <> 0" for field in smaller_fields)
        reason = f"it keeps no unit smaller than the {match[1]}"
    else:
        return
    yield ValueCheck(condition, reason)
    yield ValueCheck(f"{value} IS NOT NULL AND {interval} IS NULL", "the text must be an interval such as 2 days 03:00")
