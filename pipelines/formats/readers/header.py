"""Finds the header. A row above it is dropped only if it can be neither data nor the header."""

import re
from collections import Counter
from typing import Any

from pipelines.formats.options import ReadOptions
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.records import ColumnProfile, Record, classify_cell, count_values, get_width

_YEAR = re.compile(r"(19|20)\d\d")


def find_header(file: SourceFile, head: list[Record], options: ReadOptions) -> Record | None:
    """Return the header among the first rows of `file`, or None if `header_row` is 0."""
    if (header_row := options.header_row) is not None:
        header = next((record for record in head if record.number == header_row), None)
        if header_row and not header:
            raise file.create_error(f"`header_row` is {header_row}, but that row is empty.")
        return header
    index = _find_first_full_row(head, options.allow_short_rows)
    # A header may be narrower than its rows, or look like a sentence.
    is_adjoining = index == 1 or not head[index].follows_blank
    if index and is_adjoining and _may_be_header(head[index - 1], head[index]):
        index -= _find_value(head[index], ColumnProfile(head[index + 1 :])) is not None
    preamble, header, profile = head[:index], head[index], ColumnProfile(head[index + 1 :])
    if value := _find_value(header, profile):
        candidates = [{"header_row": 0} | ({"data_row": header.number} if preamble else {})]
        if preamble and count_values(preamble[-1].cells) > 1 and not header.follows_blank:
            candidates.append({"header_row": 0})
        if block_start := next((record for record in head[index + 1 : index + 10] if record.follows_blank), None):
            headerless_options = {"header_row": 0, "data_row": block_start.number}
            candidates.append({"header_row": block_start.number} if block_start.has_only_text else headerless_options)
        candidates += map(_select_header, [*preamble[:1], *preamble[1:][-1:], header][::-1])
        raise file.create_ambiguity_error(
            f"{header.describe()} could be the column names or data, because {value!r} looks like a value. "
            "Set `header_row` to the row with the names, or to 0 if there is none.",
            candidates,
        )
    if preamble and (rival := _find_rival_header(preamble, header, head[index + 1 :], profile)):
        single_column_hint = ", or `separator` to none if there is one column" if len(rival.cells) == 1 else ""
        raise file.create_ambiguity_error(
            f"{rival.describe()} or {header.describe()} could be the column names. "
            f"Set `header_row` to {rival.number} or {header.number}{single_column_hint}.",
            [{"header_row": header.number}, _select_header(rival)],
        )
    return header


def _select_header(record: Record) -> dict[str, Any]:
    """Return the options that make `record` the header. A line without a separator can name only one column."""
    return {"header_row": record.number, **({"separator": "none"} if len(record.cells) == 1 else {})}


def _find_first_full_row(head: list[Record], allow_short_rows: bool) -> int:
    """Return the index of the first row that spans the table, whose width is the one with the most values."""
    rows = [record for record in head if count_values(record.cells) > 1 and not record.is_free_text]
    if not rows:  # one column, or a space after each separator
        return next((index for index, record in enumerate(head) if count_values(record.cells) > 1), 0)
    value_counts: Counter[int] = Counter()
    for record in rows:
        value_counts[get_width(record.cells)] += count_values(record.cells)
    width = max(value_counts, key=value_counts.__getitem__)
    value_count = min(count_values(record.cells) for record in rows if get_width(record.cells) == width)
    value_count = max(value_count, count_values(rows[len(rows) // 2].cells[:width]))
    max_length = max(len(record.cells) for record in (rows if allow_short_rows else rows[1:] or rows))
    for index, record in enumerate(head):
        # An index column has no name, so a header may start with an empty cell.
        is_full = count_values(record.cells) * 2 > value_count or (width == 2 and not record.cells[0])
        if is_full and width <= get_width(record.cells) <= max_length and not record.is_free_text:
            return index
    return head.index(rows[0])


def _may_be_header(record: Record, next_record: Record) -> bool:
    """Return whether `record` has several names that fit the columns of `next_record`."""
    return (
        count_values(record.cells) > 1
        and not (record.is_free_text and len(record.cells) > len(next_record.cells))
        and all(classify_cell(cell) == "text" or _YEAR.fullmatch(cell) for cell in record.values)
        and (not next_record.follows_blank or count_values(record.cells) >= count_values(next_record.cells))
    )


def _find_value(header: Record, profile: ColumnProfile) -> str | None:
    """Return a cell of `header` that looks like the values below it."""
    year_count = len(set(filter(_YEAR.fullmatch, header.values)))
    for index, cell in enumerate(map(str.strip, header.cells)):
        kind = classify_cell(cell)
        if kind == "missing" or (kind == "text" and not re.search(r"\d", cell)):
            continue
        cells = [other for other in profile.get_cells(index) if classify_cell(other) != "missing"]
        if _YEAR.fullmatch(cell):
            # Years name the columns of a pivot table, unless the values could be of the same series.
            pattern = _YEAR.pattern if year_count > 1 else r"-?\d+"
            matches = [re.fullmatch(pattern, other) for other in cells]
            is_value = bool(cells) and (all(matches) if year_count > 1 else any(matches))
        elif kind == "text":  # a code such as INV-001
            is_value = set(map(_mask_code, cells)) == {_mask_code(cell)}
        else:
            # Above a blank line, a value among text suggests a list of properties.
            has_gap = any(record.follows_blank for record in profile.records[:10])
            is_value = not cells or has_gap or kind in map(classify_cell, cells)
        if is_value:
            return cell
    return None


def _mask_code(cell: str) -> str:
    return re.sub(r"\d+", "0", re.sub("[A-Z]", "A", cell))


def _find_rival_header(
    preamble: list[Record], header: Record, body: list[Record], profile: ColumnProfile
) -> Record | None:
    """Return a row of `preamble` that could be the header instead of `header`."""
    blocks: list[list[Record]] = [[]]
    for record in preamble:
        is_tabular = count_values(record.cells) > 1 and not record.is_free_text
        if record.follows_blank or not is_tabular:
            blocks.append([])
        if is_tabular:
            blocks[-1].append(record)
    if table := next(filter(_is_table, blocks), None):
        return table[0]
    previous = preamble[-1]
    if header.follows_blank:
        return None
    if profile.is_named_by(header) or not header.has_only_text:
        # The types prove the header, but group names above it belong to it.
        is_group_row = len(previous.cells) == len(header.cells) and not previous.is_free_text
        return previous if is_group_row and _may_be_header(previous, header) else None
    if count_values(previous.cells) > 1:
        return previous if not previous.is_free_text or len(previous.cells) == len(header.cells) else None
    # The rows above could be one column, beside which a note is written or whose values contain the separator.
    has_full_rows = sum(count_values(record.cells) > 1 for record in body) * 2 > len(body)
    is_title = len(previous.cells) > 1 or (count_values(header.cells) > 2 and " " in previous.text)
    first_adjoining = next((record for record in reversed(preamble) if record.follows_blank), preamble[0])
    return None if has_full_rows and is_title and not header.is_free_text else first_adjoining


def _is_table(block: list[Record]) -> bool:
    """Distinguish a table from a list of properties, which has two columns and values of various kinds."""
    if len(block) < 2 or any(len(record.values) > 2 for record in block):
        return len(block) > 1
    kinds = Counter(classify_cell(record.values[1]) for record in block[block[0].has_only_text :])
    return max(kinds.values()) * 2 > kinds.total()
