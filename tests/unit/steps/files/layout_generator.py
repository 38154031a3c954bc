"""Writes a random table in a random layout, and classifies the outcome of reading it.

`python -m tests.unit.steps.files.layout_generator COUNT` prints how often each outcome occurs.
"""

import csv
import io
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

from pipelines.errors import AmbiguousInputError, StepError
from tests.support.step_harness import StepHarness

TEXTS = ["Ann", "Müller", "Lee, Bo", "New York", 'Pipe 12" long', "a;b", "Plzeň", "two\nlines", "tea", "Bank of Oslo"]
COLUMN_KINDS = {"name": "text", "city": "text", "qty": "integer", "amount": "amount", "net": "amount", "day": "date"}
UNITS = {"text": "", "integer": "pcs", "amount": "EUR", "date": ""}
NUMBER_STYLES = [("", "."), ("", "."), (",", "."), ("", ","), (".", ","), (" ", ","), ("'", ".")]
DATE_FORMATS = ["%Y-%m-%d", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"]
TITLES = [
    [["Quarterly report"], []],
    [["Quarterly report"]],
    [["Orders"], ["All regions in 2027"], []],
    [["Orders, March, north, final, checked, signed, sent, filed"], []],
    [["# exported by the shop"]],
    [["Sales"], ["Created:", "2027-01-15"], ["Author:", "Ann"], []],
    [["Account", "12345"], ["Period", "March"], []],
]
NOTES = [
    [[], ["This report is for information only."]],
    [[], ["Source: sales system"], ["* provisional"]],
    [[], ["Exported by:", "Ann"]],
    [["End of report"]],
]
MAX_REFUSALS = 6


@dataclass
class Sample:
    text: str
    expected_rows: list[dict]
    # The properties that leave a second reading plausible. Without any, a refusal is unnecessary.
    ambiguities: set[str]


def generate_value(random, kind):
    if kind == "text":
        return random.choice(TEXTS)
    if kind == "date":
        return date(2027, 1, 1) + timedelta(random.randrange(365))
    if kind == "integer":
        return random.randrange(1, random.choice([50, 5000]))
    return Decimal(random.randrange(-5000, random.choice([10_000, 10_000_000]))).scaleb(-2)


def generate_sample(seed):
    random = Random(seed)
    names = random.sample(list(COLUMN_KINDS), random.randint(2, 6))
    kinds = [COLUMN_KINDS[name] for name in names]
    rows = [[generate_value(random, kind) for kind in kinds] for _ in range(random.choice([2, 3, 5, 12, 40, 200]))]
    if len(rows) > 3 and random.random() < 0.3:
        for row in random.sample(rows, len(rows) // 4):
            row[random.randrange(1, len(row))] = None
    (group_separator, decimal_mark), date_format = random.choice(NUMBER_STYLES), random.choice(DATE_FORMATS)
    separator, ambiguities = random.choice(",,;\t|"), set()

    if separator == "," and group_separator == "." and "amount" not in kinds:
        separator = ";"  # between commas, a column of only 1.234 and 5.678 has fractions by convention

    def format_value(value):
        if isinstance(value, int | Decimal):
            return f"{value:,}".translate({ord(","): group_separator, ord("."): decimal_mark})
        return value.strftime(date_format) if isinstance(value, date) else value or ""

    values = [value for row in rows for value in row]
    if "/" in date_format and "date" in kinds and all(value.day <= 12 for value in values if isinstance(value, date)):
        ambiguities.add("date order")
    has_groups = group_separator in (".", ",") and any(isinstance(value, int) and value > 999 for value in values)
    if has_groups and "amount" not in kinds:
        ambiguities.add("decimal mark")
    is_typed, has_numbers = set(kinds) != {"text"}, bool({"integer", "amount"} & set(kinds))
    lines = [[format_value(value) for value in row] for row in rows]
    extra = random.choice([None] * 9 + ["total", "unlabelled total", "leading total", "units", "no header"])
    if extra and "total" in extra and has_numbers and {"text", "date"} & set(kinds):
        total_row = [
            format_value(sum(row[index] or 0 for row in rows)) if kind in ("integer", "amount") else ""
            for index, kind in enumerate(kinds)
        ]
        if extra != "unlabelled total":
            total_row[total_row.index("")] = random.choice(["Total", "Grand total", "Summe"])
        lines.insert(0 if extra == "leading total" else len(lines), total_row)
        ambiguities.add(extra)
    elif extra == "units" and has_numbers:
        lines.insert(0, [UNITS[kind] for kind in kinds])
        ambiguities.add(extra)
    if extra == "no header" and is_typed and None not in rows[0]:
        names = [f"column_{number}" for number in range(1, len(names) + 1)]
        ambiguities.add(extra)
    else:
        lines.insert(0, names)
    title = random.choice(TITLES) if random.random() < 0.4 else []
    note = random.choice(NOTES) if random.random() < 0.3 else []
    if title and ((title[-1] and not is_typed) or (len(names) == 2 and any(len(line) == 2 for line in title))):
        ambiguities.add("title that fits the table")
    if note and ((note[0] and kinds[0] == "text") or (len(names) == 2 and len(note[-1]) == 2)):
        ambiguities.add("note that fits the table")
    text = write_lines(random, [*title, *lines, *note], separator, len(names))
    return Sample(text, [dict(zip(names, row, strict=True)) for row in rows], ambiguities)


def write_lines(random, lines, separator, column_count):
    """Write as a spreadsheet does, with rows of equal length, or as a report does, with unquoted titles."""
    stream, line_end = io.StringIO(), random.choice(["\n", "\r\n"])
    quoting, is_padded = random.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL]), random.random() < 0.5
    writer = csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator=line_end)
    for line in lines:
        if is_padded:
            writer.writerow(line + [""] * (column_count - len(line)))
        elif len(line) == 1:
            stream.write(line[0] + line_end)
        else:
            writer.writerow(line)
    return stream.getvalue()


def classify_outcome(harness, sample, options=None, refusal_count=0):
    """Return `read`, `settled` (by the candidates of refusals), `misread` or `unsettled`."""
    (harness.files / "in.csv").write_bytes(sample.text.encode())
    options = options or {}
    try:
        rows = harness.run({"type": "read_file", "path": "in.csv", **options})
    except AmbiguousInputError as error:
        assert any(f"`{name}`" in str(error) for candidate in error.candidates for name in candidate), error
        is_settled = refusal_count < MAX_REFUSALS and any(
            classify_outcome(harness, sample, options | candidate, refusal_count + 1) in ("read", "settled")
            for candidate in error.candidates
            if options | candidate != options
        )
        return "settled" if is_settled else "unsettled"
    except StepError:
        return "unsettled"
    return "read" if rows == sample.expected_rows else "misread"


def count_outcomes(seeds):
    counts = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            sample = generate_sample(seed)
            outcome = classify_outcome(StepHarness(Path(directory)), sample)
        counts["ambiguous" if sample.ambiguities else "unambiguous", outcome] += 1
        if outcome != "read" and not (sample.ambiguities and outcome == "settled"):
            print(f"seed {seed}: {outcome}")
    return counts


if __name__ == "__main__":
    for (layout_kind, outcome), count in sorted(count_outcomes(range(int(sys.argv[1]))).items()):
        print(f"{layout_kind} {outcome}: {count}")
