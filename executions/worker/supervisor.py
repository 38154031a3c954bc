"""A thread in the worker's main process. It talks only to PostgreSQL, so neither a busy step nor a dead Redis stops it.

It renews the worker's lease, stops runs that are cancelled, overdue or too large, and wakes idle processes.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil
from django.conf import settings

from executions import locks, sql
from executions.broker import notify_workers
from executions.database import TRANSIENT_DATABASE_ERRORS, close_connection, execute_query
from executions.reasons import Reason, ReasonCode
from executions.retry_policy import FinalAttemptStatus, get_step_title
from executions.services import claims, recovery
from executions.services.claims import Claim
from executions.services.heartbeat import Heartbeat
from executions.worker import process
from executions.worker.celery_adapter import Steering

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, pulse: Heartbeat, steering: Steering) -> None:
        self.pulse = pulse
        self.steering = steering
        self.memory_limit = settings.PIPEBEAT_RUN_MEMORY_MB * 2**20 or psutil.virtual_memory().total // 2
        self._stopping = self._done = False
        self._alarm = threading.Event()
        self._round = threading.RLock()
        self._thread = threading.Thread(target=self._loop, name="supervisor", daemon=True)
        self._frozen_since: dict[int, float] = {}
        self._seen: set[int] = set()

    def start(self, **_: object) -> None:
        # A pool process that was forked during a round would wait for ever on any lock that the round held, such as an
        # import's. And a round that kills a process is just when Celery forks the next.
        os.register_at_fork(
            before=self._round.acquire, after_in_parent=self._round.release, after_in_child=self._round.release
        )
        self._thread.start()

    def take_no_more(self, **_: object) -> None:
        self._stopping = True
        self._alarm.set()

    def finish(self) -> None:
        self._done = True
        self._alarm.set()
        if self._thread.is_alive():
            self._thread.join(5)

    def _loop(self) -> None:
        while not self._done:
            with self._round:
                self._try_tick()
            self._alarm.wait(self.pulse.interval)
            self._alarm.clear()
        self.pulse.leave()

    def _try_tick(self) -> None:
        try:
            self.tick()
        except Exception as error:
            logger.warning(
                "The worker cannot do its rounds: %s", error, exc_info=not isinstance(error, TRANSIENT_DATABASE_ERRORS)
            )
            self.pulse.interrupted()
            close_connection()

    def tick(self) -> None:
        node, pids = self.pulse.node, self.steering.pids()
        memory = process.resident_bytes([psutil.Process(), *self.steering.processes()])
        self.pulse.beat(processes=len(pids), memory=memory, stopping=self._stopping)
        self._kill_frozen(pids)
        running = execute_query(sql.LIST_RUNNING_ATTEMPTS, {"node": node.pk})
        for attempt in running:
            self._check(attempt)
        self._seen = {attempt.fencing_token for attempt in running}
        if not self._stopping:
            self.steering.follow(node)
            if (idle := len(pids) - len(running)) > 0 and claims.has_claimable_run(node.pk):
                notify_workers(dict.fromkeys(node.queues, idle))

    def _check(self, attempt: Any) -> None:
        if attempt.cancelled_by:
            self._end(
                attempt, "cancelled", lambda _: Reason(ReasonCode.CANCELLED, {"cancelled_by": attempt.cancelled_by})
            )
        elif process.state_of(attempt.pid) == psutil.STATUS_ZOMBIE:
            reason = Reason(ReasonCode.WORKER_PROCESS_DIED, {"worker": self.pulse.node.name})
            self._end(attempt, "lost", lambda _: reason)
        elif attempt.is_overdue:
            self._end(attempt, "failed", self._timed_out)
        elif (
            attempt.fencing_token in self._seen
            and process.resident_bytes(process.family(attempt.pid)) > self.memory_limit
        ):
            reason = Reason(ReasonCode.MEMORY_LIMIT_EXCEEDED, {"limit_mb": self.memory_limit // 2**20})
            self._end(attempt, "failed", lambda _: reason)

    def _end(self, attempt: Any, ending: FinalAttemptStatus, get_reason: Callable[[Claim], Reason | None]) -> None:
        def stop(claim: Claim) -> Reason | None:
            # The row is locked, so the process cannot have gone on to another run.
            if reason := get_reason(claim):
                process.kill_group(attempt.pid)
                locks.exchange_locks(release=claim)
            return reason

        recovery.abort_attempt(attempt.fencing_token, ending, stop)

    def _timed_out(self, claim: Claim) -> Reason | None:
        running = execute_query(sql.LIST_RUNNING_ATTEMPTS, {"node": self.pulse.node.pk})
        if not any(attempt.is_overdue for attempt in running if attempt.fencing_token == claim.fencing_token):
            return None  # the step ended just in time
        index = recovery.current_step(claim) or 0
        step, limit = claim.spec.steps[index], claim.spec.timeout
        if step.timeout and time.time() - claim.steps[-1]["started"] >= step.timeout.total_seconds() - 0.1:
            limit = step.timeout
        timeout_seconds = int(limit.total_seconds()) if limit else None
        arguments = {"timeout_seconds": timeout_seconds, "step_number": index + 1, "step_title": get_step_title(step)}
        return Reason(ReasonCode.TIMED_OUT, arguments)

    def _kill_frozen(self, pids: list[int]) -> None:
        """A stopped process has no lease of its own to lose, and would keep its run for ever."""
        now = time.monotonic()
        frozen = [pid for pid in pids if process.state_of(pid) == psutil.STATUS_STOPPED]
        self._frozen_since = {pid: self._frozen_since.get(pid, now) for pid in frozen}
        for pid, since in self._frozen_since.items():
            if now - since > self.pulse.lease:
                process.kill_group(pid)
