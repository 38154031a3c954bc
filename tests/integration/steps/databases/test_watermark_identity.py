"""Which watermark a step continues from after its definition was edited, or its watermark was set."""

import pytest

from executions.database import format_time
from executions.models import Run
from executions.services import run_control
from executions.worker.preview_runner import run_local_preview
from pipelines.definition import PipelineDefinition
from pipelines.errors import ConfirmationRequiredError, ConflictError, InvalidInputError
from pipelines.selectors.watermarks import get_watermark_values
from pipelines.services import state
from pipelines.services.connections import save_connection
from pipelines.services.versions import roll_back_pipeline
from tests.integration.steps.databases.conftest import build_read_step, build_script_step, build_write_step
from tests.integration.steps.databases.interruptions import finish_run, interrupt_effect, resume_and_run, run_pipeline
from tests.support.factories import SYSTEM, make_pipeline

COPY, SECOND = build_write_step("copy"), build_write_step("second")
GATE = build_script_step("TABLE gate")


def build_incremental_read(name=None, table="orders", **options):
    return build_read_step(table=table, name=name, **{"watermark": "id"} | options)


def build_incremental_query(condition):
    return build_incremental_read("a", None, query=f"SELECT * FROM orders WHERE {condition}")


@pytest.fixture
def shop(project, create_database):
    shop = create_database("postgresql")
    shop.sql("CREATE TABLE orders AS SELECT 10 AS id", "CREATE TABLE refunds AS SELECT 1 AS id")
    shop.sql("CREATE TABLE copy (id int)", "CREATE TABLE second (id int)")
    save_connection(SYSTEM, "db", shop.kind, shop.options, [project])
    return shop


def read_ids(shop, table="copy"):
    return [row_id for (row_id,) in shop.sql(f"SELECT id FROM {table} ORDER BY id")]


@pytest.fixture
def run_load(project, shop):
    """Publish and run `steps`, then add a row to each source. Returns the ids that the run appended to `copy`."""

    def run_load(*steps, **options):
        shop.sql("DELETE FROM copy")
        result = run_pipeline(make_pipeline(project, steps=[*steps, COPY], **options))
        assert result.status == "succeeded", result.reason
        shop.sql(*(f"INSERT INTO {table} SELECT max(id) + 1 FROM {table}" for table in ("orders", "refunds")))
        return read_ids(shop)

    return run_load


@pytest.mark.parametrize("names", [(None, "a", "b", None), ("a", "b", "a", None)])
def test_renaming_preserves_the_watermark(project, run_load, names):
    for row_id, name in enumerate(names, 10):
        assert run_load(build_incremental_read(name)) == [row_id]
        assert get_watermark_values(SYSTEM, project.pipelines.get()) == {name or "db.public.orders": str(row_id)}


@pytest.mark.parametrize("new_name", [None, "b"])
@pytest.mark.parametrize("name", [None, "a"])
def test_a_watermark_that_is_stored_by_name_is_taken_over(project, shop, run_load, name, new_name):
    pipeline = make_pipeline(project, steps=[build_incremental_read(name), COPY])
    state.update_state(pipeline.pk, {f"watermark:{name or 'db.public.orders'}": "11"})
    shop.sql("INSERT INTO orders VALUES (11)")
    assert run_load(build_incremental_read(new_name)) == [11]
    assert get_watermark_values(SYSTEM, pipeline) == {new_name or "db.public.orders": "11"}


@pytest.mark.parametrize(
    ("edited_step", "choice", "expected"),
    [
        (build_incremental_read("a", "refunds"), "reset", [1, 2]),
        (build_incremental_query("true"), "keep", [11]),
        (build_incremental_query("true"), "reset", [10, 11]),
        (build_incremental_read("a", watermark=None), "keep", [10, 11]),
    ],
)
def test_an_edit_of_the_source_needs_an_answer(project, run_load, edited_step, choice, expected):
    run_load(build_incremental_read("a"))
    with pytest.raises(ConfirmationRequiredError, match="keep or reset"):
        run_load(edited_step)
    assert project.pipelines.get().versions.count() == 1
    assert run_load(edited_step, watermarks=choice) == expected
    assert len(run_load(edited_step, retries=1)) == (3 if edited_step["watermark"] is None else 1)


def test_a_kept_watermark_does_not_repeat_rows_that_the_edited_query_computes_differently(run_load):
    def build_step(factor):
        query = f"SELECT id * {factor} AS id, date '2020-01-01' + id AS day FROM orders"
        return build_incremental_read("a", None, query=query, watermark="day"), {"type": "select", "columns": "id"}

    assert (run_load(*build_step(1)), run_load(*build_step(2), watermarks="keep")) == ([10], [22])


def test_another_column_reads_all_rows_again_if_they_are_only_upserted(project, shop):
    shop.sql("CREATE TABLE items AS SELECT 10 AS id, 1 AS version")
    for column in ("id", "version"):
        steps = [
            build_incremental_read(table="items", watermark=column),
            build_write_step("latest", mode="upsert", key="id"),
        ]
        assert run_pipeline(make_pipeline(project, steps=steps)).status == "succeeded"
        shop.sql("UPDATE items SET version = version + 1")
    assert shop.sql("SELECT version FROM latest") == [(2,)]


def test_keep_applies_to_the_position_that_a_first_run_stores_after_the_edit(project, shop):
    pipeline = make_pipeline(project, steps=[build_incremental_query("true"), COPY])
    first_run = run_control.trigger_run(SYSTEM, pipeline)
    Run.objects.filter(pk=first_run.pk).update(version=pipeline.published_version)  # as its claim does
    make_pipeline(project, steps=[build_incremental_query("id > 0"), COPY], watermarks="keep")
    finish_run(first_run)
    shop.sql("INSERT INTO orders VALUES (11)")
    assert (run_pipeline(pipeline).status, read_ids(shop)) == ("succeeded", [10, 11])


def test_a_new_destination_and_a_roll_back_need_an_answer(project, shop, run_load):
    run_load(build_incremental_query("true"))
    run_load(build_incremental_read("a"), watermarks="keep")
    with pytest.raises(ConfirmationRequiredError, match=r"db\.second"):
        run_load(build_incremental_read("a"), build_write_step("second"))
    with pytest.raises(ConfirmationRequiredError, match="`query`"):
        roll_back_pipeline(SYSTEM, project.pipelines.get(), 1)


def test_a_watermark_of_another_source_is_never_used_unasked(project, shop):
    pipeline = make_pipeline(project, steps=[build_incremental_read("a"), build_script_step("TABLE gate"), COPY])
    failed_run = run_pipeline(pipeline)
    make_pipeline(project, steps=[build_incremental_read("a", "refunds"), COPY])
    shop.sql("CREATE TABLE gate ()")
    resume_and_run(failed_run)
    assert "another `table`" in str(run_pipeline(pipeline).reason)
    state.set_watermark(SYSTEM, pipeline, "a", None, force=True)
    assert (run_pipeline(pipeline).status, read_ids(shop)) == ("succeeded", [1, 10])


@pytest.mark.parametrize("name", [None, "a"])
def test_a_step_that_is_added_again_continues(project, run_load, name):
    run_load(build_incremental_read(name))
    make_pipeline(project, steps=[build_script_step("SELECT 1")])
    assert run_load(build_incremental_read(name)) == [11]


def test_a_step_that_is_added_again_respects_a_destination_that_is_ahead(project, shop, run_load):
    run_load(build_incremental_read("a"))
    with interrupt_effect(1, is_cancelled=True):
        run_pipeline(project.pipelines.get())
    make_pipeline(project, steps=[{"type": "sql", "query": "SELECT 1 AS id"}, COPY])
    assert run_load(build_incremental_read("b")) == []


def test_a_roll_back_continues_and_a_draft_changes_nothing(project, run_load):
    run_load(build_incremental_read("a"))
    run_load(build_incremental_read("b"))
    pipeline = make_pipeline(project, steps=[build_incremental_read("c", "refunds")], publish=False)
    assert get_watermark_values(SYSTEM, pipeline) == {"b": "11"}
    assert get_watermark_values(SYSTEM, roll_back_pipeline(SYSTEM, pipeline, 1)) == {"a": "11"}
    assert run_load(build_incremental_read("a")) == [12]


def test_steps_that_swap_names_keep_their_watermarks(project, shop, run_load):
    def build_steps(first_name, second_name):
        second_read = build_incremental_read(second_name, "refunds", id="y")
        return build_incremental_read(first_name, id="x"), build_write_step("second"), second_read

    run_load(*build_steps("a", "b"))
    assert (run_load(*build_steps("b", "a")), read_ids(shop, "second")) == ([2], [10, 11])
    assert get_watermark_values(SYSTEM, project.pipelines.get()) == {"a": "2", "b": "11"}


def test_a_named_copy_before_an_unnamed_step_reads_all_rows(shop, run_load):
    run_load(build_incremental_read())
    assert run_load(build_incremental_read("b"), build_write_step("second"), build_incremental_read()) == [11]
    assert read_ids(shop, "second") == [10, 11]


def test_the_preview_of_a_file_continues_from_the_stored_watermark(project, run_load):
    run_load(build_incremental_read("a"))
    result = run_local_preview(SYSTEM, project, PipelineDefinition(name="orders", steps=[build_incremental_read("b")]))
    assert result.sample == [["11"]]


@pytest.mark.parametrize(
    "steps",
    [
        [build_incremental_query("id % 2 = ${params.part}")],
        [build_incremental_read("a"), {"type": "filter", "where": "id % 2 = ${params.part}"}],
    ],
)
def test_each_set_of_bound_values_has_its_own_watermark(project, shop, steps):
    shop.sql("INSERT INTO orders VALUES (1), (3)")
    pipeline = make_pipeline(project, steps=[*steps, COPY], params={"part": {"type": "integer"}})
    assert {run_pipeline(pipeline, part=part).status for part in (0, 1, 0, 1)} == {"succeeded"}
    assert (read_ids(shop), list(get_watermark_values(SYSTEM, pipeline))) == ([1, 3, 10], ["a [part=0]", "a [part=1]"])
    state.set_watermark(SYSTEM, pipeline, "a [part=1]", None, force=True)
    assert list(get_watermark_values(SYSTEM, pipeline)) == ["a [part=0]"]
    state.set_watermark(SYSTEM, pipeline, "a", None, force=True)
    assert get_watermark_values(SYSTEM, pipeline) == {}


def test_a_moving_time_bound_shares_one_watermark(project, shop):
    pipeline = make_pipeline(project, steps=[build_incremental_query("'2020-01-01' < ${scheduled_for}"), COPY])
    assert run_pipeline(pipeline).status == run_pipeline(pipeline).status == "succeeded"
    assert (read_ids(shop), get_watermark_values(SYSTEM, pipeline)) == ([10], {"a": "10"})


@pytest.mark.parametrize(("value", "expected"), [("12", [12]), ("9", [10, 11, 12]), (None, [10, 11, 12])])
def test_a_value_that_skips_or_repeats_rows_needs_force(project, shop, run_load, value, expected):
    run_load(build_incremental_read("a"))
    shop.sql("INSERT INTO orders VALUES (12)")
    with pytest.raises(ConfirmationRequiredError):
        state.set_watermark(SYSTEM, project.pipelines.get(), "a", value)
    state.set_watermark(SYSTEM, project.pipelines.get(), "a", value, force=True)
    assert run_load(build_incremental_read("a")) == expected


def test_a_value_that_neither_skips_nor_duplicates_rows_is_set(project, shop, run_load):
    run_load(build_incremental_read("a"))
    state.set_watermark(SYSTEM, project.pipelines.get(), "a", "10")
    assert run_load(build_incremental_read("a")) == [11]
    pipeline = make_pipeline(project, steps=[build_incremental_read("a"), COPY | {"mode": "upsert", "key": "id"}])
    state.set_watermark(SYSTEM, pipeline, "a", "1")
    assert (run_pipeline(pipeline).status, read_ids(shop)) == ("succeeded", [10, 11, 12])


def test_a_value_of_the_wrong_kind_or_during_a_run_is_rejected(project, run_load):
    run_load(build_incremental_read("a"))
    pipeline = project.pipelines.get()
    with pytest.raises(InvalidInputError, match="needs a number"):
        state.set_watermark(SYSTEM, pipeline, "a", "2027-01-01", force=True)
    Run.objects.filter(pk=run_control.trigger_run(SYSTEM, pipeline).pk).update(status="running", fencing_token=1)
    with pytest.raises(ConflictError, match="is running"):
        state.set_watermark(SYSTEM, pipeline, "a", "10", force=True)


def test_a_renamed_parameter_keeps_the_watermark_of_each_scope(project, shop):
    shop.sql("INSERT INTO orders VALUES (1)")
    for name in ("part", "remainder"):
        steps = [build_incremental_query(f"id % 2 = ${{params.{name}}}"), COPY]
        pipeline = make_pipeline(project, steps=steps, params={name: {"type": "integer"}}, watermarks="keep")
        assert {run_pipeline(pipeline, **{name: part}).status for part in (0, 1)} == {"succeeded"}
    assert read_ids(shop) == [1, 10]
    assert get_watermark_values(SYSTEM, pipeline) == {"a [remainder=0]": "10", "a [remainder=1]": "1"}


@pytest.mark.parametrize(("choice", "expected"), [("keep", [10, 11]), ("reset", [10, 10, 11])])
def test_an_edit_after_a_first_run_that_delivered_rows_and_failed_needs_an_answer(project, shop, choice, expected):
    run_pipeline(make_pipeline(project, steps=[build_incremental_query("true"), COPY, GATE, SECOND]))
    shop.sql("INSERT INTO orders VALUES (11)")
    steps = [build_incremental_query("id > 0"), COPY, SECOND]
    with pytest.raises(ConfirmationRequiredError, match="`query`"):
        make_pipeline(project, steps=steps)
    assert run_pipeline(make_pipeline(project, steps=steps, watermarks=choice)).status == "succeeded"
    assert (read_ids(shop), read_ids(shop, "second")) == (expected, [10, 11])


def test_an_edit_after_a_first_run_that_wrote_nothing_needs_no_answer(project, run_load):
    run_pipeline(make_pipeline(project, steps=[build_incremental_query("true"), GATE, COPY]))
    assert run_load(build_incremental_query("id > 0")) == [10]


@pytest.mark.parametrize("is_cancelled", [False, True])
@pytest.mark.parametrize(("name", "value"), [("a", None), ("a", "1"), (None, "1")])
def test_setting_a_watermark_that_a_destination_is_ahead_of_needs_force(project, shop, name, value, is_cancelled):
    pipeline = make_pipeline(project, steps=[build_incremental_read(name), COPY, GATE, SECOND])
    with interrupt_effect(1 if is_cancelled else 0, is_cancelled=True):
        run_pipeline(pipeline)
    with pytest.raises(ConfirmationRequiredError, match="unfinished run"):
        state.set_watermark(SYSTEM, pipeline, name or "db.public.orders", value)


@pytest.mark.parametrize("has_named_value", [False, True])
def test_a_checkpoint_of_the_first_release_is_stale_after_a_scoped_run(project, shop, has_named_value):
    steps = [build_incremental_query("id % 2 = ${params.part}"), GATE, COPY]
    pipeline = make_pipeline(project, steps=steps, params={"part": {"type": "integer"}})
    old_run = run_pipeline(pipeline, part=0)
    pipeline.states.all().delete()
    if has_named_value:
        state.update_state(pipeline.pk, {"watermark:a": "2"})
    base_read_at = "".join(format_time(row.updated_at) for row in pipeline.states.all())
    checkpoint = old_run.progress["resume_checkpoint"]
    [entry] = checkpoint["staged_entries"].values()
    checkpoint["staged_entries"] = {"watermark:a": entry | {"value": "10", "base_read_at": base_read_at}}
    old_run.save(update_fields=["progress"])
    shop.sql("CREATE TABLE gate ()")
    assert run_pipeline(pipeline, part=0).status == resume_and_run(old_run).status == "succeeded"
    assert read_ids(shop) == [10]
