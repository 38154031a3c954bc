"""Database columns, described by DuckDB types."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pipelines.errors import StepError

_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
INTEGER_TYPES = frozenset(sign + size for sign in ("", "U") for size in _INTEGER_BITS)
FLOAT_TYPES = frozenset({"FLOAT", "DOUBLE"})
TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
DECIMAL = "DECIMAL"  # unconstrained: precision and scale are derived from the values
UNSUPPORTED_TYPE = "OTHER"  # no DuckDB equivalent (an enum or a range); transferred as text
UNDECLARED_TYPE = "ANY"  # a SQLite column without a declared type
MAX_PRECISION = 38
MICROSECOND_DIGITS = 6

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?"
# For each type, the pattern of the strings that cast to it without loss.
LOSSLESS_PATTERNS = {
    "BOOLEAN": "[01]",
    "BIGINT": r"-?(0|[1-9]\d*)",
    DECIMAL: r"-?(0|[1-9]\d*)(\.\d+)?",
    "TIME": _TIME,
    "DATE": _DATE,
    "TIMESTAMP": f"{_DATE}([ T]{_TIME})?",
    TIMESTAMPTZ: rf"{_DATE}([ T]{_TIME}(Z|[+-]\d\d(:?\d\d)?)?)?",
}
_FAMILIES = {"BOOLEAN": "boolean", "DATE": "date", "TIME": "time", "BLOB": "binary"}


@dataclass(frozen=True)
class ValueLimits:
    """What a column's declaration lets it store. None is no limit."""

    scale: int | None = None  # decimal places
    bounds: tuple[int, int] | None = None  # both exclusive
    float_type: str | None = None  # the DuckDB type to which numbers are rounded
    second_digits: int | None = None  # decimal places of a second
    max_length: int | None = None  # in characters
    max_bytes: int | None = None
    is_padded: bool = False  # trailing spaces are padding

    @classmethod
    def for_integer(cls, bit_count: int, is_unsigned: bool = False) -> "ValueLimits":
        bounds = (-1, 2**bit_count) if is_unsigned else (-(2 ** (bit_count - 1)) - 1, 2 ** (bit_count - 1))
        return cls(scale=0, bounds=bounds)

    @classmethod
    def for_decimal(cls, precision: int, scale: int) -> "ValueLimits":
        bound = 10 ** max(precision - scale, 0)
        return cls(scale=scale, bounds=(-bound, bound))


@dataclass(frozen=True)
class DatabaseColumn:
    name: str
    type: str
    declared_type: str = ""  # the type name in the database's catalog
    is_loosely_typed: bool = False  # the database does not enforce the type on values
    has_default: bool = False
    is_generated: bool = False  # the database computes the value, and accepts none
    is_untyped: bool = False  # created as text because it had only nulls
    has_inexact_collation: bool = False  # different texts may compare as equal
    has_long_numbers: bool = False  # some values have more digits than the destination's number types keep
    limits: ValueLimits = ValueLimits()

    @property
    def decimal_size(self) -> tuple[int, int] | None:
        """The precision and scale of a constrained decimal type."""
        match = re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", self.type)
        return (int(match[1]), int(match[2])) if match else None

    @property
    def type_scale(self) -> int:
        return self.decimal_size[1] if self.decimal_size else 0

    @property
    def type_bounds(self) -> tuple[int, int] | None:
        """The exclusive bounds of an integer or a constrained decimal type."""
        if self.type in INTEGER_TYPES:
            return ValueLimits.for_integer(_INTEGER_BITS[self.type.removeprefix("U")], self.type[0] == "U").bounds
        return ValueLimits.for_decimal(*self.decimal_size).bounds if self.decimal_size else None

    @property
    def family(self) -> str:
        if self.type in INTEGER_TYPES or self.type in FLOAT_TYPES or self.type == DECIMAL or self.decimal_size:
            return "number"
        if re.fullmatch(r"TIMESTAMP[A-Z_ ]*", self.type):
            return "timestamp"
        return _FAMILIES.get(self.type, "text")

    @property
    def stores_text(self) -> bool:
        """In SQLite, this includes a number type with text affinity."""
        return (self.family == "text" and self.type != UNDECLARED_TYPE) or "TEXT" in self.declared_type.upper()

    @property
    def is_nested(self) -> bool:
        return self.type.endswith("]") or self.type.startswith(("STRUCT", "MAP", "UNION"))

    @property
    def display_type(self) -> str:
        return self.declared_type or self.type.lower()


def parse_decimal_type(declared_type: str) -> str:
    """Return the DuckDB type for a `declared_type` such as `numeric(12,2)`."""
    precision, scale, *_ = *parse_type_modifiers(declared_type), 0, 0
    return f"DECIMAL({precision},{scale})" if 0 < precision <= MAX_PRECISION and 0 <= scale <= precision else DECIMAL


def parse_type_modifiers(declared_type: str) -> list[int]:
    """Return the numbers in the parentheses of a `declared_type` such as `numeric(12,2)`."""
    match = re.search(r"\((\d+(?:, ?-?\d+)?)\)", declared_type)
    return [int(number) for number in match[1].split(",")] if match else []


def match_name(name: str, names: Iterable[str]) -> str | None:
    """Return the exact match for `name` in `names`, else the only case-insensitive match, else None."""
    matches = [candidate for candidate in names if candidate.casefold() == name.casefold()]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def get_column(name: str, columns: list[DatabaseColumn]) -> DatabaseColumn:
    columns_by_name = {column.name: column for column in columns}
    if (actual_name := match_name(name, columns_by_name)) is None:
        raise StepError(f"There is no column {name!r}. The columns are: {', '.join(columns_by_name)}.")
    return columns_by_name[actual_name]
