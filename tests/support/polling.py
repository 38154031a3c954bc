import time


def wait_until(condition, timeout=20):
    """Return the first truthy value of `condition()`, or fail the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    interval = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {condition!r}, which last returned {value!r}")
        time.sleep(interval)
        interval = min(interval * 1.5, 0.1)
    return value
