import logging
from decimal import Decimal

import pytest

from pipelines.errors import AmbiguousInputError, StepError
from tests.unit.steps.files.layout_generator import classify_outcome, generate_sample
from tests.unit.steps.files.test_workbooks import build_workbook

LONG_BODY = "".join(f"item {number},{number % 7}\n" for number in range(1, 3001))
LONG_SUM = sum(number % 7 for number in range(1, 3001))


def get_first_column(rows):
    return [next(iter(row.values())) for row in rows]


@pytest.mark.parametrize("seed", range(60))
def test_a_table_in_a_random_layout_is_read_or_settled_by_a_candidate(harness, seed):
    sample = generate_sample(seed)
    expected_outcomes = ("read", "settled") if sample.ambiguities else ("read",)
    assert classify_outcome(harness, sample) in expected_outcomes, sample.text


@pytest.mark.parametrize(
    ("text", "option", "readings"),
    [
        ("k,v\na,10\nb,20\n,30\n", "footer_rows", [["a", "b"], ["a", "b", None]]),
        ("k,v\na,$1.00\nTotal,$1.00\n", "footer_rows", [["a"], ["a", "Total"]]),
        ("k,v\na,120\nb,85\nCelkem,205\n", "footer_rows", [["a", "b"], ["a", "b", "Celkem"]]),
        ("k,v\na,1\nb,2\nEnd of report\n", "footer_rows", [["a", "b"], ["a", "b", "End of report"]]),
        ("k,v,w\n1,a,2\n2,b,5\nTRAILER,2,\n", "footer_rows", [[1, 2], ["1", "2", "TRAILER"]]),
        ("k,v\nWorld,205\na,120\nb,85\n", "data_row", [["a", "b"], ["World", "a", "b"]]),
        ("v,k\n53,Summe\n39,a\n14,b\n", "data_row", [[39, 14], [53, 39, 14]]),
        ("Orders, March, final\n\na,1\nb,5\n", "header_row", [["a", "b"], ["b"], None]),
        ("k,v\n,kg\na,60\nb,70\n", "data_row", [["a", "b"], ["a", "b"], [None, "a", "b"]]),
        ("k,v\n,-\na,60\nb,70\n", "data_row", [["a", "b"], ["a", "b"], [None, "a", "b"]]),
        ("q,,r\nk,v,w\na,b,c\n", "header_row", [["a"], ["a"], ["k", "a"]]),
        ("q,r,\nk,v,w\na,1,2\n", "header_row", [["a"], None]),
        ("INV-1,Ann\nINV-2,Bo\n", "header_row", [["INV-1", "INV-2"], ["INV-2"]]),
        ("Cards,\na,$7.80\nb,$3.10\n", "header_row", [["a", "b"], ["b"], ["a", "b"]]),
        ("k,v\na,1\nb,2\n\nx,y\nc,7\n", "header_row", [["a", "b"], ["c"], ["a", "b", "x", "c"]]),
        ("tags\nred\nblue;green\nred;blue\n", "separator", [["red"], ["red", "blue;green", "red;blue"]]),
        ("a;b,c\nx;y,z\n", "separator", [["x"], ["x;y"]]),
        ("k,v\na,1\nSubtotal,1\nb,7\n", "group_rows", [["a", "b"], ["a", "Subtotal", "b"]]),
        (
            "k,w,v\na,x,15\nb,y,27\nn,,42\nc,x,11\nd,y,8\n",
            "group_rows",
            [list("abcd"), list("abncd")],
        ),
        ("k,v\na,15\nb,27\nTotal,42\nc,11\n", "group_rows", [["a", "b", "c"], ["a", "b", "Total", "c"]]),
        ("k,v\na,15\nb,2\nTotal: shop,40\n", "footer_rows", [["a", "b"], ["a", "b", "Total: shop"]]),
        ("k,w,v\n1,a,5\n2,b,9\n,Closing balance,70\n", "footer_rows", [[1, 2], [1, 2, None]]),
        ("k\n11\n27\n(2 rows)\n", "footer_rows", [[11, 27], ["11", "27", "(2 rows)"]]),
        ("k|v\n:--|--:\na|b\n", "data_row", [["a"], ["a"], [":--", "a"]]),
        ("k~v\na~b\nc~d\n", "separator", [["a", "c"], ["a~b", "c~d"]]),
        ("k v\na 1\nc 5\n", "separator", [["a", "c"], ["a 1", "c 5"]]),
        ('k\tv\n1\t"Night\n2\tTide\n3\t12"\n', "quote", [[1, 2, 3], [1]]),
        ('k,v\n1,"Night\n2,Tide\n3,12"\n', "quote", [[1, 2, 3], [1]]),
    ],
)
def test_each_candidate_selects_one_reading_of_a_layout(read_rows, text, option, readings):
    """A reading of None is a further refusal."""
    with pytest.raises(AmbiguousInputError, match=f"in.csv.*`{option}`") as error:
        read_rows(text)
    for options, reading in zip(error.value.candidates, readings, strict=True):
        if reading is None:
            with pytest.raises(AmbiguousInputError):
                read_rows(text, **options)
        else:
            assert get_first_column(read_rows(text, **options)) == reading


@pytest.mark.parametrize(
    ("text", "first_column"),
    [
        ("k,v\na,1\nb,\n", ["a", "b"]),
        ("k,v\n1,10\n2,20\n3,30\n4,60\n", [1, 2, 3, 4]),
        ("title,year\nAlien,1979\nTotal Recall,1990\n", ["Alien", "Total Recall"]),
        ("k,v,,\na,north,,\nb,west,recount,ask Eve\nc,east,,\n", ["a", "b", "c"]),
        ("k,v,,\na,north,recount,ask Eve\nb,east,,\n", ["a", "b"]),
        ("k,v\nSoap,4\nPaste Total,12\nBrush,7\n", ["Soap", "Paste Total", "Brush"]),
        ("k,w\n10,a\n20,b\n30,\n40,c\n", [10, 20, 30, 40]),
        ("full name\nAnn Lee\nBo Ek\n", ["Ann Lee", "Bo Ek"]),
        ("'k','v'\n'a, b','1'\n'c','5'\n", ["a, b", "c"]),
        ("k, v\n1,a\n2,b\n", [1, 2]),
        ("k,v\n1,2\n\n3,5\n\n4,1\n", [1, 3, 4]),
        ("k,end,days\na,2027-01-02,3\nb,2027-01-09,5\nc,2027-01-11,9\nd,open,\ne,open,\n", list("abcde")),
    ],
)
def test_data_that_resembles_a_title_or_a_footer_is_read(read_rows, text, first_column):
    assert get_first_column(read_rows(text)) == first_column


@pytest.mark.parametrize(
    "text",
    [
        f"k,v\n{LONG_BODY}Celkem,{LONG_SUM}\n",
        f"k,v\n,{LONG_SUM}\n{LONG_BODY}",
        f"k,v\n{LONG_BODY},{LONG_SUM}\n" + ",\n" * 20_000,
        f"k,v\n{LONG_BODY}\nx,y\na,1\nb,2\n",
    ],
    ids=["closing total", "leading total", "total above blank rows", "second table"],
)
def test_rows_that_are_not_data_are_found_in_a_long_file(read_rows, text):
    with pytest.raises(AmbiguousInputError) as error:
        read_rows(text)
    rows = read_rows(text, **error.value.candidates[0])
    assert (len(rows), sum(row["v"] for row in rows)) == (3000, LONG_SUM)


@pytest.mark.parametrize("line", ["Subtotal,9", "North Total,8997", "SUMME,8997", ",Prices changed here"])
@pytest.mark.parametrize("footer", ["", "\nSource: the shop\n"])
def test_a_group_row_is_found_in_the_middle_of_a_long_file(read_rows, line, footer):
    text = f"k,v\n{LONG_BODY}{line}\n{LONG_BODY}{footer}"
    if line.startswith(","):
        text = "".join(",".join(row.split(",")[::-1]) + "\n" for row in text.splitlines())
    with pytest.raises(AmbiguousInputError, match="`group_rows`"):
        read_rows(text)
    rows = read_rows(text, group_rows="drop")
    assert (len(rows), sum(row["v"] for row in rows)) == (6000, 2 * LONG_SUM)
    assert len(read_rows(text, group_rows="keep")) == 6001


def test_a_different_header_is_found_in_the_middle_of_a_long_file(read_rows):
    body = "".join(f"{number},{number % 7}\n" for number in range(300))
    with pytest.raises(AmbiguousInputError, match=r"row 302 .* second table") as error:
        read_rows(f"k,v\n{body}v,k\n{body}")
    assert len(read_rows(f"k,v\n{body}v,k\n{body}", **error.value.candidates[0])) == 300


@pytest.mark.parametrize("line", ["Total Recall,5", "item,unknown"])
def test_unusual_data_in_the_middle_of_a_long_file_is_read(read_rows, line):
    assert len(read_rows(f"k,v\n{LONG_BODY}{line}\n{LONG_BODY}")) == 6001


def test_rows_that_a_quotation_mark_merges_are_found_in_a_long_file(read_rows):
    with pytest.raises(AmbiguousInputError, match="lines 3002 to 3003"):
        read_rows(f'k,v\n{LONG_BODY}"Night,1\n12",2\n{LONG_BODY}')


def test_one_message_shows_each_dropped_line(read_rows, caplog):
    caplog.set_level(logging.INFO)
    rows = read_rows(f'Orders\n\nk,v\n"two\nlines",1.5\nk,v\n{LONG_BODY}\nSource: the shop\n')
    assert (len(rows), rows[0]["v"]) == (3001, Decimal("1.5"))
    assert [message for message in caplog.messages if message.startswith("Dropped ")] == [
        "Dropped from in.csv: line 1: 'Orders'; line 6: 'k, v'; line 3008: 'Source: the shop'."
    ]


def test_lines_that_options_skip_are_logged_too(read_rows, caplog):
    caplog.set_level(logging.INFO)
    assert read_rows("x,y\nk,v\n,kg\na,1\nSum,1\n", header_row=2, data_row=4, footer_rows=1) == [{"k": "a", "v": 1}]
    assert "Dropped from in.csv: line 1: 'x, y'; line 3: 'kg'; line 5: 'Sum, 1'." in caplog.messages


def test_data_row_must_follow_the_header(read_rows):
    with pytest.raises(StepError, match="`data_row` is 1, but the header is row 1"):
        read_rows("k,v\na,1\n", data_row=1)


def test_a_sheet_has_the_same_layout_rules(read_rows, caplog):
    caplog.set_level(logging.INFO)
    rows = [[], ["Two\nlines"], ["k", "v"], [None, "kg"], ["a", 1.5], ["b", 7], [], ["Source: the shop"]]
    content = build_workbook(Sheet=rows)
    with pytest.raises(AmbiguousInputError, match="`data_row`") as error:
        read_rows(content, "in.xlsx")
    assert get_first_column(read_rows(content, "in.xlsx", **error.value.candidates[0])) == ["a", "b"]
    assert "line 4: 'kg'; line 8: 'Source: the shop'." in caplog.text
    assert get_first_column(read_rows(build_workbook(Sheet=rows[:6]), "in.xlsx", data_row=5)) == ["a", "b"]


def test_the_word_total_beside_an_empty_cell_is_data_in_the_middle_of_a_long_file(read_rows):
    body = "".join(f"word {number},noun,{number % 7}\n" for number in range(200))
    assert len(read_rows(f"word,kind,count\n{body}total,,6\n{body}")) == 401
