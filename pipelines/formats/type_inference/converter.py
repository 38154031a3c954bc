"""The groups of values observed in a column, and the converter that is chosen from them."""

from collections.abc import Callable
from dataclasses import dataclass

from pipelines.engine.sql_text import quote_text


@dataclass(frozen=True)
class ValueGroup:
    """Values with the same format, represented by one example."""

    category: str  # missing, boolean, number, text, or a key of `dates.DATE_PATTERNS`
    traits: str
    example: str
    value_count: int
    is_padded: bool


@dataclass(frozen=True)
class Converter:
    sql_type: str
    pattern: str  # a regular expression that each value matches
    convert: Callable[[str], str]  # builds SQL for the value of a matching text, or NULL
    description: str = ""  # the inferred format, for the log
    extra_condition: Callable[[str], str] | None = None  # builds SQL for what `pattern` cannot express

    def build_fast_check(self, text: str, cast: str) -> str | None:
        """Return SQL that tests, faster than `pattern`, whether DuckDB's `cast` of `text` is correct, or None."""
        if (
            self.convert(text) != f"try_cast({text} AS {self.sql_type})"
            or self.sql_type == "DOUBLE"
            or self.extra_condition
        ):
            return None
        if self.sql_type == "DATE":
            return f"{text} LIKE '____-__-__' AND {text} >= '1' AND {cast} IS NOT NULL"
        return None if self.sql_type == "TIMESTAMP" else f"{cast}::VARCHAR = {text}"

    def build_checked_sql(self, text: str) -> str:
        """Return SQL for the converted value, which is NULL if `text` does not match."""
        extra_condition = f" AND {self.extra_condition(text)}" if self.extra_condition else ""
        return f"CASE WHEN {build_match_sql(text, self.pattern)}{extra_condition} THEN {self.convert(text)} END"


def build_match_sql(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {quote_text(pattern)})"
