"""Lossless type conversion. A value that the conversion would alter is a conversion failure."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, field_validator

from pipelines.engine.select_lists import replace_columns
from pipelines.engine.sql_text import ROW_ID, quote_name, quote_text
from pipelines.errors import StepError
from pipelines.fields import Options, Texts
from pipelines.steps.lineage.concealment import HIDDEN
from pipelines.steps.transforms.type_categories import NUMBER_PATTERN, get_type_category, get_type_family

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

MAX_DIGITS = 38
SQL_TYPES = {
    "text": "VARCHAR",
    "integer": "BIGINT",
    "decimal": "DECIMAL",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
    "uuid": "UUID",
    "json": "JSON",
}
_TYPE_ALIASES = {
    "string": "text",
    "varchar": "text",
    "int": "integer",
    "bigint": "integer",
    "number": "decimal",
    "numeric": "decimal",
    "double": "float",
    "bool": "boolean",
    "datetime": "timestamp",
}
_TIMESTAMPTZ = SQL_TYPES["timestamptz"]
_FAILURE_MARKER = "a value does not convert"
_UTC_OFFSET_PATTERN = r":\d\d(\.\d+)? ?[A-Za-z+-]"


def _normalize_type_name(text: str) -> str:
    name, bracket, size = text.lower().replace(" ", "").partition("(")
    name = _TYPE_ALIASES.get(name, name)
    digits = re.fullmatch(r"(\d\d?),(\d\d?)\)", size)
    is_valid_size = name == "decimal" and digits and max(int(digits[2]), 1) <= int(digits[1]) <= MAX_DIGITS
    if not (is_valid_size if bracket else name in SQL_TYPES):
        raise ValueError(
            f"{text!r} is not a type. The types are {', '.join(SQL_TYPES)}, and a size as in decimal(12,2)."
        )
    return name + bracket + size


TypeName = Annotated[str, AfterValidator(_normalize_type_name), Field(json_schema_extra={"examples": list(SQL_TYPES)})]


def get_sql_type(name: str) -> str:
    return SQL_TYPES.get(name, name.upper())


class ConversionOptions(Options):
    date_order: Literal["day_first", "month_first"] | None = None
    """How to read `01/02/2027` or `1.2.2027`. Without it, the year must come first."""
    date_format: str | None = None
    """The pattern of dates and times that are written in another way, such as `%d %b %y`."""
    decimal: Literal["point", "comma"] = "point"
    """The decimal mark in the text. With a comma, points may separate thousands, as in 1.234,50."""
    thousands: Literal["comma", "space", "apostrophe"] | None = None
    """Another thousands separator in the text."""
    timezone: str = "UTC"
    """The time zone of times without an offset, and for converting a `timestamptz` to a date or a `timestamp`."""
    missing: Texts = []
    """Texts that mean "no value", such as `n/a`. Empty text always does."""
    allow_rounding: bool = False
    """Round numbers that have too many decimals, and drop the time of day from dates, instead of failing."""

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, pattern: str | None) -> str | None:
        if pattern and "%" not in pattern:
            raise ValueError(
                f"{pattern!r} is not a date format. Use %d for the day, %m for the month and %Y for the year."
            )
        return pattern

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone. An example is Europe/Berlin.") from None
        return name


@dataclass(frozen=True)
class ColumnConversion:
    column: str
    type_name: str
    value_sql: str  # NULL where the input is missing or fails to convert
    has_input_sql: str  # true where the input is not missing

    @property
    def failure_sql(self) -> str:
        return f"({self.value_sql} IS NULL AND {self.has_input_sql})"


class TypeConverter:
    def __init__(
        self,
        tables: "Tables",
        options: ConversionOptions,
        find_hidden_columns: Callable[[list[str]], set[str]] | None = None,
    ) -> None:
        """Errors omit the values of the columns that `find_hidden_columns` returns."""
        self._tables = tables
        self._find_hidden_columns = find_hidden_columns
        self._options = options

    def plan(self, type_names: dict[str, str]) -> list[ColumnConversion]:
        """Plan the conversion of columns of the current table. `type_names` maps each column to a `TypeName`."""
        types = self._tables.get_column_types()
        names = self._tables.resolve_column_names(type_names)
        return [
            self._plan_column(name, types[name], type) for name, type in zip(names, type_names.values(), strict=True)
        ]

    def apply(self, conversions: list[ColumnConversion]) -> None:
        """Convert the current table, or raise `StepError` with the first value that fails to convert."""
        raise_sql = f"error('{_FAILURE_MARKER}')"
        expressions = {
            conversion.column: (
                f"coalesce({conversion.value_sql}, CASE WHEN {conversion.has_input_sql} THEN {raise_sql} END)"
            )
            for conversion in conversions
        }
        try:
            replace_columns(self._tables, expressions)
        except StepError as error:
            for conversion in conversions if _FAILURE_MARKER in str(error) else ():
                if self._tables.fetch_rows(
                    f"SELECT 1 FROM {self._tables.current} WHERE {conversion.failure_sql} LIMIT 1"
                ):
                    self._raise_conversion_error(conversion)
            raise

    def _raise_conversion_error(self, conversion: ColumnConversion) -> NoReturn:
        [(row, value, failure_count)] = self._tables.fetch_rows(
            f"SELECT min({ROW_ID}), arg_min({quote_name(conversion.column)}::VARCHAR, {ROW_ID}), count(*) "
            f"FROM {self._tables.add_row_ids()} WHERE {conversion.failure_sql}"
        )
        other_failures = f" Nor can {failure_count - 1:,} more of its values." if failure_count > 1 else ""
        is_hidden = self._find_hidden_columns and self._find_hidden_columns([conversion.column])
        value_text = HIDDEN if is_hidden else repr(value[:200])
        raise StepError(
            f"Row {self._tables.get_row_number(row):,}, column {conversion.column!r}: {value_text} "
            f"cannot become {conversion.type_name} as it is.{other_failures}"
            f"{_get_conversion_hint(value, conversion.type_name)}"
        ) from None

    def _plan_column(self, column: str, source: str, type_name: str) -> ColumnConversion:
        value, target = quote_name(column), get_sql_type(type_name)
        has_input = f"{value} IS NOT NULL"
        families = {get_type_family(source), get_type_family(target)}
        if source == target or (target == "DECIMAL" and get_type_category(source) == "decimal"):
            converted = value
        elif target == "VARCHAR":
            converted = f"{value} ->> '$'" if source == "JSON" else f"{value}::VARCHAR"
            has_input = f"({converted}) IS NOT NULL"
        elif target == "JSON" and get_type_category(source) != "text":
            converted = f"to_json({value})"
        elif families == {"datetime"}:
            converted = self._build_datetime_cast(value, source, target)
        elif families <= {"number", "boolean"} and target != "DECIMAL":
            converted = self._build_lossless_cast(value, source, target)
        else:
            text = f"trim({value} ->> '$')" if source == "JSON" else f"trim({value}::VARCHAR)"
            has_input = f"coalesce({text} NOT IN ({', '.join(map(quote_text, ['', *self._options.missing]))}), false)"
            if get_type_family(target) == "number":
                converted = self._build_number_cast(
                    self._normalize_number(text) if get_type_category(source) == "text" else text, target
                )
            else:
                converted = self.build_text_cast(text, target)
            converted = self._add_fast_path(value, source, target, converted)
            if self._options.missing:
                converted = f"CASE WHEN {has_input} THEN {converted} END"
        return ColumnConversion(column, type_name, f"({converted})", has_input)

    def _add_fast_path(self, value: str, source: str, target: str, checked_sql: str) -> str:
        """Add a fast path: text that round-trips through a DuckDB cast skips the slower checks in `checked_sql`."""
        options = self._options
        has_fast_path = {"DATE": not options.date_format, "BIGINT": True}.get(target, target.startswith("DECIMAL("))
        if source != "VARCHAR" or not has_fast_path or options.decimal == "comma":
            return checked_sql
        cast = f"TRY_CAST({value} AS {target})"
        return f"CASE WHEN {cast}::VARCHAR = {value} THEN {cast} ELSE {checked_sql} END"

    def _build_lossless_cast(self, value: str, source: str, target: str) -> str:
        """Return SQL that casts `value` to `target`, and is NULL if the value does not round-trip."""
        cast = f"TRY_CAST({value} AS {target})"
        if self._options.allow_rounding and target != "BOOLEAN":
            return cast
        return f"CASE WHEN TRY_CAST({cast} AS {source}) = {value} THEN {cast} END"

    def build_text_cast(self, text: str, target: str) -> str:
        if get_type_family(target) == "number":
            return self._build_number_cast(text, target)
        if target == "BOOLEAN":
            return f"CASE lower({text}) WHEN 'on' THEN true WHEN 'off' THEN false ELSE TRY_CAST({text} AS BOOLEAN) END"
        if get_type_family(target) != "datetime":
            return f"TRY_CAST({text} AS {target})"
        if pattern := self._options.date_format:
            parsed = f"try_strptime({text}, {quote_text(pattern)})"
            converted = self._build_datetime_cast(
                parsed, _TIMESTAMPTZ if "%z" in pattern.lower() else "TIMESTAMP", target
            )
            # %Y also accepts two digits, and would parse 27 as the year 27.
            return f"CASE WHEN year({parsed}) >= 100 OR contains({text}, '00' || year({parsed})) THEN {converted} END"
        if order := self._options.date_order:
            iso = r"\3-\2-\1" if order == "day_first" else r"\3-\1-\2"
            text = rf"regexp_replace({text}, '^(\d\d?)[./-](\d\d?)[./-](\d{{4}})', '{iso}')"
        with_offset, local = (
            self._build_datetime_cast(f"TRY_CAST({text} AS {type})", type, target)
            for type in (_TIMESTAMPTZ, "TIMESTAMP")
        )
        # A bare cast would parse 01/02/03 as a date in the year 1, truncate nanoseconds and ignore a UTC offset.
        loses_precision = "false" if self._options.allow_rounding else rf"regexp_matches({text}, '\.\d{{6}}0*[1-9]')"
        return (
            f"CASE WHEN NOT regexp_matches({text}, '^\\d{{4}}') OR {loses_precision} THEN NULL "
            f"WHEN strlen({text}) > 16 AND regexp_matches({text}, '{_UTC_OFFSET_PATTERN}') "
            f"THEN {with_offset} ELSE {local} END"
        )

    def _build_datetime_cast(self, value: str, source: str, target: str) -> str:
        zone = quote_text(self._options.timezone)
        if source == target:
            return value
        if self._options.timezone == "UTC" or _TIMESTAMPTZ not in (source, target):
            return self._build_lossless_cast(value, source, target)
        if source == _TIMESTAMPTZ:
            return self._build_datetime_cast(f"timezone({zone}, {value})", "TIMESTAMP", target)
        local = self._build_datetime_cast(value, source, "TIMESTAMP")
        # A nonexistent time in a DST gap does not round-trip.
        return f"CASE WHEN timezone({zone}, timezone({zone}, {local})) = {local} THEN timezone({zone}, {local}) END"

    def _normalize_number(self, text: str) -> str:
        """Return SQL for `text` with a decimal point and no thousands separators, or NULL for another format."""
        has_decimal_comma = self._options.decimal == "comma"
        separators = {"comma": ",", "space": r"\p{Zs}", "apostrophe": r"'\x{2019}", None: ""}[self._options.thousands]
        separators = "." + separators.replace(",", "") if has_decimal_comma else separators
        if not separators:
            return text
        decimal_mark = "," if has_decimal_comma else "."
        pattern = rf"[+-]?([1-9]\d{{0,2}}([{separators}]\d{{3}})+|\d*)([{decimal_mark}]\d*)?([eE][+-]?\d+)?"
        normalized = f"replace(regexp_replace({text}, {quote_text(f'[{separators}]')}, '', 'g'), ',', '.')"
        return f"CASE WHEN regexp_full_match({text}, {quote_text(pattern)}) THEN {normalized} END"

    def _build_number_cast(self, text: str, target: str) -> str:
        if target == "DECIMAL":
            target = infer_decimal_types(self._tables, f"[{text}]").get(1, f"DECIMAL({MAX_DIGITS},18)")
        cast, is_number = f"TRY_CAST({text} AS {target})", f"regexp_full_match({text}, '{NUMBER_PATTERN}')"
        if self._options.allow_rounding:
            is_exact = "true"
        elif get_type_category(target) == "float":
            # Fractions are inherently approximate, but a long identifier must not be rounded to a different integer.
            is_integer = f"regexp_full_match({text}, '[+-]?\\d+')"
            round_trips = f"TRY_CAST({text} AS HUGEINT) = TRY_CAST({cast} AS HUGEINT)"
            digits = rf"strlen(trim(regexp_replace({text}, '[eE].*|\D', '', 'g'), '0'))"
            is_exact = (
                f"CASE WHEN strlen({text}) < 16 THEN true WHEN {is_integer} THEN {round_trips} ELSE {digits} <= 17 END"
            )
        else:
            scale = int(target.rstrip(")").partition(",")[2] or 0)
            fits_scale = f"regexp_full_match({text}, '[+-]?(\\d+\\.?|\\d*\\.\\d{{0,{scale}}}0*)')"
            round_trips = f"regexp_matches({text}, '[eE]') AND {cast}::DOUBLE = TRY_CAST({text} AS DOUBLE)"
            return f"CASE WHEN {fits_scale} THEN {cast} WHEN {is_number} AND {round_trips} THEN {cast} END"
        return f"CASE WHEN {is_number} AND ({is_exact}) AND isfinite({cast}::DOUBLE) THEN {cast} END"


def infer_decimal_types(tables: "Tables", texts: str) -> dict[int, str]:
    """Map each 1-based index of the SQL list `texts` to a DECIMAL type that fits all its numbers, if one exists."""
    exponent = r"coalesce(TRY_CAST(regexp_extract(t, '[eE](.*)', 1) AS INTEGER), 0)"
    types = {}
    for list_index, max_magnitude, scale in tables.fetch_rows(
        "SELECT list_index, max(abs(TRY_CAST(t AS DOUBLE))), "
        "greatest(0, max(CASE WHEN contains(t, 'e') OR contains(t, 'E') "
        rf"THEN strlen(regexp_extract(t, '\.(\d*)', 1)) - {exponent} ELSE strlen(split_part(t, '.', 2)) END)) "
        f"FROM (SELECT unnest(ts) AS t, generate_subscripts(ts, 1) AS list_index "
        f"FROM (SELECT {texts} AS ts FROM {tables.current})) "
        f"WHERE regexp_full_match(t, '{NUMBER_PATTERN}') GROUP BY list_index"
    ):
        digits = len(f"{min(max_magnitude or 0, 1e40):.0f}") + scale
        if digits <= MAX_DIGITS:
            # Up to 18 digits are stored in 64 bits, which is much faster than 128.
            types[list_index] = f"DECIMAL({18 if digits <= 18 else MAX_DIGITS},{scale})"
    return types


def _get_conversion_hint(value: str, type_name: str) -> str:
    family = get_type_family(get_sql_type(type_name))
    if family == "number" and re.search(r"\d[,' ]\d", value):
        return " Set `decimal` or `thousands` to the number format."
    if family == "number" and re.search(r"\d\.\d", value):
        return " Choose a type with more digits, or set `allow_rounding`."
    if type_name == "date" and ":" in value:
        return " To drop the time of day, set `allow_rounding`."
    if family == "datetime" and re.search(r"\.\d{7}", value):
        return " To drop fractions of a microsecond, set `allow_rounding`."
    if family == "datetime" and not re.match(r"\d{4}-", value):
        return " Set `date_order` or `date_format` to the date format."
    return " If it means that there is no value, list it in `missing`."
