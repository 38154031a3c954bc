"""A constant 100 runs a second, each with a distinct due time. Prints the metrics that must not grow."""

import time
from datetime import UTC, datetime, timedelta

import click

from benchmarks.comparison.pipebeat_scenarios import list_pipebeat_processes, measure_megabytes
from benchmarks.comparison.schedulers import CONCURRENCY, STEPS, Pipebeat

RUNS_PER_SECOND = 100
# The claim sets `started_at`, so `started_at - created_at` includes the duration of the claim.
WINDOW_SQL = """
SELECT count(*) FILTER (WHERE status = 'succeeded') AS runs,
    percentile_cont(ARRAY[0.5, 0.99])
        WITHIN GROUP (ORDER BY extract(epoch FROM started_at - scheduled_for) * 1000) AS late,
    percentile_cont(0.5) WITHIN GROUP (ORDER BY extract(epoch FROM started_at - created_at) * 1000) AS claimed,
    (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend') AS connections,
    (SELECT n_dead_tup FROM pg_stat_user_tables WHERE relname = 'executions_run') AS dead
FROM executions_run WHERE finished_at > now() - %s
"""


@click.command()
@click.option("--minutes", default=30.0, show_default=True)
@click.option("--samples", default=10, show_default=True)
def main(minutes, samples):
    window = timedelta(minutes=minutes / samples)
    with Pipebeat() as scheduler:
        installation = scheduler.installation
        processes = [installation.start_beat(), installation.start_worker(CONCURRENCY)]
        start = datetime.now(UTC) + timedelta(seconds=5)
        starts = [(start + timedelta(seconds=index / RUNS_PER_SECOND)).isoformat() for index in range(RUNS_PER_SECOND)]
        scheduler.apply(
            {
                "name": f"job{index}",
                "steps": STEPS,
                "schedules": [{"every": "1s", "start": due_time, "catch_up": "all"}],
            }
            for index, due_time in enumerate(starts)
        )
        print("| Minute | Runs/s | Lateness, ms | p99 | Created to claimed, ms | Dead rows | Connections | MB |")
        print("|---" * 8 + "|")
        for index in range(1, samples + 1):
            time.sleep((start + window * index - datetime.now(UTC)).total_seconds())
            runs, late, claimed, connections, dead = installation.execute_sql(WINDOW_SQL, [window])[0].values()
            memory = measure_megabytes(member for process in processes for member in list_pipebeat_processes(process))
            metrics = f"{runs / window.total_seconds():.0f} | {late[0]:.1f} | {late[1]:.0f} | {claimed:.1f}"
            print(
                f"| {minutes * index / samples:g} | {metrics} | {dead:,} | {connections} | {memory:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
