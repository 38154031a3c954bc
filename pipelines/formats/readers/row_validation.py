"""Rejects rows of delimited text that have the wrong number of values or stray quotation marks."""

from collections.abc import Iterable, Iterator
from typing import Any

from pipelines.formats.options import ReadOptions
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.dialect import Dialect, QuoteError
from pipelines.formats.readers.records import Record, Row, classify_cell, get_width


def iter_validated_rows(
    file: SourceFile,
    options: ReadOptions,
    dialect: Dialect,
    records: Iterable[Record],
    named_column_count: int,
    column_count: int,
) -> Iterator[Row]:
    for _, line, row, _ in records:
        if not options.escape and "\n" in (text := dialect.separator.join(row)) and _spans_rows(row, dialect):
            _reject_merged_rows(file, dialect, line, text, column_count)
        if len(row) == column_count:
            yield row
        elif get_width(row) <= column_count and (len(row) >= named_column_count or options.allow_short_rows):
            yield (row + [""] * column_count)[:column_count]
        else:
            raise _create_length_error(file, dialect, line, row, named_column_count)


def create_quote_error(file: SourceFile, error: QuoteError) -> Exception:
    return file.create_ambiguity_error(
        f"a quotation mark is {'never closed' if error.is_unclosed else 'misplaced'} in the row that starts in line "
        f"{error.line}. Correct the file, or set `quote` to none if quotation marks are plain text in it, "
        "or `escape` to backslash if a backslash precedes them.",
        [{"quote": "none"}, {"escape": "backslash"}],
    )


def _spans_rows(row: Row, dialect: Dialect) -> bool:
    return any("\n" in cell and cell.count(dialect.separator) >= len(row) - 1 for cell in row)


def _reject_merged_rows(file: SourceFile, dialect: Dialect, line: int, text: str, column_count: int) -> None:
    """Reject a row whose lines are each a row too, as they are between two inch or ditto marks."""
    rows = [text_line.split(dialect.separator) for text_line in text.splitlines() if text_line]
    if column_count > 1 and len(rows) > 1 and all(len(row) == column_count for row in rows):
        column_kinds = [set(map(classify_cell, cells)) for cells in zip(*rows, strict=True)]
        # Commas are common in a text of several lines, so the lines also need a column of numbers or dates.
        if dialect.separator == "\t" or {"number"} in column_kinds or {"date"} in column_kinds:
            raise file.create_ambiguity_error(
                f"lines {line} to {line + text.count(chr(10))} could be one row with a quoted value, or {len(rows)} "
                "rows with plain quotation marks. Set `escape` to doubled for the former, or `quote` to none.",
                [{"quote": "none"}, {"escape": "doubled"}],
            )


def _create_length_error(file: SourceFile, dialect: Dialect, line: int, row: Row, expected_count: int) -> Exception:
    text, is_short = dialect.separator.join(row), len(row) < expected_count
    candidates: list[dict[str, Any]] = [{"allow_short_rows": True}] if is_short else []
    hint = "set `footer_rows` or `allow_short_rows`" if is_short else "check `separator` and `header_row`"
    if dialect.quote and ("\n" in text or any(dialect.separator in cell for cell in row)):
        candidates.append({"quote": "none"})
        hint += ", or set `quote` to none if quotation marks are plain text"
    problem = f"line {line} should have {expected_count} values but has {len(row)}: {text[:200]!r}."
    message = f"{problem} Correct the file, or {hint}."
    return file.create_ambiguity_error(message, candidates) if candidates else file.create_error(message)
