"""The SQL that Beat runs for every batch, and that a worker runs for every finished run that has dependents."""

from executions.sql import build_queued_runs_subquery
from pipelines.access import build_access_sql

BEAT_CHANNEL = "pipebeat_schedules"

NOTIFY_BEAT = f"SELECT pg_notify('{BEAT_CHANNEL}', '')"

_NOT_IN_MAINTENANCE = "NOT EXISTS (SELECT FROM pipelines_installation WHERE maintenance)"

LOCK_DUE_SCHEDULES = f"""
SELECT *, coalesce(%(now)s::timestamptz, statement_timestamp()) AS now FROM schedules_schedule
WHERE next_fire_at <= coalesce(%(now)s::timestamptz, statement_timestamp()) AND {_NOT_IN_MAINTENANCE}
ORDER BY next_fire_at LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
"""

GET_NEXT_FIRE_TIME = f"""
SELECT fire_at, extract(epoch FROM fire_at - clock_timestamp())::float8 AS seconds_until_due, (
    SELECT count(*) FROM (SELECT FROM schedules_schedule WHERE next_fire_at = fire_at LIMIT %(limit)s) simultaneous
) AS schedule_count
FROM (
    SELECT min(next_fire_at) AS fire_at FROM schedules_schedule WHERE next_fire_at IS NOT NULL AND {_NOT_IN_MAINTENANCE}
) earliest
"""

ADVANCE_SCHEDULES = """
UPDATE schedules_schedule schedule
SET processed_until = advanced.processed_until, next_slot = advanced.next_slot, next_fire_at = advanced.next_fire_at,
    error = coalesce(advanced.error, schedule.error)
FROM json_to_recordset(%(schedules)s::json)
    advanced(id bigint, processed_until timestamptz, next_slot timestamptz, next_fire_at timestamptz, error jsonb)
WHERE schedule.id = advanced.id RETURNING schedule.id
"""

# Backfill runs sort last in the index, so this bound ends the scan before a pipeline's backfill.
_NOT_BACKFILL = "priority >= -100"

LIST_ACTIVE_RUNS = f"""
SELECT run.id, run.schedule_id, run.is_waiting_for_upstream, run.started_at IS NOT NULL AS has_started
FROM unnest(%(pipelines)s::bigint[]) pipeline(id) CROSS JOIN LATERAL (
    SELECT * FROM executions_run WHERE status = 'running' AND pipeline_id = pipeline.id
    UNION ALL
    ({build_queued_runs_subquery("pipeline.id", _NOT_BACKFILL, columns="*")}) OFFSET 0) run
WHERE run.source = 'SCHEDULE'
"""

# Locks in id order, so that upstreams that finish concurrently see each other's outcome and cannot deadlock.
DEPENDENTS = f"""
SELECT r.id, r.pipeline_id, r.kind, r.require, r.outcome, r.within, r.start, r."end", r.params,
    r.inactive_cause, r.inactive_note, r.window_origin, u.id AS upstream_id
FROM schedules_upstream u JOIN schedules_schedule r ON r.id = u.schedule_id
WHERE u.pipeline_id = %(pipeline)s AND r.error = '{{}}' AND EXISTS (
    SELECT FROM pipelines_pipeline p JOIN pipelines_project j ON j.id = p.project_id
    WHERE p.id = r.pipeline_id AND {build_access_sql("j.owner_id", "%(project)s")} OFFSET 0)
ORDER BY r.id FOR NO KEY UPDATE OF r
"""

_SCHEDULE_PIPELINE_ID = "(SELECT pipeline_id FROM schedules_schedule WHERE id = schedule.id)"
_IS_JOINABLE = (
    f"{_NOT_BACKFILL} AND schedule_id = schedule.id AND source = 'DEPENDENCY'"
    " AND started_at IS NULL AND date = %(date)s"
)

LOCK_JOINABLE_RUNS = f"""
SELECT run.schedule_id, run.id FROM unnest(%(schedules)s::bigint[]) schedule(id) CROSS JOIN LATERAL (
    {build_queued_runs_subquery(_SCHEDULE_PIPELINE_ID, _IS_JOINABLE, columns="id, schedule_id")}
    LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED) run
"""

# The latest runs, newest first, of each schedule whose latest runs cover more than `max_itemized` skipped slots.
LIST_COMPACTION_CANDIDATES = """
SELECT run.* FROM unnest(%(schedules)s::bigint[]) schedule(id) CROSS JOIN LATERAL (
    SELECT *, sum(slot_count) FILTER (WHERE status = 'skipped') OVER () AS skipped_slot_count FROM (
        SELECT id, schedule_id, status, cause, reason, scheduled_for, skipped_until, slot_count FROM executions_run
        WHERE schedule_id = schedule.id AND NOT is_backfill
        ORDER BY scheduled_for DESC LIMIT %(max_itemized)s::int + 2) latest) run
WHERE run.skipped_slot_count > %(max_itemized)s::int ORDER BY run.schedule_id, run.scheduled_for DESC, run.id DESC
"""

SET_FAILING = """
UPDATE schedules_schedule SET failing = %(failing)s WHERE id = %(schedule)s AND failing <> %(failing)s RETURNING id
"""

HAS_EXPIRED_PAUSE = """
SELECT EXISTS (SELECT FROM pipelines_pipeline WHERE resume_at <= statement_timestamp()) AS has_expired_pause
"""
