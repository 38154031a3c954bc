"""Beats, workers and pool processes that are killed or frozen."""

import os
import signal
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.support.polling import wait_until
from tests.system.faults.fleet import pipeline


def test_with_three_beats_of_which_one_is_replaced_every_slot_has_one_run(fleet):
    schedule = {"every": "2 seconds", "catch_up": "all"}
    fleet.define(*(pipeline(f"p{number}", "quick", schedules=[schedule]) for number in range(50)))
    beats = [fleet.start_beat() for _ in range(3)]
    fleet.start_worker()
    fleet.wait_for_runs("true", 100)
    beats[0].kill()
    fleet.start_beat()
    fleet.wait_for_runs("status = 'succeeded'", fleet.count("true") + 100)

    slots = "SELECT array_agg(scheduled_for ORDER BY scheduled_for) AS slots FROM executions_run GROUP BY schedule_id"
    gaps = {later - earlier for schedule in fleet.execute_sql(slots) for earlier, later in pairwise(schedule["slots"])}
    assert gaps == {timedelta(seconds=2)}
    ran = [event[1] for event in fleet.events()]
    assert len(ran) == len(set(ran))


def test_a_run_starts_though_its_message_was_never_sent(fleet):
    fleet.define(pipeline("a", "quick", schedules=[{"every": "1 day"}]))
    beat = fleet.start_beat(env={"PIPEBEAT_REDIS_URL": f"unix://{fleet.directory}/nothing.sock"})
    fleet.wait_for_runs("true")
    beat.kill()
    fleet.start_worker()
    fleet.wait_for_runs("status = 'succeeded'")


@pytest.mark.parametrize("victim", ["pool process", "worker"])
def test_after_a_kill_the_attempt_is_lost_its_subprocess_is_gone_and_the_next_run_starts(fleet, victim):
    fleet.define(pipeline("a", "with_subprocess"))
    worker = fleet.start_worker()
    first, second = fleet.trigger("a", "a")
    pool_process = fleet.wait_for_events("began")[0][4]
    os.kill(pool_process if victim == "pool process" else worker.pid, signal.SIGKILL)
    fleet.subprocess_is_gone()
    if victim == "worker":
        fleet.start_worker()

    assert fleet.ended(second)["status"] == "succeeded"
    assert fleet.attempts(first) == ["lost"]
    expected_code = "worker_lost" if victim == "worker" else "worker_process_died"
    assert fleet.ended(first)["reason"]["cause"]["code"] == expected_code
    assert fleet.ended(first)["failed_step"] == "python"


def test_a_run_whose_worker_died_between_claim_and_first_step_starts_again_if_that_is_safe(fleet):
    fleet.define({"name": "a", "steps": [{"type": "read_file", "path": "in.csv"}]})
    (fleet.files / "in.csv").write_text("a\n1\n")
    (run,) = fleet.trigger("a")
    fleet.run_python("""
        from executions.services import claims
        from tests.support.factories import make_worker
        assert claims.claim(make_worker().pk, claims.new_token())
    """)
    fleet.start_worker()
    assert fleet.ended(run)["status"] == "succeeded"
    assert fleet.attempts(run) == ["lost", "succeeded"]


def test_a_frozen_worker_that_wakes_records_nothing_and_starts_nothing(fleet):
    fleet.define(
        pipeline("a", "quick", "until_released", "quick", retries=1),
        pipeline("b", "quick", schedules=[{"after": ["a"]}]),
    )
    frozen = fleet.start_worker()
    (run,) = fleet.trigger("a")
    stale = fleet.wait_for_events("began")[0][4]
    frozen.send_signal(signal.SIGSTOP, children=True)
    fleet.start_worker()
    fleet.wait_for_events("began", 2)
    fleet.release()
    fleet.wait_for_runs("status = 'succeeded'", 2)
    frozen.send_signal(signal.SIGCONT, children=True)
    wait_until(lambda: "given to another worker" in frozen.log)

    assert fleet.attempts(run) == ["lost", "succeeded"]
    assert [(name, pid == stale) for name, _, _, _, pid in fleet.events("ran")] == [
        ("a", True),
        ("a", False),
        ("b", False),
    ]
    assert fleet.count("true") == 2


def test_a_frozen_pool_process_does_not_keep_its_run_for_ever(fleet):
    fleet.define(pipeline("a", "until_released"))
    fleet.start_worker()
    (run,) = fleet.trigger("a")
    os.kill(fleet.wait_for_events("began")[0][4], signal.SIGSTOP)
    assert fleet.ended(run)["reason"]["cause"]["code"] == "worker_process_died"
