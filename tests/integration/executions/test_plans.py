"""Statements that execute once per run must not read the history, whatever the planner's statistics say."""

import re

import pytest
from django.db import connection
from django.utils import timezone

from executions import database, sql
from executions.prepared import PreparedStatement
from executions.services.run_creation import NewRun, create_runs
from pipelines.models import Pipeline
from schedules import sql as schedule_sql

PER_RUN_STATEMENTS = {
    "create": sql.CREATE_RUNS,
    "claim": sql.CLAIM_RUN,
    "finish": sql.FINISH_ATTEMPT,
    "succeed and claim": sql.SUCCEED_AND_CLAIM,
    "unblock": sql.UNBLOCK_NEXT_RUNS,
    "unfinished runs": schedule_sql.LIST_ACTIVE_RUNS,
    "joinable runs": schedule_sql.LOCK_JOINABLE_RUNS,
}
ACTIVE_RUN_INDEXES = {"run_line", "run_waiting", "one_running_per_pipeline", "one_run_per_pool_place"}


def find_history_scans(statement):
    text = PreparedStatement(
        connection.connection, statement.replace("%(max_heartbeat_age)s", "interval '1 s'")
    ).sql.decode()
    plan = "\n".join(line for (line,) in connection.connection.execute(f"EXPLAIN (GENERIC_PLAN) {text}"))
    scans = re.findall(r"Scan (?:Backward )?(?:using (\w+) )?on executions_run\b.*\n(.*)", plan)
    assert scans
    return [index for index, detail in scans if index not in ACTIVE_RUN_INDEXES and "Index Cond: (id = " not in detail]


@pytest.mark.parametrize(
    ("pipeline_count", "runs_per_pipeline", "is_finished"), [(1, 0, 0), (1, 2000, 0), (1000, 1, 0), (1000, 5, 1)]
)
def test_no_statement_of_the_run_path_reads_finished_runs(project, pipeline_count, runs_per_pipeline, is_finished):
    if connection.pg_version < 160_000:
        pytest.skip("PostgreSQL explains generic plans from version 16.")
    pipelines = Pipeline.objects.bulk_create(
        Pipeline(project=project, name=f"p{index}") for index in range(pipeline_count)
    )
    create_runs([NewRun(pipeline.pk, "API", timezone.now()) for pipeline in pipelines * runs_per_pipeline])
    with connection.cursor() as cursor:
        if is_finished:
            cursor.execute("UPDATE executions_run SET status = 'succeeded', finished_at = now()")
        cursor.execute("ANALYZE executions_run")
    database._tune_session(connection)
    scans = {name: find_history_scans(statement) for name, statement in PER_RUN_STATEMENTS.items()}
    assert scans == {name: [] for name in PER_RUN_STATEMENTS}
