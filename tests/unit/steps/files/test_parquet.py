import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from pipelines.errors import StepError

READ_ALL = {"type": "read_file", "path": "**/*.parquet"}
WIDE_DECIMAL = pa.decimal256(65, 30)


def write_parquet(harness, name, **columns):
    (path := harness.files / name).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)
    return path


def read_values(harness, *arrays):
    for index, array in enumerate(arrays):
        write_parquet(harness, f"{index}.parquet", v=array)
    return [row["v"] for row in harness.run(READ_ALL)]


@pytest.mark.parametrize(
    ("data_type", "value"),
    [
        (WIDE_DECIMAL, Decimal("1.5")),
        (WIDE_DECIMAL, Decimal("1." + "3" * 30)),
        (WIDE_DECIMAL, Decimal("9" * 35 + ".125")),
        (pa.list_(WIDE_DECIMAL), [Decimal("1.5"), None]),
        (pa.struct({"a": WIDE_DECIMAL, "b": pa.int8()}), {"a": Decimal("0.1"), "b": 1}),
        (pa.map_(pa.string(), WIDE_DECIMAL), [("a", Decimal("0.1"))]),
    ],
    ids=str,
)
def test_wide_decimals_are_exact(harness, data_type, value):
    write_parquet(harness, "a.parquet", id=[1, 2], v=pa.array([value, None], data_type))
    assert harness.run(READ_ALL | {"file_column": "f"}) == [
        {"id": 1, "v": value, "f": "a.parquet"},
        {"id": 2, "v": None, "f": "a.parquet"},
    ]


def test_a_decimal_that_needs_over_38_digits_is_text(harness):
    texts = ["9" * 35 + "." + "1" * 30, "0." + "0" * 30]
    assert read_values(harness, pa.array(map(Decimal, texts), WIDE_DECIMAL)) == texts


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (pa.array([1], pa.decimal128(38, 2)), pa.array([Decimal("0.123456")]), [Decimal(1), Decimal("0.123456")]),
        ([1], [0.5], [1.0, 0.5]),
        ([2**53 + 1], [0.5], [str(2**53 + 1), "0.5"]),
        ([-1], pa.array([2**64 - 1], pa.uint64()), [-1, 2**64 - 1]),
        ([True], [2], ["true", "2"]),
        ([b"\xc3\xa4"], ["ö"], ["ä", "ö"]),
        (pa.array([None], pa.float64()), [date(2027, 1, 2)], [None, date(2027, 1, 2)]),
        ([None], [[1]], [None, [1]]),
        ([None], pa.array([None], pa.date32()), [None, None]),
        ([{"a": 1}], [{"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([[2**53 + 1]], [[0.5]], [f"[{2**53 + 1}]", "[0.5]"]),
        ([[1]], [{"a": 1}], ["[1]", '{"a":1}']),
        (
            [datetime.fromisoformat("2027-01-02 03:00")],
            [datetime(2027, 1, 2, 3, tzinfo=UTC)],
            ["2027-01-02 03:00:00", "2027-01-02 03:00:00+00"],
        ),
    ],
)
def test_differing_types_are_unified_without_loss(harness, left, right, expected):
    assert read_values(harness, left, right) == expected


def generate_number_array(generator):
    number = generator.randrange(-(10 ** generator.randint(1, 18)), 10**3)
    scale = generator.choice([0, 2, 9, 20])
    return generator.choice(
        [
            pa.array([number]),
            pa.array([number % 100], pa.int8()),
            pa.array([number / 100]),
            pa.array([Decimal(number).scaleb(-scale)], pa.decimal128(generator.choice([21, 38]), scale)),
            pa.array([Decimal(number).scaleb(generator.choice([-30, -3, 15]))], WIDE_DECIMAL),
        ]
    )


@pytest.mark.parametrize("seed", range(20))
def test_no_number_changes_in_any_combination_of_types(harness, seed):
    generator = random.Random(seed)
    arrays = [generate_number_array(generator) for _ in range(generator.randint(2, 3))]
    values = read_values(harness, *arrays)
    assert [Decimal(str(value)) for value in values] == [Decimal(str(array[0].as_py())) for array in arrays]


def test_columns_are_matched_by_name(harness):
    write_parquet(harness, "a.parquet", id=[1], file_index=[7])
    write_parquet(harness, "b.parquet", id=[2], file_index=[8])
    write_parquet(harness, "c.parquet", extra=["x"], ID=[3])
    rows = harness.run(READ_ALL | {"file_column": "file"})
    assert list(rows[0]) == ["id", "file_index", "extra", "file"]
    assert [tuple(row.values()) for row in rows] == [
        (1, 7, None, "a.parquet"),
        (2, 8, None, "b.parquet"),
        (3, None, "x", "c.parquet"),
    ]
    with pytest.raises(StepError, match="Choose another `file_column`"):
        harness.run(READ_ALL | {"file_column": "Extra"})


def test_hive_directories_give_typed_columns(harness):
    write_parquet(harness, "year=2026/day=2026-12-31/zip=01067/city=a%2Fb/0.parquet", id=[1, 2])
    write_parquet(harness, "year=2027/day=__HIVE_DEFAULT_PARTITION__/zip=90210/id=9/x=1.parquet", id=[3])
    assert harness.run(READ_ALL) == [
        {"id": 1, "year": 2026, "day": date(2026, 12, 31), "zip": "01067", "city": "a/b"},
        {"id": 2, "year": 2026, "day": date(2026, 12, 31), "zip": "01067", "city": "a/b"},
        {"id": 3, "year": 2027, "day": None, "zip": "90210", "city": None},
    ]
    assert harness.run(READ_ALL | {"types": {"year": "text"}})[0]["year"] == "2026"


def test_the_unreadable_file_is_named(harness):
    write_parquet(harness, "a.parquet", v=list(range(100)))
    content = (path := write_parquet(harness, "b.parquet", v=list(range(100)))).read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 40 + content[44:])
    with pytest.raises(StepError, match=r"b\.parquet: it is corrupt"):
        harness.run(READ_ALL)


def test_a_valid_but_unsupported_file_is_not_called_corrupt(harness):
    path = write_parquet(harness, "a.parquet")  # without columns
    with pytest.raises(StepError, match="valid Parquet, but"):
        harness.run(READ_ALL)
    path.write_bytes(b"PARE" + bytes(20) + b"PARE")
    with pytest.raises(StepError, match="encrypted"):
        harness.run(READ_ALL)
