"""Recognizes a row of totals, by its label or by its sums. Read as data, it would double every sum."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise

from pipelines.formats.readers.records import PROFILE_ROWS, ColumnProfile, Record, classify_cell
from pipelines.formats.type_inference.numbers import MINUS

MAX_SUMMED_COLUMNS = 20

_TOTAL_WORDS = (
    "totals?|totaal|totale|totalt|sum|summe|summa|suma|gesamt(summe|ergebnis)?|insgesamt|razem|celkem|итого|合计|合計"
)
_SUBTOTAL = re.compile(r"\b(sub[- ]?totals?|sous-total|zwischensumme)\b|^totals?(:| for) \w", re.IGNORECASE)
_LABEL = re.compile(rf"((grand|sub)[- ]?)?({_TOTAL_WORDS}|average)\W*|.*\w total", re.IGNORECASE)
_LABEL_WORD = re.compile(rf"\b({_TOTAL_WORDS})\b", re.IGNORECASE)
_SUMMARY_WORD = re.compile(rf"\b({_TOTAL_WORDS}|all|overall)\b", re.IGNORECASE)
_CLOSING_WORD = re.compile(rf"\b({_TOTAL_WORDS}|balance|saldo)\b", re.IGNORECASE)
_WORD = re.compile(r"\b[^\W\d]{4,}\b")

# What sets a row apart from ordinary data: the indexes of its empty cells, and -1 for a label such as "Total".
Signature = frozenset[int]


def has_total_label(record: Record, profile: ColumnProfile) -> bool:
    return is_subtotal(record, profile) or (bool(_LABEL.fullmatch(record.values[0])) and not record.has_only_text)


def is_subtotal(record: Record, profile: ColumnProfile, is_sampled: bool = True) -> bool:
    """Return whether `record` is labelled as a total in a way that a category or a title in the data is not.

    Outside the sample, an empty cell is no evidence, because the rows around it are unknown.
    """
    label = record.values[0]
    is_labelled = _SUBTOTAL.search(label) or (
        _LABEL_WORD.search(label)
        and ((is_sampled and profile.is_irregular(record)) or _exceeds_profile(record, profile))
    )
    return bool(is_labelled) and "number" in map(classify_cell, record.cells)


def build_label_sql(text: str) -> str:
    """Return SQL that finds the labels derived from "total" and "Summe". A pattern alone would slow every read."""
    has_stem = " OR ".join(f"contains({text}, '{stem}')" for stem in ("ota", "OTA", "umm", "UMM"))
    return f"CASE WHEN {text} >= 'A' AND ({has_stem}) THEN regexp_matches({text}, '(?i)({_TOTAL_WORDS})([^a-z]|$)') END"


def has_closing_label(record: Record, profile: ColumnProfile) -> bool:
    """Return whether `record` has a word such as "balance" that the rows above lack, or a word in place of its key."""
    if profile.get_kind(0) != "text" == classify_cell(record.cells[0]) and _WORD.search(record.cells[0]):
        return True
    return bool(_CLOSING_WORD.search(record.text)) and not any(
        _CLOSING_WORD.search(other.text)
        for other in profile.records[1:]  # the first may be an opening balance
    )


def _exceeds_profile(record: Record, profile: ColumnProfile) -> bool:
    """Return whether at least half the numbers of `record` exceed the sum of their column in a full `profile`."""
    matches = [
        all(
            abs(_parse_amount(cell, mark)) > abs(sum(_parse_amount(other, mark) for other in profile.get_cells(index)))
            for mark in ".,"
        )
        for index, cell in enumerate(record.cells[:MAX_SUMMED_COLUMNS])
        if classify_cell(cell) == "number"
    ]
    return len(profile.records) == PROFILE_ROWS and 2 * sum(matches) >= len(matches)


def build_signature(record: Record) -> Signature:
    indexes = [index for index, cell in enumerate(record.cells[:MAX_SUMMED_COLUMNS]) if cell.strip() in ("", "NULL")]
    return frozenset([*indexes, -1] if _LABEL_WORD.search(record.values[0]) else indexes)


def find_subtotal_signatures(records: Sequence[Record]) -> list[Signature]:
    """Return each signature of which at least half the rows sum the rows since the previous one."""
    indexes_by_signature = defaultdict(list)
    for index, record in enumerate(records):
        indexes_by_signature[build_signature(record)].append(index)
    signatures = []
    for signature, indexes in indexes_by_signature.items():
        if signature and indexes[0] and indexes != [len(records) - 1]:  # a closing total is a footer
            groups = (records[start + 1 : end + 1] for start, end in pairwise([-1, *indexes]))
            if 2 * sum(map(_ends_with_sums, groups)) >= len(indexes):
                signatures.append(signature)
    return signatures


def _ends_with_sums(group: Sequence[Record]) -> bool:
    """Return whether at least half the numbers in the last row of `group` sum the other rows."""
    matches = [
        any(_is_sum([_parse_amount(record.get_cell(index), mark) for record in group]) for mark in ".,")
        for index, cell in enumerate(group[-1].cells[:MAX_SUMMED_COLUMNS])
        if classify_cell(cell) == "number"
    ]
    return any(matches) and 2 * sum(matches) >= len(matches)


def _is_sum(amounts: list[float]) -> bool:
    *addends, total = [amount for amount in amounts[:-1] if amount] + amounts[-1:]
    is_coincidence = abs(total) < 10 or (len(addends) == 2 and addends[1] == 2 * addends[0])  # 10, 20, 30
    return len(addends) > 1 and not is_coincidence and math.isclose(total, sum(addends))


def has_sums(
    record: Record,
    profile: ColumnProfile,
    sample: Sequence[Record],
    read_other_rows: Callable[[], Iterable[Record]] | None,
) -> bool:
    """Return whether a cell of `record` is the sum of its column, by more than a likely coincidence.

    `sample` has other rows of the table. `read_other_rows` returns all of them, or is None if `sample` does.
    """
    indexes = (index for index, cell in enumerate(record.cells) if classify_cell(cell) == "number")
    is_irregular = profile.is_irregular(record) or any(map(_SUMMARY_WORD.search, record.values))
    totals: dict[tuple[int, str], float] = {}
    for index in islice(indexes, MAX_SUMMED_COLUMNS):
        # 1 + 2 = 3 and 10 + 20 + 30 = 60 prove nothing about a row that looks like the others.
        digit_count = len(re.sub(r"\D", "", record.cells[index]).strip("0"))
        if not is_irregular and digit_count < (2 if len(sample) > 2 else 3):
            continue
        for mark in ".," if re.search("[.,]", "".join([record.cells[index], *profile.get_cells(index)])) else ".":
            total = _parse_amount(record.cells[index], mark)
            sizes = [abs(_parse_amount(other.get_cell(index), mark)) for other in sample]
            # Only a value that stands out from the sample justifies reading a large file twice.
            if total and (read_other_rows is None or abs(total) > (max(sizes) if is_irregular else sum(sizes))):
                totals[index, mark] = total
    if not totals:
        return False
    sums, addend_counts = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0)
    for other in read_other_rows() if read_other_rows else sample:
        for index, mark in totals:
            amount = _parse_amount(other.get_cell(index), mark)
            sums[index, mark] += amount
            addend_counts[index, mark] += amount != 0
    # The addends may be rounded for display.
    tolerance = 1e-4 if is_irregular else 1e-9
    return any(
        addend_counts[key] > 1 and math.isclose(total, sums[key], rel_tol=tolerance) for key, total in totals.items()
    )


def _parse_amount(cell: str, decimal_mark: str) -> float:
    """Return 0 if `cell` is not a number."""
    if cell.isascii() and cell.isdigit():
        return float(cell)
    try:
        amount = float(re.sub(rf"[^\d{decimal_mark}]", "", cell).replace(",", "."))
    except ValueError:
        return 0
    if classify_cell(cell) != "number":
        return 0
    return -amount if re.search(f"[-({MINUS}]", cell) else amount
