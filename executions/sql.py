"""The SQL that runs once per run or once a second. Everything else uses the ORM.

A pipeline's backlog is marked `is_blocked_by_backlog`, which excludes it from the claim's index, and is unblocked one
run at a time. So a claim costs the same with 50,000 queued runs as with none.
"""

from executions import eligibility
from executions.reasons import ReasonCode

# Backfills yield to all other work, whose priorities run from -100 to 100.
BACKFILL_PENALTY = 1000


def build_queued_runs_subquery(
    pipeline_id: str,
    condition: str = "true",
    backlog_condition: str = "is_blocked_by_backlog IN (false, true)",
    columns: str = "",
) -> str:
    """Return a subquery for a pipeline's queued runs: unblocked before blocked, then by priority. Arguments are SQL.

    Only the index of queued runs gives that order. Without it the planner often scans the pipeline's full history.
    """
    return f"""
    SELECT {columns} FROM executions_run
    WHERE status = 'queued' AND {backlog_condition} AND pipeline_id = {pipeline_id} AND {condition}
    ORDER BY is_blocked_by_backlog, priority DESC, id OFFSET 0"""


_PRECEDING_RUNS = build_queued_runs_subquery(
    "new_run.pipeline_id", f"priority >= pipeline.priority AND {eligibility.IS_DUE}"
)

CREATE_RUNS = f"""
INSERT INTO executions_run (
    pipeline_id, schedule_id, version_id, source, status, reason, started_by, idempotency_key, scheduled_for, timezone,
    date, window_start, params, is_test, is_backfill, triggers_dependents, cause, slot_count, skipped_until,
    queue, priority, pool, not_before, expires_at, is_waiting_for_upstream, is_blocked_by_backlog, finished_at)
SELECT new_run.pipeline_id, new_run.schedule_id, new_run.version_id, new_run.source, new_run.status,
    coalesce(new_run.reason, '{{"code": "{ReasonCode.WAITING_FOR_WORKER}"}}'),
    new_run.started_by, new_run.idempotency_key, new_run.scheduled_for, new_run.timezone,
    new_run.date, new_run.window_start, new_run.params, new_run.is_test, new_run.is_backfill,
    new_run.triggers_dependents, new_run.cause, new_run.slot_count, new_run.skipped_until,
    pipeline.queue, pipeline.priority, pipeline.pool, statement_timestamp(), new_run.expires_at,
    new_run.is_waiting_for_upstream,
    new_run.status = 'queued' AND NOT new_run.is_waiting_for_upstream
        AND (new_run.is_blocked_by_backlog OR EXISTS ({_PRECEDING_RUNS})),
    CASE WHEN new_run.status = 'skipped' THEN statement_timestamp() END
FROM json_populate_recordset(NULL::executions_run, %(runs)s::json) new_run
CROSS JOIN LATERAL (
    SELECT queue, pool, priority - {BACKFILL_PENALTY} * new_run.is_backfill::int AS priority
    FROM pipelines_pipeline WHERE id = new_run.pipeline_id OFFSET 0) pipeline
ON CONFLICT DO NOTHING
RETURNING id, pipeline_id, schedule_id, status, cause, queue,
    status = 'queued' AND NOT is_blocked_by_backlog AND NOT is_waiting_for_upstream AS is_ready
"""

# The next run that this worker may claim. Each pair of a queue and a pool with a free slot is one ordered index scan.
_NEXT_RUN = f"""
SELECT candidate.id, candidate.attempt_count, worker.name
FROM executions_node worker
CROSS JOIN unnest(worker.queues) served(queue)
CROSS JOIN ({eligibility.AVAILABLE_POOLS}) available
CROSS JOIN LATERAL (
    SELECT run.id, run.attempt_count, run.priority, run.not_before FROM executions_run run
    WHERE run.status = 'queued' AND run.queue = served.queue AND run.pool = available.pool
        AND {eligibility.IS_FIRST_IN_BACKLOG} AND {eligibility.IS_DUE} AND {eligibility.IS_NOT_EXPIRED}
        AND {eligibility.IS_PIPELINE_IDLE} AND {eligibility.IS_ALLOWED_BY_MAINTENANCE}
    ORDER BY run.priority DESC, run.not_before, run.id LIMIT 1 {{lock}}) candidate
WHERE worker.id = %(node)s AND {eligibility.build_active_worker_condition("%(max_heartbeat_age)s")}
ORDER BY candidate.priority DESC, candidate.not_before, candidate.id LIMIT 1
"""

FIND_CLAIMABLE_RUN = _NEXT_RUN.format(lock="")

# The fields of `Claim`, in order, from the aliases `run`, `attempt` and `pipeline`.
_CLAIM_COLUMNS = """
run.id, run.attempt_count AS number, run.fencing_token, run.pipeline_id, pipeline.name AS pipeline, pipeline.project_id,
(SELECT name FROM pipelines_project WHERE id = pipeline.project_id) AS project,
(SELECT definition FROM pipelines_pipelineversion WHERE id = run.version_id) AS definition,
run.schedule_id, run.source, run.queue, run.pool, run.scheduled_for, run.timezone, run.date, run.window_start,
run.params, run.is_test, run.is_backfill, run.triggers_dependents, run.progress,
attempt.steps, attempt.committed_checkpoint, length(attempt.log) AS log_length, pipeline.has_success_listeners
"""

# An attempt that was deferred or requeued is reopened with the same number.
_OPEN_ATTEMPT = f"""
INSERT INTO executions_attempt (run_id, number, status, fencing_token, node, worker, pid)
SELECT id, attempt_count + 1, 'running', %(next_token)s, %(node)s, name, %(pid)s
FROM ({_NEXT_RUN.format(lock="FOR NO KEY UPDATE SKIP LOCKED")}) next_run WHERE {{condition}}
ON CONFLICT (run_id, number) DO UPDATE
SET (status, reason, fencing_token, node, worker, pid, deadline, finished_at) =
    ('running', excluded.reason, excluded.fencing_token, excluded.node, excluded.worker, excluded.pid, NULL, NULL)
RETURNING run_id, number, fencing_token, steps, committed_checkpoint, log
"""

# The run takes its pool's lowest free slot. A unique index rejects a concurrent claim of that slot.
_START_RUN = f"""
UPDATE executions_run run
SET status = 'running', reason = DEFAULT, failed_step = '', fencing_token = attempt.fencing_token,
    attempt_count = attempt.number, expires_at = NULL,
    started_at = coalesce(run.started_at, clock_timestamp()),
    version_id = coalesce(run.version_id, pipeline.published_version_id),
    pool_slot = CASE WHEN run.pool <> '' THEN (
        SELECT lower('{{[1,)}}'::int4multirange - coalesce(range_agg(int4range(pool_slot, pool_slot + 1)), '{{}}'))
        FROM executions_run WHERE pool = run.pool AND pool_slot IS NOT NULL) END
FROM attempt, pipelines_pipeline pipeline WHERE run.id = (SELECT run_id FROM attempt) AND pipeline.id = run.pipeline_id
RETURNING {_CLAIM_COLUMNS}
"""

CLAIM_RUN = f"WITH attempt AS ({_OPEN_ATTEMPT.format(condition='true')}) {_START_RUN}"

_FROM_CURRENT_ATTEMPTS = """
FROM executions_run run
JOIN executions_attempt attempt ON attempt.run_id = run.id AND attempt.number = run.attempt_count
"""

# `FOR NO KEY UPDATE` blocks concurrent completion and progress records during recovery.
LOCK_ATTEMPT = f"""
SELECT {_CLAIM_COLUMNS} {_FROM_CURRENT_ATTEMPTS} JOIN pipelines_pipeline pipeline ON pipeline.id = run.pipeline_id
WHERE run.status = 'running' AND run.fencing_token = %(fencing_token)s FOR NO KEY UPDATE OF run, attempt
"""

LIST_RUNNING_ATTEMPTS = f"""
SELECT run.fencing_token, run.cancelled_by, attempt.pid, attempt.deadline < clock_timestamp() AS is_overdue
{_FROM_CURRENT_ATTEMPTS}
WHERE run.status = 'running' AND attempt.node = %(node)s
"""

LIST_EXPIRED_ATTEMPTS = f"""
SELECT run.fencing_token, attempt.worker {_FROM_CURRENT_ATTEMPTS} WHERE run.status = 'running' AND NOT EXISTS (
    SELECT FROM executions_node WHERE id = attempt.node AND heartbeat_at > statement_timestamp() - %(lease)s)
"""

# The log is written at an offset, so that the statement is idempotent.
_SET_RECORDS = """
steps = coalesce(%(steps)s::jsonb, steps),
log = CASE WHEN %(log)s::text = '' THEN log ELSE left(log, %(log_offset)s::int) || %(log)s::text END
"""

RECORD_PROGRESS = f"""
UPDATE executions_attempt
SET {_SET_RECORDS}, committed_checkpoint = coalesce(%(committed_checkpoint)s::jsonb, committed_checkpoint),
    deadline = clock_timestamp() + %(seconds_left)s::float8 * interval '1 second'
WHERE run_id = %(id)s AND number = %(number)s AND fencing_token = %(fencing_token)s AND status = 'running'
RETURNING (
    SELECT heartbeat_at > statement_timestamp() - %(max_heartbeat_age)s FROM executions_node WHERE id = node
) AS has_recent_heartbeat
"""

# The time is later than that of the stored value even if the clock was set back.
GET_STATE = """
SELECT value, updated_at, greatest(clock_timestamp(), updated_at + interval '1 microsecond') AS now
FROM (SELECT) one_row LEFT JOIN pipelines_pipelinestate ON pipeline_id = %(pipeline_id)s AND key = %(key)s
"""

LIST_STATE_TIMES = """
SELECT state.key, state.updated_at FROM json_array_elements_text(%(keys)s::json) requested(key) CROSS JOIN LATERAL (
    SELECT key, updated_at FROM pipelines_pipelinestate
    WHERE pipeline_id = %(pipeline_id)s AND key = requested.key OFFSET 0) state
"""

# `entries` maps keys to `StateEntry`. A value that was read or set later is not overwritten.
_STORE_STATE = """
INSERT INTO pipelines_pipelinestate AS state (pipeline_id, key, value, updated_at)
SELECT %(pipeline_id)s, key, nullif(value -> 'value', 'null'), (value ->> 'read_at')::timestamptz
FROM jsonb_each(%(entries)s::jsonb) WHERE {condition}
ON CONFLICT (pipeline_id, key) DO UPDATE SET value = excluded.value, updated_at = excluded.updated_at
WHERE state.updated_at <= excluded.updated_at
"""

STORE_STATE = _STORE_STATE.format(condition="true")

STORE_STATE_IN_ATTEMPT = f"""
WITH attempt AS (
    UPDATE executions_attempt SET committed_checkpoint = coalesce(%(committed_checkpoint)s::jsonb, committed_checkpoint)
    WHERE run_id = %(id)s AND number = %(number)s AND fencing_token = %(fencing_token)s AND status = 'running'
    RETURNING run_id),
stored_state AS ({_STORE_STATE.format(condition="EXISTS (SELECT FROM attempt)")})
SELECT run_id FROM attempt
"""

GET_EFFECT_CONTEXT = """
SELECT created_at, clock_timestamp() AS now,
    (SELECT identifier FROM pipelines_installation WHERE id = 1) AS installation,
    (SELECT value FROM pipelines_pipelinestate WHERE pipeline_id = %(pipeline_id)s AND key = %(key)s) AS journal
FROM executions_run WHERE id = %(id)s
"""

# A run with `cancelled_by` set is never requeued.
_FINISH_ATTEMPT_CTES = f"""
finished_run AS (
    UPDATE executions_run run
    SET status = CASE WHEN cancelled_by <> '' AND %(status)s <> 'succeeded' THEN 'cancelled' ELSE %(status)s END,
        reason = CASE WHEN cancelled_by <> '' AND %(status)s <> 'succeeded'
            THEN jsonb_build_object(
                'code', '{ReasonCode.CANCELLED}', 'arguments', jsonb_build_object('cancelled_by', cancelled_by))
            ELSE %(reason)s::jsonb END,
        finished_at = CASE WHEN cancelled_by <> '' OR %(status)s <> 'queued' THEN clock_timestamp() END,
        not_before = coalesce(statement_timestamp() + %(delay_seconds)s::float8 * interval '1 second', not_before),
        attempt_count = attempt_count - %(attempt_decrement)s::int,
        failed_step = %(failed_step)s, progress = %(progress)s::jsonb,
        pool_slot = NULL, fencing_token = NULL
    WHERE id = %(id)s AND fencing_token = %(fencing_token)s AND {{condition}}
    RETURNING id, pipeline_id, status, reason, finished_at),
finished_attempt AS (
    UPDATE executions_attempt
    SET {_SET_RECORDS}, status = %(attempt_status)s, reason = %(attempt_reason)s::jsonb, finished_at = clock_timestamp()
    WHERE run_id = (SELECT id FROM finished_run) AND number = %(number)s)
"""

FINISH_ATTEMPT = f"""
WITH {_FINISH_ATTEMPT_CTES.format(condition="true")}
SELECT run.status, run.reason, run.finished_at, pipeline.has_success_listeners, pipeline.failing,
    EXISTS ({build_queued_runs_subquery("pipeline.id", backlog_condition="is_blocked_by_backlog")}) AS has_backlog
FROM finished_run run JOIN pipelines_pipeline pipeline ON pipeline.id = run.pipeline_id
"""

_NEEDS_NO_FOLLOW_UP = f"""
(SELECT NOT (has_success_listeners OR failing) FROM pipelines_pipeline WHERE id = run.pipeline_id)
AND NOT EXISTS ({build_queued_runs_subquery("run.pipeline_id")})
"""

# The claim's snapshot still shows the finishing run as running, which is harmless only because its pipeline has no
# queued run. No row means that the success needs follow-up work, and that nothing was changed.
SUCCEED_AND_CLAIM = f"""
WITH {_FINISH_ATTEMPT_CTES.format(condition=_NEEDS_NO_FOLLOW_UP)},
attempt AS ({_OPEN_ATTEMPT.format(condition="EXISTS (SELECT FROM finished_run)")}),
started_run AS ({_START_RUN})
SELECT finished_run.finished_at, started_run.* FROM finished_run LEFT JOIN started_run ON true
"""

_BLOCKED_RUNS = build_queued_runs_subquery(
    "requested.id", eligibility.IS_NOT_HELD, backlog_condition="is_blocked_by_backlog", columns="id, priority"
)
_UNBLOCKED_RUNS_BEFORE_HEAD = build_queued_runs_subquery(
    "requested.id", f"priority >= head.priority AND {eligibility.IS_DUE}", backlog_condition="NOT is_blocked_by_backlog"
)

# Resetting `not_before` moves the unblocked run to the end of the queue, so that a backlog cannot starve others.
UNBLOCK_NEXT_RUNS = f"""
UPDATE executions_run SET is_blocked_by_backlog = false, not_before = statement_timestamp()
WHERE id = ANY (ARRAY (
    SELECT head.id FROM unnest(%(pipeline_ids)s::bigint[]) requested(id)
    CROSS JOIN LATERAL ({_BLOCKED_RUNS} LIMIT 1) head
    WHERE NOT EXISTS ({_UNBLOCKED_RUNS_BEFORE_HEAD})))
RETURNING id, queue
"""

# One index probe per pipeline, however long its backlog.
LIST_BACKLOGGED_PIPELINES = """
WITH RECURSIVE backlog(id) AS (
    SELECT 0::bigint
    UNION ALL
    SELECT (
        SELECT pipeline_id FROM executions_run
        WHERE status = 'queued' AND is_blocked_by_backlog AND pipeline_id > backlog.id
        ORDER BY pipeline_id, priority DESC LIMIT 1)
    FROM backlog WHERE id IS NOT NULL)
SELECT id FROM backlog WHERE id > 0
"""

LIST_EXPIRED_RUNS = """
SELECT id, is_waiting_for_upstream FROM executions_run WHERE status = 'queued' AND expires_at <= statement_timestamp()
ORDER BY expires_at LIMIT 2000
"""

# `status || ''` matches no partial index, which keeps the planner on the primary key.
SKIP_RUNS = """
UPDATE executions_run
SET status = 'skipped', cause = %(cause)s, reason = %(reason)s::jsonb, finished_at = clock_timestamp()
WHERE id = ANY (%(ids)s::bigint[]) AND status || '' = 'queued' AND started_at IS NULL
RETURNING id, pipeline_id, schedule_id, cause
"""

EXTEND_SKIP_RANGES = """
UPDATE executions_run run
SET slot_count = skip_range.slot_count, skipped_until = skip_range.last_slot, reason = skip_range.reason::jsonb,
    finished_at = statement_timestamp()
FROM unnest(%(ids)s::bigint[], %(slot_counts)s::bigint[], %(last_slots)s::timestamptz[], %(reasons)s::text[])
    skip_range(id, slot_count, last_slot, reason)
WHERE run.id = skip_range.id RETURNING run.id
"""

LINK_CAUSES = """
INSERT INTO executions_run_causes (from_run_id, to_run_id)
SELECT * FROM unnest(%(run_ids)s::bigint[], %(cause_ids)s::bigint[]) ON CONFLICT DO NOTHING RETURNING id
"""

LIST_QUEUE_DEPTHS = f"""
SELECT queue, count(*) AS depth, min(not_before) AS oldest FROM executions_run
WHERE status = 'queued' AND {eligibility.IS_DUE} GROUP BY queue
"""

RENEW_LEASE = """
UPDATE executions_node SET heartbeat_at = clock_timestamp(), processes = %(processes)s, memory = %(memory)s,
    state = CASE WHEN %(stopping)s THEN 'stopping' ELSE state END
WHERE id = %(node)s RETURNING state, queues, concurrency
"""

LIST_QUEUE_CAPACITIES = f"""
SELECT queue, sum(concurrency)::int AS processes FROM executions_node worker, unnest(queues) queue
WHERE {eligibility.build_active_worker_condition("%(lease)s")} GROUP BY queue
"""
