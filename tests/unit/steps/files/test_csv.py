import gzip
import logging
from datetime import date
from decimal import Decimal

import pytest

from pipelines.errors import AmbiguousInputError, StepError
from pipelines.formats.readers import file_decoder
from pipelines.steps.base import NothingToDo

CLEAN = "id,name,amount,day\n1,Müller,1234.50,2027-01-15\n2,Zoë €,7.05,2027-02-03\n"
GERMAN = "id;name;amount;day\r\n1;Müller;1.234,50;15.01.2027\r\n2;Zoë €;7,05;03.02.2027\r\n"
ROWS = [
    {"id": 1, "name": "Müller", "amount": Decimal("1234.50"), "day": date(2027, 1, 15)},
    {"id": 2, "name": "Zoë €", "amount": Decimal("7.05"), "day": date(2027, 2, 3)},
]
HEADER, FIRST_LINE, SECOND_LINE = CLEAN.splitlines()
VARIANTS = {
    "clean": CLEAN,
    "german": GERMAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "bars": CLEAN.replace(",", "|"),
    "gzip": gzip.compress(GERMAN.encode()),
    "sep line": "sep=;\r\n" + GERMAN,
    "titles": "\ufeffOrders, März\n\nMade by:,Ann\n\n" + CLEAN,
    "title as wide as the table": "Orders, March, north, final\n" + CLEAN,
    "end-of-file mark": CLEAN + "\x1a",
    "padded title": "Orders;;;\r\n;;;\r\n" + GERMAN,
    "blank rows": f"\n{HEADER}\n\n{FIRST_LINE}\n,,,\n   \n{SECOND_LINE}\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "separators after rows": f"{HEADER}\n{FIRST_LINE},\n{SECOND_LINE},,\n",
    "separator after header": f"{HEADER},\n{FIRST_LINE}\n{SECOND_LINE}",
    "margin": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "mixed line ends": f"{HEADER}\r\n{FIRST_LINE}\n{SECOND_LINE}\r",
    "spaces": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "padding after quotes": CLEAN.replace("1234.50", '"1,234.50"\t').replace("Müller", '"Müller" '),
    "space before quotes": CLEAN.replace(",Müller", ', "Müller"'),
    "title with more commas": "Orders,March,north,final,signed,sent\n" + CLEAN,
    "closing notes": CLEAN + "\nSource: the shop\nExported by:,Ann\n",
    "concatenated files": f"\ufeff{HEADER}\n{FIRST_LINE}\n\ufeff{HEADER}\n{SECOND_LINE}\n",
    "repeated header": f"{HEADER}\n{FIRST_LINE}\n{HEADER}\n{SECOND_LINE}\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_csv_variant_yields_the_same_rows(read_rows, variant):
    assert read_rows(VARIANTS[variant]) == ROWS


def test_the_detected_format_is_logged(read_rows, caplog):
    caplog.set_level(logging.INFO)
    read_rows("Preise\r\n" + GERMAN)
    for message in (
        "separator is ';'",
        "amount: read with a decimal comma",
        "day first",
    ):
        assert message in caplog.text


def test_options_override_each_detected_setting(read_rows):
    text = "a:b\nnazwa:cena\n'Łódź:1':1.234\nrazem:1.234\n".encode("cp1250")
    options = {"encoding": "windows-1250", "separator": ":", "quote": "single", "header_row": 2, "decimal": "comma"}
    assert read_rows(text, footer_rows=1, **options) == [{"nazwa": "Łódź:1", "cena": 1234}]
    assert read_rows("1,a\n2,b\n", header_row=0)[0] == {"column_1": 1, "column_2": "a"}
    assert read_rows('a,b\n"x,5\n', quote="none") == [{"a": '"x', "b": 5}]
    assert read_rows("a,b\n1,2\n3\n", allow_short_rows=True)[1] == {"a": 3, "b": None}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Käse", "windows-1252"), ("Plzeň", "windows-1250"), ("Москва", "windows-1251"), ("北京", "gb18030")],
)
def test_a_legacy_encoding_is_never_guessed(read_rows, name, encoding):
    content = f"id,name\n1,{name}\n".encode(encoding)
    with pytest.raises(AmbiguousInputError, match=r"in\.csv: byte 0x[0-9A-F]{2} at offset 1\d .*`encoding`") as error:
        read_rows(content)
    assert {"encoding": encoding} in error.value.candidates
    assert read_rows(content, encoding=encoding) == [{"id": 1, "name": name}]


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        (b"a,b\n" + b"x,y\n" * 300_000 + b"\xe9,y\n" + b"x,y\n" * 9000, "in.csv", {}, "0xE9 at offset 1200004"),
        (b"a\n\xc3", "in.csv", {}, "0xC3 at offset 2"),
        (b"a\n\x81\n", "in.csv", {"encoding": "windows-1252"}, "0x81 at offset 2"),
        ("a,b\n1,2\n".encode("utf-16-be"), "in.csv", {}, "0x00 at offset 0"),
        (b'[{"a": "\xe9"}]', "in.json", {}, "0xE9 at offset 8"),
        (b'{"a": "\xe9"}\n', "in.jsonl", {}, "0xE9 at offset 7"),
    ],
    ids=["late", "truncated", "undefined", "utf-16", "json", "jsonl"],
)
def test_a_decode_error_names_the_byte_and_its_offset(read_rows, content, name, options, message):
    with pytest.raises(AmbiguousInputError, match=f"{name}: byte {message} .*`encoding`"):
        read_rows(content, name, **options)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_takes_precedence_over_the_option(read_rows, encoding):
    assert read_rows(CLEAN.encode(encoding), encoding="windows-1252") == ROWS


def test_a_late_irregular_line_loses_no_row(read_rows):
    rows = read_rows("a,b\n" + "1,x\n" * 15_000 + '2,"y\r\nz"\r\n  \n3,z\n')
    assert (len(rows), rows[-2:]) == (15_002, [{"a": 2, "b": "y\r\nz"}, {"a": 3, "b": "z"}])


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("amount\n1,5\n2,25\n", [{"amount": Decimal("1.5")}, {"amount": Decimal("2.25")}]),
        ("name\nAnn\nLee, Bo\nCy\n", [{"name": "Ann"}, {"name": "Lee, Bo"}, {"name": "Cy"}]),
        ('a,b\n1,"12\\" pipe, C:\\x"\n', [{"a": 1, "b": '12" pipe, C:\\x'}]),
        ('a,b\n1,"C:\\"\n', [{"a": 1, "b": "C:\\"}]),
        ('a\tb\n1\t"Heroes" (live)\n', [{"a": 1, "b": '"Heroes" (live)'}]),
        ('a,b\n1,"Main St\nParis, FR"\n', [{"a": 1, "b": "Main St\nParis, FR"}]),
        ('Report\na;b\n1;"c, d\ne, f\ng, h"\n', [{"a": 1, "b": "c, d\ne, f\ng, h"}]),
        (",a\n0,x\n", [{"column_1": 0, "a": "x"}]),
        ("a,A,a_2\n1,2,3\n", [{"a": 1, "A_3": 2, "a_2": 3}]),
        ("land,2026,2027\nDE,1,2\n", [{"land": "DE", "2026": 1, "2027": 2}]),
        ('"it\'s ""c1""",c0\nx,y\n', [{'it\'s "c1"': "x", "c0": "y"}]),
        ("a,b,c\n1,,\n,,x\n", [{"a": 1, "b": None, "c": None}, {"a": None, "b": None, "c": "x"}]),
    ],
)
def test_unusual_valid_tables_are_read_completely(read_rows, text, rows):
    assert read_rows(text) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 should have 2 values but has 3"),
        ("Title\n\na,b,c\n1,2,3\n4,5", "line 5 should have 3 values but has 2"),
        ('a,b\n1,2\n3,"x\n4,y\n', "quotation mark .* line 3"),
        ('a,b\nx,2\n"y,3\nz,4\n', "never closed .* line 3"),
        ("1,Ann\n", "looks like a value. Set `header_row`"),
        ("Ann,Bo\n", "only row was read as the column names"),
        ("1,Ann\n2,Bo\n", "looks like a value. Set `header_row`"),
        ("a,b,c\nx,1,2\nTotal,,2\n", "footer_rows"),
        ("a,b\né,1\n".encode() + b"\xe9,2\n", "encoding"),
        ("<!DOCTYPE html>\n<p>Sign in, please</p>", "web page"),
        (b"PK\3\4rest", "not text"),
        (gzip.compress(CLEAN.encode())[:-12], "corrupt or truncated"),
    ],
)
def test_a_malformed_file_is_rejected_with_the_cause(read_rows, content, message):
    with pytest.raises(StepError, match=f"in.csv.*{message}"):
        read_rows(content)


@pytest.mark.parametrize("text", ["", "\n \n", "a,b\n", "a,b\n,\n"])
def test_an_empty_file_does_not_replace_existing_output(read_rows, harness, text):
    (harness.files / "out.csv").write_text("good")
    with pytest.raises(StepError, match=r"no rows in in.csv.*allow_empty"):
        read_rows(text, then=[{"type": "write_file", "path": "out.csv"}])
    assert (harness.files / "out.csv").read_text() == "good"


def test_an_empty_file_can_be_allowed(read_rows):
    assert read_rows("a,b\n", allow_empty=True) == []
    with pytest.raises(NothingToDo):
        read_rows("", allow_empty=True)


def test_a_gzip_bomb_is_rejected(read_rows, monkeypatch):
    monkeypatch.setattr(file_decoder, "MAX_UNCHECKED_BYTES", 1 << 20)
    with pytest.raises(StepError, match="decompresses to over"):
        read_rows(gzip.compress(b"a\n" * 5_000_000), "in.csv.gz")


@pytest.mark.parametrize(
    ("footer", "footer_row_count"), [("Total,3,5\n", 1), ("Total:,,5\n\nExported on Monday,,\n", 2)]
)
def test_totals_are_detected_in_a_full_row_and_above_notes(read_rows, footer, footer_row_count):
    text = "item,count,price\nx,1,2\ny,2,3\n" + footer
    with pytest.raises(StepError, match=f"`footer_rows` to {footer_row_count} "):
        read_rows(text)
    assert [row["item"] for row in read_rows(text, footer_rows=footer_row_count)] == ["x", "y"]
