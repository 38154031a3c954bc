"""Threads in each pool process that, while a run lasts, renew its Redis lock and write its records.

Each server has a thread of its own, so that one that has gone silent does not hold up the other's work.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable

from billiard.pool import EX_RECYCLE
from celery import signals
from django.conf import settings

from executions import locks
from executions.database import TRANSIENT_DATABASE_ERRORS, close_connection
from executions.worker.process import kill_group
from executions.worker.recorder import Journal, Lost

RETIRE_SECONDS = 120

logger = logging.getLogger(__name__)


class Companion:
    def __init__(self) -> None:
        self.journal: Journal | None = None
        self._renewing = threading.Lock()
        self._idle = threading.Lock()  # held while a task runs
        self._idle_since = 0.0

    def start(self) -> None:
        self._idle_since = time.monotonic()
        signals.task_prerun.connect(self._task_begins)
        signals.task_postrun.connect(self._task_ends)
        for duty in (self._renew, self._record):
            threading.Thread(target=self._watch, args=[duty], daemon=True).start()

    def let_go(self, journal: Journal) -> None:
        """Once this returns, neither thread touches the run again."""
        with self._renewing:
            self.journal = None
        with journal.lock:
            pass

    def _watch(self, duty: Callable[[Journal], None]) -> None:
        seen = None
        while True:
            time.sleep(min(0.5, settings.PIPEBEAT_LEASE_SECONDS / 5))
            # A run that a thread sees only once is too short to need it.
            previous, seen = seen, self.journal
            if seen and seen is previous:
                duty(seen)
            self._retire_if_idle()

    def _renew(self, journal: Journal) -> None:
        with self._renewing:
            # A worker that is cut off from PostgreSQL keeps the next run out only while its step is at work.
            if journal is self.journal and not journal.waiting:
                locks.exchange_locks(acquire=journal.claim)

    def _record(self, journal: Journal) -> None:
        with journal.lock:
            try:
                if journal is self.journal:
                    journal.write()
            except Lost:
                logger.warning("Run %s was given to another worker, so this process stops.", journal.claim.id)
                self.let_go(journal)
                locks.exchange_locks(release=journal.claim)
                kill_group(os.getpid())
            except TRANSIENT_DATABASE_ERRORS:
                close_connection()
            except Exception:
                logger.exception("The progress of run %s could not be recorded.", journal.claim.id)

    def _task_begins(self, **_: object) -> None:
        self._idle.acquire()

    def _task_ends(self, **_: object) -> None:
        self._idle_since = time.monotonic()
        self._idle.release()

    def _retire_if_idle(self) -> None:
        """A library cannot be unloaded, so a process that did table work gives its memory back by being replaced."""
        if "duckdb" in sys.modules and self._idle.acquire(blocking=False):
            if time.monotonic() - self._idle_since > RETIRE_SECONDS:
                os._exit(EX_RECYCLE)
            self._idle.release()


companion = Companion()
