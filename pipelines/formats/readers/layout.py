"""Separates the data of a CSV file or a sheet from titles, units, totals and notes.

A row is dropped only if it cannot be data. If it may be, the step fails with the options that select each reading.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import dropwhile, islice, takewhile
from typing import Any, TypeVar

from pipelines.formats.options import MAX_SKIPPED_ROWS, ReadOptions
from pipelines.formats.raw_table import RawColumn, RowCheck, SourceFile, deduplicate_names
from pipelines.formats.readers import header as header_detection
from pipelines.formats.readers import totals
from pipelines.formats.readers.records import (
    PROFILE_ROWS,
    ColumnProfile,
    Record,
    classify_cell,
    get_width,
    iter_records,
)
from pipelines.formats.readers.records import Row as Row
from pipelines.formats.readers.records import count_values as count_values

HEAD_ROWS = 100
TAIL_ROWS = 30

T = TypeVar("T")

# A footnote mark, a label, a lowercase word inside a sentence, and a full stop.
_SENTENCE_TRAITS = [re.compile(pattern) for pattern in (r"^[#*©(\[`]", r":( |$)", r"\w [a-z]+ \w", r"\s\w{4,}\.$")]


class Layout:
    """The layout of one table.

    `head` has its first rows, and `tail` its last, or is None if `head` has all. `read_records` returns every row.
    """

    def __init__(
        self,
        file: SourceFile,
        options: ReadOptions,
        head: list[Record],
        tail: list[Record] | None,
        read_records: Callable[[], Iterator[Record]],
    ) -> None:
        self.file, self.options, self._read_records, self._is_complete = file, options, read_records, tail is None
        self.header = header_detection.find_header(file, head, options)
        self.names = self.header.cells if self.header else []
        self._first_row = options.data_row or (self.header.number + 1 if self.header else 1)
        if self.header and self._first_row <= self.header.number:
            raise file.create_error(f"`data_row` is {self._first_row}, but the header is row {self.header.number}.")
        for record in head:
            if record.number < self._first_row and record != self.header:
                self._drop(record)
        self.first_record = next((record for record in head if record.number >= self._first_row), None)
        self.sample = [record for record in head if record.number >= self._first_row] + (tail or [])
        self._tail_start = len(self.sample) - len(tail) if tail else 0
        self.footer_row_count = options.footer_rows or 0
        self._footer = self.sample[max(len(self.sample) - self.footer_row_count, 0) :]
        self.sample = self.sample[: len(self.sample) - len(self._footer)]
        text_names = {name.casefold() for name, column_type in options.types.items() if column_type == "text"}
        self._text_indexes = [index for index, name in enumerate(self.names) if name.strip().casefold() in text_names]
        self._profile = self._build_profile(self.sample[:-1] or self.sample)
        if options.data_row is None and self.header:
            self._reject_second_header(self.header)
        if options.footer_rows is None:
            self._reject_second_table()
            self._find_footer()
        if options.data_row is None:
            self._reject_leading_total()
        self._subtotal_signatures = totals.find_subtotal_signatures(self.sample[: self._tail_start or None])
        if options.group_rows is None:
            self._reject_group_rows()

    def build_row_check(self, column_count: int) -> RowCheck | None:
        """Return a check of the rows between the head and the tail, for a raw table with the columns c0, c1, ..."""
        if self._is_complete or column_count < 2:
            return None
        conditions = [totals.build_label_sql("coalesce(c0, c1)")]
        # Numbers and dates sort between + and the colon, so text in their columns is found without a pattern.
        typed_columns = (
            f"c{index}"
            for index in range(column_count)
            if self._profile.get_kind(index) != "text"
            and all("+" <= cell < ":" for cell in self._profile.get_cells(index) if classify_cell(cell) != "missing")
        )
        if first := next(typed_columns, None):
            second = next(typed_columns, None)
            is_text = f"{second} >= 'A' AND {second} <> {first}" if second else "false"
            is_empty = f"{second or ('c1' if first == 'c0' else 'c0')} IS NULL"
            conditions.append(f"CASE WHEN {first} NOT BETWEEN '+' AND ':' THEN {is_text} OR {is_empty} END")
        return RowCheck(" OR ".join(conditions), self._check_row)

    @cached_property
    def _sampled_values(self) -> set[tuple[str, ...]]:
        return {tuple(record.values) for record in self.sample}

    def _check_row(self, cells: Row) -> None:
        record = Record(0, 0, cells)
        if not record.values or tuple(record.values) in self._sampled_values:
            return
        if self.options.footer_rows is None and record.has_only_text and self._has_names(record):
            raise self._create_second_table_error(record)
        if self.options.group_rows is None and self._is_group_row(record, is_sampled=False):
            raise self._create_group_row_error(record)

    def select_data(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yield the data among all `records` of the file, and record the other rows as dropped."""
        body = dropwhile(lambda record: record.number < self._first_row, records)
        drops_group_rows = self.options.group_rows == "drop"
        for record in drop_footer(body, self.footer_row_count, self._drop):
            if self._repeats_header(record) or (drops_group_rows and self._is_group_row(record)):
                self._drop(record)
            else:
                yield record

    def _drop(self, record: Record) -> None:
        self.file.dropped_lines[record.line] = record.text

    def _repeats_header(self, record: Record) -> bool:
        cells = record.cells  # each of several concatenated files may start with a byte order mark
        return cells[1:] == self.names[1:] and len(cells) > 1 and cells[0].lstrip("\ufeff") == self.names[0]

    def _build_profile(self, records: Iterable[Record]) -> ColumnProfile:
        data = [record for record in records if not self._repeats_header(record)]
        rows = (record for record in data if count_values(record.cells) > 1 and not record.is_free_text)
        records = list(islice(rows, PROFILE_ROWS)) or [record for record in data if not record.is_free_text] or data
        return ColumnProfile(records, self._text_indexes)

    def _reject_second_header(self, header: Record) -> None:
        """Reject units or more names below the header, which may itself be a title."""
        if len(self.sample) < 2 or not self.sample[0].has_only_text or self._repeats_header(self.sample[0]):
            return
        record, next_record = self.sample[:2]
        profile = self._build_profile(self.sample[1:])
        markers = {*(self.options.missing or ()), *(value for other in profile.records for value in other.values)}
        names = record._replace(cells=["" if cell.strip() in markers else cell for cell in record.cells])
        is_set_apart = self.options.header_row is None and record.follows_blank and not next_record.follows_blank
        has_units = all(re.fullmatch(r"[(\[].*[)\]]|:?[-=]+:?", value) for value in record.values)
        has_names = profile.count_mismatches(names) > (len(profile.records) < 2 and record.cells[0] != "")
        # A group name spans the columns up to the next one.
        first_index = next(index for index, name in enumerate(self.names) if name.strip())
        spanned_indexes = [index for index in range(first_index, get_width(self.names)) if not header.get_cell(index)]
        has_names |= any(map(record.get_cell, spanned_indexes))
        if has_names or has_units or (is_set_apart and all(other.has_only_text for other in profile.records)):
            raise self.file.create_ambiguity_error(
                f"{record.describe()} could be units, the column names or data. Set `data_row` to "
                f"{record.number + 1} to skip it, `header_row` to {record.number} if it has the names, "
                f"or `data_row` to {record.number} to read it as data.",
                [
                    {"header_row": header.number, "data_row": record.number + 1},
                    {"header_row": record.number},
                    {"header_row": header.number, "data_row": record.number},
                ],
            )

    def _reject_second_table(self) -> None:
        for index, record in enumerate(self.sample[1:-1], 1):
            if (
                not record.has_only_text
                or len(record.values) < 2
                or record.is_free_text
                or self._repeats_header(record)
            ):
                continue
            is_set_apart = record.follows_blank or count_values(self.sample[index - 1].cells) == 1
            if not (is_set_apart or self._has_names(record)):
                continue
            upper, lower = self._build_profile(self.sample[:index]), self._build_profile(self.sample[index + 1 :])
            if upper.is_named_by(record) or any(
                upper.get_kind(column) == "text" != lower.get_kind(column) and any(upper.get_cells(column))
                for column, cell in enumerate(record.cells)
                if classify_cell(cell) == "text" and cell.strip() not in upper.get_cells(column)
            ):
                title_count = len(list(takewhile(self._is_note, reversed(self.sample[1:index]))))
                raise self._create_second_table_error(record, title_count)

    def _has_names(self, record: Record) -> bool:
        return len(set(record.values)) == len(record.cells) and self._profile.count_mismatches(record) > 1

    def _create_second_table_error(self, record: Record, title_count: int = 0) -> Exception:
        numbers = [other.number for other in self._read_records() if other.cells[: len(record.cells)] == record.cells]
        number = record.number or (numbers[-1] if numbers else 0)
        row_count = title_count + sum(other.number >= number for other in self._read_records())
        readings = [("footer_rows", row_count, "the first table"), ("header_row", number, "the second")]
        readings = [reading for reading in readings if reading[1] <= MAX_SKIPPED_ROWS]
        hints = "".join(f"set `{option}` to {value} to read {table}, " for option, value, table in readings)
        return self.file.create_ambiguity_error(
            f"{record._replace(number=number).describe()} could be data or the header of a second table. "
            f"Split the file, {hints}or set `footer_rows` to 0 to read all rows as one.",
            [*({option: value} for option, value, _ in readings), {"footer_rows": 0}],
        )

    def _is_note(self, record: Record) -> bool:
        """Return whether `record` is a single text, in a table that has several values in a row."""
        if len(self.names or self.sample[0].cells) < 2 or count_values(self.names) == 1:
            return False
        if count_values(record.cells) == 1:
            return classify_cell(record.values[0]) == "text"
        return record.is_free_text and not self._profile.records[0].is_free_text

    def _find_footer(self) -> None:
        """Drop closing notes that cannot be data, and reject a footer that may be."""
        profile, sample = self._profile, self.sample
        end = len(sample)
        while end > self._tail_start + 1 and (
            self._is_note(record := sample[end - 1])
            or totals.has_total_label(record, profile)
            or profile.is_irregular(record)
        ):
            end -= 1
        profile = self._build_profile(sample[:end])
        is_double_spaced = end > 1 and all(record.follows_blank for record in sample[1:end])
        has_sparse_rows = any(map(self._is_note, sample[: end - 1]))
        for index in range(max(end - 1, 1), len(sample)):
            record, footer = sample[index], sample[index:]
            is_set_apart = record.follows_blank and not is_double_spaced
            if self._is_note(record):
                is_certain = self._judge_note(record, profile, is_set_apart)
                if is_certain and all(map(self._is_note, footer)):
                    self.footer_row_count, self._footer, self.sample = len(footer), footer, sample[:index]
                    return
                has_sign = is_certain or is_set_apart or any(trait.search(record.text) for trait in _SENTENCE_TRAITS)
                is_data = is_certain is None or (has_sparse_rows and not has_sign)
                problem = None if is_data else "a note"
            elif totals.has_total_label(record, profile) or self._has_sums(record, profile, sample[:index], footer):
                problem = "totals"
            else:
                # Two of four signs, as in a control record such as TRAILER,2999,,
                blank_count = profile.count_unexpected_blanks(record)
                has_blanks = (
                    blank_count * 2 >= len(record.cells) if is_set_apart else blank_count > 0 and len(footer) == 1
                )
                has_label = all(map(self._is_note, footer[1:])) and totals.has_closing_label(record, profile)
                sign_count = is_set_apart + has_blanks + has_label + (profile.count_mismatches(record) > 0)
                problem = "a note" if (index == end or is_set_apart or has_label) and sign_count > 1 else None
            if problem:
                is_short = any(len(other.cells) < len(sample[0].cells) for other in footer)
                raise self.file.create_ambiguity_error(
                    f"{record.describe()} could be {problem} or data. "
                    f"Set `footer_rows` to {len(footer)} to skip the footer, or to 0 to read it as data.",
                    [
                        {"footer_rows": len(footer)},
                        {"footer_rows": 0} | ({"allow_short_rows": True} if is_short else {}),
                    ],
                )

    def _judge_note(self, record: Record, profile: ColumnProfile, is_set_apart: bool) -> bool | None:
        """Return True if `record` cannot be data, False if it may be a note or data, and None if it is data."""
        index = next(index for index, cell in enumerate(record.cells) if cell.strip())
        text = record.values[0]
        traits = [trait for trait in _SENTENCE_TRAITS if trait.search(text)]
        is_sentence = any(not any(map(trait.search, profile.get_cells(index))) for trait in traits)
        is_short = len(record.cells) < len(profile.records[0].cells) and not self.options.allow_short_rows
        is_mismatch = profile.get_kind(index) not in ("text", classify_cell(text))
        # Each sign alone also occurs in data: a long name, a truncated row, a mistyped number or an empty line.
        if not (is_sentence or is_short or is_mismatch or is_set_apart):
            return False if traits or profile.count_unexpected_blanks(record) > 2 else None
        is_full = count_values(record.cells) >= max(count_values(other.cells) for other in profile.records)
        if is_full and not is_mismatch:
            return False if is_set_apart or is_sentence else None
        return (is_set_apart and (is_sentence or is_short or is_mismatch)) or (is_sentence and is_mismatch)

    def _has_sums(self, record: Record, profile: ColumnProfile, sample: list[Record], footer: list[Record]) -> bool:
        def read_other_rows() -> Iterator[Record]:
            body = (other for other in self._read_records() if other.number >= self._first_row and other != record)
            return drop_footer(body, len(footer) - (record in footer and record.number > 0))

        return totals.has_sums(record, profile, sample, None if self._is_complete else read_other_rows)

    def _reject_leading_total(self) -> None:
        if len(self.sample) < 2:
            return
        record, profile = self.sample[0], self._build_profile(self.sample[1:])
        if totals.has_total_label(record, profile) or self._has_sums(record, profile, self.sample[1:], self._footer):
            raise self.file.create_ambiguity_error(
                f"{record.describe()} could be totals or data. "
                f"Set `data_row` to {record.number + 1} to skip it, or to {record.number} to read it as data.",
                [{"data_row": record.number + 1}, {"data_row": record.number}],
            )

    def _is_group_row(self, record: Record, is_sampled: bool = True) -> bool:
        is_heading = self._is_note(record) and (record.cells[0].startswith("# ") or self._profile.is_named_by(record))
        has_signature = any(signature <= totals.build_signature(record) for signature in self._subtotal_signatures)
        # Where the option confirms that there are subtotals, a label such as "North Total" needs no other evidence.
        has_label = self.options.group_rows == "drop" and totals.has_total_label(record, self._profile)
        return is_heading or has_signature or has_label or totals.is_subtotal(record, self._profile, is_sampled)

    def _reject_group_rows(self) -> None:
        # A first or last row that an option selects as data needs no second option.
        records = self.sample[self.options.data_row is not None :]
        if self.options.footer_rows == 0:
            records = list(dropwhile(self._is_group_row, reversed(records)))
        if record := next(filter(self._is_group_row, records), None):
            raise self._create_group_row_error(record)

    def _create_group_row_error(self, record: Record) -> Exception:
        return self.file.create_ambiguity_error(
            f"{record.describe()} could be a subtotal, a heading or data. Set `group_rows` to drop or keep.",
            [{"group_rows": "drop"}, {"group_rows": "keep"}],
        )


def drop_footer(rows: Iterable[T], row_count: int | None, on_drop: Callable[[T], Any] | None = None) -> Iterator[T]:
    buffer: deque[T] = deque()
    for row in rows:
        buffer.append(row)
        if len(buffer) > (row_count or 0):
            yield buffer.popleft()
    if on_drop:
        for row in buffer:
            on_drop(row)


def build_columns(file: SourceFile, header: Row, column_count: int) -> list[RawColumn]:
    cells = [re.sub(r"\s*[\r\n]\s*", " ", cell.strip()) for cell in (header + [""] * column_count)[:column_count]]
    names = deduplicate_names(file, cells)
    return [RawColumn(name, is_unnamed=bool(header) and not cell) for name, cell in zip(names, cells, strict=True)]


def find_header(file: SourceFile, head: list[Row], options: ReadOptions) -> int:
    """Return the 1-based row number of the header, or 0 for none. `head` must contain a non-empty row."""
    header = header_detection.find_header(file, list(iter_records(enumerate(head, 1))), options)
    return header.number if header else 0
