"""Why a queued run has not started, as of now."""

from collections.abc import Iterable, Sequence

from executions import eligibility
from executions.database import execute_query
from executions.models import Run, Status
from executions.models.nodes import get_lease_duration
from executions.reasons import Reason, ReasonCode
from executions.selectors.redaction import redact_reasons
from pipelines.access import Actor

# The claim's conditions, each with the code that reports its failure. The first that fails is reported.
_CONDITIONS = {
    ReasonCode.HELD_AFTER_RESTORE: eligibility.IS_NOT_HELD,
    ReasonCode.PIPELINE_RUNNING: eligibility.IS_PIPELINE_IDLE,
    ReasonCode.MAINTENANCE: eligibility.IS_ALLOWED_BY_MAINTENANCE,
    ReasonCode.QUEUE_NOT_SERVED: f"""run.queue IN (
        SELECT unnest(worker.queues) FROM executions_node worker
        WHERE {eligibility.build_active_worker_condition("%(lease)s")})""",
    ReasonCode.POOL_MISSING: "run.pool = '' OR run.pool IN (SELECT name FROM pipelines_pool)",
    ReasonCode.POOL_FULL: f"run.pool IN ({eligibility.AVAILABLE_POOLS})",
    ReasonCode.BACKLOG: eligibility.IS_FIRST_IN_BACKLOG,
}
_CASES = " ".join(f"WHEN NOT ({condition}) THEN '{code}'" for code, condition in _CONDITIONS.items())

# `OFFSET 0` keeps the planner on the primary key. A held run reports its missing upstreams first.
_FAILED_CONDITIONS = f"""
SELECT run.id, CASE {_CASES} END AS code, {eligibility.RUNNING_RUN_ID} AS run_id, run.queue, run.pool
FROM (SELECT * FROM executions_run WHERE id = ANY (%(ids)s::bigint[]) OFFSET 0) run
WHERE run.status = 'queued' AND ((run.is_held AND NOT run.is_waiting_for_upstream) OR {eligibility.IS_DUE})
"""

_ARGUMENT_NAMES = {
    ReasonCode.PIPELINE_RUNNING: ["run_id"],
    ReasonCode.QUEUE_NOT_SERVED: ["queue"],
    ReasonCode.POOL_MISSING: ["pool"],
    ReasonCode.POOL_FULL: ["pool"],
}


def refresh_wait_reasons(runs: Iterable[Run]) -> None:
    """Replace each queued run's stored `reason` by the current one, in memory, with at most one query."""
    if not (queued_runs := {run.pk: run for run in runs if run.status == Status.QUEUED}):
        return
    for row in execute_query(_FAILED_CONDITIONS, {"ids": list(queued_runs), "lease": get_lease_duration()}):
        if row.code:
            code = ReasonCode(row.code)
            arguments = {name: getattr(row, name) for name in _ARGUMENT_NAMES.get(code, ())}
            queued_runs[row.id].reason = Reason(code, arguments)


def prepare_reasons(actor: Actor, runs: Sequence[Run]) -> None:
    """Prepare the runs' reasons for display to `actor`, in memory: current, and redacted."""
    refresh_wait_reasons(runs)
    redact_reasons(actor, runs)
