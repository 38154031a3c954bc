"""Redis and PostgreSQL going away and coming back."""

import threading
import time
from contextlib import closing
from itertools import pairwise

from redis import Redis

from benchmarks.chaos.proxy import Proxy
from tests.support.polling import wait_until
from tests.system.faults.fleet import LEASE, Fleet, pipeline

RELOADING_BEAT = """
import django_celery_beat.schedulers, schedules.beat, pipebeat.local.celery_processes
django_celery_beat.schedulers.SCHEDULE_SYNC_MAX_INTERVAL = schedules.beat.PERIODIC_TASK_SECONDS = 0
pipebeat.local.celery_processes.run_beat()
"""


def test_when_redis_comes_back_empty_every_run_finishes_once_and_locks_are_taken_again(fleet):
    fleet.define(*(pipeline(name, "until_released") for name in "ab"))
    worker = fleet.start_worker(concurrency=3)
    runs = fleet.trigger(*"ab" * 11)
    fleet.wait_for_events("began", 2)
    fleet.restart_server(fleet.redis)
    wait_until(lambda: len(Redis.from_url(fleet.redis_url).keys("pipebeat:lock:*")) == 2)
    fleet.release()
    fleet.wait_for_runs("status = 'succeeded'", 22)

    assert sorted(event[1] for event in fleet.events("ended")) == runs
    for name in "ab":
        own = [event[2] for event in fleet.events() if event[0] == name]
        assert all(earlier != later for earlier, later in pairwise(own))
    # A worker has been known to look well after such a restart, and yet consume nothing.
    assert fleet.ended(*fleet.trigger("a"))["status"] == "succeeded"
    assert worker.is_running


def test_the_broker_does_not_swell_while_workers_are_busy_behind_a_backlog(fleet):
    ticking = [pipeline(f"p{n}", "quick", schedules=[{"every": "1 second", "catch_up": "all"}]) for n in range(20)]
    fleet.define(pipeline("long", "until_released"), *ticking)
    fleet.start_worker()
    fleet.trigger("long")
    fleet.wait_for_events("began")
    fleet.start_beat()
    fleet.wait_for_runs("status = 'queued'", fleet.count("true") + 100)
    assert Redis.from_url(fleet.redis_url).llen("pipebeat.default") <= 2


def test_every_process_outlasts_a_long_database_outage_and_no_live_run_is_reaped(fleet):
    fleet.define(
        pipeline("ends-meanwhile", "until_released", "quick"),
        pipeline("goes-on", "hold_the_gil"),
        pipeline("ticking", "quick", schedules=[{"every": "1 second"}]),
    )
    beat = fleet.start_command("manage", "shell", "--no-imports", "--command", RELOADING_BEAT)
    workers = [fleet.start_worker(concurrency=2) for _ in range(2)]
    ending, going = fleet.trigger("ends-meanwhile", "goes-on")
    fleet.wait_for_events("began", 2)
    fleet.outlive_leases(beat, 2.5)

    fleet.postgres.kill()
    back_at = time.monotonic() + 2 * LEASE
    latecomer = fleet.start_beat()
    fleet.release()
    wait_until(lambda: "Waiting for PostgreSQL" in latecomer.log and time.monotonic() > back_at, 60)
    assert "ends-meanwhile" not in [event[0] for event in fleet.events("ran")]
    fleet.restart_server(fleet.postgres)
    ticks = fleet.count("source = 'SCHEDULE' AND status = 'succeeded'")
    fleet.outlive_leases(beat, 1.5)

    assert (fleet.ended(ending)["attempt_count"], fleet.attempts(ending)) == (1, ["succeeded"])
    assert fleet.attempts(going) == ["running"]
    fleet.wait_for_runs("source = 'SCHEDULE' AND status = 'succeeded'", ticks + 1)
    assert all(process.is_running for process in (beat, latecomer, *workers))


def test_a_worker_cut_off_from_postgresql_keeps_the_next_attempt_out_only_until_its_step_ends(new_installation):
    fleet = Fleet(new_installation(lease_seconds=LEASE, tcp=True))
    fleet.define(pipeline("a", "until_released", "quick", retries=1))
    connected = threading.Event()
    connected.set()
    with closing(Proxy(fleet.postgres.port, connected)) as proxy:
        fleet.start_worker(env={"PIPEBEAT_DATABASE_URL": proxy.rewrite_url(fleet.database_url)})
        (run,) = fleet.trigger("a")
        stale = fleet.wait_for_events("began")[0][4]
        connected.clear()
        fleet.start_worker()
        fleet.wait_for_runs("reason ->> 'code' = 'pipeline_locked'")
        fleet.release()
        assert fleet.ended(run)["status"] == "succeeded"
    assert [(event[2], event[4] == stale) for event in fleet.events()] == [
        ("began", True),
        ("ended", True),
        ("began", False),
        ("ended", False),
        ("ran", False),
    ]
