import gzip
import hashlib
import json
import os
import random
import sys
import threading
import time
from datetime import UTC, datetime

import pytest

from pipelines.connectors.storage.local import LocalStorage
from pipelines.errors import StepError
from pipelines.steps.base import Deferred, NothingToDo
from pipelines.steps.files import stable_files
from tests.support.step_harness import SLOT

READ_ALL = {"type": "read_file", "path": "a.csv"}
READ_NEW = {"type": "read_file", "path": "*", "only_new": True}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs file leases and extended attributes")


@pytest.fixture
def short_quiet_period(monkeypatch):
    for name, seconds in {"QUIET_SECONDS": 0.4, "TIMEOUT_SECONDS": 0.8, "POLL_SECONDS": 0.01}.items():
        monkeypatch.setattr(stable_files, name, seconds)


def append_text(path, text):
    with path.open("a") as stream:
        stream.write(text)


def read_numbers(harness, *steps, **fields):
    try:
        return [row["n"] for row in harness.run(*steps, **fields)]
    except NothingToDo:
        return []


def test_an_upload_that_pauses_within_a_line_is_read_when_it_is_complete(harness, short_quiet_period, monkeypatch):
    (path := harness.files / "a.csv").write_text("n\n1\n12")
    remaining_chunks, sleep = ["\n", "50"], time.sleep

    def append_or_sleep(seconds):
        return append_text(path, remaining_chunks.pop()) if remaining_chunks else sleep(seconds)

    monkeypatch.setattr(stable_files, "QUIET_SECONDS", 0.6)
    monkeypatch.setattr(stable_files, "TIMEOUT_SECONDS", 30)
    monkeypatch.setattr(time, "sleep", append_or_sleep)
    assert read_numbers(harness, READ_ALL) == [1, 1250]


@pytest.mark.parametrize("step", [READ_ALL, READ_NEW])
@pytest.mark.parametrize("mtime_offset", [0, 3600])
def test_a_finished_file_without_a_final_newline_is_read(harness, short_quiet_period, step, mtime_offset):
    (path := harness.files / "a.csv").write_text("n\n1\n12")
    os.utime(path, (0, time.time() + mtime_offset))
    assert read_numbers(harness, step) == [1, 12]


@linux_only
def test_complete_files_are_read_without_waiting(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(stable_files, "QUIET_SECONDS", 600)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("The step waited."))
    (harness.files / "a.csv").write_text("n\n1\n")
    (harness.files / "b.csv").write_text("n\n2")
    os.utime(harness.files / "b.csv", (0, 0))
    (harness.files / "c.csv").write_text("n\n3\n", encoding="utf-16")
    (tmp_path / "upload").write_text("n\n4")
    LocalStorage(harness.files).upload_file(tmp_path / "upload", "d.csv", lambda: None)
    assert read_numbers(harness, READ_NEW) == [1, 2, 3, 4]


@linux_only
def test_a_file_that_is_open_for_writing_is_not_read_as_complete(harness, short_quiet_period):
    with (path := harness.files / "a.csv").open("w") as stream:
        print("n\n1\n12", end="", file=stream, flush=True)
        os.utime(path, (0, 0))
        with pytest.raises(StepError, match="still being written"):
            harness.run(READ_ALL)
        with pytest.raises(Deferred):
            harness.run(READ_ALL | {"wait_until": "1 hour"}, scheduled_for=datetime.now(UTC))
        assert read_numbers(harness, READ_NEW) == [1]
        stream.write("50\n")
    assert read_numbers(harness, READ_NEW) == [1250]


def test_each_row_of_a_continuously_written_file_is_loaded_once(harness, short_quiet_period):
    (path := harness.files / "a.csv").write_text("n\n")
    expected_numbers = list(range(1000, 1150))
    text = "".join(f"{number}\n" for number in expected_numbers)

    def write_chunks():
        with path.open("a") as stream:
            for start in range(0, len(text), 3):
                print(text[start : start + 3], end="", file=stream, flush=True)
                has_started.set()
                time.sleep(0.004)

    has_started, numbers = threading.Event(), []
    (writer := threading.Thread(target=write_chunks)).start()
    has_started.wait()
    while writer.is_alive():
        numbers += read_numbers(harness, READ_NEW)
    assert numbers + read_numbers(harness, READ_NEW) == expected_numbers


@pytest.mark.parametrize("seed", range(12))
def test_a_growing_file_delivers_each_row_once(harness, seed):
    generator = random.Random(seed)
    name = ["a.csv", "a.tsv", "a.jsonl"][seed % 3] + [".gz", ""][seed % 2]
    separator, newline = "\t" if "tsv" in name else ";", generator.choice(["\n", "\r\n"])
    lines = [] if "jsonl" in name else [f"n{separator}text"]
    for _ in range(3):
        rows = [{"n": generator.randrange(3), "text": generator.choice(["a", "b\nc"])} for _ in range(seed % 4 + 1)]
        lines += [json.dumps(row) if "jsonl" in name else f'{row["n"]}{separator}"{row["text"]}"' for row in rows]
        content = (newline.join(lines) + generator.choice([newline, ""])).encode()
        (harness.files / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        assert harness.run(READ_NEW) == rows
    assert read_numbers(harness, READ_NEW) == []


def test_grown_new_and_replaced_files_are_read_together(harness):
    for name in "ac":
        (harness.files / f"{name}.csv").write_text("Report\n\nn,rowid\n1,9\n2,8")
    harness.run(READ_NEW)
    append_text(harness.files / "c.csv", "\n")
    assert read_numbers(harness, READ_NEW) == []
    append_text(harness.files / "c.csv", "5,7\n")
    (harness.files / "a.csv").write_text("n,rowid\n1,9\n3,8\n")
    (harness.files / "b.csv").write_text("n,rowid\n4,9\n")
    rows = harness.run(READ_NEW | {"file_column": "name"})
    assert [(row["n"], row["name"]) for row in rows] == [(1, "a.csv"), (3, "a.csv"), (4, "b.csv"), (5, "c.csv")]
    assert list(rows[0]) == ["n", "rowid", "name"]


@pytest.mark.parametrize(
    ("options", "suffix", "message"),
    [({}, "50\n", r"Row 2 of a\.csv was cut off"), ({"footer_rows": 1}, "\n3\n", "footer")],
)
def test_growth_that_invalidates_the_loaded_rows_fails(harness, options, suffix, message):
    (path := harness.files / "a.csv").write_text("n\n1\n12")
    harness.run(READ_NEW | options)
    append_text(path, suffix)
    with pytest.raises(StepError, match=message):
        harness.run(READ_NEW | options)


def read_each_step(harness, *step_ids):
    steps = [READ_NEW | {"id": step_id, "name": f"step_{index}"} for index, step_id in enumerate(step_ids)]
    query = "SELECT a.n FROM step_0 a UNION ALL SELECT b.n FROM step_1 b"
    return read_numbers(harness, *steps, {"type": "sql", "query": query})


def test_two_steps_each_get_a_file_once_through_edits(harness):
    (path := harness.files / "a.csv").write_text("n\n")
    for number, step_ids in enumerate(["ab", "ba", "bc", "de"]):
        append_text(path, f"{number}\n")
        assert read_each_step(harness, *step_ids) == [number, number]
        assert read_each_step(harness, *step_ids) == []


@pytest.mark.parametrize(("name", "section"), [("a.jsonl", ""), ("a.jsonl", "."), ("a.jsonl.gz", "")])
def test_the_records_of_the_first_release_stay_valid(harness, name, section):
    encode = gzip.compress if name.endswith(".gz") else bytes
    (path := harness.files / name).write_bytes(content := encode(b'{"n": 1}\n'))
    record = {"sha256": hashlib.sha256(content).hexdigest(), "slot": SLOT.isoformat(), "stamp": f"{len(content)} 0.0 "}
    harness.state[f"file::{name}" + f":{section}" * bool(section)] = record
    step = READ_NEW | {"id": "a", "records": section or None}
    assert read_numbers(harness, step) == []
    path.write_bytes(content + encode(b'{"n": 2}\n'))
    assert read_numbers(harness, step) == [2]
    assert len(harness.state) == 1


def test_an_explicit_section_is_new_only_if_another_explicit_one_was_loaded(harness):
    (harness.files / "a.json").write_text('{"data": [{"n": 1}]}')
    assert read_numbers(harness, READ_NEW) == [1]
    assert read_numbers(harness, READ_NEW | {"records": "data"}) == []
    (harness.files / "a.json").write_text('{"data": [{"n": 2}], "other": [{"n": 3}]}')
    assert read_numbers(harness, READ_NEW | {"records": "data"}) == [2]
    assert read_numbers(harness, READ_NEW) == []
    assert read_numbers(harness, READ_NEW | {"records": "other"}) == [3]


def test_a_replay_returns_the_rows_between_two_states(harness):
    states, step = [{}], READ_NEW | {"id": "a"}
    for name, text in [("a.csv", "n\n1\n"), ("a.csv", "2\n"), ("b.csv", "n\n3\n"), ("a.csv", "4\n")]:
        append_text(harness.files / name, text)
        harness.run(step)
        states.append(dict(harness.state))
    append_text(harness.files / "a.csv", "5\n6")
    (harness.files / "c.csv").write_text("n\n7\n")
    for limit_index, limit in enumerate(states):
        for index, state in enumerate(states):
            harness.state = dict(state)
            numbers = read_numbers(harness, step | {"wait_until": "1 hour", "min_age": "1 hour"}, state_limit=limit)
            assert sorted(numbers) == list(range(index + 1, limit_index + 1))
            assert harness._staged == limit


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_a_replay_fails_if_its_file_has_changed(harness, change):
    (path := harness.files / "a.csv").write_text("n\n1\n")
    harness.run(READ_NEW)
    limit, harness.state = harness.state, {}
    path.unlink()
    if change == "replaced":
        path.write_text("n\n2\n3\n")
    with pytest.raises(StepError, match=change):
        harness.run(READ_NEW, state_limit=limit)
