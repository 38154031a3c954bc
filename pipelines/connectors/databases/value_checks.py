"""DuckDB conditions that find the values which a destination column would round, truncate or convert.

Each builder takes `value`, an expression of the source column's type or of its text form. It yields no check where the
two declarations prove that every value fits, so that an ordinary load scans nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from pipelines.connectors.databases.columns import (
    DECIMAL,
    FLOAT_TYPES,
    INTEGER_TYPES,
    LOSSLESS_PATTERNS,
    MICROSECOND_DIGITS,
    TIMESTAMPTZ,
    UNDECLARED_TYPE,
    UNSUPPORTED_TYPE,
    DatabaseColumn,
)
from pipelines.engine.sql_text import quote_text

EXACT_DIGITS = {"FLOAT": 6, "DOUBLE": 15}  # significant decimal digits that each float type always preserves
MAX_FLOAT_BOUND = 10**300

_COMPATIBLE_FAMILIES = {("date", "timestamp"), ("boolean", "number")}
_MICROSECOND_TYPES = ("TIMESTAMP", TIMESTAMPTZ, "TIME")


@dataclass(frozen=True)
class ValueCheck:
    condition: str  # true for a value that the column cannot store; never raises
    reason: str


def build_family_check(value: str, source: DatabaseColumn, target: DatabaseColumn, is_strict: bool) -> str | None:
    """Return the condition for values of another type family. With `is_strict`, nothing converts from or to text."""
    families = source.family, target.family
    accepts_any_type = target.type in ("VARCHAR", UNSUPPORTED_TYPE) and source.family != "binary" and not is_strict
    if (
        source.family == target.family
        or families in _COMPATIBLE_FAMILIES
        or target.type == UNDECLARED_TYPE
        or accepts_any_type
        or (families == ("number", "boolean") and target.is_loosely_typed)
    ):
        return None
    pattern_type = "BIGINT" if target.type in INTEGER_TYPES else DECIMAL if target.family == "number" else target.type
    if source.type == "VARCHAR" and not is_strict and pattern_type in LOSSLESS_PATTERNS:
        return f"NOT regexp_full_match({value}, {quote_text(LOSSLESS_PATTERNS[pattern_type])})"
    return f"{value} IS NOT NULL"


def build_limit_checks(value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterator[ValueCheck]:
    """Yield the checks for `target.limits`."""
    if source.family in ("number", "text"):
        yield from _check_scale(value, source, target.limits.scale)
        yield from _check_bounds(value, source, target.limits.bounds)
        if target.limits.float_type:
            yield from check_float_digits(value, source, target.limits.float_type)
    if source.family in ("timestamp", "time", "text"):
        yield from check_second_digits(value, source, target.limits.second_digits)
    yield from _check_length(value, source, target)


def build_significant_digits_sql(number: str) -> str:
    return f"trim(regexp_replace({number}::VARCHAR, '[eE].*|[^0-9]', '', 'g'), '0')"


def build_float_loss_sql(number: str, float_type: str) -> str:
    """Build the condition that `number` prints other digits after a cast. Text decides, since 0.1 is no exact float."""
    stored = build_significant_digits_sql(f"TRY_CAST({number}::VARCHAR AS {float_type})")
    return f"{build_significant_digits_sql(number)} <> coalesce({stored}, '')"


def check_float_digits(value: str, source: DatabaseColumn, float_type: str) -> Iterator[ValueCheck]:
    if source.type in ("FLOAT", float_type):
        return
    condition, digits = build_float_loss_sql(value, float_type), EXACT_DIGITS[float_type]
    if source.type == "DOUBLE":
        number = f"TRY_CAST({value} AS DOUBLE)"
        condition = f"TRY_CAST({number} AS FLOAT)::DOUBLE IS DISTINCT FROM {number} AND {condition}"
    elif source_bounds := source.type_bounds:
        exact_bound = 10 ** (digits - source.type_scale)
        if source_bounds[1] <= exact_bound:
            return
        condition = f"CASE WHEN abs(TRY_CAST({value} AS DOUBLE)) >= {exact_bound:e} THEN {condition} END"
    yield ValueCheck(condition, f"it keeps about {digits} significant digits")


def check_second_digits(value: str, source: DatabaseColumn, digits: int | None) -> Iterator[ValueCheck]:
    if digits is None or (source.limits.second_digits is not None and source.limits.second_digits <= digits):
        return
    if source.type not in _MICROSECOND_TYPES:
        condition = rf"regexp_matches({value}::VARCHAR, ':\d\d\.\d{{{digits}}}0*[1-9]')"
    elif digits < MICROSECOND_DIGITS:
        condition = f"TRY(epoch_us({value}::{source.type})) % {10 ** (MICROSECOND_DIGITS - digits)} <> 0"
    else:
        return
    yield ValueCheck(condition, f"it keeps {digits} decimal places of a second")


def _check_scale(value: str, source: DatabaseColumn, scale: int | None) -> Iterator[ValueCheck]:
    if scale is None or (source.type_bounds and source.type_scale <= scale):
        return
    mantissa = f"replace(regexp_extract({value}::VARCHAR, '[0-9.,]+'), ',', '')"
    exponent = f"coalesce(TRY_CAST(regexp_extract({value}::VARCHAR, '[eE]([+-]?[0-9]+)', 1) AS INTEGER), 0)"
    digit_count = f"nullif(length(rtrim(replace({mantissa}, '.', ''), '0')), 0)"
    condition = f"{digit_count} - length(split_part({mantissa}, '.', 1)) - {exponent} > {scale}"
    if (source.decimal_size or source.type == "DOUBLE") and 0 <= scale <= EXACT_DIGITS["DOUBLE"]:
        number = f"TRY_CAST({value} AS {source.type})"  # arithmetic excludes most values much faster than text
        condition = f"CASE WHEN TRY(round({number}, {scale})) IS DISTINCT FROM {number} THEN {condition} END"
    yield ValueCheck(condition, f"it keeps {scale} decimal places")


def _check_bounds(value: str, source: DatabaseColumn, bounds: tuple[int, int] | None) -> Iterator[ValueCheck]:
    if bounds is None or bounds[1] > MAX_FLOAT_BOUND:
        return
    (low, high), reason = bounds, "the number is out of range"
    if source_bounds := source.type_bounds:
        if source_bounds[0] < low:
            yield ValueCheck(f"TRY_CAST({value} AS {source.type}) <= '{low}'::{source.type}", reason)
        if source_bounds[1] > high:
            yield ValueCheck(f"TRY_CAST({value} AS {source.type}) >= '{high}'::{source.type}", reason)
    else:
        # A value that rounds to a bound is left to the database, which rejects it if it overflows.
        number = f"TRY_CAST({value} AS DOUBLE)"
        yield ValueCheck(f"NOT isnan({number}) AND {number} NOT BETWEEN {float(low):.17e} AND {high:.17e}", reason)
        if source.type in FLOAT_TYPES and high < 2**53:
            yield ValueCheck(f"{number} IN ({low}, {high})", reason)


def _check_length(value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterator[ValueCheck]:
    """Databases reject text that is too long, unless only spaces are cut off."""
    limits, text = target.limits, f"{value}::VARCHAR"
    if source.family == "binary":
        return
    if limits.max_bytes is not None:
        yield ValueCheck(f"strlen({text}) > {limits.max_bytes}", f"it is too long for {limits.max_bytes} bytes")
    if (length := limits.max_length) is None:
        return
    if source.limits.max_length is None or source.limits.max_length > length:
        yield ValueCheck(f"length({text}) > {length}", f"it is too long for {length} characters")
    if limits.is_padded and not source.limits.is_padded:
        yield ValueCheck(f"suffix({text}, ' ') AND length({text}) <> {length}", "it does not keep trailing spaces")
