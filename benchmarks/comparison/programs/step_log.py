"""The three trivial steps that every contender runs. All timing comes from what they write."""

import os
import time
from pathlib import Path

PATH = Path(os.environ["BENCH_MARKS"])
_file = os.open(PATH, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def mark(name, step):
    os.write(_file, f"{name} {step} {time.time()}\n".encode())


def first(run):
    mark(run.pipeline, 1)


def second(run):
    mark(run.pipeline, 2)


def third(run):
    mark(run.pipeline, 3)


def time_edits(count, make_due):
    """`make_due(name)` adds a schedule that is due at once. Each edit waits for the one before it to have run."""
    for number in range(count):
        name = f"edit{number}"
        # Just before a whole second, which is the soonest that a cron expression can be due.
        time.sleep((0.98 - time.time()) % 1)
        mark(name, 0)
        make_due(name)
        while f"{name} 3 " not in PATH.read_text():
            time.sleep(0.2)
