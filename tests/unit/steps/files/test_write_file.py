import csv
import errno
import io
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pipelines.errors import StepError
from pipelines.steps.registry import parse_step

SOURCE = (
    "id,zip,amount,rate,day,at,paid,note\n"
    '9007199254740993,01067,12345678901234567.80,1e-25,2027-01-02,2027-01-02 10:00:00.25,true,"=a, ""b""\nc"\n'
    "2,90210,-0.10,2.5,,,false,NA\n"
)


def build_write_steps(path, **options):
    return [{"type": "write_file", "path": path, **options}]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.json", "o.jsonl.gz", "o.parquet", "O.XLSX"])
def test_values_round_trip_through_each_format(read_rows, harness, name):
    assert read_rows(SOURCE, then=build_write_steps(name)) == harness.run({"type": "read_file", "path": name})


def test_unmodified_csv_values_are_written_unchanged(read_rows, harness):
    text = "zip,price,at,formula\n01067,1.50,2027-01-02T10:00:00Z,=1+1\n"
    read_rows(text, then=build_write_steps("out.csv"))
    assert (harness.files / "out.csv").read_text() == text


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(' ,;\t|"\n\r\\é0aN', min_size=1), min_size=1, max_size=5))
@example(['\t\r"\t'])
def test_any_text_round_trips_through_csv(read_rows, harness, texts):
    rows = [["id", "text", "end"], *([str(index), f"x{text}", "y"] for index, text in enumerate(texts))]
    csv.writer(source := io.StringIO()).writerows(rows)
    read_rows(source.getvalue(), then=build_write_steps("out.csv"))
    with (harness.files / "out.csv").open(newline="") as written:
        assert list(csv.reader(written)) == rows


def test_csv_can_be_written_for_a_german_excel(read_rows, harness):
    read_rows(
        "name,price\nKäse 1.5,1.50\n", then=build_write_steps("out.csv", decimal="comma", encoding="windows-1252")
    )
    assert (harness.files / "out.csv").read_bytes() == b"name;price\nK\xe4se 1.5;1,50\n"
    with pytest.raises(StepError, match="'Ł' in line 2"):
        read_rows("name\nŁódź\n", then=build_write_steps("out.csv", encoding="windows-1252"))


def test_sums_stay_exact_in_parquet_and_json_stays_valid(read_rows, harness):
    query = {"type": "sql", "query": "SELECT sum(a) AS a, 'NaN'::DOUBLE AS b FROM input"}
    read_rows("a\n9007199254740993\n", then=[query, *build_write_steps("out.parquet"), *build_write_steps("out.json")])
    assert harness.run({"type": "read_file", "path": "out.parquet"})[0]["a"] == 9007199254740993
    assert json.loads((harness.files / "out.json").read_text()) == [{"a": 9007199254740993, "b": None}]


@pytest.mark.parametrize("row_count", [0, 1, 5000])
def test_nested_json_is_written_with_every_digit(harness, row_count):
    record = '{"it\'s": "a,\\"b\\"\\n", "n": null, "rates": {"eur":\n0.12345678901234567890123}}'
    (harness.files / "in.json").write_text(f"[{','.join([record] * (row_count + 1))}]")
    limit_step = {"type": "sql", "query": f"FROM input LIMIT {row_count}"}
    harness.run(
        {"type": "read_file", "path": "in.json"},
        limit_step,
        *build_write_steps("out.json"),
        *build_write_steps("out.jsonl"),
    )
    expected = [json.loads(record, parse_float=str)] * row_count
    assert json.loads((harness.files / "out.json").read_text(), parse_float=str) == expected
    lines = (harness.files / "out.jsonl").read_text().splitlines()
    assert [json.loads(line, parse_float=str) for line in lines] == expected


@pytest.mark.parametrize("is_same_filesystem", [True, False])
def test_the_old_file_stays_until_the_lease_is_confirmed(harness, monkeypatch, is_same_filesystem):
    def replace_path(source, target, original_replace=Path.replace):
        if source.is_relative_to(harness.files) != target.is_relative_to(harness.files):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return original_replace(source, target)

    if not is_same_filesystem:
        monkeypatch.setattr(Path, "replace", replace_path)
    (target := harness.files / "out.csv").write_text("old")
    contents_at_confirmation = set()
    harness.confirm_lease = lambda: contents_at_confirmation.add(target.read_text())
    ctx = harness.create_context()
    ctx.tables.replace("SELECT 1 AS a")
    parse_step(build_write_steps("./out.csv")[0]).run(ctx)
    ctx.close()
    assert (contents_at_confirmation, target.read_text(), ctx.outputs) == ({"old"}, "a\n1\n", ["out.csv"])
    assert list(harness.files.iterdir()) == [target]


def test_the_output_can_replace_the_source_file(read_rows, harness):
    read_rows("a\n2\n1\n", then=[{"type": "sort", "by": "a"}, *build_write_steps("in.csv")])
    assert (harness.files / "in.csv").read_text() == "a\n1\n2\n"


def test_a_directory_at_the_output_path_is_reported(read_rows, harness):
    (harness.files / "out.csv").mkdir()
    with pytest.raises(StepError, match=r"out\.csv.*directory"):
        read_rows("a\n1\n", then=build_write_steps("out.csv"))
