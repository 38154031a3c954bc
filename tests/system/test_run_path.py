"""From a definition file to finished runs, through real Beats and workers."""

from datetime import timedelta
from itertools import pairwise

from tests.support.polling import wait_until
from tests.system.steps import read_events


def python(name):
    return {"type": "python", "function": f"tests.system.steps:{name}"}


def count(installation, condition):
    return installation.query_value(f"SELECT count(*) FROM executions_run WHERE {condition}")


def test_a_schedule_cleans_a_file_and_its_dependent_follows(installation):
    installation.apply_definition(
        """
        project: sales
        pipelines:
          - name: clean
            steps:
              - {type: read_file, path: orders.csv}
              - {type: remove_duplicates, columns: [order_id]}
              - {type: sort, by: [amount desc]}
              - {type: write_file, path: clean/orders.csv}
            schedules: [{every: 1 hour}]
          - name: report
            steps: [{type: python, function: "tests.system.steps:record_call"}]
            schedules: [{after: [clean]}]
          - name: broken
            steps:
              - {type: read_file, path: orders.csv}
              - {type: python, function: "tests.system.steps:raise_error", name: totals}
              - {type: write_file, path: never.csv}
        """
    )
    files = installation.get_project_directory("sales")
    (files / "orders.csv").write_text("order_id,amount\n1,9\n2,\n1,50\n3,100\n")
    installation.start_beat()
    installation.start_worker()

    wait_until(lambda: count(installation, "status = 'succeeded'") == 2, 60)
    assert (files / "clean/orders.csv").read_text() == "order_id,amount\n3,100\n1,9\n2,\n"
    report, clean = installation.list_runs()
    assert (clean["source"], report["source"]) == ("SCHEDULE", "DEPENDENCY")
    assert report["scheduled_for"] == clean["scheduled_for"]

    failed = installation.run_cli("run", "sales/broken", "--wait", check=False)
    assert failed.returncode == 1
    assert "totals" in failed.stderr and "The totals do not add up" in failed.stderr
    assert installation.list_runs("sales/broken")[0]["failed_step"] == "totals"
    assert not (files / "never.csv").exists()


def test_two_beats_make_one_run_per_slot_and_two_workers_never_overlap_a_pipeline(installation):
    ticking = [
        {"name": f"tick{n}", "steps": [python("record_call")], "schedules": [{"every": "1 second", "catch_up": "all"}]}
        for n in range(10)
    ]
    crowded = {"name": "slow", "steps": [python("slow")], "schedules": [{"every": "1 second"}] * 4}
    installation.apply_definition({"project": "p", "pipelines": [*ticking, crowded]})
    for _ in range(2):
        installation.start_beat()
        installation.start_worker(concurrency=2)
    files = installation.get_project_directory("p")

    wait_until(lambda: sum(event[2] == "ended" for event in read_events(files)) >= 8, 60)
    schedules = installation.execute_sql(
        "SELECT array_agg(scheduled_for ORDER BY scheduled_for) AS slots FROM executions_run GROUP BY schedule_id"
    )
    assert len(schedules) == 14
    for schedule in schedules:
        assert {later - earlier for earlier, later in pairwise(schedule["slots"])} == {timedelta(seconds=1)}
    assert count(installation, "started_at < scheduled_for") == 0
    ran = [run for _, run, event, *_ in read_events(files) if event == "ran"]
    assert len(ran) == len(set(ran)) > 10
    slow = [event for pipeline, _, event, *_ in read_events(files) if pipeline == "slow"]
    assert all(earlier != later for earlier, later in pairwise(slow))


def test_after_an_outage_a_strict_schedule_skips_and_an_ordinary_one_catches_up_once(installation):
    hourly = {"every": "1 hour"}
    pipelines = [
        {"name": "ordinary", "steps": [python("record_call")], "schedules": [hourly]},
        {"name": "strict", "steps": [python("record_call")], "schedules": [hourly | {"tolerance": "5 minutes"}]},
    ]
    installation.apply_definition({"project": "p", "pipelines": pipelines})
    earlier = ", ".join(
        f"{column} = {column} - %(by)s" for column in ("anchor", "processed_until", "next_slot", "next_fire_at")
    )
    installation.execute_sql(f"UPDATE schedules_schedule SET {earlier}", {"by": timedelta(hours=3, minutes=20)})
    installation.start_beat()
    installation.start_worker()

    wait_until(lambda: count(installation, "finished_at IS NOT NULL") == 8, 60)
    assert [run["status"] for run in installation.list_runs("p/ordinary")] == [
        "succeeded",
        "skipped",
        "skipped",
        "skipped",
    ]
    assert {run["reason_code"] for run in installation.list_runs("p/strict")} == {"missed_too_late"}
    assert [event[0] for event in read_events(installation.get_project_directory("p"))] == ["ordinary"]
