"""Incremental loads in real runs, with stored connections and watermarks."""

import pytest

from pipelines.selectors.watermarks import get_watermark_values
from pipelines.services.connections import save_connection
from tests.integration.steps.databases.conftest import build_read_step, build_script_step, build_write_step
from tests.integration.steps.databases.interruptions import resume_and_run, run_pipeline
from tests.support.factories import SYSTEM, make_pipeline

DELTA = build_read_step(table="orders", watermark="changed", name="orders")
UPSERT = build_write_step("copy", mode="upsert", key="id")


@pytest.fixture
def shop(project, create_database):
    shop = create_database("postgresql")
    shop.sql(
        "CREATE TABLE orders (id int, email text, changed timestamptz)",
        "INSERT INTO orders VALUES (1, 'a@example.com', '2020-01-01 10:00+00')",
    )
    save_connection(SYSTEM, "db", shop.kind, shop.options, [project])
    return shop


def test_the_latest_row_of_each_key_reaches_the_warehouse(project, shop):
    steps = [
        DELTA | {"look_back": "10 minutes"},
        {"type": "sort", "by": "changed"},
        {"type": "remove_duplicates", "columns": "id", "keep": "last"},
        {"type": "hash", "columns": "email", "algorithm": "md5"},
        UPSERT,
    ]
    pipeline = make_pipeline(project, steps=steps)
    assert run_pipeline(pipeline).status == "succeeded"
    shop.sql(
        "ALTER TABLE orders ADD COLUMN note text",
        "INSERT INTO orders VALUES (1, 'late', '2020-01-01 09:55+00'), (2, 'b', '2020-01-01 09:56+00')",
    )
    assert run_pipeline(pipeline).status == "succeeded"
    assert shop.sql("SELECT id, email = md5('a@example.com'), note FROM copy ORDER BY id") == [
        (1, True, None),
        (2, False, None),
    ]
    assert get_watermark_values(SYSTEM, pipeline) == {"orders": "2020-01-01 10:00:00+00"}
    shop.sql("DELETE FROM orders")
    assert run_pipeline(pipeline).status == "succeeded"


def test_a_run_that_skips_its_write_moves_no_watermark(project, shop):
    dry_run = make_pipeline(project, "dry", [DELTA, UPSERT | {"when": "write"}], params={"write": {"type": "boolean"}})
    idle = make_pipeline(project, "idle", [DELTA, {"type": "read_file", "path": "*.csv", "only_new": True}, UPSERT])
    assert run_pipeline(dry_run, write=False).status == run_pipeline(idle).status == "succeeded"
    assert get_watermark_values(SYSTEM, dry_run) == get_watermark_values(SYSTEM, idle) == {}
    run_pipeline(dry_run, write=True)
    assert list(get_watermark_values(SYSTEM, dry_run)) == ["orders"]


def add_order(shop, order_id):
    shop.sql(f"INSERT INTO orders VALUES ({order_id}, 'x', '2020-01-0{order_id} 10:00+00')")


def read_ids(shop, table="copy"):
    return [order_id for (order_id,) in shop.sql(f"SELECT id FROM {table} ORDER BY id")]


def test_appended_rows_are_not_duplicated_when_a_later_step_fails(project, shop):
    pipeline = make_pipeline(
        project,
        steps=[DELTA, build_write_step("copy"), build_script_step("DELETE FROM gate"), build_write_step("second")],
    )
    failed_run = run_pipeline(pipeline)
    assert (failed_run.status, read_ids(shop)) == ("failed", [1])
    shop.sql("CREATE TABLE gate (id int)")
    add_order(shop, 2)
    assert (
        run_pipeline(pipeline).status
        == resume_and_run(failed_run).status
        == run_pipeline(pipeline).status
        == "succeeded"
    )
    assert read_ids(shop) == read_ids(shop, "second") == [1, 2]


def test_an_appended_file_is_not_loaded_again_when_a_later_step_fails(project, shop):
    project.directory.mkdir(parents=True, exist_ok=True)
    (project.directory / "new.csv").write_text("id,name\n7,a\n")
    steps = [
        {"type": "read_file", "path": "new.csv", "only_new": True},
        build_write_step("copy"),
        build_script_step("DELETE FROM gate"),
    ]
    pipeline = make_pipeline(project, steps=steps)
    assert (run_pipeline(pipeline).status, run_pipeline(pipeline).status, read_ids(shop)) == (
        "failed",
        "succeeded",
        [7],
    )


def test_a_failed_append_that_a_later_run_has_loaded_resumes_without_duplicates(project, shop):
    shop.sql("CREATE TABLE copy (id int CONSTRAINT never CHECK (false), email text, changed timestamptz)")
    pipeline = make_pipeline(project, steps=[DELTA, build_write_step("copy")])
    failed_run = run_pipeline(pipeline)
    shop.sql("ALTER TABLE copy DROP CONSTRAINT never")
    add_order(shop, 2)
    assert (
        run_pipeline(pipeline).status
        == resume_and_run(failed_run).status
        == run_pipeline(pipeline).status
        == "succeeded"
    )
    assert read_ids(shop) == [1, 2]


def test_a_run_with_a_stale_checkpoint_that_cannot_read_again_does_not_write_its_old_rows(project, shop):
    shop.sql("CREATE TABLE copy (id int PRIMARY KEY CONSTRAINT never CHECK (false), email text, changed timestamptz)")
    pipeline = make_pipeline(project, steps=[DELTA, build_script_step("SELECT 1"), UPSERT])
    failed_run = run_pipeline(pipeline)
    shop.sql("ALTER TABLE copy DROP CONSTRAINT never", "UPDATE orders SET email = 'new', changed = '2020-02-01'")
    assert run_pipeline(pipeline).status == "succeeded"
    assert "later run" in resume_and_run(failed_run).reason.arguments["message"]
    assert shop.sql("SELECT email FROM copy") == [("new",)]


def test_an_append_does_not_move_the_watermark_of_rows_that_a_later_step_writes(project, shop):
    steps = [
        DELTA,
        build_read_step(query="SELECT 9 AS id"),
        build_write_step("log"),
        {"type": "use", "step": "orders"},
        build_script_step("TABLE gate"),
    ]
    pipeline = make_pipeline(project, steps=[*steps, build_write_step("copy")])
    assert (run_pipeline(pipeline).status, read_ids(shop, "log")) == ("failed", [9])
    assert get_watermark_values(SYSTEM, pipeline) == {}


FILE = {"type": "write_file", "path": "out.csv"}
TOTAL = {"type": "aggregate", "columns": {"id": "count(*)"}}
IDS = build_read_step(query="SELECT id FROM orders")


@pytest.mark.parametrize(
    ("steps", "status", "text"),
    [
        ([IDS, FILE], "failed", "id\n1\n"),
        ([IDS, TOTAL, FILE], "failed", "id\n1\n"),
        ([IDS, FILE | {"retries": 1}], "failed", "id\n1\n"),
        ([IDS, TOTAL, build_write_step("copy", mode="replace"), FILE], "failed", "id\n1\n"),
        ([DELTA, {"type": "select", "columns": "id"}, FILE | {"allow_partial": True}], "succeeded", "id\n1\n"),
        ([IDS | {"allow_empty": True}, FILE], "succeeded", "id\n"),
    ],
)
def test_an_empty_source_replaces_good_output_only_if_that_is_allowed(project, shop, steps, status, text):
    pipeline = make_pipeline(project, steps=steps)
    assert run_pipeline(pipeline).status == "succeeded"
    shop.sql("DELETE FROM orders")
    second_run = run_pipeline(pipeline)
    assert (second_run.status, (project.directory / "out.csv").read_text()) == (status, text)
    assert status == "succeeded" or (
        "allow_empty" in second_run.reason.arguments["message"] and second_run.failed_step.startswith("write_")
    )


def test_an_empty_table_is_accepted_after_a_filter_and_for_an_append_an_upsert_or_a_new_file(project, shop):
    assert run_pipeline(make_pipeline(project, "full", [IDS, FILE])).status == "succeeded"
    assert (
        run_pipeline(make_pipeline(project, "none", [IDS, {"type": "filter", "where": "id < 0"}, FILE])).status
        == "succeeded"
    )
    assert (project.directory / "out.csv").read_text() == "id\n"
    shop.sql("DELETE FROM orders")
    empty = make_pipeline(project, "empty", [IDS, build_write_step("log"), UPSERT, FILE | {"path": "new.csv"}])
    assert run_pipeline(empty).status == run_pipeline(empty).status == "succeeded"
