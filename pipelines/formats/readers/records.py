"""The rows of a CSV file or a sheet, and the coarse kinds of values by which their layout is detected."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from pipelines.formats.type_inference.numbers import CURRENCIES, GROUP_SEPARATORS, MINUS

PROFILE_ROWS = 20
END_OF_FILE = "\x1a"  # the DOS end-of-file marker

Row = list[str]

_AFFIX = rf"(?:\s?(?:[{CURRENCIES}%]|EUR|USD|GBP|CHF)\s?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CELL_KINDS = re.compile(
    rf"""(?P<missing>|[-\u2013\u2014?.]+|(?i:\#?n/?a|null|nan|none)|\\N|\#[A-Z/0]+[!?])
    |(?P<date>(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH}\ \d\d?,?\ \d{{4}}
        |\d{{4}}-\d\d|\d\d?:\d\d(?::\d\d)?)(?:[ T]\d.*)?)
    |(?P<number>[-+({MINUS}]?{_AFFIX}-?[.,]?\d[\d.,{GROUP_SEPARATORS}]*(?:[eE][-+]?\d+)?{_AFFIX}[-)]?)
    |(?P<boolean>(?i:true|false))
    |(?P<address>[^\s@]+@[\w-]+\.\S+|https?://\S+)""",
    re.VERBOSE,
)


class Record(NamedTuple):
    """A row that is not blank."""

    number: int  # counted from 1 with blank rows, as `header_row` is
    line: int  # of its start; differs from `number` below a cell with a line break
    cells: Row
    follows_blank: bool = False

    @property
    def values(self) -> Row:
        return [value for cell in self.cells if (value := cell.strip())]

    @property
    def text(self) -> str:
        return ", ".join(self.values)[:80]

    @property
    def has_only_text(self) -> bool:
        return all(classify_cell(cell) in ("text", "missing") for cell in self.cells)

    @property
    def is_free_text(self) -> bool:
        """Whether this is a comment, a property such as `Date:,2027-01-15`, or a sentence split at its commas."""
        values = self.values
        return (
            self.cells[0].startswith("# ")
            or (values[0].endswith(":") and len(values) <= 2)
            or (len(values) > 1 and all(re.match(r" \S", cell) for cell in self.cells[1:] if cell))
        )

    def get_cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    def describe(self) -> str:
        return f"row {self.number} ({self.text!r})" if self.number else f"the row {self.text!r}"


def iter_records(numbered_rows: Iterable[tuple[int, Row]]) -> Iterator[Record]:
    """Yield the rows that are not blank. Each of `numbered_rows` has its line number."""
    previous_number = 0
    for number, (line, row) in enumerate(numbered_rows, 1):
        if "".join(row).strip() not in ("", END_OF_FILE):
            yield Record(number, line, row, number > previous_number + 1)
            previous_number = number


def count_values(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def get_width(row: Row) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def classify_cell(cell: str) -> str:
    """Return missing, date, number, boolean, address or text."""
    match = _CELL_KINDS.fullmatch(cell.strip())
    return match.lastgroup or "text" if match else "text"


class ColumnProfile:
    """What the columns contain in the first of `records`. Those in `text_indexes` are declared as text."""

    def __init__(self, records: Sequence[Record], text_indexes: Collection[int] = ()) -> None:
        self.records = ([record for record in records if count_values(record.cells) > 1] or records)[:PROFILE_ROWS]
        self._kinds = dict.fromkeys(text_indexes, "text")

    def get_cells(self, index: int) -> list[str]:
        return [record.get_cell(index) for record in self.records]

    def get_kind(self, index: int) -> str:
        """Return the kind of at least two thirds of the column's values, or else text."""
        if index not in self._kinds:
            counts = Counter(kind for kind in map(classify_cell, self.get_cells(index)) if kind != "missing")
            kind, count = counts.most_common(1)[0] if counts else ("text", 0)
            self._kinds[index] = kind if count * 3 >= counts.total() * 2 else "text"
        return self._kinds[index]

    def count_mismatches(self, record: Record) -> int:
        """Count the cells of `record` whose kind is not that of their column. A text column accepts any kind."""
        return sum(
            self.get_kind(index) not in ("text", classify_cell(cell)) and classify_cell(cell) != "missing"
            for index, cell in enumerate(record.cells)
        )

    def count_unexpected_blanks(self, record: Record) -> int:
        """Count the cells that are empty in `record` and in no other row."""
        other_records = [other for other in self.records if other != record]
        return sum(
            not record.get_cell(index) and all(other.get_cell(index) for other in other_records)
            for index in range(len(other_records[0].cells) if other_records else 0)
        )

    def is_irregular(self, record: Record) -> bool:
        return bool(self.count_unexpected_blanks(record) or self.count_mismatches(record))

    def is_named_by(self, record: Record) -> bool:
        """Return whether `record` has only text, also in a column that otherwise has numbers, dates or the like."""
        return record.has_only_text and self.count_mismatches(record) > 0
