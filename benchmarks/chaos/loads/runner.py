import random
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from benchmarks.chaos.loads.checker import LoadChecker
from benchmarks.chaos.loads.definitions import FILES, PROJECT, LoadPipeline, build_pipelines
from benchmarks.chaos.loads.faults import LoadFaultInjector
from benchmarks.chaos.loads.operator import Operator
from benchmarks.chaos.loads.servers import COLUMN_NAMES, DataServers
from benchmarks.chaos.loads.writers import SourceWriters
from benchmarks.chaos.runner import LEASE_SECONDS
from tests.support.polling import wait_until
from tests.system.installation import Installation

MEAN_PAUSE_SECONDS = 0.35  # between faults, in addition to the wait for each fault's target

RUNS_SQL = """
SELECT r.id, p.name AS pipeline, r.status, r.reason->>'code' AS code
FROM executions_run r JOIN pipelines_pipeline p ON p.id = r.pipeline_id
"""
ATTEMPTS_SQL = "SELECT status, log, reason->>'code' AS code, reason::text FROM executions_attempt"


def run_load_chaos(seed: int, fault_count: int, first_faults: Sequence[str] = ()) -> LoadChecker:
    """Inject `first_faults` and then `fault_count` random faults, repair the pipelines, and return the checker."""
    rng, pipelines, checker = random.Random(seed), build_pipelines(), LoadChecker()
    with ExitStack() as stack:
        installation = stack.enter_context(Installation(lease_seconds=LEASE_SECONDS, tcp=True))
        servers = DataServers(stack, installation, pipelines)
        operator = Operator(installation, servers, pipelines)
        injector = LoadFaultInjector(installation, LEASE_SECONDS, rng, servers, operator)
        stack.callback(injector.close)
        operator.create_project()
        injector.wait_for_nodes()
        writers = SourceWriters(servers.databases, installation.get_project_directory(PROJECT) / "inbox", rng)
        stack.callback(writers.stop)
        for pipeline in pipelines:
            operator.apply_pipeline(pipeline)

        for fault_name in first_faults:
            injector.inject_named_fault(fault_name)
        for _ in range(fault_count):
            time.sleep(rng.uniform(0, 2 * MEAN_PAUSE_SECONDS))
            injector.inject_fault()
            injector.resolve_unknown_outcomes()
        injector.run_recoveries()
        writers.stop()
        wait_until(lambda: not injector.is_worker_frozen())
        checker.violations += [f"unrepaired: {failure}" for failure in operator.repair_pipelines()]

        checker.violations += [
            f"exited unexpectedly: {process.log[-2000:]}" for process in injector.list_exited_processes()
        ]
        runs = installation.execute_sql(RUNS_SQL)
        for pipeline in pipelines:
            pipeline_runs = [run for run in runs if run["pipeline"] == pipeline.name]
            _check_pipeline(checker, pipeline, pipeline_runs, servers, writers, operator)
        checker.count_outcomes(runs, installation.execute_sql(ATTEMPTS_SQL))
        checker.counts.update({f"faults: {name}": count for name, count in injector.fault_counts.items()})
        checker.counts.update(operator.counts)
    return checker


def _check_pipeline(
    checker: LoadChecker,
    pipeline: LoadPipeline,
    runs: list[dict[str, Any]],
    servers: DataServers,
    writers: SourceWriters,
    operator: Operator,
) -> None:
    if pipeline.source_server == FILES:
        columns, source_rows = COLUMN_NAMES[:-1], writers.file_rows
    else:
        columns = COLUMN_NAMES
        source_rows = servers.read_rows(pipeline.source_server, pipeline.source_table, columns)
    for destination in pipeline.destinations:
        label, table = (
            f"{pipeline.name} ({destination.kind}, {destination.server})",
            pipeline.get_table_name(destination),
        )
        if destination.kind == "email":
            checker.check_messages(label, source_rows, servers.read_messages(), operator.requested_repeats)
        elif destination.kind == "script":
            run_ids = [run_id for (run_id,) in servers.read_rows(destination.server, table, ("run_id",))]
            checker.check_script(label, run_ids, runs)
        else:
            checker.check_rows(label, source_rows, servers.read_rows(destination.server, table, columns))
