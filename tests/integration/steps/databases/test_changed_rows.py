"""What each kind of consumer gets when source rows are updated, backdated or appended to a file."""

import os
import time

import pytest

from pipelines.services import state
from pipelines.steps.databases import watermarks
from tests.integration.steps.databases.conftest import build_read_step, build_write_step, limit_to_kinds
from tests.integration.steps.databases.interruptions import run_pipeline
from tests.integration.steps.databases.shop import DELTA, FILE, FIRST, read_file_ids
from tests.integration.steps.databases.shop import shop as shop
from tests.support.factories import SYSTEM, make_pipeline

UPSERT = build_write_step("latest", mode="upsert", key="id")
NEW_FILES = {"type": "read_file", "path": "input.csv", "only_new": True}
SELECT_LATEST = [{"type": "sort", "by": "seq"}, {"type": "remove_duplicates", "columns": "id", "keep": "last"}]


def run_successfully(pipeline, **params):
    run = run_pipeline(pipeline, **params)
    assert run.status == "succeeded", run.reason
    return run


def write_input(project, text):
    path = project.directory / "input.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - 60,) * 2)


def create_events(shop):
    shop.sql(
        "CREATE TABLE events (status text, id int PRIMARY KEY, at timestamp)",
        "INSERT INTO events VALUES ('new', 1, '2020-01-01 10:00:00'), ('new', 2, '2020-01-01 10:00:00')",
    )


@limit_to_kinds("sqlite")
@pytest.mark.parametrize(
    "source",
    [
        {"table": "events", "watermark": "at"},
        {"query": "SELECT * FROM events", "watermark": "at"},
        {"query": "SELECT status, id FROM events", "watermark": "id"},
    ],
)
def test_an_updated_row_is_not_appended_again(project, shop, source):
    create_events(shop)
    pipeline = make_pipeline(project, steps=[build_read_step(name="events", **source), FIRST])
    run_successfully(pipeline)
    shop.sql("UPDATE events SET status = 'paid' WHERE id = 1", "DELETE FROM events WHERE id = 2")
    shop.sql("INSERT INTO events VALUES ('new', 3, '2020-01-01 10:00:00')")
    run_successfully(pipeline)
    assert shop.read_ids("first") == [1, 2, 3]


@limit_to_kinds("sqlite")
def test_an_updated_row_without_a_key_is_not_appended_again(project, shop):
    create_events(shop)
    source = build_read_step(name="events", query="SELECT status, at FROM events", watermark="at")
    pipeline = make_pipeline(project, steps=[source, build_write_step("copy")])
    run_successfully(pipeline)
    shop.sql("UPDATE events SET status = 'paid' WHERE id = 1")
    run_successfully(pipeline)
    assert shop.sql("SELECT status FROM copy") == [("new",), ("new",)]


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("at", ["2020-01-01 10:00:00", "2020-01-01 09:59:00"])
def test_an_update_that_does_not_raise_the_watermark_value_is_upserted(project, shop, at):
    create_events(shop)
    pipeline = make_pipeline(project, steps=[build_read_step(table="events", watermark="at"), UPSERT])
    run_successfully(pipeline)
    shop.sql(f"UPDATE events SET status = 'paid', at = '{at}' WHERE id = 1")
    run_successfully(pipeline)
    assert shop.sql("SELECT status FROM latest ORDER BY id") == [("paid",), ("new",)]


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("mode", ["upsert", "append"])
def test_a_late_row_in_a_counted_range(project, shop, monkeypatch, mode):
    monkeypatch.setattr(watermarks, "FIRST_WINDOW_ROWS", 1)
    shop.sql("CREATE TABLE events (id int, seq real)", "INSERT INTO events VALUES (1, 1.5), (3, 3.5), (4, 4.5)")
    destination = UPSERT if mode == "upsert" else build_write_step("latest")
    pipeline = make_pipeline(project, steps=[build_read_step(name="e", table="events", watermark="seq"), destination])
    run_successfully(pipeline)
    shop.sql("INSERT INTO events VALUES (2, 2.5)")
    if mode == "append":
        assert "delete the rows whose seq is 1.5 or more" in str(run_pipeline(pipeline).reason)
        shop.sql("DELETE FROM latest WHERE seq >= 1.5")
        state.set_watermark(SYSTEM, pipeline, "e", "1.5", force=True)
    run_successfully(pipeline)
    assert shop.read_ids("latest") == [1, 2, 3, 4]


@pytest.mark.parametrize("column", ["seq", "changed"])
def test_a_late_version_does_not_overwrite_a_newer_one_beside_another_destination(project, shop, column):
    def insert_change(seq, row_id):
        shop.sql(f"INSERT INTO changes VALUES ({seq}, {row_id}, '2020-01-01 10:0{seq}:00')")

    shop.sql("CREATE TABLE changes (seq int PRIMARY KEY, id int, changed timestamp NULL)")
    insert_change(1, 8)
    insert_change(4, 7)
    steps = [build_read_step(table="changes", watermark=column), *SELECT_LATEST, UPSERT, FIRST]
    pipeline = make_pipeline(project, steps=steps)
    run_successfully(pipeline)
    insert_change(2, 7)
    insert_change(3, 8)
    run_successfully(pipeline)
    assert shop.sql("SELECT id, seq FROM latest ORDER BY id") == [(7, 4), (8, 3)]
    assert shop.read_ids("first") == [7, 7, 8, 8]


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("step", [FIRST | {"mode": "replace"}, FILE | {"path": "out/${date}.csv"}, FILE])
def test_a_grown_file_loses_no_rows_in_its_destination(project, shop, step):
    pipeline = make_pipeline(project, steps=[NEW_FILES, step])
    for text in ("id\n1\n2\n", "id\n1\n2\n3\n"):
        write_input(project, text)
        run_successfully(pipeline)
    assert (read_file_ids(project) or shop.read_ids("first")) == [1, 2, 3]


@limit_to_kinds("sqlite")
def test_a_grown_file_cannot_both_replace_and_append(project, shop):
    pipeline = make_pipeline(project, steps=[NEW_FILES, build_write_step("second", mode="replace"), FIRST])
    write_input(project, "id\n1\n2\n")
    run_successfully(pipeline)
    write_input(project, "id\n1\n2\n3\n")
    assert "`allow_partial`" in str(run_pipeline(pipeline).reason)
    assert shop.read_ids("first") == shop.read_ids("second") == [1, 2]


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz"])
def test_the_bad_rows_of_an_earlier_run_are_preserved(project, shop, suffix):
    check = {"type": "check", "expressions": ["id % 2 = 0"], "on_failure": "set_aside", "bad_rows_path": f"bad{suffix}"}
    pipeline = make_pipeline(project, steps=[DELTA, check, FIRST])
    run_successfully(pipeline)
    content = (project.directory / f"bad{suffix}").read_bytes()
    shop.add_rows()
    second_run = run_successfully(pipeline)
    run_successfully(pipeline)
    assert {path.name for path in project.directory.glob("bad*")} == {f"bad{suffix}", f"bad-{second_run.pk}{suffix}"}
    assert (project.directory / f"bad{suffix}").read_bytes() == content


@limit_to_kinds("sqlite")
def test_each_scope_loads_a_file_once_across_edits(project, shop):
    def run_regions(parameter, *regions):
        filters = [{"type": "filter", "where": f"region = ${{params.{parameter}}}"}] if parameter else []
        params = {parameter or "unused": {"type": "text"}}
        pipeline = make_pipeline(project, steps=[NEW_FILES, *filters, FIRST], params=params)
        for region in regions:
            run_successfully(pipeline, **dict.fromkeys(params, region))
        return shop.read_ids("first")

    write_input(project, text := "id,region\n1,north\n2,south\n")
    assert run_regions(None, "all") == run_regions("region", "north") == [1, 2]
    write_input(project, text := text + "3,north\n4,south\n")
    assert run_regions("region", "north", "north") == [1, 2, 3]
    assert run_regions("area", "north", "south") == run_regions(None, "all") == [1, 2, 3, 4]
