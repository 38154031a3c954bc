"""Scenarios for Pipebeat only: dependencies, which neither peer has, and worst-case workloads."""

import statistics
import time

import psutil

from benchmarks.comparison.scenarios import build_offsets, measure_median_lateness, start_scheduler
from benchmarks.comparison.schedulers import STEPS
from benchmarks.history import copy_seed_row
from tests.system.up import PRIVATE_SERVERS_ENV, READY_PATTERN

# Time to create a scenario's data before its first job is due.
SETUP_SECONDS = 12

BACKLOG_SCRIPT = """
from django.utils import timezone
from executions.services.run_creation import NewRun, create_runs
from pipelines.models import Pipeline

for prefix in ("blocker", "pooled"):
    ids = list(Pipeline.objects.filter(name__startswith=prefix).values_list("pk", flat=True))
    create_runs([NewRun(pk, "API", timezone.now()) for pk in ids * (50_000 // len(ids))])
"""


def define_dependent(name, upstream):
    return {"name": name, "steps": STEPS, "schedules": [{"after": [upstream]}]}


def compute_trigger_latency(step_times, pairs):
    """Return the median milliseconds from an upstream's last step to its dependent's first."""
    return statistics.median(step_times[1][name] - step_times[3][upstream] for name, upstream in pairs.items()) * 1000


def measure_dependents(scheduler_class):
    pairs = {f"next{index}": f"job{index}" for index in range(7)}
    chain = {f"link{index}": f"link{index - 1}" for index in range(1, 101)}
    fan = {f"fan{index}": "hub" for index in range(1000)}
    offsets = {name: index for index, name in enumerate([*pairs.values(), "link0"])} | {"hub": 10}
    links = pairs | chain | fan
    with start_scheduler(
        scheduler_class, offsets, extra_pipelines=[define_dependent(*link) for link in links.items()]
    ) as (scheduler, due_time):
        time.sleep(12)
        step_times = scheduler.wait_for_jobs(links.keys(), due_time + 60)
    return {
        "From a last step to its dependent's first, ms": compute_trigger_latency(step_times, pairs),
        "A chain 100 deep, s": step_times[3]["link100"] - step_times[3]["link0"],
        "1,000 dependents of one run, s": max(step_times[3][name] for name in fan) - step_times[3]["hub"],
    }


def measure_long_history(scheduler_class):
    offsets = build_offsets(2 * SETUP_SECONDS)
    pairs = {f"after-{name}": name for name in offsets}
    with start_scheduler(
        scheduler_class, offsets, extra_pipelines=[define_dependent(*link) for link in pairs.items()]
    ) as (scheduler, due_time):
        copy_seed_row(
            scheduler.installation,
            "executions_run",
            "generate_series(1, 30000) n, schedules_schedule r WHERE r.pipeline_id IN "
            "(SELECT id FROM pipelines_pipeline WHERE name ~ 'job')",
            pipeline_id="r.pipeline_id",
            schedule_id="r.id",
            source="CASE WHEN r.kind = 'after' THEN 'DEPENDENCY' ELSE 'SCHEDULE' END",
            scheduled_for="seed.scheduled_for - n * interval '1 minute'",
        )
        scheduler.installation.execute_sql("ANALYZE")
        late = measure_median_lateness(scheduler, due_time, offsets)
        step_times = scheduler.wait_for_jobs(pairs.keys(), time.time() + 60)
    return {
        "Lateness of a pipeline with 30,000 past runs, ms": late,
        "From its last step to such a dependent's first, ms": compute_trigger_latency(step_times, pairs),
    }


def measure_backlog(scheduler_class):
    """One long run blocks its pipeline, and fills a pool that 500 other pipelines need."""
    blocker = {"name": "blocker", "pool": "source", "steps": [{"type": "command", "argv": ["sleep", "600"]}]}
    pooled = [{"name": f"pooled{index}", "pool": "source", "steps": STEPS} for index in range(500)]
    offsets = build_offsets(SETUP_SECONDS)
    with start_scheduler(scheduler_class, offsets, extra_pipelines=[blocker, *pooled]) as (scheduler, due_time):
        scheduler.installation.run_python(BACKLOG_SCRIPT)
        late = measure_median_lateness(scheduler, due_time, offsets)
    return {"Lateness beside 50,000 runs behind one pipeline and 50,000 behind a full pool, ms": late}


def measure_backfill(scheduler_class):
    past = {"name": "past", "steps": STEPS, "schedules": [{"cron": "* * * * *", "enabled": False}]}
    offsets = build_offsets(SETUP_SECONDS)
    with start_scheduler(scheduler_class, offsets, extra_pipelines=[past]) as (scheduler, due_time):
        installation = scheduler.installation
        installation.run_cli("backfill", "bench/past", "--from", "2026-01-01", "--to", "2026-03-11 10:39", "--yes")
        late = measure_median_lateness(scheduler, due_time, offsets)
        seconds = time.time() - scheduler.read_step_times()[1]["past"]
        finished_count = scheduler.step_log_path.read_text().count("past 3 ")
    return {"Lateness beside a backfill of 100,000 slots, ms": late, "That backfill, runs/s": finished_count / seconds}


def measure_long_pipeline(scheduler_class):
    steps = [STEPS[0], *[STEPS[1]] * 198, STEPS[2]]
    with start_scheduler(scheduler_class, {}, extra_pipelines=[{"name": "long", "steps": steps}]) as (scheduler, _):
        scheduler.installation.run_cli("run", "bench/long", "--wait")
        step_times = scheduler.read_step_times()
    return {"200 steps in one pipeline, ms": (step_times[3]["long"] - step_times[1]["long"]) * 1000}


def list_pipebeat_processes(process):
    """List `process` and its descendants, except PostgreSQL and Redis."""
    process_tree = [psutil.Process(process.pid), *process.list_descendants()]
    return [member for member in process_tree if not member.name().startswith(("postgres", "redis"))]


def measure_megabytes(processes):
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def measure_footprint(scheduler_class):
    """Measure `pipebeat up` with private servers and two worker processes, after each has executed a run."""
    with scheduler_class() as scheduler:
        installation = scheduler.installation
        scheduler.apply({"name": name, "steps": STEPS, "schedules": [{"every": "1 day"}]} for name in "abcd")
        installation.postgres.stop()
        installation.redis.stop()
        start_time = time.monotonic()
        up = installation.start_command("up", "--port", 0, "--concurrency", 2, env=PRIVATE_SERVERS_ENV)
        up.wait_until(lambda: READY_PATTERN.search(up.log))
        ready = time.monotonic() - start_time
        time.sleep(10)
        processes = list_pipebeat_processes(up)
        for process in processes:
            process.cpu_percent()
        time.sleep(30)
        metrics = {
            "`pipebeat up` to ready, s": ready,
            "Idle memory with the web server, MB": measure_megabytes(processes),
            "Idle share of a core, %": sum(process.cpu_percent() for process in processes),
        }
        up.stop()
    return metrics
