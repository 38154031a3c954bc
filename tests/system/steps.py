"""Functions for `python` steps. Each leaves its own evidence in the project's folder."""

import ctypes
import os
import subprocess
import time


def note(run, event):
    with (run.files / "events").open("a") as file:
        file.write(f"{run.pipeline} {run.run_id} {event} {time.time()} {os.getpid()}\n")


def read_events(folder):
    path = folder / "events"
    rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(pipeline, int(run), event, float(at), int(pid)) for pipeline, run, event, at, pid in rows]


def record_call(run):
    note(run, "ran")


def slow(run):
    note(run, "began")
    time.sleep(0.4)
    note(run, "ended")


def wait_until_released(run):
    """Goes on until the test makes a file called `release`."""
    note(run, "began")
    while not (run.files / "release").exists():
        time.sleep(0.02)
    note(run, "ended")


def raise_error(run):
    raise ValueError("The totals do not add up")


def fail_until_released(run):
    note(run, "tried")
    if not (run.files / "release").exists():
        raise ConnectionError("The other side is not there")


def chatter(run):
    for _ in range(3000):
        print("x" * 1000)


def with_subprocess(run):
    """The first time, it waits for a subprocess that never ends."""
    if (run.files / "subprocess").exists():
        return record_call(run)
    child = subprocess.Popen(["sleep", "600"])
    (run.files / "subprocess").write_text(str(child.pid))
    note(run, "began")
    return child.wait()


def hold_the_gil(run):
    note(run, "began")
    ctypes.PyDLL(None).sleep(600)


def hoard_memory(run):
    hoard = b"x" * 400 * 2**20
    wait_until_released(run)
    return len(hoard)
