"""Each trial takes a contender's class and returns its figures by name."""

import math
import statistics
import time
from contextlib import contextmanager

WARM_UP_SECONDS = 3
BURST_LIMIT_SECONDS = 60


def percentile(values, share):
    return sorted(values)[min(math.ceil(len(values) * share), len(values)) - 1]


@contextmanager
def running(contender_type, offsets, idle=0, **options):
    """A contender whose jobs are due at `offsets` from the instant that this gives, after a few to warm it up."""
    warm_up = {f"warm{number}": -WARM_UP_SECONDS for number in range(4)}
    idlers = {f"idle{number:06}": 6 * 3600 + number % 3600 for number in range(idle)}
    jobs = idlers | offsets | warm_up
    for patience in (1, 2, 4):
        with contender_type() as contender:
            at = math.ceil(time.time() + contender.setup_seconds(len(jobs)) * patience) + WARM_UP_SECONDS
            contender.start([(name, at + offset) for name, offset in jobs.items()], **options)
            time.sleep(max(at - 0.5 - time.time(), 0))
            if time.time() < at and warm_up.keys() <= contender.marks()[3].keys():
                yield contender, at
                return
    raise RuntimeError(f"{contender_type.name} was not ready in time.")


def burst(contender_type, count):
    """A contender that has not finished within the limit is judged by the runs that it did finish."""
    names = {f"job{number}" for number in range(count)}
    with running(contender_type, dict.fromkeys(sorted(names), 0)) as (contender, at):
        time.sleep(1.5)
        marks = contender.wait_for(names, at + BURST_LIMIT_SECONDS)
    ends = [marks[3][name] for name in names if name in marks[3]]
    lateness = [marks[1].get(name, at + BURST_LIMIT_SECONDS) - at for name in names]
    return {
        f"{count:,} at once: runs/s": len(ends) / (max(ends) - at),
        f"{count:,} at once: lateness p99, s": percentile(lateness, 0.99),
    }


def one_a_second(first=0):
    return {f"job{number}": first + number for number in range(11)}


def median_lateness(contender, at, offsets):
    """In milliseconds."""
    time.sleep(max(at + max(offsets.values()) + 0.5 - time.time(), 0))
    starts = contender.wait_for(offsets.keys(), time.time() + 60)[1]
    return statistics.median(starts[name] - at - offset for name, offset in offsets.items()) * 1000


def lateness(contender_type, idle):
    with running(contender_type, offsets := one_a_second(), idle) as (contender, at):
        return {f"One due among {idle:,} idle: lateness, ms": median_lateness(contender, at, offsets)}


def edits(contender_type, idle):
    with running(contender_type, {}, idle, watch_edits=True) as (contender, _):
        contender.edit(5)
        marks = contender.marks()
    delays = [marks[1][name] - began for name, began in marks[0].items()]
    return {f"From an edit among {idle:,} to its run, ms": statistics.median(delays) * 1000}
