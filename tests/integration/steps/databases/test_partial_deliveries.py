"""A run stops after some of its destinations have the rows."""

import pytest

from executions.services import run_control
from pipelines.errors import ConfirmationRequiredError
from tests.integration.steps.databases.conftest import (
    build_read_step,
    build_script_step,
    build_write_step,
    limit_to_kinds,
)
from tests.integration.steps.databases.interruptions import finish_run, interrupt_effect, resume_and_run, run_pipeline
from tests.integration.steps.databases.shop import (
    DELTA,
    EMAIL,
    FIRST,
    FULL,
    FUNCTION,
    GATE,
    NEW_FILES,
    SECOND,
    STAGING,
    read_file_ids,
    read_mailed_ids,
    require_success,
    write_input,
)
from tests.integration.steps.databases.shop import mail_server as mail_server
from tests.integration.steps.databases.shop import shop as shop
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline

pytestmark = limit_to_kinds("sqlite")


def test_an_older_run_does_not_merge_the_rows_that_a_newer_one_has_staged(project, shop):
    pipeline = make_pipeline(
        project, steps=[DELTA, STAGING, build_script_step("INSERT INTO final SELECT id FROM staging")]
    )
    first_run = run_pipeline(pipeline)
    shop.add_rows()
    assert (first_run.status, run_pipeline(pipeline).status) == ("failed", "failed")
    shop.sql("CREATE TABLE final (id int)")
    resume_and_run(first_run)
    require_success(run_pipeline(pipeline))
    assert shop.read_ids("final") == shop.all_ids


def test_two_scripts_read_the_same_staged_rows_after_a_lost_worker(project, shop):
    scripts = [build_script_step(f"INSERT INTO {table} SELECT id FROM staging") for table in ("first", "second")]
    pipeline = make_pipeline(project, steps=[DELTA, STAGING, *scripts])
    run = run_control.trigger_run(SYSTEM, pipeline)
    with interrupt_effect(2):
        execute_queued_runs()
    shop.add_rows()
    require_success(finish_run(run))
    require_success(run_pipeline(pipeline))
    assert [shop.read_ids("first"), shop.read_ids("second")] == [shop.all_ids] * 2


def test_appended_staging_rows_are_merged_before_the_next_run_clears_them(project, shop):
    steps = [
        build_script_step("DELETE FROM first"),
        DELTA,
        FIRST,
        build_script_step("INSERT INTO final SELECT id FROM first"),
    ]
    pipeline = make_pipeline(project, steps=steps)
    assert run_pipeline(pipeline).status == "failed"
    shop.sql("CREATE TABLE final (id int)")
    shop.add_rows()
    require_success(run_pipeline(pipeline))
    assert shop.read_ids("final") == shop.all_ids


def test_a_command_gets_the_rows_of_a_staging_file_after_it_failed(project, shop, tmp_path):
    output_path = tmp_path / "target" / "rows.txt"
    command = {"type": "command", "argv": ["sh", "-c", f"tail -n +2 {project.directory}/batch.csv >> {output_path}"]}
    pipeline = make_pipeline(
        project, steps=[DELTA, {"type": "write_file", "path": "batch.csv", "allow_partial": True}, command]
    )
    assert run_pipeline(pipeline).status == "failed"
    output_path.parent.mkdir()
    shop.add_rows()
    require_success(run_pipeline(pipeline))
    assert list(map(int, output_path.read_text().split())) == shop.all_ids


def test_a_dry_run_that_skips_the_merge_loses_no_staged_row(project, shop):
    script = build_script_step("INSERT INTO first SELECT id FROM staging") | {"when": "not dry_run"}
    pipeline = make_pipeline(project, steps=[DELTA, STAGING, script], params={"dry_run": {"type": "boolean"}})
    require_success(run_pipeline(pipeline, dry_run=True))
    require_success(run_pipeline(pipeline, dry_run=False))
    assert shop.read_ids("first") == shop.all_ids


def test_a_destination_that_one_run_skips_gets_the_rows_later(project, shop):
    steps = [DELTA, {"type": "write_file", "path": "out/${run_id}.csv"}, FIRST | {"when": "not dry_run"}]
    pipeline = make_pipeline(project, steps=steps, params={"dry_run": {"type": "boolean"}})
    require_success(run_pipeline(pipeline, dry_run=True))
    require_success(run_pipeline(pipeline, dry_run=False))
    assert shop.read_ids("first") == shop.all_ids


@pytest.mark.parametrize("steps", [[GATE, SECOND], [FIRST, GATE, SECOND]])
def test_a_resume_loads_the_saved_rows_of_a_file_that_was_replaced(project, shop, steps):
    pipeline = make_pipeline(project, steps=[NEW_FILES, *steps])
    write_input(project, "export.csv", "id\n1\n2\n")
    failed_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)")
    write_input(project, "export.csv", "id\n3\n4\n")
    require_success(run_pipeline(pipeline))
    resume_and_run(failed_run)
    assert shop.read_ids("second") == [1, 2, 3, 4]


def test_resuming_two_runs_leaves_the_newest_version_in_an_upsert(project, shop):
    shop.sql("CREATE TABLE items (id int PRIMARY KEY, version int)", "INSERT INTO items VALUES (1, 1)")
    steps = [
        build_read_step(table="items", watermark="version"),
        GATE,
        build_write_step("latest", mode="upsert", key="id"),
        build_write_step("history"),
        build_script_step("DELETE FROM gate2"),
        build_write_step("archive"),
    ]
    pipeline = make_pipeline(project, steps=steps)
    first_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)", "UPDATE items SET version = 2")
    second_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate2 (id int)")
    for run in (first_run, second_run):
        resume_and_run(run)
    require_success(run_pipeline(pipeline))
    assert shop.sql("SELECT id, version FROM latest") == [(1, 2)]


def test_a_corrected_destination_gets_all_rows(project, shop):
    run_pipeline(make_pipeline(project, steps=[DELTA, build_write_step("frist"), GATE, SECOND]))
    require_success(run_pipeline(make_pipeline(project, steps=[DELTA, FIRST, SECOND], watermarks="reset")))
    assert shop.read_ids("first") == shop.all_ids


def test_an_append_that_is_added_again_continues_its_load_records(project, shop):
    run_pipeline(make_pipeline(project, steps=[DELTA, FIRST, SECOND]))
    shop.add_rows()
    run_pipeline(make_pipeline(project, steps=[DELTA, FIRST, GATE, SECOND]))
    make_pipeline(project, steps=[DELTA, GATE, SECOND])
    pipeline = make_pipeline(project, steps=[DELTA, FIRST, SECOND], watermarks="keep")
    require_success(run_pipeline(pipeline))
    assert shop.read_ids("first") == shop.all_ids


def test_a_resume_asks_if_a_newer_run_wrote_and_then_failed(project, shop):
    steps = [FULL, GATE, build_write_step("first", mode="replace"), build_script_step("DELETE FROM gate2")]
    pipeline = make_pipeline(project, steps=steps)
    old_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)")
    shop.add_rows()
    new_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate2 (id int)")
    with pytest.raises(ConfirmationRequiredError):
        resume_and_run(old_run)
    require_success(resume_and_run(new_run))
    assert shop.read_ids("first") == shop.all_ids


def test_a_resume_asks_if_a_newer_run_deleted_and_appended(project, shop):
    pipeline = make_pipeline(project, steps=[FULL, build_script_step("DELETE FROM first"), GATE, FIRST])
    old_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)")
    require_success(run_pipeline(pipeline))
    with pytest.raises(ConfirmationRequiredError):
        resume_and_run(old_run)
    assert shop.read_ids("first") == shop.all_ids


def test_a_second_destination_gets_rows_that_a_new_read_would_filter_out(project, shop):
    existing = build_read_step(name="existing", table="first", allow_empty=True)
    steps = [existing, DELTA, {"type": "join", "step": "existing", "by": "id", "how": "anti"}, FIRST, GATE, SECOND]
    pipeline = make_pipeline(project, steps=steps)
    failed_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)")
    require_success(run_pipeline(pipeline))
    resume_and_run(failed_run)
    assert shop.read_ids("second") == shop.all_ids


def test_corrected_second_script_unblocks_pipeline(project, shop):
    def publish_pipeline(table):
        scripts = [build_script_step(f"INSERT INTO {name} SELECT id FROM staging") for name in ("first", table)]
        return make_pipeline(project, steps=[DELTA, STAGING, *scripts])

    failed_run = run_pipeline(publish_pipeline("secnd"))
    pipeline = publish_pipeline("second")
    runs = [run_pipeline(pipeline), resume_and_run(failed_run), run_pipeline(pipeline)]
    assert runs[-1].status == "succeeded", [str(run.reason) for run in runs[1:]]


def test_corrected_second_append_after_function_unblocks_pipeline(project, shop):
    shop.sql("CREATE TABLE wrong (id int, other int NOT NULL)")
    failed_run = run_pipeline(make_pipeline(project, steps=[DELTA, FUNCTION, FIRST, build_write_step("wrong")]))
    pipeline = make_pipeline(project, steps=[DELTA, FUNCTION, FIRST, SECOND], watermarks="keep")
    runs = [run_pipeline(pipeline), resume_and_run(failed_run), run_pipeline(pipeline)]
    assert runs[-1].status == "succeeded", [str(run.reason) for run in runs[1:]]


def test_empty_file_does_not_block_later_rows_of_the_day(project, shop):
    shop.sql("DELETE FROM orders")
    pipeline = make_pipeline(project, steps=[DELTA, {"type": "write_file", "path": "out/${date}.csv"}])
    require_success(run_pipeline(pipeline))
    shop.add_rows()
    require_success(run_pipeline(pipeline))
    assert read_file_ids(project) == [3, 4]


def test_resume_after_function_sends_no_row_twice(project, shop, mail_server):
    pipeline = make_pipeline(project, steps=[DELTA, FUNCTION, GATE, FIRST, EMAIL])
    failed_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)")
    require_success(run_pipeline(pipeline))
    require_success(resume_and_run(failed_run))
    assert (shop.read_ids("first"), read_mailed_ids(mail_server)) == (shop.all_ids, shop.all_ids)


def test_a_second_destination_gets_rows_that_were_purged_from_the_source(project, shop):
    """The script deletes the archived rows from the source."""
    purge = build_script_step("DELETE FROM orders WHERE id IN (SELECT id FROM first)")
    pipeline = make_pipeline(project, steps=[DELTA, FIRST, purge, GATE, SECOND])
    failed_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)")
    shop.add_rows()
    require_success(run_pipeline(pipeline))
    resume_and_run(failed_run)
    assert shop.read_ids("second") == shop.all_ids


def test_a_script_runs_although_the_file_was_moved_after_the_append(project, shop):
    pipeline = make_pipeline(
        project, steps=[NEW_FILES, FIRST, build_script_step("INSERT INTO second SELECT id FROM first")]
    )
    write_input(project, "a.csv", "id\n1\n2\n")
    run = run_control.trigger_run(SYSTEM, pipeline)
    with interrupt_effect(1):
        execute_queued_runs()
    (project.directory / "in/a.csv").unlink()
    require_success(finish_run(run))
    assert shop.read_ids("second") == [1, 2]


def test_independent_query_after_delta_may_replace(project, shop):
    stores = build_read_step(name="everything", table="orders")
    steps = [
        stores,
        DELTA,
        FIRST,
        {"type": "sql", "query": "SELECT * FROM everything"},
        build_write_step("second", mode="replace"),
    ]
    require_success(run_pipeline(make_pipeline(project, steps=steps)))
    assert shop.read_ids("second") == shop.all_ids


def test_a_later_run_stops_at_a_message_whose_outcome_is_unknown(project, shop, mail_server):
    pipeline = make_pipeline(project, steps=[DELTA, FIRST, EMAIL])
    with interrupt_effect(2, is_done=False):
        first_run = run_pipeline(pipeline)
    shop.add_rows()
    assert (run_pipeline(pipeline).reason.code, shop.read_ids("first")) == ("outcome_unknown", shop.all_ids)
    require_success(resume_and_run(first_run, assume="not_done"))
    require_success(run_pipeline(pipeline))
    assert read_mailed_ids(mail_server) == shop.read_ids("first") == shop.all_ids


def test_a_row_that_a_second_destination_rejects_can_be_corrected_in_the_source(project, shop):
    shop.sql("CREATE TABLE items (id INTEGER PRIMARY KEY, amount int)", "INSERT INTO items VALUES (1, -1)")
    shop.sql("CREATE TABLE checked (id int, amount int CHECK (amount > 0))")
    steps = [build_read_step(table="items", watermark="id"), build_write_step("copy"), build_write_step("checked")]
    pipeline = make_pipeline(project, steps=steps)
    assert run_pipeline(pipeline).status == "failed"
    shop.sql("UPDATE items SET amount = 1", "INSERT INTO items VALUES (2, 2)")
    require_success(run_pipeline(pipeline))
    assert shop.read_ids("copy") == shop.read_ids("checked") == [1, 2]


def test_a_skipped_destination_after_a_function_does_not_block_later_runs(project, shop):
    steps = [DELTA, FUNCTION, FIRST, SECOND | {"when": "archive"}]
    pipeline = make_pipeline(project, steps=steps, params={"archive": {"type": "boolean", "default": True}})
    require_success(run_pipeline(pipeline, archive=False))
    shop.add_rows()
    require_success(run_pipeline(pipeline))
    assert (shop.read_ids("first"), shop.read_ids("second")) == (shop.all_ids, [3, 4])


def test_a_second_destination_that_fails_for_many_runs_gets_every_row(project, shop):
    shop.sql("DROP TABLE second", "CREATE VIEW second AS SELECT 0 AS id")
    pipeline = make_pipeline(project, steps=[DELTA, FIRST, SECOND], retries=1)
    for _ in range(3):
        assert (run_pipeline(pipeline).status, shop.read_ids("first")) == ("failed", shop.all_ids)
        shop.add_rows()
    shop.sql("DROP VIEW second")
    require_success(run_pipeline(pipeline))
    assert shop.read_ids("first") == shop.read_ids("second") == shop.all_ids
