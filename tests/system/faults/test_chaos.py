from collections import Counter
from datetime import UTC, datetime

import pytest

from benchmarks.chaos.checker import InvariantChecker, StepEvent
from benchmarks.chaos.loads.checker import LoadChecker
from benchmarks.chaos.loads.runner import run_load_chaos
from benchmarks.chaos.runner import run_chaos


def test_random_faults_lose_double_and_overlap_nothing():
    checker = run_chaos(seed=1, pipelines=20, rounds=7, faults=20)
    assert checker.violations == []
    assert checker.counts["runs succeeded"] > 140


def test_the_checker_detects_each_kind_of_violation():
    records = [(1, "began", 10), (2, "began", 20), (1, "ended", 10), (1, "began", 10)]
    events = [StepEvent("a", 0, run, 1, phase, timestamp, pid) for timestamp, (run, phase, pid) in enumerate(records)]
    run = {"pipeline": "a", "slot": 0, "status": "succeeded", "reason": {}, "retries": False, "lost": 0}
    checker = InvariantChecker(events, {1: run}, freezes=[])
    checker.check_slots([("a", 0), ("a", 3)])
    checker.check_runs()
    checker.check_overlaps()
    checker.check_dependents({"a"}, [])
    kinds = [violation.partition(":")[0] for violation in checker.violations]
    assert kinds == ["doubled", "lost", "lost", "doubled", "overlapped", "lost"]


@pytest.mark.timeout(600)
def test_random_faults_leave_every_destination_equal_to_its_source():
    commit_faults = ["kill_at_commit", "drop_commit_response", "cancel_at_commit", "drop_commit", "kill_at_commit"]
    checker = run_load_chaos(seed=1, fault_count=5, first_faults=[*commit_faults, "block_checkpoints", "rename_step"])
    assert checker.violations == []
    assert min(checker.counts[name] for name in ("attempts: lost", "messages", "script executions")) > 0


def test_the_load_checker_detects_lost_doubled_and_changed_rows():
    source_rows = [(row_id, "a", 1250, datetime(2027, 1, 31, tzinfo=UTC)) for row_id in (1, 2, 3, 4)]
    rows = [
        (row_id, "a", amount, "2027-01-31 00:00:00") for row_id, amount in [(1, 1250), (3, 1250), (3, 1250), (4, 12)]
    ]
    checker = LoadChecker()
    checker.check_rows("orders", source_rows, rows)
    checker.check_rows("empty", [], [])
    assert checker.violations == [
        "lost: 1 rows of orders, with ids [2]",
        "doubled: 1 rows of orders, with ids [3]",
        "changed: 1 rows of orders, with ids [4]",
        "untested: the source of empty has no rows",
    ]


def test_the_load_checker_detects_lost_and_doubled_script_executions():
    outcomes = {1: ("succeeded", None), 2: ("succeeded", "nothing_to_do"), 3: ("failed", None), 4: ("failed", None)}
    runs = [{"id": run_id, "status": status, "code": code} for run_id, (status, code) in outcomes.items()]
    checker = LoadChecker()
    checker.check_script("script", [3, 3, 4], runs)
    assert checker.violations == ["lost: 1 runs of script, with ids [1]", "doubled: 1 runs of script, with ids [3]"]


@pytest.mark.parametrize(
    ("run_ids", "requested_repeats", "violation_count"),
    [([1, 1], [], 2), ([1, 1], [1], 0), ([1, 1], [3], 2), ([1, 1, 1], [1], 2), ([1, 2], [], 1)],
)
def test_the_load_checker_accepts_only_requested_repeats_of_a_message(run_ids, requested_repeats, violation_count):
    checker, rows = LoadChecker(), [(1, "a", 1250)]
    checker.check_messages("mail", rows, [(run_id, rows) for run_id in run_ids], Counter(requested_repeats))
    assert [violation.partition(":")[0] for violation in checker.violations] == ["doubled"] * violation_count
