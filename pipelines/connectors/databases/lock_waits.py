"""Logs that a write waits for a lock, which the blocked session cannot do itself."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from pipelines.durations import format_duration
from pipelines.errors import StepError

FIRST_POLL_SECONDS = 2.0
MAX_POLL_SECONDS = 30.0


class LockWaitMonitor:
    """Polls from a thread, on a short connection of its own. A write that ends before the first poll opens none."""

    def __init__(self, timeout: timedelta, describe_lock: Callable[[], str | None]) -> None:
        """`describe_lock` returns the lock that the session waits for, or None."""
        self._timeout, self._describe_lock = timeout, describe_lock
        self._log: logging.Logger | None = None
        self._is_waiting = False
        self._stopped = threading.Event()

    def start(self, log: logging.Logger) -> None:
        if self._log is None:
            self._log = log
            threading.Thread(target=self._poll, name="lock-wait-monitor", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def log_wait(self, lock_description: str) -> None:
        if self._log and not self._is_waiting and not self._stopped.is_set():
            self._is_waiting = True
            self._log.warning(
                "Waiting up to %s (`lock_timeout`) for %s.", format_duration(self._timeout), lock_description
            )

    def end_wait(self) -> None:
        self._is_waiting = False

    def _poll(self) -> None:
        interval = FIRST_POLL_SECONDS
        while not self._stopped.wait(interval):
            interval = min(interval * 2, MAX_POLL_SECONDS)
            with suppress(StepError):  # the server may refuse another connection
                if lock_description := self._describe_lock():
                    self.log_wait(lock_description)
                else:
                    self.end_wait()


def describe_lock_timeout(timeout: timedelta) -> str:
    return (
        "Another transaction held a lock for longer than the connection's `lock_timeout` of "
        f"{format_duration(timeout)}. End that transaction, or raise `lock_timeout`."
    )
