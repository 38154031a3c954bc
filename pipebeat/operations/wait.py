"""Polling with a timeout."""

import time
from collections.abc import Callable

POLL_SECONDS = 0.01


def wait_for_condition(condition: Callable[[], object], timeout: float) -> bool:
    """Poll until `condition()` is true. Return False if `timeout` seconds elapse first."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
