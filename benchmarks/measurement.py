"""Measures steps, and prints each result beside its baselines."""

import argparse
import multiprocessing
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from pipelines.steps.registry import parse_step
from tests.support.step_harness import StepHarness

SMALL_ROW_COUNT = 1000  # up to this row count, a result is the median of `REPEAT_COUNT` samples
REPEAT_COUNT = 5
WIDE_COLUMNS = 1000


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float = 0
    megabytes: float = 0  # peak RSS of the process


def measure_call(function, *arguments):
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def poll_memory():
        while not finished.wait(0.05):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=poll_memory).start()
    wall, cpu = time.perf_counter(), time.process_time()
    try:
        function(*arguments)
        return Measurement(time.perf_counter() - wall, time.process_time() - cpu, max(sizes) / 1e6)
    finally:
        finished.set()


@contextmanager
def start_subprocess():
    """Yield a function that calls another in a new process, so that its RSS includes only the measured work."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield lambda function, *arguments: pool.apply(function, arguments)


@contextmanager
def open_step_context(directory, **connections):
    """The project's files are in `directory / "files"`."""
    with (
        tempfile.TemporaryDirectory(dir=directory) as scratch,
        closing(StepHarness(directory, **connections).create_context(scratch=Path(scratch))) as ctx,
    ):
        yield ctx


def run_steps(ctx, *steps):
    """Run `steps` as a worker does, including the table sample for each step record."""
    for options in steps:
        parse_step(options).run(ctx)
        ctx.tables.get_summary()


def measure_steps(directory, connections, steps, table=None, expected_rows=None):
    """`table` is the SQL for the steps' input, which is created before the measurement starts."""
    with open_step_context(directory, **connections) as ctx:
        ctx.tables.replace(table or "SELECT 1")
        ctx.tables.get_summary()
        measurement = measure_call(run_steps, ctx, *steps)
        assert expected_rows in (None, ctx.tables.count_rows())
        return measurement


def report_comparison(label, rows, measure_pipebeat, is_wide=False, **baselines):
    """Print one line, and return its measurements. `measure_pipebeat` and `baselines` return a `Measurement`."""

    def measure_median(measure):
        samples = [measure() for _ in range(REPEAT_COUNT if rows <= SMALL_ROW_COUNT and not is_wide else 1)]
        return Measurement(*map(median, zip(*samples, strict=True)))

    pipebeat, *baseline_results = measurements = [
        measure_median(measure) for measure in (measure_pipebeat, *baselines.values())
    ]
    line = f"{label + ', wide' * is_wide:<26}{rows:>11,} rows"
    line += f"{pipebeat.seconds * 1000:>11,.1f} ms{pipebeat.megabytes:>7,.0f} MB"
    for name, baseline in zip(baselines, baseline_results, strict=True):
        line += f"   {name}{baseline.seconds * 1000:>11,.1f} ms{pipebeat.seconds / baseline.seconds:5.1f}x"
    print(line, flush=True)
    return measurements


def parse_arguments(description, jobs, rows, *parents):
    """Parse the arguments of `parents`, then the `jobs` to measure and their row counts."""

    def validate_job(name):
        if name not in jobs:
            raise argparse.ArgumentTypeError(f"there is no job {name}")
        return name

    parser = argparse.ArgumentParser(
        description=description, parents=parents, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "jobs", nargs="*", type=validate_job, default=list(jobs), help=f"by default all: {', '.join(jobs)}"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=rows)
    return parser.parse_args()


def run_for_each_shape(description, jobs, measure_job):
    """Call `measure_job(directory, job, rows, is_wide)` for each row count, and then for a small, wide table."""
    arguments = parse_arguments(description, jobs, [SMALL_ROW_COUNT, 5_000_000])
    with tempfile.TemporaryDirectory() as directory:
        for job_name in arguments.jobs:
            for rows, is_wide in [*((rows, False) for rows in arguments.rows), (SMALL_ROW_COUNT, True)]:
                measure_job(Path(directory), job_name, rows, is_wide)
