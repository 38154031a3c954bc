from datetime import UTC, date, datetime
from decimal import Decimal as D

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.errors import AmbiguousInputError, StepError
from pipelines.formats.type_inference import numbers, table_builder

JAN_2, JAN_15 = date(2027, 1, 2), date(2027, 1, 15)
TYPED_CASES = [
    (["1", " -20 ", "NA", ""], [1, -20, None, None]),
    (["9223372036854775807", "1"], [2**63 - 1, 1]),
    (["0.10", "12345678901234567.89"], [D("0.10"), D("12345678901234567.89")]),
    (["1", "1.5", ".25", "+2"], [1, D("1.5"), D("0.25"), 2]),
    (["0.30000000000000004", "1e-05", "inf", "NaN"], [0.30000000000000004, 1e-05, float("inf"), None]),
    (["0.5", "0.123456789012345678"], [D("0.5"), D("0.123456789012345678")]),
    (["1,234.50", "12,34,567.00", "(2.00)", "3.00-"], [D("1234.5"), 1234567, -2, -3]),
    (["1 234,5", "\N{MINUS SIGN}0,25"], [D("1234.5"), D("-0.25")]),
    ([".097", "-.091", "1.125"], [D("0.097"), D("-0.091"), D("1.125")]),
    (["0.5", "2.5e-300"], [0.5, 2.5e-300]),
    (["1.250", "1250"], [D("1.25"), 1250]),
    (["1.5", "1.50"], [D("1.5"), D("1.5")]),
    (["1.1", "1.10", "2.05"], [D("1.1"), D("1.1"), D("2.05")]),
    (["1.234", "2,5"], [1234, D("2.5")]),
    (["TRUE", "false", "NULL"], [True, False, None]),
    (["2027-01-02", "2027/1/15"], [JAN_2, JAN_15]),
    (["02/01/2027", "15/01/2027"], [JAN_2, JAN_15]),
    (["1/2/2027", "1/15/2027"], [JAN_2, JAN_15]),
    (["02.01.2027", "2 Jan 2027", "January 15, 2027"], [JAN_2, JAN_2, JAN_15]),
    (["2027-01-02", "1/15/2027 3:04 PM"], [datetime.fromisoformat(t) for t in ("2027-01-02", "2027-01-15 15:04")]),
    (["2027-01-02T10:00:00Z", "2027-01-02 11:00:00 +0100"], [datetime(2027, 1, 2, 10, tzinfo=UTC)] * 2),
]
TEXT_CASES = [
    ["12", "007"],
    ["1", "12345678901234567890"],
    ["+4930123", "+4940123"],
    ["12E3", "15"],
    ["1.1", "1.10", "1.2"],
    ["1.10", "1.1"],
    ["1.11", "1.1", "1.10"],
    ["DE", "NA", "null"],
    ["yes", "no"],
    ["1", "true"],
    ["1.5", "2,5"],
    ["1.5", "1.2.3"],
    ["1", "0x10", "1_000"],
    ["$1.50", "$2.00"],
    ["192.168.178.201", "192.168.178.202"],
    ["10.0.0.1", "192.168.100.200"],
    ["2027-01-02", "2027-02-30"],
    ["2027-01-02", "infinity"],
    ["2027-01-02 10:00:00", "2027-01-02 10:00:00Z"],
    ["2027-01-02 10:00:00", "2027-01-02 10:00:00.123456789"],
]


def build_csv(*columns, separator="\t", repeat=0):
    """Pad shorter columns with their first value, which is also repeated `repeat` times at the start."""
    length = max(map(len, columns)) + repeat
    padded = [[f"c{index}", *[values[0]] * (length - len(values)), *values] for index, values in enumerate(columns)]
    return "".join(separator.join(row) + "\n" for row in zip(*padded, strict=True))


def get_last_values(rows, name, row_count):
    return [row[name] for row in rows[-row_count:]]


@pytest.fixture(params=[0, 150], ids=["within the sample", "after the sample"])
def repeat(request, monkeypatch):
    monkeypatch.setattr(table_builder, "SAMPLE_CELLS", 100)
    return request.param


@pytest.mark.parametrize(("texts", "values"), TYPED_CASES)
def test_types_come_from_all_values(read_rows, repeat, texts, values):
    assert get_last_values(read_rows(build_csv(texts, ["x"], repeat=repeat)), "c0", len(values)) == values


def test_values_without_a_lossless_conversion_remain_text(read_rows, repeat):
    rows = read_rows(build_csv(*TEXT_CASES, repeat=repeat))
    assert [get_last_values(rows, f"c{index}", len(texts)) for index, texts in enumerate(TEXT_CASES)] == TEXT_CASES


def test_version_numbers_remain_text_and_prices_are_numeric(read_rows, harness):
    steps = [{"type": "remove_duplicates", "columns": ["n"]}, {"type": "write_file", "path": "out.csv"}]
    read_rows("n,appVersion,unit_price\n1.1,2.1,1.1\n1.10,2.11,1.10\n1.2,2.2,3\n", then=steps)
    assert (harness.files / "out.csv").read_text().split()[1:] == ["1.1,2.1,1.10", "1.10,2.11,1.10", "1.2,2.2,3.00"]


def test_the_log_names_amounts_that_could_be_versions(read_rows, caplog):
    caplog.set_level("INFO")
    assert read_rows("a,even,price\n1.2,1.25,1.2\n1.61,1.75,1.11\n")[0] == {
        "a": D("1.2"),
        "even": D("1.25"),
        "price": D("1.2"),
    }
    assert "in.csv: a: read with 2 decimal places in every value" in caplog.text


def test_each_of_very_many_columns_is_checked(read_rows, repeat):
    rows = read_rows(build_csv(*[["1", "NA", "2"]] * 210, ["1", "007"], ["1", "1.5"], repeat=repeat), file_column="c")
    assert [get_last_values(rows, name, 2) for name in ("c0", "c209", "c210", "c211")] == [
        *[[None, 2]] * 2,
        ["1", "007"],
        [1, D("1.5")],
    ]
    assert rows[-1]["c"] == "in.csv"


def test_a_phone_number_keeps_its_spaces(read_rows):
    assert read_rows("phone,people\n612 345 678,12 345 678\n") == [{"phone": "612 345 678", "people": 12345678}]


def test_a_column_that_starts_empty_gets_its_type_later(read_rows, repeat):
    assert read_rows(build_csv(["", "5"], ["NA", "x"], repeat=repeat))[-2:] == [
        {"c0": None, "c1": "NA"},
        {"c0": 5, "c1": "x"},
    ]


@pytest.mark.parametrize(
    ("texts", "option", "value", "expected"),
    [
        (["01/02/2027", "03/04/2027"], "date_order", "month_first", JAN_2),
        (["02/01/27", "15/01/27"], "date_order", "day_first", JAN_2),
        (["1.234", "5"], "decimal", "comma", 1234),
        (["1,234", "5"], "decimal", "comma", D("1.234")),
    ],
)
def test_the_error_for_an_ambiguous_column_names_the_option_to_set(read_rows, repeat, texts, option, value, expected):
    text = build_csv(["x"], texts, separator=";", repeat=repeat)
    with pytest.raises(StepError, match=f"column 'c1'.*`{option}`"):
        read_rows(text)
    assert read_rows(text, **{option: value})[0]["c1"] == expected


@pytest.mark.parametrize(
    ("texts", "separator", "readings"),
    [
        (["1.250", "980"], ",", [D("1.25"), 1250]),
        (["1.250", "3.400"], "\t", [D("1.25"), 1250]),
        (["1.2", "1.11"], ",", ["1.2", D("1.2")]),
        (["10.100.200", "10.100.201"], ",", ["10.100.200", 10100200]),
        (["612 345 678", "712 345 678"], ";", ["612 345 678", 612345678]),
        (["01/02/2027", "03/04/2027"], ",", [date(2027, 2, 1), JAN_2]),
        (["01/02/27", "03/04/27"], ",", [date(2027, 2, 1), JAN_2, "01/02/27"]),
        (["15/01/2027", "01/15/2027"], ",", ["15/01/2027"]),
    ],
)
def test_each_candidate_selects_one_reading_of_a_column(read_rows, repeat, texts, separator, readings):
    text = build_csv(["x"], texts, separator=separator, repeat=repeat)
    with pytest.raises(AmbiguousInputError, match="column 'c1'") as error:
        read_rows(text)
    assert [read_rows(text, **options)[0]["c1"] for options in error.value.candidates] == readings


def test_other_columns_resolve_an_ambiguous_column(read_rows):
    rows = read_rows("qty;price;made;sold\n1.234;2,50;02/01/2027;15/01/2027\n")
    assert rows == [{"qty": 1234, "price": D("2.5"), "made": JAN_2, "sold": JAN_15}]


def test_explicit_types_and_missing_markers_are_applied(read_rows, repeat):
    text = build_csv(["12"], ["007"], ["€ 1.50"], ["yes"], ["1", "-999"], ["x", "-"], repeat=repeat)
    types = {"C0": "text", "c1": "integer", "c2": "decimal", "c3": "boolean"}
    row = read_rows(text, types=types, missing=["-999", "-"])[-1]
    assert list(row.values()) == ["12", 7, D("1.5"), True, None, None]
    assert read_rows("a,b\n1,2\n", detect_types=False, types={"b": "float"}) == [{"a": "1", "b": 2.0}]


@pytest.mark.parametrize(
    ("column_type", "valid", "invalid"), [("integer", "1", "1.5"), ("date", "2027-01-02", "31.02.2027")]
)
def test_a_failed_cast_names_the_row_the_column_and_the_value(read_rows, repeat, column_type, valid, invalid):
    with pytest.raises(StepError, match=f"Row {repeat + 2} of in.csv has '{invalid}' in column 'c0'"):
        read_rows(build_csv([valid, invalid], ["x"], repeat=repeat), types={"c0": column_type})


def test_a_check_step_can_handle_invalid_values(read_rows, harness):
    check = {"type": "check", "types": {"c0": "decimal(9,2)"}, "decimal": "comma"}
    failure_options = {"on_failure": "set_aside", "bad_rows_path": "bad.csv"}
    rows = read_rows(
        build_csv(["1.234,50", "auf Anfrage"], ["x"], separator=";"),
        types={"c0": "text"},
        then=[check | failure_options],
    )
    assert rows == [{"c0": D("1234.5"), "c1": "x"}]
    assert "auf Anfrage" in (harness.files / "bad.csv").read_text()


def test_an_unknown_column_in_types_lists_the_existing_columns(read_rows):
    with pytest.raises(StepError, match=r"'c'.*columns are: a, b"):
        read_rows("a,b\n1,2\n", types={"c": "text"})


@settings(max_examples=200)
@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from([",.", ".,", " ,", "'."]))
def test_an_amount_is_parsed_exactly_in_each_separator_style(amount, style):
    parsed_number = numbers.parse_number(f"{amount:,}".translate(str.maketrans(",.", style)), style[1])
    assert D(f"{parsed_number.sign}{parsed_number.integer_part}.{parsed_number.fraction}") == amount
