"""Two non-idempotent steps. They append the events that `InvariantChecker` reads."""

import os
import random
import time


def _record_step(run, step):
    for event, pause in (("began", random.uniform(0.002, 0.06)), ("ended", 0)):
        with (run.files / "events").open("a") as file:
            slot = run.scheduled_for.timestamp()
            file.write(f"{run.pipeline} {slot:.0f} {run.run_id} {step} {event} {time.time()} {os.getpid()}\n")
        time.sleep(pause)


def run_first_step(run):
    _record_step(run, 1)


def run_second_step(run):
    _record_step(run, 2)
