"""Merged cells. A workbook stores their value in the first cell only, and displays it for the whole range."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pipelines.errors import AmbiguousInputError
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.layout import Row


class MergedRange(NamedTuple):
    """Inclusive indexes: of rows from the sheet's first row, and of columns from its first used column."""

    top: int
    left: int
    bottom: int
    right: int


def list_merged_ranges(sheet: Any) -> list[MergedRange]:
    offset = sheet.start[1]
    return [
        MergedRange(top, left - offset, bottom, right - offset)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges
        if offset <= left <= sheet.end[1]
    ]


def reject_merged_header(file: SourceFile, head: list[Row], header_number: int, ranges: list[MergedRange]) -> None:
    """Reject a detected header that is merged with a row below it that has values, which would be read as data."""
    for top, left, bottom, _ in ranges:
        if top < header_number <= bottom and head[top][left] and any(map(any, head[header_number : bottom + 1])):
            raise AmbiguousInputError(
                f"Cannot read {file.name}: merged cells extend the column names from row {top + 1} to row "
                f"{bottom + 1}. Set `header_row` to {bottom + 1} to use the names in the last of these rows.",
                [{"header_row": bottom + 1}],
            )


def fill_merged_cells(rows: Iterable[Row], ranges: list[MergedRange], header_number: int) -> Iterator[Row]:
    """Yield `rows` with the value of each range in its other cells.

    A blank row stays blank, since the record above spans it. Further columns are filled only in data rows, and only if
    they have a name. A range that starts in the first column is a label, such as "Total", and is not filled sideways.
    """
    ranges_by_top: dict[int, list[MergedRange]] = defaultdict(list)
    for merged_range in ranges:
        ranges_by_top[merged_range.top].append(merged_range)
    active_ranges: list[tuple[MergedRange, str]] = []
    header: Row = []
    for row_index, row in enumerate(rows):
        active_ranges = [(cells, value) for cells, value in active_ranges if cells.bottom >= row_index]
        active_ranges += [(cells, row[cells.left]) for cells in ranges_by_top.get(row_index, ())]
        for cells, value in active_ranges if any(row) else ():
            row[cells.left] = row[cells.left] or value
            if cells.left and row_index >= header_number:
                for index in range(cells.left + 1, min(cells.right + 1, len(row))):
                    if not row[index] and (not header or header[index]):
                        row[index] = value
        if row_index + 1 == header_number:
            header = row
        yield row
