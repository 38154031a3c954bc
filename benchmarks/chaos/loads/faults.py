"""Adds faults at commits, in storage and by operators, and aims the process faults at running steps."""

import random
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from benchmarks.chaos.faults import FaultInjector
from benchmarks.chaos.loads.commits import Interception
from benchmarks.chaos.loads.definitions import FILES
from benchmarks.chaos.loads.operator import Operator
from benchmarks.chaos.loads.servers import DataServers
from tests.support.polling import wait_until
from tests.system.installation import Installation, Process

TARGET_TIMEOUT_SECONDS = 5
NAMED_FAULT_TIMEOUT_SECONDS = 120
CANCEL_DELAY_SECONDS = 1.5  # a worker checks for cancelled runs once a second
THAW_MARGIN_SECONDS = 1  # for a thawed process to finish the effect that it had begun
BLOCKED_RUN_COUNT = 50

RUNNING_ATTEMPTS_SQL = """
SELECT a.run_id, a.pid, p.name AS pipeline FROM executions_attempt a JOIN executions_run r ON r.id = a.run_id
JOIN pipelines_pipeline p ON p.id = r.pipeline_id WHERE a.status = 'running' ORDER BY a.id
"""
STOPPED_RUNS_SQL = "SELECT id FROM executions_run WHERE status IN ('failed', 'cancelled') ORDER BY finished_at DESC"
UPCOMING_RUNS_SQL = f"""
SELECT id FROM executions_run WHERE finished_at IS NULL
UNION SELECT generate_series(max(id) + 1, max(id) + {BLOCKED_RUN_COUNT}) FROM executions_run
"""
LOAD_FAULT_WEIGHTS = {
    "kill_pool_process": 6,
    "kill_worker": 2,
    "kill_beat": 1,
    "freeze_worker": 2,
    "freeze_beat": 1,
    "flush_redis": 2,
    "kill_redis": 1,
    "kill_postgres": 1,
    "disconnect_worker": 2,
    "cancel_run": 5,
    "kill_at_commit": 10,
    "cancel_at_commit": 10,
    "freeze_at_commit": 2,
    "delay_commit": 2,
    "drop_commit": 4,
    "drop_commit_response": 6,
    "lock_sqlite": 2,
    "block_checkpoints": 3,
    "rename_step": 3,
    "toggle_sort_step": 2,
    "change_query": 2,
    "resume_run": 12,
}


class LoadFaultInjector(FaultInjector):
    weights = LOAD_FAULT_WEIGHTS

    def __init__(
        self, installation: Installation, lease: float, rng: random.Random, servers: DataServers, operator: Operator
    ) -> None:
        super().__init__(installation, lease, rng)
        self._servers, self._operator = servers, operator
        self._pipelines = list(operator.pipelines.values())
        self._frozen_count = 0  # of workers
        self._thawed_at = 0.0

    def is_worker_frozen(self) -> bool:
        """Whether a frozen or just thawed worker may still finish an effect that it had begun."""
        return self._frozen_count > 0 or time.time() < self._thawed_at + THAW_MARGIN_SECONDS

    def inject_named_fault(self, fault_name: str) -> None:
        """Repeat the attempt until the fault has a target."""
        self.run_recoveries(time.time())
        wait_until(lambda: getattr(self, fault_name)() is not False, NAMED_FAULT_TIMEOUT_SECONDS)
        self.fault_counts[fault_name] += 1

    def resolve_unknown_outcomes(self) -> None:
        """Act as an operator who responds late, and only while no frozen worker can still have an effect."""
        for effect in self._operator.list_pending_effects():
            if not self.is_worker_frozen() and self.rng.random() < 0.4:
                self._operator.resolve_effect(**effect, may_repeat=self.rng.random() < 0.2)

    def kill_pool_process(self) -> bool | None:
        self._wait_for_attempt()
        return super().kill_pool_process()

    def cancel_run(self) -> bool:
        attempt = self._wait_for_attempt()
        return bool(attempt) and self._operator.cancel_run(attempt["run_id"])

    def kill_at_commit(self) -> bool:
        if attempt := self._hold_commit(self.rng.uniform(0.2, 1.5)):
            with suppress(psutil.Error):
                psutil.Process(attempt["pid"]).kill()
                return True
        return False

    def cancel_at_commit(self) -> bool:
        attempt = self._hold_commit(CANCEL_DELAY_SECONDS)
        return bool(attempt) and self._operator.cancel_run(attempt["run_id"])

    def freeze_at_commit(self) -> bool:
        if (index := self._find_worker_index(self._hold_commit(0.3))) is None:
            return False
        self._freeze_process(self.workers[index])
        return True

    def delay_commit(self) -> bool:
        return bool(self._intercept_commit(request_delay=self.lease * self.rng.uniform(0.5, 2)))

    def drop_commit(self) -> bool:
        return bool(self._intercept_commit(drops_request=True))

    def drop_commit_response(self) -> bool:
        return bool(self._intercept_commit(drops_response=True))

    def lock_sqlite(self) -> bool:
        """Hold a shared lock, for which each commit waits."""
        connection = sqlite3.connect(self._servers.databases["sqlite"].options["path"], 1, check_same_thread=False)
        try:
            connection.execute("BEGIN").execute("SELECT count(*) FROM sqlite_schema").fetchall()
        except sqlite3.OperationalError:  # a writer has the exclusive lock
            connection.close()
            return False
        threading.Timer(self.rng.uniform(0.5, 2), connection.close).start()
        return True

    def block_checkpoints(self) -> None:
        """Simulate a full or read-only `saved/`, also for root: a file has the name of each run's new directory."""
        paths = []
        for run in self.installation.execute_sql(UPCOMING_RUNS_SQL):
            with suppress(FileExistsError):
                (path := self.installation.home / "saved" / str(run["id"])).touch(exist_ok=False)
                paths.append(path)
        self._schedule_recovery(lambda: [path.unlink(missing_ok=True) for path in paths])

    def rename_step(self) -> None:
        pipeline, field = self.rng.choice(self._pipelines), self.rng.choice(["source_name", "destination_prefix"])
        setattr(pipeline, field, f"step_{self.rng.getrandbits(32):x}")
        self._operator.apply_pipeline(pipeline)

    def toggle_sort_step(self) -> None:
        pipeline = self.rng.choice(self._pipelines)
        pipeline.has_sort_step = not pipeline.has_sort_step
        self._operator.apply_pipeline(pipeline)

    def change_query(self) -> None:
        pipeline = self.rng.choice([item for item in self._pipelines if item.source_server != FILES])
        pipeline.has_query_condition = not pipeline.has_query_condition
        self._operator.apply_pipeline(pipeline, watermarks="keep")

    def resume_run(self) -> bool:
        """Resume a recent or an old run, except one whose outcome needs an answer."""
        run_ids = [run["id"] for run in self.installation.execute_sql(STOPPED_RUNS_SQL)]
        excluded_ids = {effect["run_id"] for effect in self._operator.list_pending_effects() if effect["needs_answer"]}
        run_ids = [run_id for run_id in run_ids if run_id not in excluded_ids][: self.rng.choice([1, 5, None])]
        return bool(run_ids) and self._operator.resume_run(self.rng.choice(run_ids))

    def _hold_commit(self, delay: float) -> dict[str, Any] | None:
        """Hold a commit or its response for `delay` seconds, and return the attempt that waits for it."""
        variants = [
            {"request_delay": delay},
            {"request_delay": delay, "drops_request": True},
            {"response_delay": delay},
        ]
        pipeline = self._intercept_commit(**self.rng.choice(variants))
        attempts = self.installation.execute_sql(RUNNING_ATTEMPTS_SQL)
        return next((attempt for attempt in attempts if attempt["pipeline"] == pipeline), None)

    def _intercept_commit(self, **options: Any) -> str:
        """Return the name of the pipeline whose commit is intercepted, or an empty string after a timeout."""
        destinations = {destination for pipeline in self._pipelines for destination in pipeline.destinations}
        if self.rng.random() < 0.4:  # these have the most recovery paths
            targets = {destination for destination in destinations if not destination.has_load_table}
        else:
            targets = set(self.rng.sample(sorted(destinations, key=str), 4))
        interception = Interception(targets, **options)
        self._servers.gate.arm_interception(interception)
        self._wait_for_target(interception.started.is_set)
        self._servers.gate.arm_interception(None)
        return interception.pipeline

    def _wait_for_attempt(self) -> dict[str, Any] | None:
        attempts = self._wait_for_target(lambda: self.installation.execute_sql(RUNNING_ATTEMPTS_SQL))
        return self.rng.choice(attempts) if attempts else None

    def _wait_for_target(self, find_target: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + TARGET_TIMEOUT_SECONDS
        while not (target := find_target()) and time.monotonic() < deadline:
            self.run_recoveries(time.time())
            time.sleep(0.02)
        return target

    def _choose_worker_index(self) -> int:
        index = self._find_worker_index(self._wait_for_attempt())
        return super()._choose_worker_index() if index is None else index

    def _find_worker_index(self, attempt: dict[str, Any] | None) -> int | None:
        with suppress(psutil.Error, ValueError):
            return attempt and [worker.pid for worker in self.workers].index(psutil.Process(attempt["pid"]).ppid())
        return None

    def _freeze_process(self, process: Process) -> None:
        super()._freeze_process(process)
        if process in self.workers:
            self._frozen_count += 1
            due_at = max((timestamp for timestamp, _ in self.pending_recoveries[-1:]), default=0)
            self.pending_recoveries.append((due_at, self._record_thaw))

    def _record_thaw(self) -> None:
        self._frozen_count -= 1
        self._thawed_at = time.time()
