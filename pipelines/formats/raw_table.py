"""The output of each format's reader: the values of one file as text, before type inference."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from logging import Logger
from pathlib import Path
from typing import Any, Literal

from pipelines.engine.sql_text import quote_text
from pipelines.errors import AmbiguousInputError, StepError

MAX_COLUMNS = 16_384
MAX_LOGGED_LINES = 100


@dataclass(frozen=True)
class SourceFile:
    path: Path  # in the scratch directory, under a generated name
    name: str  # the original name, for messages
    log: Logger
    # The text of each line that is not data, by line number.
    dropped_lines: dict[int, str] = field(default_factory=dict, compare=False)

    def log_info(self, message: str) -> None:
        self.log.info("%s: %s", self.name, message)

    def create_error(self, problem: str) -> StepError:
        return StepError(f"Cannot read {self.name}: {problem}")

    def create_ambiguity_error(self, problem: str, candidates: Sequence[Mapping[str, Any]]) -> AmbiguousInputError:
        return AmbiguousInputError(f"Cannot read {self.name}: {problem}", candidates)

    def log_dropped_lines(self) -> None:
        lines = [f"line {number}: {text!r}" for number, text in sorted(self.dropped_lines.items())]
        if len(lines) > MAX_LOGGED_LINES:
            lines[MAX_LOGGED_LINES - 10 : -10] = [f"{len(lines) - MAX_LOGGED_LINES:,} more lines"]
        if lines:
            self.log.warning("Dropped from %s: %s.", self.name, "; ".join(lines))


@dataclass(frozen=True)
class RawColumn:
    name: str
    # `string` values were quoted in JSON, so they are never numbers. `nested` values are JSON arrays and objects.
    content_type: Literal["null", "scalar", "string", "nested"] = "scalar"
    decimal_mark: str | None = None  # set if the file format determines it
    is_unnamed: bool = False


@dataclass(frozen=True)
class RowCheck:
    condition: str  # fast SQL that selects the rows that may not be data
    check_row: Callable[[list[str]], None]  # raises if the cells of such a row are ambiguous


@dataclass(frozen=True)
class RawTable:
    file: SourceFile
    columns: list[RawColumn]
    query: str  # selects the text columns c0, c1, ...
    # False for semicolon-separated files, in which the point of 1.234 is as likely a thousands separator.
    prefers_decimal_point: bool = True
    fallback: Callable[[], "RawTable"] | None = None  # a slower reader, used if DuckDB rejects the file
    row_check: RowCheck | None = None
    is_union: bool = False  # a union of several files, with the file names in the column `origin`
    may_group_with_point: bool = False  # whether the separator is also usual in locales that write 1000 as 1.000

    @property
    def file_name_sql(self) -> str:
        """SQL for the name of the file that a row came from."""
        return "origin" if self.is_union else quote_text(self.file.name)


def deduplicate_names(file: SourceFile, names: Iterable[str]) -> list[str]:
    """Return valid column names: non-empty and unique, ignoring letter case."""
    unique_names = [name.replace("\0", "") or f"column_{index}" for index, name in enumerate(names, 1)]
    if len(unique_names) > MAX_COLUMNS:
        raise file.create_error(f"it has {len(unique_names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    used_keys = {name.casefold() for name in unique_names}
    suffixes: dict[str, int] = {}
    for index, name in enumerate(unique_names):
        key = name.casefold()
        if key in suffixes:
            while unique_names[index].casefold() in used_keys:
                suffixes[key] += 1
                unique_names[index] = f"{name}_{suffixes[key]}"
            used_keys.add(unique_names[index].casefold())
            file.log_info(
                f"the column name {name!r} is a duplicate, so that column is renamed to {unique_names[index]!r}."
            )
        suffixes.setdefault(key, 1)
    return unique_names
