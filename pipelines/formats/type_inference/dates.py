"""Dates and timestamps: ISO 8601, numeric with the day or month first, and with a month name."""

import re
from collections.abc import Collection

from pipelines.errors import AmbiguousInputError
from pipelines.formats.type_inference.converter import Converter, ValueGroup, build_match_sql

DATE_ORDERS = {"day_first": "%d{0}%m{0}", "month_first": "%m{0}%d{0}"}

_ISO_DAY = r"\d{4}(-\d\d?-|/\d\d?/)\d\d?"
# DuckDB would truncate more than six fractional digits, so such a timestamp remains text.
_ISO_TIME = r"([01]?\d|2[0-3]):\d\d(:\d\d(\.\d{1,6}0*)?)?"
_ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_TIME = r" \d\d?:\d\d(:\d\d(\.\d{1,6})?)?( [AaPp][Mm])?"
_TIME_FORMATS = [" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f"]
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_NAMED_FORMATS = [
    date_format.replace("%b", month)
    for date_format in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
]
DATE_PATTERNS = {
    "iso": _ISO_DAY,
    "zoned": _ISO_DAY,
    "named": rf"(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}",
    "numeric": r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    "short": r"(\d\d?/\d\d?/|\d\d[-.]\d\d[-.])\d\d",
}


def _build_pattern(category: str, has_time: bool) -> str:
    if category == "zoned":
        return f"{_ISO_DAY}[ T]{_ISO_TIME}{_ZONE}"
    return DATE_PATTERNS[category] + (f"({f'[ T]{_ISO_TIME}' if category == 'iso' else _TIME})?" if has_time else "")


def _build_parse_sql(
    text: str, category: str, has_time: bool, order: str = "day_first", separators: Collection[str] = "/.-"
) -> str:
    if category == "zoned":
        spaced = f"replace(replace({text}, ' +', '+'), ' -', '-')"
        return f"coalesce(try_cast({text} AS TIMESTAMPTZ), try_cast({spaced} AS TIMESTAMPTZ))"
    if category == "iso":
        return f"try_cast({text} AS {'TIMESTAMP' if has_time else 'DATE'})"
    year = "%y" if category == "short" else "%Y"
    date_formats = (
        _NAMED_FORMATS
        if category == "named"
        else [DATE_ORDERS[order].format(separator) + year for separator in separators]
    )
    formats = [
        date_format + time for date_format in date_formats for time in ([*_TIME_FORMATS, ""] if has_time else [""])
    ]
    return f"try_strptime({text}, {formats})::{'TIMESTAMP' if has_time else 'DATE'}"


def build_case_branches(text: str) -> str:
    """Return CASE branches that yield the category and traits of a date, or `text:` for an invalid date."""
    cases = []
    for category in DATE_PATTERNS:
        day_first_sql, month_first_sql = (_build_parse_sql(text, category, True, order) for order in DATE_ORDERS)
        traits = f"CASE WHEN contains({text}, ':') THEN 'timed ' END"
        if day_first_sql == month_first_sql:
            is_valid_sql = f"{day_first_sql} IS NOT NULL"
        else:
            is_valid_sql = f"coalesce({day_first_sql}, {month_first_sql}) IS NOT NULL"
            traits += f""", regexp_extract({text}, '\\D'), CASE WHEN {day_first_sql} IS NULL THEN ' month_first'
                WHEN {month_first_sql} IS NULL THEN ' day_first'
                WHEN {day_first_sql} <> {month_first_sql} THEN ' either' END"""
        cases.append(
            f"WHEN {build_match_sql(text, _build_pattern(category, True))} "
            f"THEN CASE WHEN {is_valid_sql} THEN concat('{category}:', {traits}) ELSE 'text:' END"
        )
    return "\n".join(cases)


def find_proven_orders(groups: list[ValueGroup]) -> set[str]:
    return {order for group in groups if group.category == "numeric" for order in DATE_ORDERS if order in group.traits}


def choose_order(name: str, groups: list[ValueGroup], other_orders: Collection[str]) -> str:
    """Return the date order of column `name`. `other_orders` has those that other columns of the file prove."""
    hint = "Set `date_order` to day_first or month_first, or set the column to text in `types`."
    candidates: list[dict[str, object]] = [{"date_order": order} for order in DATE_ORDERS]
    candidates.append({"types": {name: "text"}})
    if short_year_groups := [group for group in groups if group.category == "short"]:
        raise AmbiguousInputError(
            f"In column {name!r}, {short_year_groups[0].example!r} looks like a date, "
            f"but the position or century of the year is ambiguous. {hint} "
            "The year is then the last part, from 1969 to 2068.",
            candidates,
        )
    column_orders = find_proven_orders(groups)
    if len(column_orders) > 1:
        day_first_example, month_first_example = (
            next(group.example for group in groups if order in group.traits) for order in DATE_ORDERS
        )
        raise AmbiguousInputError(
            f"In column {name!r}, {day_first_example!r} has the day first and {month_first_example!r} the month. "
            "Correct the file, or set the column to text in `types`.",
            candidates[-1:],
        )
    # Dates with dots are assumed to have the day first.
    ambiguous_groups = [group for group in groups if "either" in group.traits and "." not in group.traits]
    if column_orders or (ambiguous_groups and len(other_orders) == 1):
        return next(iter(column_orders or other_orders))
    if ambiguous_groups:
        raise AmbiguousInputError(
            f"In column {name!r}, {ambiguous_groups[0].example!r} could have the day or the month first. {hint}",
            candidates[:2],
        )
    return "day_first"


def build_converter(groups: list[ValueGroup], order: str, explicit_type: str | None) -> Converter | None:
    """Return None if the values should remain text. With `explicit_type`, unparsable values are ignored."""
    categories = sorted({group.category for group in groups}) or ["iso"]
    if explicit_type == "date":
        categories = [category for category in categories if category != "zoned"] or ["iso"]
    if "zoned" in categories and len(categories) > 1:
        if not explicit_type:
            return None
        categories = ["zoned"]
    if not explicit_type and any(
        other_order in group.traits for group in groups for other_order in DATE_ORDERS.keys() - {order}
    ):
        return None
    has_time = explicit_type == "timestamp" if explicit_type else any("timed" in group.traits for group in groups)
    separators = sorted({separator for group in groups for separator in re.findall("[-/.]", group.traits)})

    def build_cast_sql(text: str) -> str:
        if len(categories) == 1:
            return _build_parse_sql(text, categories[0], has_time, order, separators)
        cases = (
            f"WHEN {build_match_sql(text, _build_pattern(category, has_time))} "
            f"THEN {_build_parse_sql(text, category, has_time, order, separators)}"
            for category in categories
        )
        return f"CASE {' '.join(cases)} END"

    sql_type = "TIMESTAMPTZ" if "zoned" in categories else "TIMESTAMP" if has_time else "DATE"
    description = f"the {order.replace('_', ' ')}" if separators else ""
    return Converter(
        sql_type,
        "|".join(f"({_build_pattern(category, has_time)})" for category in categories),
        build_cast_sql,
        description,
    )
