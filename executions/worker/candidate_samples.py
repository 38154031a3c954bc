"""Selects the rows that show how the candidate readings of an ambiguous input differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from executions.services.previews import Candidate, normalize_cell
from pipelines.engine.sql_text import quote_name

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

MAX_COLUMNS = 200
MAX_COMPARED_CELLS = 50_000
LEADING_ROW_COUNT, TRAILING_ROW_COUNT = 3, 2


@dataclass
class TableExcerpt:
    """The first rows of a table, its last rows, and on request its first rows with non-ASCII text."""

    row_count: int
    columns: list[list[str]]  # names and types
    rows_by_number: dict[int, list[str | None]]  # numbers are 1-based and ascending
    hashes_by_number: dict[int, int]  # of the normalized cells
    non_ascii_numbers: list[int]


def fetch_excerpt(tables: "Tables", *, find_non_ascii: bool) -> TableExcerpt:
    columns = [list(column) for column in islice(tables.get_column_types().items(), MAX_COLUMNS)]
    row_count, leading_count = tables.count_rows(), MAX_COMPARED_CELLS // len(columns)
    select_list = ", ".join(f"{quote_name(name)}::VARCHAR" for name, _ in columns)

    def fetch_range(offset: int, limit: int) -> dict[int, list[str | None]]:
        rows = tables.fetch_rows(f"SELECT {select_list} FROM (FROM {tables.current} LIMIT {limit} OFFSET {offset})")
        return dict(enumerate(map(list, rows), offset + 1))

    rows_by_number = fetch_range(0, leading_count)
    non_ascii_numbers = _find_non_ascii_rows(tables, columns) if find_non_ascii else []
    for row_number in non_ascii_numbers:
        rows_by_number |= fetch_range(row_number - 1, 1)
    rows_by_number |= fetch_range(max(row_count - TRAILING_ROW_COUNT, 0), TRAILING_ROW_COUNT)
    type_names = [type_name for _, type_name in columns]
    hashes = {number: hash(tuple(map(normalize_cell, row, type_names))) for number, row in rows_by_number.items()}
    return TableExcerpt(row_count, columns, rows_by_number, hashes, non_ascii_numbers)


def _find_non_ascii_rows(tables: "Tables", columns: list[list[str]]) -> list[int]:
    if not (text_columns := [quote_name(name) for name, type_name in columns if type_name == "VARCHAR"]):
        return []
    # `strlen` counts bytes, and `length` counts code points.
    rows = tables.fetch_rows(
        f"SELECT number FROM (SELECT row_number() OVER () AS number, concat({', '.join(text_columns)}) AS line "
        f"FROM {tables.current}) WHERE strlen(line) <> length(line) LIMIT {LEADING_ROW_COUNT}"
    )
    return [number for (number,) in rows]


def fill_samples(readings: Sequence[tuple[Candidate, TableExcerpt]]) -> None:
    """Give each candidate the first rows that differ from a reading with the same row count, and its last rows."""
    numbers_by_row_count = {
        row_count: _select_row_numbers([excerpt for _, excerpt in readings if excerpt.row_count == row_count])
        for row_count in {excerpt.row_count for _, excerpt in readings}
    }
    for candidate, excerpt in readings:
        candidate.rows, candidate.columns = excerpt.row_count, excerpt.columns
        candidate.row_numbers = [
            number for number in numbers_by_row_count[excerpt.row_count] if number in excerpt.rows_by_number
        ]
        candidate.sample = [excerpt.rows_by_number[number] for number in candidate.row_numbers]


def _select_row_numbers(excerpts: list[TableExcerpt]) -> list[int]:
    first, *others = excerpts
    differing_numbers = (
        number
        for number, row_hash in first.hashes_by_number.items()
        if any(other.hashes_by_number.get(number, row_hash) != row_hash for other in others)
    )
    all_numbers = range(1, first.row_count + 1)
    ranked_numbers = dict.fromkeys(
        [*islice(differing_numbers, LEADING_ROW_COUNT), *first.non_ascii_numbers, *all_numbers[:LEADING_ROW_COUNT]]
    )
    return sorted({*islice(ranked_numbers, LEADING_ROW_COUNT), *all_numbers[-TRAILING_ROW_COUNT:]})
