"""CSV and TSV. DuckDB reads a regular file directly; an irregular one is first normalized row by row in Python."""

import csv
import io
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pipelines.engine.sql_text import quote_text
from pipelines.errors import AmbiguousInputError
from pipelines.formats.options import MAX_SKIPPED_ROWS, ReadOptions
from pipelines.formats.raw_table import RawColumn, RawTable, SourceFile
from pipelines.formats.readers.dialect import (
    MAX_ROW_BYTES,
    SEPARATOR_CANDIDATES,
    Dialect,
    QuoteError,
    detect_dialect,
    find_quote_error,
)
from pipelines.formats.readers.file_decoder import CHUNK_SIZE, create_decode_error
from pipelines.formats.readers.layout import HEAD_ROWS, TAIL_ROWS, Layout, build_columns
from pipelines.formats.readers.records import Record, Row, get_width, iter_records
from pipelines.formats.readers.row_validation import create_quote_error, iter_validated_rows

TAIL_BYTES = 8192

_DIGITS = re.compile(r"[-\d.,:/ ]+")
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)


def read_csv(file: SourceFile, options: ReadOptions) -> RawTable | None:
    lines = list(islice(_iter_lines(file), HEAD_ROWS + (options.header_row or 0)))
    directive = _SEPARATOR_DIRECTIVE.fullmatch(lines[0]) if lines else None
    if re.match(r"\s*<(!doctype|html|\?xml)", "".join(lines[:5]), re.IGNORECASE):
        raise file.create_error("it is a web page or XML, not CSV.")
    if not any(line.strip(" \r\n" + SEPARATOR_CANDIDATES) for line in _iter_lines(file)):
        return None
    dialect = detect_dialect(file, lines, options, directive[1] if directive else None)

    def read_records(strict_from_line: int | None = None) -> Iterator[Record]:
        rows = dialect.iter_rows(_iter_lines(file), strict_from_line)
        try:
            yield from iter_records(((line, [] if line == 1 else row) for line, row in rows) if directive else rows)
        except QuoteError as error:
            raise create_quote_error(file, error) from error

    try:
        return _read_table(file, options, dialect, read_records)
    except AmbiguousInputError:
        # A quotation mark that is never closed makes the rest of the file look like a note.
        if (error := find_quote_error(_iter_lines(file), dialect)) and error.is_unclosed:
            raise create_quote_error(file, error) from error
        raise


def read_rows(file: SourceFile, rows: Iterable[Row], options: ReadOptions) -> RawTable | None:
    """Read the table among all `rows` of a sheet. They start with row 1, include blank rows and have equal lengths."""
    file = replace(file, path=file.path.with_suffix(".sheet"))
    with file.path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(rows)

    def read_records(strict_from_line: int | None = None) -> Iterator[Record]:
        return iter_records(enumerate(csv.reader(_iter_lines(file)), 1))

    options = options.model_copy(update={"escape": "doubled"})
    return _read_table(file, options, Dialect(), read_records, is_sheet=True)


def _read_table(
    file: SourceFile,
    options: ReadOptions,
    dialect: Dialect,
    read_records: Callable[..., Iterator[Record]],
    is_sheet: bool = False,
) -> RawTable | None:
    tail_row_count = TAIL_ROWS + (options.footer_rows or 0)
    head_row_count = HEAD_ROWS + max(options.header_row or 0, options.data_row or 0)
    head = list(islice(read_records(), head_row_count + tail_row_count + 1))
    if not head:
        return None
    if len(head) <= head_row_count + tail_row_count:
        layout = Layout(file, options, head, None, read_records)
    else:
        head = head[:head_row_count]
        layout = Layout(file, options, head, _estimate_tail(file, dialect, tail_row_count), read_records)
        if layout.footer_row_count and not options.footer_rows:  # rows are dropped only by the exact tail
            tail = list(deque(islice(read_records(), head_row_count, None), MAX_SKIPPED_ROWS))
            layout = Layout(file, options, head, tail, read_records)
    header, first_record = layout.names, layout.first_record
    lengths = [len(record.cells) for record in layout.sample] or [len(header or head[0].cells)]
    # The header, the data rows or both may have trailing separators.
    column_count = max(get_width(header), min(len(header), max(lengths))) if header else lengths[0]
    columns = build_columns(file, header, column_count)

    def annotate_table(raw_table: RawTable) -> RawTable:
        return replace(
            raw_table,
            prefers_decimal_point=dialect.separator != ";",
            may_group_with_point=dialect.separator in "\t;|",
            row_check=layout.build_row_check(column_count),
        )

    def read_normalized() -> RawTable:
        records = layout.select_data(read_records(first_record.line)) if first_record else ()
        rows = iter_validated_rows(file, options, dialect, records, get_width(header) or column_count, column_count)
        return annotate_table(write_raw_table(file, columns, rows))

    is_regular = dialect == Dialect(dialect.separator, dialect.quote) and options.group_rows != "drop"
    if not first_record or layout.footer_row_count or not is_regular:
        return read_normalized()
    skipped_line_count = first_record.line - 1
    if is_sheet:  # its records count rows, and a cell may have several lines
        skipped_rows = (record.cells for record in head if record.number < first_record.number)
        skipped_line_count += sum(len(re.findall(r"\r\n?|\n", ",".join(row))) for row in skipped_rows)
    has_only_header = skipped_line_count == 1 and bool(header)
    body = _copy_without_head(file, skipped_line_count) if skipped_line_count > has_only_header else file.path
    irregularities = _list_irregularities(file, options, dialect, layout, column_count)
    query = _build_query(body, column_count, dialect, f"header = {has_only_header}", irregularities)
    return annotate_table(RawTable(file, columns, query, fallback=read_normalized))


def write_raw_table(file: SourceFile, columns: list[RawColumn], rows: Iterable[Row]) -> RawTable:
    """Write `rows` to a normalized CSV file. They must be non-blank and have a value for each column."""
    target = file.path.with_suffix(".rows")
    with target.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(rows)
    sizes = f"header = false, max_line_size = {MAX_ROW_BYTES}, buffer_size = {2 * MAX_ROW_BYTES}"
    return RawTable(file, columns, _build_query(target, len(columns), Dialect(), rf"new_line = '\r\n', {sizes}", []))


def _list_irregularities(
    file: SourceFile, options: ReadOptions, dialect: Dialect, layout: Layout, column_count: int
) -> list[str]:
    """Return SQL conditions for the rows that DuckDB accepts but `read_normalized` has to examine."""
    conditions, header = [], layout.names
    if len(header) > 1 and column_count > 1:
        names = enumerate(header[1 : min(column_count, 3)], 1)
        same_names = [f"c{index} = {quote_text(name)}" if name else f"c{index} IS NULL" for index, name in names]
        conditions.append(" AND ".join([*same_names, f"suffix(coalesce(c0, ''), {quote_text(header[0])})"]))
    if dialect.quote and not options.escape and column_count > 1 and _contains_byte(file, ord(dialect.quote)):
        # Rows that a stray quotation mark merged leave a line break and a row's separators in one value.
        # Only TSV is often written without quoting, so elsewhere the columns of numbers and dates are exempt.
        text_columns = [
            f"c{index}"
            for index in range(column_count)
            if dialect.separator == "\t"
            or not all(_DIGITS.fullmatch(record.get_cell(index)) for record in layout.sample)
        ]
        text = f"concat({', '.join(text_columns) or 'c0'})"
        separator_count = f"strlen({text}) - strlen(replace({text}, {quote_text(dialect.separator)}, ''))"
        conditions.append(f"CASE WHEN contains({text}, chr(10)) THEN {separator_count} >= {column_count - 1} END")
    return conditions


def _contains_byte(file: SourceFile, byte: int) -> bool:
    with file.path.open("rb") as stream:
        return any(byte in chunk for chunk in iter(lambda: stream.read(CHUNK_SIZE), b""))


def _build_query(path: Path, column_count: int, dialect: Dialect, csv_settings: str, irregularities: list[str]) -> str:
    names = [f"c{index}" for index in range(column_count)]
    checks = "".join(f"WHEN {condition} THEN error('The row is irregular') " for condition in irregularities)
    return f"""
        FROM read_csv({quote_text(str(path))}, auto_detect = false, hive_partitioning = false,
            columns = {dict.fromkeys(names, "VARCHAR")}, delim = {quote_text(dialect.separator)},
            quote = {quote_text(dialect.quote)}, escape = {quote_text(dialect.quote)}, {csv_settings})
        WHERE CASE {checks} WHEN c0 >= '!' THEN true
            ELSE regexp_matches(concat({", ".join(names)}), '[^\\s\\x1a]') END"""


def _iter_lines(file: SourceFile) -> Iterator[str]:
    try:
        with file.path.open(encoding="utf-8-sig", newline="") as text:
            while line := text.readline(MAX_ROW_BYTES):
                if len(line) == MAX_ROW_BYTES:
                    raise file.create_error(f"it has a line of over {MAX_ROW_BYTES:,} characters.")
                yield line
    except UnicodeError as error:
        raise create_decode_error(file, error) from error


def _estimate_tail(file: SourceFile, dialect: Dialect, row_count: int) -> list[Record]:
    """Return the last rows, without their numbers. They may be wrong if the parser starts inside a quoted value."""
    byte_count, size = TAIL_BYTES, file.path.stat().st_size
    while True:
        with file.path.open("rb") as stream:
            stream.seek(max(size - byte_count, 0))
            lines = io.StringIO(stream.read().decode(errors="replace"), newline="").readlines()[1:]
        with suppress(QuoteError):
            records = deque(iter_records(dialect.iter_rows(lines)), 2 * row_count)
            if len(records) == 2 * row_count or byte_count >= size:
                return [record._replace(number=0) for record in records][-row_count:]
        if byte_count >= size:
            return []
        byte_count *= 8


def _copy_without_head(file: SourceFile, line_count: int) -> Path:
    target = file.path.with_suffix(".body")
    with (
        file.path.open(encoding="latin-1", newline="") as source,
        target.open("w", encoding="latin-1", newline="") as body,
    ):
        for _ in range(line_count):
            source.readline()
        shutil.copyfileobj(source, body, CHUNK_SIZE)
    return target
