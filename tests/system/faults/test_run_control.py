"""Cancelling, time and memory limits, pools, and steering workers."""

import signal

from tests.support.polling import wait_until
from tests.system.faults.fleet import is_gone, pipeline

# The first use of a step type imports it, under a lock. Here the supervisor takes long enough for the race to be sure.
SLOWLY_IMPORTING_WORKER = """
import threading, time
import executions.services.claims, pipebeat.local.celery_processes

def parsed(definition, parse=executions.services.claims._parsed, lock=threading.Lock()):
    with lock:
        time.sleep(0.5 * (threading.current_thread().name == "supervisor"))
        return parse(definition)

executions.services.claims._parsed = parsed
pipebeat.local.celery_processes.run_worker(1, [])
"""


def test_a_step_that_holds_the_gil_keeps_its_run_and_can_be_cancelled(fleet):
    fleet.define(pipeline("a", "quick", "hold_the_gil", retries=3))
    worker = fleet.start_worker()
    (run,) = fleet.trigger("a")
    pid = fleet.wait_for_events("began")[0][4]
    fleet.outlive_leases(worker, 2)
    assert fleet.attempts(run) == ["running"]
    fleet.run_cli("cancel", run)
    assert (fleet.ended(run)["status"], fleet.attempts(run)) == ("cancelled", ["cancelled"])
    wait_until(lambda: is_gone(pid))


def test_the_process_that_replaces_a_killed_one_inherits_no_held_lock(fleet):
    fleet.define(pipeline("a", "until_released"), pipeline("b", "quick"))
    fleet.start_command("manage", "shell", "--no-imports", "--command", SLOWLY_IMPORTING_WORKER)
    cancelled, following = fleet.trigger("a", "b")
    fleet.wait_for_events("began")
    fleet.run_cli("cancel", cancelled)
    assert fleet.ended(following)["status"] == "succeeded"


def test_time_and_memory_limits_stop_only_their_own_run_with_its_subprocesses(fleet):
    slow_step = pipeline("step", "quick", "with_subprocess")
    slow_step["steps"][1] |= {"timeout": "2 seconds", "name": "export"}
    fleet.define(
        slow_step,
        pipeline("whole", "hold_the_gil", timeout="1 second"),
        pipeline("large", "hoard_memory"),
        pipeline("bystander", "until_released"),
    )
    fleet.start_worker(concurrency=4, env={"PIPEBEAT_RUN_MEMORY_MB": "300"})
    step, whole, large, bystander = fleet.trigger("step", "whole", "large", "bystander")

    assert fleet.ended(step)["reason"] == {
        "code": "timed_out",
        "arguments": {"timeout_seconds": 2, "step_number": 2, "step_title": "export"},
    }
    assert fleet.ended(whole)["reason"] == {
        "code": "timed_out",
        "arguments": {"timeout_seconds": 1, "step_number": 1, "step_title": "python"},
    }
    assert fleet.ended(large)["reason"] == {"code": "memory_limit_exceeded", "arguments": {"limit_mb": 300}}
    fleet.subprocess_is_gone()
    fleet.release()
    assert fleet.ended(bystander)["status"] == "succeeded"


def test_a_pool_never_runs_more_than_its_size_and_freed_places_refill(fleet):
    names = [f"p{number}" for number in range(7)]
    fleet.define(*(pipeline(name, "until_released", pool="source", retries=2) for name in names), pools={"source": 2})
    doomed = fleet.start_worker()
    runs = fleet.trigger(*names)
    on_dead_worker = fleet.wait_for_events("began")[0][1]
    fleet.start_worker(concurrency=3)
    running = fleet.wait_for_events("began", 2)[1][1]

    fleet.run_cli("cancel", runs[-1])
    fleet.run_cli("cancel", running)
    fleet.wait_for_events("began", 3)
    doomed.send_signal(signal.SIGSTOP)
    fleet.execute_sql("UPDATE executions_run SET cancelled_by = 'admin' WHERE id = %s", [on_dead_worker])
    doomed.kill()
    fleet.wait_for_events("began", 4)
    fleet.release()
    fleet.wait_for_runs("finished_at IS NOT NULL", 7)

    assert (fleet.count("status = 'cancelled'"), fleet.count("status = 'succeeded'")) == (3, 4)
    assert fleet.count("attempt_count > 1") == 0
    at_once = """
        SELECT max((SELECT count(*) FROM executions_attempt b
                    WHERE b.started_at <= a.started_at AND b.finished_at > a.started_at)) FROM executions_attempt a
    """
    assert fleet.query_value(at_once) == 2


def test_sigterm_finishes_the_current_run_and_takes_no_more(fleet):
    fleet.define(pipeline("a", "until_released"), pipeline("b", "quick"))
    worker = fleet.start_worker()
    current, waiting = fleet.trigger("a", "b")
    fleet.wait_for_events("began")
    worker.send_signal(signal.SIGTERM)
    wait_until(lambda: fleet.node(worker)["state"] == "stopping")
    fleet.outlive_leases(worker, 1)
    fleet.release()
    assert worker.wait() == 0
    assert (fleet.attempts(current), fleet.attempts(waiting), fleet.node(worker)) == (["succeeded"], [], {})


def test_a_worker_can_be_drained_resumed_resized_moved_and_stopped(fleet):
    fleet.define(pipeline("a", "quick"), *(pipeline(name, "until_released", queue="heavy") for name in "xyz"))
    worker = fleet.start_worker(name="one")
    wait_until(lambda: fleet.node(worker), 60)

    fleet.run_cli("workers", "drain", "one")
    (run,) = fleet.trigger("a")
    fleet.outlive_leases(worker, 1)
    assert fleet.attempts(run) == []
    fleet.run_cli("workers", "resume", "one")
    assert fleet.ended(run)["status"] == "succeeded"

    fleet.trigger(*"xyz")
    fleet.run_cli("workers", "queues", "one", "heavy")
    fleet.run_cli("workers", "resize", "one", 3)
    fleet.wait_for_events("began", 3)
    fleet.run_cli("workers", "resize", "one", 1)
    fleet.release()
    wait_until(lambda: fleet.node(worker)["processes"] == 1, 60)
    assert fleet.ended(*fleet.trigger("x"))["status"] == "succeeded"
    assert fleet.count("status = 'succeeded'") == 5

    fleet.run_cli("workers", "stop", "one")
    assert worker.wait() == 0


def test_a_process_that_did_table_work_is_replaced_once_it_has_been_idle(fleet):
    fleet.write_module(
        "hurry",
        """
        import duckdb, executions.worker.background_threads, tests.system.steps
        def step(run):
            executions.worker.background_threads.RETIRE_SECONDS = 0
            tests.system.steps.record_call(run)
        """,
    )
    fleet.define({"name": "a", "steps": [{"type": "python", "function": "hurry:step"}]})
    fleet.start_worker()
    fleet.trigger("a")
    pid = fleet.wait_for_events("ran")[0][4]
    wait_until(lambda: is_gone(pid))
    assert fleet.ended(*fleet.trigger("a"))["status"] == "succeeded"
    assert fleet.count("status = 'succeeded'") == 2
