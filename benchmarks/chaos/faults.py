"""Starts two Beats and three workers, and injects faults into them."""

import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
from redis import Redis, RedisError

from benchmarks.chaos.proxy import Proxy
from tests.support.polling import wait_until

BUSY_PIDS_SQL = "SELECT pid FROM executions_attempt WHERE status = 'running'"
FAULT_WEIGHTS = {
    "kill_pool_process": 6,
    "kill_worker": 3,
    "kill_beat": 3,
    "freeze_worker": 2,
    "freeze_beat": 2,
    "flush_redis": 3,
    "kill_redis": 2,
    "kill_postgres": 1,
    "disconnect_worker": 2,
}


class FaultInjector:
    weights = FAULT_WEIGHTS  # by method name

    def __init__(self, installation, lease, rng):
        self.installation, self.lease, self.rng = installation, lease, rng
        self.connected = threading.Event()
        self.connected.set()
        self.proxies = [Proxy(server.port, self.connected) for server in (installation.postgres, installation.redis)]
        self.beats = [installation.start_beat() for _ in range(2)]
        self.workers = [self._start_worker(index) for index in range(3)]
        self.pending_recoveries = []  # (due timestamp, callback)
        self.freezes = []  # (process ids, timestamp)
        self.fault_counts = Counter()

    def inject_fault(self):
        """Inject one random fault. If its method returns False for lack of a target, draw another."""
        self.run_recoveries(time.time())
        names, weights = zip(*self.weights.items(), strict=True)
        while getattr(self, fault_name := self.rng.choices(names, weights)[0])() is False:
            pass
        self.fault_counts[fault_name] += 1

    def run_recoveries(self, now=float("inf")):
        due = [recovery for timestamp, recovery in self.pending_recoveries if timestamp <= now]
        self.pending_recoveries = [
            (timestamp, recovery) for timestamp, recovery in self.pending_recoveries if timestamp > now
        ]
        for recovery in due:
            recovery()

    def list_exited_processes(self):
        """List the processes that exited without an injected fault."""
        return [process for process in self.beats + self.workers if not process.is_running]

    def wait_for_nodes(self):
        node_count = len(self.beats + self.workers)
        wait_until(lambda: self.installation.query_value("SELECT count(*) FROM executions_node") == node_count, 120)

    def close(self):
        for proxy in self.proxies:
            proxy.close()

    def kill_pool_process(self):
        """Prefer a process with a running attempt."""
        busy = {row["pid"] for row in self.installation.execute_sql(BUSY_PIDS_SQL)}
        with suppress(psutil.Error):
            if children := [child for worker in self.workers for child in psutil.Process(worker.pid).children()]:
                return self.rng.choice([child for child in children if child.pid in busy] or children).kill()
        return False

    def kill_worker(self):
        return self._restart_process(self.workers, self._choose_worker_index(), self._start_worker)

    def kill_beat(self):
        index = self.rng.randrange(len(self.beats))
        return self._restart_process(self.beats, index, lambda _: self.installation.start_beat())

    def freeze_worker(self):
        self._freeze_process(self.workers[self._choose_worker_index()])

    def freeze_beat(self):
        self._freeze_process(self.rng.choice(self.beats))

    def flush_redis(self):
        with suppress(RedisError), Redis.from_url(self.installation.redis_url) as client:
            client.flushall()

    def kill_redis(self):
        self.installation.restart_server(self.installation.redis)

    def kill_postgres(self):
        self.installation.restart_server(self.installation.postgres)

    def disconnect_worker(self):
        self.connected.clear()
        self._schedule_recovery(self.connected.set)

    def _start_worker(self, index):
        """Worker 0 connects to PostgreSQL and Redis only through the proxies."""
        urls = self.installation.database_url, self.installation.redis_url
        proxied_urls = [proxy.rewrite_url(url) for proxy, url in zip(self.proxies, urls, strict=True)]
        env = dict(zip(("PIPEBEAT_DATABASE_URL", "PIPEBEAT_REDIS_URL"), proxied_urls, strict=True))
        return self.installation.start_worker(concurrency=2, env=None if index else env)

    def _choose_worker_index(self):
        return self.rng.randrange(len(self.workers))

    def _restart_process(self, processes, index, start):
        if not processes[index].is_running:
            return False  # `list_exited_processes` reports it
        processes[index].send_signal(signal.SIGKILL)
        processes[index].wait()
        processes[index] = start(index)
        return True

    def _freeze_process(self, process):
        with suppress(psutil.Error):
            process_tree = [psutil.Process(process.pid), *process.list_descendants()]
            self._schedule_recovery(lambda: _send_signal(process_tree, signal.SIGCONT))
            _send_signal(process_tree, signal.SIGSTOP)
            self.freezes.append(({member.pid for member in process_tree}, time.time()))

    def _schedule_recovery(self, recovery):
        self.pending_recoveries.append((time.time() + self.lease * self.rng.uniform(0.5, 2), recovery))


def _send_signal(processes, signal_number):
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal_number)
