"""The conditions under which a worker may claim a queued run, as SQL.

The claim, the explanation of why a run waits and the queue depths are all built from these. They use the table
aliases `run` and `worker`.
"""

# These two are unqualified, so that they also apply to a subquery without an alias.
IS_NOT_HELD = "NOT is_held"
# A run that is not due does not block later runs of its pipeline.
IS_DUE = f"NOT is_waiting_for_upstream AND {IS_NOT_HELD} AND not_before <= statement_timestamp()"

IS_NOT_EXPIRED = "(run.expires_at IS NULL OR run.expires_at > statement_timestamp())"

IS_FIRST_IN_BACKLOG = "NOT run.is_blocked_by_backlog"

# `OFFSET 0` keeps this an index probe per candidate, instead of a join.
_RUNNING_IN_PIPELINE = "FROM executions_run WHERE status = 'running' AND pipeline_id = run.pipeline_id OFFSET 0"
RUNNING_RUN_ID = f"(SELECT id {_RUNNING_IN_PIPELINE})"
IS_PIPELINE_IDLE = f"NOT EXISTS (SELECT {_RUNNING_IN_PIPELINE})"

IS_ALLOWED_BY_MAINTENANCE = (
    "(run.source IN ('MANUAL', 'API') OR NOT EXISTS (SELECT FROM pipelines_installation WHERE maintenance))"
)

# The empty name represents runs without a pool.
AVAILABLE_POOLS = """
    SELECT '' AS pool
    UNION ALL
    SELECT name FROM pipelines_pool
    WHERE size > (SELECT count(*) FROM executions_run WHERE pool = name AND pool_slot IS NOT NULL)"""


def build_active_worker_condition(max_heartbeat_age: str) -> str:
    """`max_heartbeat_age` is an SQL expression of type interval."""
    return f"worker.state = 'active' AND worker.heartbeat_at > statement_timestamp() - {max_heartbeat_age}"
