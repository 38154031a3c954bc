"""Detects the separator and the quoting of delimited text, and splits its lines into rows."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from pipelines.formats.options import SEPARATORS, ReadOptions
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.records import Row, count_values

MAX_ROW_BYTES = 16_000_000
QUOTES = {"double": '"', "single": "'", "none": ""}
# The comma has the lowest priority because it also occurs inside numbers and sentences.
SEPARATOR_CANDIDATES = "\t;|,"
SINGLE_COLUMN_SEPARATOR = "\x1f"

_AMOUNT = re.compile(r"[-+]?([\d.]+(,\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)|NA")
_SINGLE_QUOTED_ROW = re.compile(rf"'[^']*'([{SEPARATOR_CANDIDATES}]'[^']*')+\s*")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quote: str = '"'
    has_backslash_escapes: bool = False
    skips_initial_space: bool = False

    def iter_rows(self, lines: Iterable[str], strict_from_line: int | None = None) -> Iterator[tuple[int, Row]]:
        """Yield each row with the number of its first line.

        From `strict_from_line` on, a misplaced quotation mark raises `QuoteError`. A title above may have one.
        """
        lines, line = self._normalize_lines(lines), 1
        for is_strict in (False, True):
            reader = csv.reader(
                lines,
                delimiter=self.separator,
                quotechar=self.quote or None,
                quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
                escapechar="\\" if self.has_backslash_escapes else None,
                skipinitialspace=self.skips_initial_space,
                strict=is_strict,
            )
            first_line = line
            try:
                while (is_strict or line < (strict_from_line or line + 1)) and (row := next(reader, None)) is not None:
                    yield line, row
                    line = first_line + reader.line_num
            except csv.Error as error:
                raise QuoteError(line, str(error)) from error

    def _normalize_lines(self, lines: Iterable[str]) -> Iterator[str]:
        """Remove the padding after quoted values, and protect the backslashes that escape nothing, as in `\\N`."""
        separator, quote = re.escape(self.separator), self.quote or '"'
        padding = "[" + " \t".replace(self.separator, "") + "]"
        quoted_value = re.compile(
            rf"((?<![^{separator}]) *{quote}(?:[^{quote}]++(?:{quote}{quote}[^{quote}]*+)*+{quote}|{quote}(?=\t)))"
            rf"{padding}*(?=[{separator}\r\n]|$)"
        )
        padded_quote = re.compile(rf"{quote}{padding}+(?![^{separator}\r\n])")
        backslash = re.compile(rf"(\\[\\{quote}{separator}\r\n])|\\")
        for line in lines:
            if self.has_backslash_escapes:
                yield backslash.sub(lambda match: match[1] or r"\\", line)
            elif self.quote and quote in line and padded_quote.search(line):
                yield quoted_value.sub(r"\1", line)
            else:
                yield line


class QuoteError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line, self.is_unclosed = line, "expected after" not in problem


def detect_dialect(file: SourceFile, lines: list[str], options: ReadOptions, declared_separator: str | None) -> Dialect:
    """Return the dialect of the first `lines` of `file`. `declared_separator` is that of a `sep=` line."""
    dialect = Dialect(quote=QUOTES[options.quote], has_backslash_escapes=options.escape == "backslash")
    if dialect.quote and not options.escape and _SINGLE_QUOTED_ROW.fullmatch(lines[0]):
        file.log_info("values are in single quotation marks.")
        dialect = replace(dialect, quote="'")
    separator = options.separator or declared_separator or _find_separator(file, lines, dialect)
    dialect = replace(dialect, separator=(SEPARATORS | {"none": SINGLE_COLUMN_SEPARATOR}).get(separator, separator))
    if not options.separator and separator not in (",", SINGLE_COLUMN_SEPARATOR):
        file.log_info(f"the separator is {separator!r}.")
    text = "".join(lines)
    if dialect.quote and dialect.quote in text and not options.escape and not _is_well_quoted(lines, dialect):
        escaped_dialect = replace(dialect, has_backslash_escapes=True)
        if f"\\{dialect.quote}" in text and _is_well_quoted(lines, escaped_dialect):
            file.log_info("quotation marks are escaped with a backslash.")
            dialect = escaped_dialect
        elif dialect.separator == "\t" and _has_plain_quotes(lines):
            file.log_info("quotation marks are plain text.")
            dialect = replace(dialect, quote="")
    # Spaces are not part of the values if they follow the separators of each row, or precede a quoted value.
    rows = [row for _, row in dialect.iter_rows(lines) if count_values(row) > 1]
    spaced_row_count = sum(row[1].startswith(" ") and row[-1][:1] in ("", " ") for row in rows)
    has_space_before_quote = bool(dialect.quote) and any(
        re.match(f" +{dialect.quote}", cell) for row in rows for cell in row[1:]
    )
    is_spaced = has_space_before_quote or (bool(rows) and spaced_row_count >= max(len(rows) - 1, min(len(rows), 2)))
    return replace(dialect, skips_initial_space=is_spaced)


def _has_plain_quotes(lines: list[str]) -> bool:
    """Return whether text follows a quotation in a value, and each line has the same number of tabs."""
    has_text_after_quote = any(re.search(r'(^|\t)"[^"\t]+" *[^"\s]', line) for line in lines)
    return has_text_after_quote and len({line.count("\t") for line in lines if "\t" in line}) == 1


def find_quote_error(lines: Iterable[str], dialect: Dialect) -> QuoteError | None:
    try:
        deque(dialect.iter_rows(lines, strict_from_line=1), 0)
    except QuoteError as error:
        return error
    return None


def _is_well_quoted(lines: list[str], dialect: Dialect) -> bool:
    """`lines` may end inside a quoted value."""
    error = find_quote_error(lines, dialect)
    return not error or (error.is_unclosed and f"\\{dialect.quote}" not in lines[error.line - 1])


def _find_separator(file: SourceFile, lines: list[str], dialect: Dialect) -> str:
    """Return the separator that splits the most consecutive lines into rows of the same length."""
    text, scores, first_rows = "".join(lines), dict[str, tuple[bool, int]](), dict[str, str]()
    for separator in (candidate for candidate in SEPARATOR_CANDIDATES if candidate in text):
        numbered_rows = list(replace(dialect, separator=separator).iter_rows(lines))
        end_lines = [line for line, _ in numbered_rows[1:]] + [len(lines) + 1]
        rows = [(row, end - line) for (line, row), end in zip(numbered_rows, end_lines, strict=True) if any(row)]
        if not rows or (len(rows[0][0]) == 1 and all(_AMOUNT.fullmatch(separator.join(row)) for row, _ in rows[1:])):
            continue
        for length, group in groupby(rows, key=lambda entry: len(entry[0])):
            run = list(group)
            # In a sentence, a space follows each comma or semicolon.
            is_prose = separator in ",;" and all(cell[:1] == " " for row, _ in run for cell in row[1:])
            is_table = len(run) > 1 or run[0] is rows[0]
            score = (is_table and not is_prose and len(run) > 1, sum(line_count for _, line_count in run))
            if length > 1 and (is_table or not is_prose) and score > scores.get(separator, (False, 0)):
                scores[separator], first_rows[separator] = score, separator.join(run[0][0])
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]][0]:
        # A wrong separator leaves quotation marks inside values, or splits numbers.
        quote_counts = {separator: _count_literal_quotes(lines, dialect, separator) for separator in best}
        best = [separator for separator in best if quote_counts[separator] == min(quote_counts.values())]
        rivals = [
            separator
            for separator in best[1:]
            if first_rows[separator] == first_rows[best[0]] and re.search(rf"\D[{separator}]", first_rows[separator])
        ]
        if rivals and best[0] != "\t":
            raise file.create_ambiguity_error(
                f"{first_rows[best[0]][:80]!r} and the lines below could be split at {best[0]!r} or at {rivals[0]!r}. "
                "Set `separator`.",
                [{"separator": separator} for separator in (best[0], *rivals)],
            )
    if not best:
        _reject_undetected_separator(file, [line.strip() for line in lines if line.strip()])
    return best[0] if best else SINGLE_COLUMN_SEPARATOR


def _reject_undetected_separator(file: SourceFile, lines: list[str]) -> None:
    """Reject a single column if the same character would split the header and every row into equally many values."""
    for separator in dict.fromkeys(re.findall(r"""[^\w"'()\[\]./@+-]""", lines[0]) if lines[1:] else ()):
        rows = [line.split(None if separator == " " else separator) for line in lines]
        # Spaces also occur in names and after punctuation, so they need a column of numbers as evidence.
        has_numbers = any(all(map(_AMOUNT.fullmatch, cells)) for cells in zip(*rows[1:], strict=False))
        is_punctuation = separator.isspace() or f"{separator} " in lines[0]
        if len(set(map(len, rows))) == 1 and all(rows[0]) and (has_numbers or not is_punctuation):
            raise file.create_ambiguity_error(
                f"{lines[0][:80]!r} and the lines below could be one column or be split at {separator!r}. "
                "Set `separator` to that character or to none.",
                [{"separator": "space" if separator == " " else separator}, {"separator": "none"}],
            )


def _count_literal_quotes(lines: list[str], dialect: Dialect, separator: str) -> int:
    rows = replace(dialect, separator=separator).iter_rows(lines)
    return sum("".join(row).count(dialect.quote or '"') for _, row in rows)
