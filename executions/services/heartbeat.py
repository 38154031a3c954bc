"""A Beat's or a worker's heartbeat. Whoever is alive also reaps the dead."""

import os
import socket
import time
from contextlib import suppress
from importlib.metadata import version

from django.conf import settings

from executions import sql
from executions.database import TRANSIENT_DATABASE_ERRORS, execute_query
from executions.models import Node
from executions.services import recovery


class Heartbeat:
    def __init__(self, kind: str, name: str | None = None, **wanted: object) -> None:
        host, pid = socket.gethostname(), os.getpid()
        name = name or f"{kind}-{pid}@{host}"
        self.node = Node(kind=kind, name=name, host=host, pid=pid, version=version("pipebeat"), **wanted)
        self.lease: float = settings.PIPEBEAT_LEASE_SECONDS
        self.interval = min(1.0, self.lease / 5)
        self._last = self._steady_since = -float("inf")

    def beat(self, *, processes: int = 0, memory: int = 0, stopping: bool = False) -> None:
        """Renew the lease, and take up what an Administrator asked of this node."""
        values = {"node": self.node.pk, "processes": processes, "memory": memory, "stopping": stopping}
        if not (rows := execute_query(sql.RENEW_LEASE, values)):
            self.node.save(force_insert=True)
            rows = execute_query(sql.RENEW_LEASE, values)
        self.node.state, self.node.queues, self.node.concurrency = rows[0]
        # After a gap every lease may look expired through no fault of its holder, so all get a full one again.
        now = time.monotonic()
        if now - self._last > self.lease * 0.6:
            self._steady_since = now
        self._last = now
        if now - self._steady_since > self.lease:
            recovery.recover_expired_attempts()

    def interrupted(self) -> None:
        self._last = -float("inf")

    def leave(self) -> None:
        with suppress(*TRANSIENT_DATABASE_ERRORS):
            Node.objects.filter(pk=self.node.pk).delete()
