import math
import random
import time
from datetime import UTC, datetime

from benchmarks.chaos.checker import InvariantChecker, read_events
from benchmarks.chaos.faults import FaultInjector
from tests.support.polling import wait_until
from tests.system.installation import Installation

LEASE_SECONDS = 2
PERIOD_SECONDS = 3
CHAIN_COUNT = 10
STEPS = [{"type": "python", "function": f"benchmarks.chaos.steps:run_{name}_step"} for name in ("first", "second")]

RUNS_SQL = """
SELECT e.id, p.name AS pipeline, extract(epoch FROM scheduled_for)::bigint AS slot, e.status, e.reason,
    v.definition LIKE '%retries%' AS retries,
    (SELECT count(*) FROM executions_attempt WHERE run_id = e.id AND status = 'lost') AS lost
FROM executions_run e JOIN pipelines_pipeline p ON p.id = e.pipeline_id
JOIN pipelines_pipelineversion v ON v.id = p.published_version_id
"""
ALL_FINISHED_SQL = """
SELECT NOT EXISTS (SELECT FROM schedules_schedule WHERE next_slot IS NOT NULL)
    AND NOT EXISTS (SELECT FROM executions_run WHERE finished_at IS NULL)
"""


def run_chaos(seed, pipelines, rounds, faults):
    """Run `pipelines` pipelines for `rounds` slots each, inject `faults` faults and return the checker.

    Every second pipeline sets `retries`, and the first `CHAIN_COUNT` each start a dependency chain of three.
    """
    with Installation(lease_seconds=LEASE_SECONDS, tcp=True, durable=True) as installation:
        injector = FaultInjector(installation, LEASE_SECONDS, random.Random(seed))
        injector.wait_for_nodes()
        start = math.ceil(time.time()) + 3
        slots = range(start, start + rounds * PERIOD_SECONDS, PERIOD_SECONDS)
        upstreams = _define_pipelines(installation, pipelines, slots)
        for index in range(faults):
            time.sleep(max(start + (slots[-1] - start) * index / faults - time.time(), 0))
            injector.inject_fault()
        injector.run_recoveries()
        wait_until(lambda: injector.list_exited_processes() or installation.query_value(ALL_FINISHED_SQL), 600)

        runs = {run["id"]: run for run in installation.execute_sql(RUNS_SQL)}
        checker = InvariantChecker(
            read_events(installation.get_project_directory("chaos") / "events"), runs, injector.freezes
        )
        checker.violations += [
            f"exited unexpectedly: {process.log[-2000:]}" for process in injector.list_exited_processes()
        ]
        checker.check_slots([(f"p{index}", slot) for index in range(pipelines) for slot in slots])
        checker.check_runs()
        checker.check_overlaps()
        links = installation.execute_sql("SELECT to_run_id, from_run_id FROM executions_run_causes")
        checker.check_dependents(upstreams, [link.values() for link in links])
        alerted = installation.query_value("SELECT coalesce(sum((counts->>'failed')::int), 0) FROM executions_alert")
        if alerted != checker.counts["runs failed as lost"]:
            checker.violations.append(
                f"lost: alerts count {alerted} of {checker.counts['runs failed as lost']} failures"
            )
        checker.counts.update(injector.fault_counts, slots=pipelines * rounds)
        injector.close()
    return checker


def _define_pipelines(installation, pipeline_count, slots):
    """Apply the pipelines, and return the names of those that have a dependent."""
    start, end = (datetime.fromtimestamp(slot, UTC).isoformat() for slot in (slots[0], slots[-1]))
    timed = {"every": f"{PERIOD_SECONDS} seconds", "start": start, "end": end, "catch_up": "all", "jitter": "3s"}
    schedules = {f"p{index}": timed for index in range(pipeline_count)}
    links = {
        f"p{index}{'d' * (depth + 1)}": f"p{index}{'d' * depth}" for index in range(CHAIN_COUNT) for depth in (0, 1)
    }
    schedules |= {name: {"after": [upstream]} for name, upstream in links.items()}
    pipelines = [
        {"name": name, "steps": STEPS, "retries": index % 2, "schedules": [schedule | {"notify_on_failure": True}]}
        for index, (name, schedule) in enumerate(schedules.items())
    ]
    installation.apply_definition({"project": "chaos", "pipelines": pipelines})
    return set(links.values())
