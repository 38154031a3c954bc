import io
import random
from datetime import date
from decimal import Decimal

import openpyxl
import pytest
import xlsxwriter

from pipelines.errors import AmbiguousInputError, StepError


def build_workbook(**sheets):
    excel_workbook = openpyxl.Workbook()
    excel_workbook.remove(excel_workbook.active)
    for name, rows in sheets.items():
        sheet = excel_workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    excel_workbook.save(stream := io.BytesIO())
    return stream.getvalue()


def test_the_table_is_detected_among_notes_titles_and_margins(read_rows):
    rows = [[], [None, "Prices"], [], [None, "zip", "kg", "day"], [None, "01067", 1.234, date(2027, 1, 2)], []]
    content = build_workbook(Notes=[["Read me"]], Prices=[*rows, [None, 90210, 0.1 + 0.2, "2027-01-03"]])
    expected = [
        {"zip": "01067", "kg": Decimal("1.234"), "day": date(2027, 1, 2)},
        {"zip": "90210", "kg": Decimal("0.3"), "day": date(2027, 1, 3)},
    ]
    assert read_rows(content, "in.xlsx") == expected
    assert read_rows(content, "in.xlsx", header_row=4, decimal="comma") == expected


def test_several_tables_require_the_sheet_option(read_rows):
    content = build_workbook(North=[["a", "b"], [1, 2]], South=[["a", "b"], [3, 4]])
    for options in ({}, {"sheet": "West"}):
        with pytest.raises(StepError, match="North, South"):
            read_rows(content, "in.xlsx", **options)
    assert read_rows(content, "in.xlsx", sheet="south") == [{"a": 3, "b": 4}]


def test_an_error_cell_is_not_read_as_empty(read_rows):
    assert read_rows(build_workbook(S=[["a"], [1], ["#DIV/0!"]]), "in.xlsx") == [{"a": "1"}, {"a": "#DIV/0!"}]


def test_an_uncalculated_formula_is_rejected(read_rows):
    with pytest.raises(StepError, match=r"B2.*formula"):
        read_rows(build_workbook(S=[["a", "b"], [1, "=A2*2"]]), "in.xlsx")


def test_a_distant_cell_cannot_exhaust_the_memory(read_rows):
    excel_workbook = openpyxl.Workbook()
    excel_workbook.active["A1"], excel_workbook.active["XFD1048576"] = "a", 1
    excel_workbook.save(stream := io.BytesIO())
    with pytest.raises(StepError, match="isolated cell"):
        read_rows(stream.getvalue(), "in.xlsx")


def test_a_file_that_is_not_a_workbook_is_rejected(read_rows):
    with pytest.raises(StepError, match=r"not an \.xlsx workbook"):
        read_rows("a,b\n1,2\n", "in.xlsx")


def test_written_text_stays_text_and_long_numbers_keep_their_digits(read_rows, harness):
    texts = ["=1+1", "@SUM(A1)", "https://example.org", "<r><t>x</t></r>", "007"]
    lines = "".join(f"{text},9007199254740993,12.50,2027-01-02,1815-12-10\n" for text in texts)
    read_rows("=name,id,price,day,born\n" + lines, then=[{"type": "write_file", "path": "out.xlsx", "sheet": "Report"}])
    sheet = openpyxl.load_workbook(harness.files / "out.xlsx")["Report"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in sheet["A"]] == [
        (text, "s", None) for text in ["=name", *texts]
    ]
    _, identifier, price, day, birth_date = sheet[2]
    assert (identifier.value, price.value, price.number_format) == ("9007199254740993", 12.5, "0.00")
    assert (day.value.date(), birth_date.value) == (date(2027, 1, 2), "1815-12-10")


@pytest.mark.parametrize(
    ("query", "message"), [("FROM range(1048576)", "1,048,576 rows"), ("SELECT repeat('x', 40000) AS a", "40,000")]
)
def test_a_table_that_exceeds_sheet_limits_is_rejected_not_truncated(read_rows, query, message):
    with pytest.raises(StepError, match=message):
        read_rows("a\n1\n", then=[{"type": "sql", "query": query}, {"type": "write_file", "path": "out.xlsx"}])


def test_each_candidate_of_an_ambiguous_workbook_selects_a_sheet(read_rows):
    content = build_workbook(Notes=[["Read me"]], Ids=[["id"], [1], [2], [3]], Info=[["a", "b"], [1, 2]])
    with pytest.raises(AmbiguousInputError) as failure:
        read_rows(content, "in.xlsx")
    assert failure.value.candidates == [{"sheet": "Ids"}, {"sheet": "Info"}]
    assert [len(read_rows(content, "in.xlsx", **options)) for options in failure.value.candidates] == [3, 1]


def build_formula_workbook(results, footer=False):
    """XlsxWriter stores 0 as the result of a formula unless it is given one."""
    with xlsxwriter.Workbook(stream := io.BytesIO()) as excel_workbook:
        sheet = excel_workbook.add_worksheet("Data")
        sheet.write_row(0, 0, ["a", "b"])
        for index, result in enumerate(results, 1):
            sheet.write(index, 0, index)
            sheet.write_formula(index, 1, f"=A{index + 1}-1", None, result)
        if footer:
            sheet.write_formula(len(results) + 1, 0, "=SUM(A2:A3)")
        excel_workbook.add_worksheet("Notes").write_formula(0, 0, "=TODAY()")
    return stream.getvalue()


def test_placeholder_results_are_rejected_only_within_the_table(read_rows):
    expected = [{"a": 1, "b": 0}, {"a": 2, "b": 1}]
    assert read_rows(build_formula_workbook([0, 1]), "in.xlsx") == expected
    assert read_rows(build_formula_workbook([0, 1], footer=True), "in.xlsx", footer_rows=1) == expected
    for content, cell in [(build_formula_workbook([0, 0]), "B2"), (build_formula_workbook([0, 1], footer=True), "A4")]:
        with pytest.raises(StepError, match=f"{cell}.*never calculated"):
            read_rows(content, "in.xlsx")


def test_number_formats_are_distinguished_from_date_formats(read_rows):
    number_formats = [
        "G/標準",
        'G/通用格式"元"',
        "Standard",
        "Estándar",
        "Allmänt",
        "Standaard",
        "0.0 kg",
        "0 m",
        "#,##0 USD",
    ]
    date_formats = [
        "d-mmm",
        '[$-411]ggge"年"m"月"d"日"',
        "m月d日",
        "TT.MM.JJJJ",
        "yyyy-mm-ddThh:mm:ss.000Z",
        "[$-F800]dddd;@",
    ]
    excel_workbook = openpyxl.Workbook()
    for index, number_format in enumerate([*number_formats, *date_formats, "[h]:mm"], 1):
        excel_workbook.active.cell(1, index, f"c{index}")
        excel_workbook.active.cell(2, index, 46389).number_format = number_format
    excel_workbook.save(stream := io.BytesIO())
    [row] = read_rows(stream.getvalue(), "in.xlsx")
    expected = [46389] * len(number_formats) + [date(2027, 1, 2)] * len(date_formats) + [f"{46389 * 24}:00:00"]
    assert list(row.values()) == expected


def build_merged_workbook(rows, *ranges):
    excel_workbook = openpyxl.load_workbook(io.BytesIO(build_workbook(S=rows)))
    for cell_range in ranges:
        excel_workbook.active.merge_cells(cell_range)
    excel_workbook.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("seed", range(8))
def test_merged_cells_give_their_value_to_each_row(read_rows, seed):
    generator = random.Random(seed)
    margin, column = [None] * (seed % 3), "ABC"[seed % 3]
    rows = [[]] * (seed % 2) + [[*margin, "Sales"], [], [*margin, "region", "item", "amount"]]
    ranges, expected = [f"{column}{len(rows) - 2}:{chr(ord(column) + 2)}{len(rows) - 2}"], []
    for region in generator.sample(["north", "south", "east"], 3):
        records = [
            {"region": region, "item": "tea", "amount": generator.randrange(99)}
            for _ in range(generator.randint(1, 60))
        ]
        ranges.append(f"{column}{len(rows) + 1}:{column}{len(rows) + len(records)}")
        rows += [[*margin, *record.values()] for record in records]
        expected += records
    assert read_rows(build_merged_workbook(rows, *ranges), "in.xlsx") == expected


def test_merged_cells_add_no_rows_or_columns(read_rows):
    rows = [["id", "name", None, "mon", "tue"], [1, "Ann", None, "off"], [], [2, "Bob", None, "early", "late"]]
    assert read_rows(build_merged_workbook(rows, "B1:C1", "A2:A3", "B2:C3", "D2:E3", "B4:C4"), "in.xlsx") == [
        {"id": 1, "name": "Ann", "mon": "off", "tue": "off"},
        {"id": 2, "name": "Bob", "mon": "early", "tue": "late"},
    ]


def test_a_merged_header_is_not_read_as_data(read_rows):
    rows = [["shop", "city", "Sales", None], [None, None, "Q1", "Q2"], ["a", "Rome", 1, 2]]
    content = build_merged_workbook(rows, "A1:A2", "B1:B2", "C1:D1")
    expected = [{"shop": "a", "city": "Rome", "Q1": 1, "Q2": 2}]
    assert read_rows(content, "in.xlsx", header_row=2) == expected
    with pytest.raises(AmbiguousInputError) as failure:
        read_rows(content, "in.xlsx")
    assert {"header_row": 2} in failure.value.candidates
