"""Every destination gets each row once, whatever interrupts a run."""

import shutil
import uuid

import pytest

from executions.selectors.effects import has_unknown_outcome
from executions.worker import effects
from pipelines.errors import ConfirmationRequiredError, InvalidInputError
from pipelines.models import PipelineState
from pipelines.services.connections import save_connection
from tests.integration.steps.databases.conftest import (
    build_script_step,
    build_write_step,
    limit_to_kinds,
)
from tests.integration.steps.databases.interruptions import interrupt_effect, resume_and_run, run_pipeline
from tests.integration.steps.databases.shop import (
    COUNTING_SCRIPT,
    DELTA,
    EMAIL,
    FIRST,
    FULL,
    FUNCTION,
    GATE,
    SECOND,
    read_file_ids,
)
from tests.integration.steps.databases.shop import mail_server as mail_server
from tests.integration.steps.databases.shop import shop as shop
from tests.integration.steps.databases.test_commits import disconnect_at_commit
from tests.support.factories import SYSTEM, make_pipeline


@pytest.mark.parametrize("is_done", [False, True])
@pytest.mark.parametrize("source", [DELTA, FULL])
def test_a_run_that_loses_its_worker_at_a_commit_has_each_effect_once(project, shop, source, is_done):
    pipeline = make_pipeline(project, steps=[source, FIRST, COUNTING_SCRIPT, SECOND])
    for effect_number in (1, 2, 3):
        with interrupt_effect(effect_number, is_done=is_done):
            run = run_pipeline(pipeline)
        assert (run.status, run.attempt_count) == ("succeeded", 2)
        assert shop.read_ids("first") == shop.read_ids("second") == shop.all_ids
        assert shop.read_ids("calls").count(run.pk) == 1
        shop.add_rows()
        if source is FULL:
            shop.sql("DELETE FROM first", "DELETE FROM second")


@pytest.mark.parametrize("steps", [[FIRST], [FIRST, SECOND]])
def test_the_run_after_one_that_was_cancelled_in_a_commit_adds_only_the_missing_rows(project, shop, steps):
    pipeline = make_pipeline(project, steps=[DELTA, {"type": "sort", "by": "id"}, *steps])
    cancelled_runs = []
    for _ in range(2):
        with interrupt_effect(1, is_cancelled=True):
            cancelled_runs.append(run_pipeline(pipeline))
        assert cancelled_runs[-1].status == "cancelled"
        shop.add_rows()
    assert run_pipeline(pipeline).status == "succeeded"
    assert [resume_and_run(run).status for run in cancelled_runs] == ["succeeded"] * 2
    shop.add_rows()
    run_pipeline(pipeline)
    assert [shop.read_ids(step["table"]) for step in steps] == [shop.all_ids] * len(steps)


@limit_to_kinds("sqlite")
def test_an_effect_waits_until_its_input_can_be_saved(project, shop, settings):
    (blocker := settings.PIPEBEAT_HOME / "saved").parent.mkdir(exist_ok=True)
    shutil.rmtree(blocker, ignore_errors=True)
    blocker.touch()
    try:
        failed_run = run_pipeline(make_pipeline(project, "two", [FULL, FIRST, SECOND], retries=2))
        assert (failed_run.status, shop.read_ids("first")) == ("failed", [])
        assert "cannot be saved" in str(failed_run.reason)
        run = run_pipeline(make_pipeline(project, "code", [FULL, FUNCTION, COUNTING_SCRIPT, GATE, FUNCTION], retries=2))
        assert (run.status, shop.read_ids("calls")) == ("failed", [])
        run = run_pipeline(make_pipeline(project, "script", [FULL, SECOND, COUNTING_SCRIPT, GATE], retries=2))
        assert (run.status, shop.read_ids("second"), shop.read_ids("calls")) == ("failed", [1, 2], [run.pk])
    finally:
        blocker.unlink()
    assert (resume_and_run(failed_run).status, shop.read_ids("first")) == ("succeeded", [1, 2])


@limit_to_kinds("postgresql", "mysql")
@pytest.mark.parametrize("delivered", [False, True])
def test_a_commit_whose_connection_is_lost_is_looked_up(project, database, delivered):
    with disconnect_at_commit(database, delivered) as connection:
        proxy_options = connection.model_dump(include={"host", "port", "tls"})
        save_connection(SYSTEM, "db", database.kind, database.options | proxy_options, [project])
        run = run_pipeline(make_pipeline(project, steps=[build_script_step("INSERT INTO orders VALUES (1)")]))
    assert run.status == ("succeeded" if delivered else "failed"), run.reason
    assert (len(database.sql("SELECT id FROM orders")), has_unknown_outcome(run)) == (delivered, False)


def restrict_account(project, shop):
    """Connect with an account that may use the existing tables, and may create none."""
    user, options = f"user_{uuid.uuid4().hex[:8]}", shop.database.options
    if shop.database.kind == "postgresql":
        shop.sql(f"CREATE ROLE {user} LOGIN PASSWORD 'secret-1'", f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {user}")
    else:
        grant = f"GRANT SELECT, INSERT, UPDATE, DELETE ON {options['database']}.* TO {user}@localhost"
        shop.sql(f"CREATE USER {user}@localhost IDENTIFIED BY 'secret-1'", grant)
    save_connection(SYSTEM, "db", shop.database.kind, options | {"username": user, "password": "secret-1"}, [project])


@limit_to_kinds("postgresql")
@pytest.mark.parametrize("is_done", [False, True])
def test_without_a_load_table_postgresql_looks_the_transaction_up(project, shop, is_done):
    restrict_account(project, shop)
    pipeline = make_pipeline(project, steps=[DELTA, FIRST])
    for is_cancelled in (False, True):
        with interrupt_effect(1, is_done=is_done, is_cancelled=is_cancelled):
            run_pipeline(pipeline)
        shop.add_rows()
    assert (run_pipeline(pipeline).status, shop.read_ids("first")) == ("succeeded", shop.all_ids)
    assert shop.sql("SELECT to_regclass('_pipebeat_loads')") == [(None,)]


@limit_to_kinds("mysql")
@pytest.mark.parametrize("is_done", [False, True])
def test_without_a_load_table_mysql_stops_and_asks(project, shop, is_done):
    restrict_account(project, shop)
    pipeline = make_pipeline(project, steps=[DELTA, FIRST], retries=3)
    with interrupt_effect(1, is_done=is_done):
        run = run_pipeline(pipeline)
    shop.add_rows()
    runs = [run, run_pipeline(pipeline), resume_and_run(run)]
    assert [run.reason.code for run in runs] == ["outcome_unknown"] * 3
    assert resume_and_run(run, assume="done" if is_done else "not_done").status == "succeeded"
    assert (run_pipeline(pipeline).status, shop.read_ids("first")) == ("succeeded", shop.all_ids)


@limit_to_kinds("sqlite")
@pytest.mark.parametrize(("assume", "message_count"), [(None, 2), ("not_done", 2), ("done", 1)])
def test_an_interrupted_message_is_sent_again_only_on_request(project, shop, mail_server, assume, message_count):
    with interrupt_effect(1):
        run = run_pipeline(make_pipeline(project, steps=[FULL, EMAIL, COUNTING_SCRIPT], retries=3))
    assert (run.reason.code, len(mail_server.messages)) == ("outcome_unknown", 1)
    assert resume_and_run(run, assume=assume).status == "succeeded"
    assert (len(mail_server.messages), shop.read_ids("calls")) == (message_count, [run.pk])


@limit_to_kinds("sqlite")
@pytest.mark.parametrize(
    ("steps", "effect_number"),
    [
        ([FUNCTION, FIRST], 1),
        (
            [
                build_write_step("second", mode="replace", allow_partial=True, allow_empty=True),
                build_script_step("INSERT INTO first SELECT id FROM second"),
            ],
            2,
        ),
    ],
)
def test_the_next_run_completes_rows_that_cannot_be_replayed(project, shop, steps, effect_number):
    pipeline = make_pipeline(project, steps=[DELTA, *steps])
    with interrupt_effect(effect_number, is_cancelled=True):
        run_pipeline(pipeline)
    shop.add_rows()
    assert run_pipeline(pipeline).status == "succeeded"
    assert shop.read_ids("first") == shop.all_ids


@limit_to_kinds("sqlite")
def test_a_destination_that_is_ahead_of_a_restored_state_gets_no_row_twice(project, shop):
    pipeline = make_pipeline(project, steps=[DELTA, FIRST])
    run_pipeline(pipeline)
    backup = list(PipelineState.objects.all())
    for _ in range(3):
        shop.add_rows()
        run_pipeline(pipeline)
    PipelineState.objects.all().delete()
    PipelineState.objects.bulk_create(backup)
    shop.add_rows()
    assert (run_pipeline(pipeline).status, shop.read_ids("first")) == ("succeeded", shop.all_ids)


def test_load_records_are_pruned_and_hidden(project, shop, monkeypatch):
    monkeypatch.setattr(effects, "KEPT_RECORD_COUNT", 1)
    monkeypatch.setattr(effects, "PRUNE_BATCH_SIZE", 2)
    pipeline = make_pipeline(project, steps=[FULL, FIRST])
    with interrupt_effect(1, is_cancelled=True):
        cancelled_run = run_pipeline(pipeline)
    for _ in range(6):
        run_pipeline(pipeline)
    assert len(shop.sql("SELECT 1 FROM _pipebeat_loads")) <= 4
    assert (resume_and_run(cancelled_run).status, len(shop.read_ids("first"))) == ("succeeded", 14)
    assert "_pipebeat_loads" not in shop.database.connection.list_tables()


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("step", [build_write_step("first", mode="replace"), {"type": "write_file", "path": "a.csv"}])
def test_an_incremental_load_replaces_a_fixed_destination_only_on_request(project, shop, step):
    with pytest.raises(InvalidInputError, match="allow_partial"):
        make_pipeline(project, steps=[DELTA, step])
    assert run_pipeline(make_pipeline(project, steps=[DELTA, step | {"allow_partial": True}])).status == "succeeded"


@limit_to_kinds("sqlite")
def test_a_second_incremental_load_of_a_day_does_not_replace_the_file_of_the_first(project, shop):
    pipeline = make_pipeline(project, steps=[DELTA, {"type": "write_file", "path": "out/${date}.csv"}])
    assert run_pipeline(pipeline).status == run_pipeline(pipeline).status == "succeeded"
    shop.add_rows()
    assert ("allow_partial" in str(run_pipeline(pipeline).reason), read_file_ids(project)) == (True, [1, 2])


@limit_to_kinds("sqlite")
def test_a_dry_run_that_sends_a_message_moves_no_watermark(project, shop, mail_server):
    steps = [DELTA, FIRST | {"when": "write"}, EMAIL | {"attach": "none"}]
    pipeline = make_pipeline(project, steps=steps, params={"write": {"type": "boolean"}})
    assert run_pipeline(pipeline, write=False).status == run_pipeline(pipeline, write=True).status == "succeeded"
    assert shop.read_ids("first") == shop.all_ids


@limit_to_kinds("sqlite")
@pytest.mark.parametrize("path", ["out/fixed.csv", "out/${run_id}.csv"])
def test_an_old_run_overwrites_the_output_of_a_newer_one_only_by_force(project, shop, path):
    pipeline = make_pipeline(project, steps=[FULL, GATE, {"type": "write_file", "path": path}])
    failed_run = run_pipeline(pipeline)
    shop.sql("CREATE TABLE gate (id int)", "UPDATE orders SET id = id + 10")
    run_pipeline(pipeline)
    if "fixed" in path:
        with pytest.raises(ConfirmationRequiredError):
            resume_and_run(failed_run)
    assert resume_and_run(failed_run, force="fixed" in path).status == "succeeded"
    assert read_file_ids(project) == ([1, 2] if "fixed" in path else [1, 2, 11, 12])


@limit_to_kinds("sqlite")
def test_resuming_a_run_that_was_cancelled_in_a_message_needs_an_answer(project, shop, mail_server):
    with interrupt_effect(1, is_cancelled=True):
        run = run_pipeline(make_pipeline(project, steps=[FULL, EMAIL]))
    with pytest.raises(ConfirmationRequiredError, match="`assume`"):
        resume_and_run(run)
    assert (resume_and_run(run, assume="done").status, len(mail_server.messages)) == ("succeeded", 1)


@limit_to_kinds("postgresql", "mysql")
def test_a_script_may_set_its_isolation_level(project, shop):
    script = build_script_step("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; INSERT INTO calls VALUES (1)")
    with interrupt_effect(1):
        run = run_pipeline(make_pipeline(project, steps=[script]))
    assert (run.status, shop.read_ids("calls")) == ("succeeded", [1])


@limit_to_kinds("mysql")
def test_a_mysql_script_that_commits_by_itself_is_repeated_only_after_an_error(project, shop):
    script = build_script_step("INSERT INTO calls VALUES (1); TRUNCATE gate") | {"allow_implicit_commits": True}
    failed_run = run_pipeline(make_pipeline(project, steps=[script], retries=1))
    assert (failed_run.reason.code, failed_run.attempt_count) == ("step_failed", 2)
    shop.sql("CREATE TABLE gate (id int)", "DELETE FROM calls")
    with interrupt_effect(1):
        assert (resume_and_run(failed_run).reason.code, shop.read_ids("calls")) == ("outcome_unknown", [1])
