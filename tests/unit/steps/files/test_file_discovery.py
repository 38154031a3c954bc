import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from pipelines.errors import InvalidInputError, StepError
from pipelines.steps.base import Deferred, NothingToDo
from pipelines.steps.files.wait_deadline import compute_deadline, parse_wait
from pipelines.steps.registry import check_steps, parse_step

BERLIN = ZoneInfo("Europe/Berlin")


def build_read_step(path, **options):
    return {"type": "read_file", "path": path, **options}


def save_files(harness, files):
    for name, text in files.items():
        (harness.files / name).parent.mkdir(parents=True, exist_ok=True)
        (harness.files / name).write_text(text)


def test_files_that_match_a_pattern_are_combined_by_column_name(harness, caplog):
    save_files(
        harness, {"in/b [2].CSV": "PRICE;id;x\r\n2.5;007;y\n", "in/a.csv": "id,price\n1,1\n", "in/.part.csv": "id\n9\n"}
    )
    assert harness.run(build_read_step("in/*.csv", file_column="file")) == [
        {"id": "1", "price": 1, "x": None, "file": "in/a.csv"},
        {"id": "007", "price": Decimal("2.5"), "x": "y", "file": "in/b [2].CSV"},
    ]
    assert "in/a.csv lacks columns that other files have: x" in caplog.text
    with pytest.raises(StepError, match=r"Row 1 of in/b \[2\].CSV has '2.5'"):
        harness.run(build_read_step("in/*.csv", types={"price": "integer"}))


def test_parquet_files_are_concatenated_in_path_order(harness, read_rows):
    for day in (2, 1):
        read_rows(f"a\n{day}\n", then=[{"type": "write_file", "path": f"day={day}/t.parquet"}])
    assert harness.run(build_read_step("*/t.parquet", file_column="file")) == [
        {"a": 1, "file": "day=1/t.parquet", "day": 1},
        {"a": 2, "file": "day=2/t.parquet", "day": 2},
    ]
    with pytest.raises(StepError, match=r"cut\.parquet.*corrupt"):
        read_rows((harness.files / "day=1/t.parquet").read_bytes()[:-9], "cut.parquet")


def test_a_missing_file_is_named_with_its_date(harness):
    with pytest.raises(StepError, match=r"no file 'orders-2027-02\.csv'"):
        harness.run(build_read_step("orders-${date | -1 month | %Y-%m}.csv", allow_empty=True))


@pytest.mark.parametrize("path", ["../other/t.csv", "a/../../other/t.csv", "link/t.csv", "link.csv", "${params.p}"])
def test_paths_cannot_leave_the_project(harness, tmp_path, path):
    (outside_file := tmp_path / "other" / "t.csv").parent.mkdir()
    outside_file.write_text("secret\n1\n")
    (harness.files / "link").symlink_to(outside_file.parent)
    (harness.files / "link.csv").symlink_to(outside_file)
    save_files(harness, {"own.csv": "a\n2\n"})
    for steps in ([build_read_step(path)], [build_read_step("own.csv"), {"type": "write_file", "path": path}]):
        with pytest.raises(StepError, match="outside the project directory"):
            harness.run(*steps, params={"p": str(outside_file)})
    assert outside_file.read_text() == "secret\n1\n"
    assert harness.run(build_read_step("**/*.csv")) == [{"a": 2}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (build_read_step("/data/a.csv"), "outside"),
        (build_read_step("s3://lake/a.csv"), "Set `connection`"),
        (build_read_step("inbox/"), "is a directory"),
        (build_read_step("a.csv", wait_until=1020), "in quotes"),
        (build_read_step("a.csv", encoding="klingon"), "not an encoding"),
        ({"type": "write_file", "path": "report.pdf"}, "format of 'report.pdf'"),
    ],
)
def test_invalid_options_are_rejected_when_the_definition_is_saved(options, message):
    with pytest.raises((InvalidInputError, ValueError), match=message):
        check_steps([parse_step(options)], {})


def test_only_new_loads_each_content_of_a_name_once(harness):
    only_new_step = build_read_step("*.csv", only_new=True)
    save_files(harness, {"a.csv": "n\n1\n"})
    with pytest.raises(StepError):
        harness.run(only_new_step, {"type": "sort", "by": "unknown"})
    assert harness.run(only_new_step) == [{"n": 1}]
    os.utime(harness.files / "a.csv", (0, 0))
    with pytest.raises(NothingToDo, match="no new file"):
        harness.run(only_new_step)
    save_files(harness, {"a.csv": "n\n2\n", "b.csv": "n\n1\n"})
    assert harness.run(only_new_step) == [{"n": 2}, {"n": 1}]


def test_wait_until_defers_the_run_and_fails_at_the_deadline(harness):
    waiting_step, now = build_read_step("a.csv", wait_until="2 hours", min_age="1 minute"), datetime.now(UTC)
    save_files(harness, {"a.csv": "n\n1\n"})
    with pytest.raises(Deferred, match=r"Waiting until .* 'a\.csv'") as wait:
        harness.run(waiting_step, scheduled_for=now)
    assert now < wait.value.until < now + timedelta(minutes=2)
    with pytest.raises(StepError, match="had arrived by"):
        harness.run(waiting_step, scheduled_for=now - timedelta(hours=3))
    with pytest.raises(StepError, match="There is no file"):
        harness.run(waiting_step, scheduled_for=now, is_test=True)
    os.utime(harness.files / "a.csv", (0, 0))
    assert harness.run(waiting_step, scheduled_for=now - timedelta(hours=3)) == [{"n": 1}]


def test_yesterdays_file_does_not_end_todays_wait(harness):
    waiting_step, slot = (
        build_read_step("a.csv", wait_until="07:00", only_new=True),
        datetime(2020, 3, 2, 5, 30, tzinfo=BERLIN),
    )
    save_files(harness, {"a.csv": "n\n1\n"})
    harness.run(waiting_step, scheduled_for=slot)
    with pytest.raises(NothingToDo):
        harness.run(waiting_step, scheduled_for=slot + timedelta(hours=4))
    with pytest.raises(StepError, match=r"No new file .* by 2020-03-03 07:00 CET"):
        harness.run(waiting_step, scheduled_for=slot + timedelta(days=1))


@pytest.mark.parametrize(
    ("slot", "wait", "expected"),
    [
        ("2027-03-15 05:30", "07:00", "2027-03-15 07:00"),
        ("2027-03-15 09:00", "7:00", "2027-03-15 07:00"),
        ("2027-03-27 22:00", "07:00", "2027-03-28 07:00"),
        ("2027-03-28 01:00", "2 hours", "2027-03-28 04:00"),
    ],
)
def test_the_deadline_is_computed_in_the_time_zone_of_the_slot(slot, wait, expected):
    slot, expected = (datetime.fromisoformat(text).replace(tzinfo=BERLIN) for text in (slot, expected))
    assert compute_deadline(parse_wait(wait), slot) == expected


def test_validating_options_imports_no_slow_library():
    script = """
import sys
from pipelines.connectors.registry import get_connection_class
from pipelines.steps.registry import check_steps, parse_step
check_steps([parse_step({"type": kind, "path": "a.csv"}) for kind in ("read_file", "write_file")], {})
get_connection_class("s3").model_json_schema(), get_connection_class("sftp").model_json_schema()
print(*{"duckdb", "pyarrow", "fsspec", "paramiko", "xlsxwriter"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_patterns_skip_temporary_and_internal_entries(harness):
    skipped_names = ["_temporary/0/a.csv", "_SUCCESS", "b.csv.filepart", "b.csv._COPYING_", ".staging/a.csv"]
    save_files(harness, dict.fromkeys(skipped_names, "n\n9\n") | {"_a.csv": "n\n1\n", "_day=2/a.csv": "n\n2\n"})
    assert harness.run(build_read_step("**")) == [{"n": 1, "_day": None}, {"n": 2, "_day": 2}]
    for path in ("_temporary/*/a.csv", "_t*/**/*.csv"):
        assert harness.run(build_read_step(path)) == [{"n": 9}]
