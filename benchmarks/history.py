"""Fills an installation with many schedules and a long history.

It creates three Users with the Administrator's password: `many` owns half of the projects, `some` the others, and `few`
one pipeline whose five runs are the oldest of all.
"""

from math import ceil

PIPELINES_PER_PROJECT = 50
# Per-row foreign key checks and index updates would multiply the load time.
BULK_SETTINGS_SQL = "SET session_replication_role = replica; SET work_mem = '1GB'; SET maintenance_work_mem = '1GB'"
SECONDARY_INDEXES_SQL = """
SELECT indexname, indexdef FROM pg_indexes
WHERE tablename = 'executions_run' AND indexname NOT IN (SELECT conname FROM pg_constraint)
"""

SEED_SCRIPT = """
from django.contrib.auth.models import User
from pipelines.services.projects import create_project
from tests.support.factories import SYSTEM, make_pipeline, make_schedule

password = User.objects.get(username="admin").password
users = [User.objects.create(username=name, password=password) for name in ("few", "many", "some")]
make_schedule(make_pipeline(create_project(SYSTEM, "small", owner=users[0]), "seed"), cron="0 6 * * *")
"""


def copy_seed_row(installation, table, sources, **changes):
    """Insert a copy of the first row of `table` per row of `sources`, so that new columns need no change here."""
    query = "SELECT column_name FROM information_schema.columns WHERE table_name = %s AND column_name <> 'id'"
    columns = [row["column_name"] for row in installation.execute_sql(query, [table])]
    names = ", ".join(f'"{name}"' for name in columns)
    values = ", ".join(str(changes.get(name, f'seed."{name}"')) for name in columns)
    seed = f"(SELECT * FROM {table} ORDER BY id LIMIT 1) seed"
    installation.execute_sql(f"INSERT INTO {table} ({names}) SELECT {values} FROM {seed}, {sources}")


def fill_schedules(installation, schedules):
    """Fill an empty installation. Each pipeline gets two schedules, and every tenth schedule has an upstream."""
    installation.run_python(SEED_SCRIPT)
    installation.execute_sql(BULK_SETTINGS_SQL)
    pipelines = schedules // 2
    size = min(PIPELINES_PER_PROJECT, ceil(pipelines / 2))
    copy_seed_row(
        installation,
        "pipelines_project",
        f"generate_series(1, {ceil(pipelines / size)}) n",
        name="'project-' || n",
        owner_id="(SELECT id FROM auth_user WHERE username = (ARRAY['many', 'some'])[1 + n % 2])",
    )
    copy_seed_row(
        installation,
        "pipelines_pipeline",
        f"pipelines_project p, generate_series(1, {size}) n WHERE p.name <> 'small' ORDER BY p.id, n LIMIT {pipelines}",
        name="'pipeline-' || n",
        project_id="p.id",
        failing="n = 7",
    )
    copy_seed_row(
        installation, "pipelines_pipelineversion", "pipelines_pipeline p WHERE p.name <> 'seed'", pipeline_id="p.id"
    )
    installation.execute_sql(
        """UPDATE pipelines_pipeline p SET latest_version_id = v.id, published_version_id = v.id
           FROM pipelines_pipelineversion v WHERE v.pipeline_id = p.id"""
    )
    is_dependent = "n = 2 AND p.name ~ '[27]$'"
    slot = f"CASE WHEN NOT ({is_dependent}) THEN date_trunc('hour', now()) + (60 + p.id % 60) * interval '1 minute' END"
    copy_seed_row(
        installation,
        "schedules_schedule",
        "pipelines_pipeline p, generate_series(1, 2) n WHERE p.name <> 'seed' ORDER BY p.id",
        pipeline_id="p.id",
        kind=f"CASE WHEN {is_dependent} THEN 'after' ELSE 'cron' END",
        cron=f"CASE WHEN {is_dependent} THEN '' ELSE p.id % 60 || ' * * * *' END",
        next_slot=slot,
        next_fire_at=slot,
        failing="p.failing",
    )
    installation.execute_sql(
        """INSERT INTO schedules_upstream (schedule_id, pipeline_id)
           SELECT id, pipeline_id - 1 FROM schedules_schedule WHERE kind = 'after'"""
    )
    installation.execute_sql("VACUUM ANALYZE")


def fill_history(installation, runs, days=30):
    installation.execute_sql("DELETE FROM executions_run")
    installation.run_cli("run", "small/seed")
    schedule_count = installation.query_value("SELECT count(*) FROM schedules_schedule") - 1
    first_id = installation.query_value("SELECT min(id) FROM schedules_schedule")
    timestamp = f"(now() - ({runs} - n) * interval '{days} days' / {runs})"
    hashed_offset = f"1 + (hashint4(n) & 2147483647) % {schedule_count}"
    # One schedule has a tenth of the runs, as if it fired every few seconds.
    schedule = f"{first_id} + CASE WHEN n <= 5 THEN 0 WHEN n % 10 = 0 THEN 1 ELSE {hashed_offset} END"
    indexes = installation.execute_sql(SECONDARY_INDEXES_SQL)
    for index in indexes:
        installation.execute_sql(f"DROP INDEX {index['indexname']}")
    copy_seed_row(
        installation,
        "executions_run",
        f"generate_series(1, {runs}) n JOIN schedules_schedule r ON r.id = {schedule} ORDER BY n",
        pipeline_id="r.pipeline_id",
        schedule_id="r.id",
        source="CASE WHEN r.kind = 'after' THEN 'DEPENDENCY' WHEN n % 1009 = 0 THEN 'MANUAL' ELSE 'SCHEDULE' END",
        status="CASE WHEN n % 53 = 0 THEN 'failed' WHEN n % 97 = 0 THEN 'skipped' ELSE 'succeeded' END",
        reason="'{}'",
        started_by="''",
        attempt_count=1,
        date=f"{timestamp}::date",
        finished_at=f"{timestamp} + interval '1 second'",
        **dict.fromkeys(("scheduled_for", "not_before", "created_at", "started_at"), timestamp),
    )
    for index in indexes:
        installation.execute_sql(index["indexdef"])
    delete_queued_runs(installation)
    installation.execute_sql("VACUUM ANALYZE")


def fill_backlog(installation, runs):
    """Queue `runs` runs of the pipeline with the longest history, which `some` owns."""
    installation.run_python(f"""
        from django.utils import timezone
        from executions.services.run_creation import NewRun, create_runs

        pipeline = {get_visible_ids(installation, "some")["pipeline"]}
        create_runs([NewRun(pipeline, "API", timezone.now(), started_by="backlog") for _ in range({runs})])
    """)
    installation.execute_sql("VACUUM ANALYZE")


def delete_queued_runs(installation):
    """Delete the queued runs that a measured request or command created."""
    installation.execute_sql("DELETE FROM executions_run WHERE status = 'queued' AND started_by <> 'backlog'")


def get_visible_ids(installation, name):
    """Return the ids of a project, pipeline, schedule and run (or None) that the account `name` can see."""
    return installation.execute_sql(
        """SELECT p.project_id AS project, p.id AS pipeline, r.id AS schedule,
                  (SELECT max(id) FROM executions_run WHERE pipeline_id = p.id) AS run
           FROM schedules_schedule r JOIN pipelines_pipeline p ON p.id = r.pipeline_id
           JOIN pipelines_project j ON j.id = p.project_id JOIN auth_user u ON u.id = j.owner_id
           WHERE u.username = %s ORDER BY r.id LIMIT 1""",
        ["some" if name == "admin" else name],
    )[0]


def can_format(template, rows):
    return rows["run"] is not None or "{run}" not in template
