import codecs
import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.formats.writers import formulas
from tests.support.step_harness import StepHarness

TEXTS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\tx", "\r=1", '=HYPERLINK("a","b")', "-1+2"]
QUERY = {"type": "sql", "query": f"""SELECT unnest([{", ".join(f"'{text}'" for text in TEXTS)}]) AS "=a", -1.5 AS n"""}


@pytest.mark.parametrize(
    ("options", "prefix"),
    [
        ({}, ""),
        ({"encoding": "utf-8-sig"}, "'"),
        ({"encoding": "utf-8-sig", "decimal": "comma"}, "'"),
        ({"encoding": "utf-8-sig", "escape_formulas": False}, ""),
        ({"escape_formulas": True}, "'"),
    ],
)
def test_only_a_csv_for_excel_has_its_formulas_escaped(tmp_path, options, prefix):
    harness = StepHarness(tmp_path)
    harness.run(QUERY, {"type": "write_file", "path": "out.csv", **options})
    separator, number = (";", "-1,5") if "decimal" in options else (",", "-1.5")
    with (harness.files / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert rows == [[f"{prefix}=a", "n"], *([prefix + text, number] for text in TEXTS)]


@pytest.mark.parametrize(
    ("bom", "encoding"), [(b"", "cp1252"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
@pytest.mark.parametrize(
    "expected",
    ["'=é,\"a\n=b\"\r\n-1e-5,'@x", "a\tb\n\t'=é\n", 'a;b\n-1.234,50;"\'+é"', "a,b\nx;'=1,\"'=unclosed", ""],
)
def test_a_file_changes_only_by_the_apostrophes(bom, encoding, expected):
    content = bom + expected.replace("'", "").encode(encoding)
    assert b"".join(formulas.escape_file_formulas(io.BytesIO(content))) == bom + expected.encode(encoding)


@given(st.lists(st.lists(st.text('=+-@\t\r\n",a1 ', max_size=4), min_size=2, max_size=2)), st.integers(1, 9))
def test_each_cell_is_escaped_exactly_if_it_is_a_formula_at_any_chunk_size(rows, chunk_size):
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    text.seek(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(formulas, "CHUNK_CHARACTERS", chunk_size)
        escaped = "".join(formulas.escape_formulas(text, ","))
    is_formula = re.compile(r"(?![-+](,?1+)+\Z)[-+=@\t\r]").match
    expected = [["'" + cell if is_formula(cell) else cell for cell in row] for row in rows]
    assert list(csv.reader(io.StringIO(escaped, newline=""))) == expected
