import pytest

from pipelines.engine.tables import Tables
from pipelines.errors import StepError


@pytest.fixture
def tables(tmp_path):
    tables = Tables(tmp_path, "100MB")
    yield tables
    tables.close()


def test_the_summary_is_small_and_fit_for_json(tables):
    tables.replace("SELECT range AS n, repeat('x', 999) AS long, chr(0) AS nul, NULL::DATE AS d FROM range(50)")
    summary = tables.get_summary()
    assert (summary["rows"], len(summary["sample"]), summary["columns"][0]) == (50, 10, ["n", "BIGINT"])
    assert summary["sample"][1] == ["1", "x" * 200 + "…", "\N{REPLACEMENT CHARACTER}", None]
    tables.alter_current(f"DELETE FROM {tables.current} WHERE n > 2")
    assert tables.get_summary()["rows"] == 3


def test_only_the_current_and_the_named_tables_are_held(tables):
    for number in range(5):
        tables.replace(f"SELECT {number}")
        if number == 1:
            tables.register_output("Second")
    assert tables.fetch_rows("SELECT count(*) FROM duckdb_tables()") == [(2,)]
    assert tables.fetch_rows(f"FROM {tables.get_named_table('second')}") == [(1,)]


def test_saved_tables_come_back_exactly_and_in_order(tables, tmp_path):
    tables.replace("SELECT 10::HUGEINT ** 3 AS h, 1.50 AS d, {'a': [1]} AS s")
    tables.register_output("first")
    first = tables.get_column_types(), tables.fetch_rows(f"FROM {tables.current}")
    tables.replace("SELECT -range FROM range(200000)")
    tables.save_checkpoint(tmp_path / "saved")
    resumed = Tables(tmp_path, "100MB")
    resumed.load(tmp_path / "saved")
    assert resumed.fetch(f"FROM {resumed.current}") == [(-n,) for n in range(200000)]
    assert (resumed.columns(resumed.named("first")), resumed.fetch(f"FROM {resumed.named('first')}")) == first
    resumed.close()


@pytest.mark.parametrize("has_step_ids", [True, False])
def test_a_checkpoint_loads_with_or_without_step_ids(tables, tmp_path, has_step_ids):
    tables.replace("SELECT 1")
    tables.register_output("first", "s1")
    tables.replace("SELECT 2")
    tables.save_checkpoint(tmp_path / "saved")
    if not has_step_ids:
        (tmp_path / "saved/tables.json").write_text('{"current": "step_2", "named": {"first": "step_1"}}')
    resumed = Tables(tmp_path, "100MB")
    resumed.load(tmp_path / "saved")
    assert resumed.fetch(f"FROM {resumed.named('first')}, {resumed.current}") == [(1, 2)]
    resumed.close()


def test_missing_saved_tables_are_reported(tables, tmp_path):
    with pytest.raises(StepError, match="missing or damaged"):
        tables.load_checkpoint(tmp_path / "gone")


def test_running_out_of_memory_names_the_limit(tables):
    with pytest.raises(StepError, match="memory limit of 100MB"):
        tables.replace("SELECT list(range) FROM range(50000000)")


def test_a_small_memory_limit_uses_one_thread(tables):
    assert tables.fetch_rows("SELECT current_setting('threads')") == [(1,)]
