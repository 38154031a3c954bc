"""Schedules through the command line, with a real Beat and a real worker."""

import json
from datetime import timedelta
from itertools import pairwise

from tests.support.polling import wait_until

QUICK = {"type": "python", "function": "tests.system.steps:record_call"}
FAIL = {"type": "python", "function": "tests.system.steps:raise_error"}


def count(installation, condition="true"):
    return installation.query_value(f"SELECT count(*) FROM executions_run WHERE {condition}")


def test_an_outage_is_explained_slot_by_slot_and_then_backfilled(installation):
    cli = installation.run_cli
    pipelines = [
        {"name": "load", "steps": [QUICK], "schedules": [{"every": "5 minutes"}]},
        {"name": "report", "steps": [QUICK], "schedules": [{"every": "1 day", "wait_for": ["broken"]}]},
        {"name": "broken", "steps": [FAIL]},
    ]
    installation.apply_definition({"project": "p", "pipelines": pipelines})
    columns = "created_at", "timing_changed_at", "anchor", "processed_until", "next_slot", "next_fire_at"
    earlier = ", ".join(f"{column} = {column} - interval '56 minutes'" for column in columns)
    installation.execute_sql(f"UPDATE schedules_schedule SET {earlier} WHERE every = '5 minutes'")
    assert cli("why", "p/load").stdout.startswith("Beat is down")

    installation.start_beat()
    installation.start_worker()
    wait_until(
        lambda: count(installation, "finished_at IS NOT NULL") == 12 and count(installation, "is_waiting_for_upstream"),
        60,
    )
    runs = installation.execute_sql(
        "SELECT * FROM executions_run WHERE NOT is_waiting_for_upstream ORDER BY scheduled_for"
    )
    assert {b["scheduled_for"] - a["scheduled_for"] for a, b in pairwise(runs)} == {timedelta(minutes=5)}
    assert [run["cause"] or run["status"] for run in runs] == ["superseded"] * 11 + ["succeeded"]
    answer = json.loads(cli("why", "p/load", "--at", runs[3]["scheduled_for"].isoformat(), "--json").stdout)
    assert answer["run"] == runs[3]["id"] and "Beat was down" in answer["text"]
    assert "Waiting for broken to succeed" in cli("why", "p/report").stdout

    command = "backfill", "p/load", "--from", runs[0]["scheduled_for"].isoformat()
    declined = cli(*command, input="n\n", check=False)
    assert declined.returncode != 0 and declined.stdout.startswith("11 runs") and not count(installation, "is_backfill")
    done = json.loads(cli(*command, "--yes", "--wait", "--json").stdout)
    assert (done["count"], done["succeeded"], done["progress"]["succeeded"]) == (11, 1, 11)
    assert cli(*command).stdout == "Nothing to run. Left out: 12 already succeeded.\n"

    failing = cli("backfill", "p/broken", "--from", "2026-01-01", "--to", "2026-01-02", "-y", "--wait", check=False)
    assert failing.returncode == 1 and "2 of 2 done: 2 failed." in failing.stderr


def test_calendars_and_backfills_are_managed_from_the_command_line(installation):
    cli = installation.run_cli
    cli("calendars", "set", "office", "--country", "DE", "--holidays", "2026-12-24,2026-12-31")
    assert (
        "weekend Friday and Saturday; holidays of DE; 2 own"
        in cli("calendars", "set", "office", "--weekend", "fri,sat").stdout
    )
    assert json.loads(cli("calendars", "--json").stdout)[0]["holidays"] == ["2026-12-24", "2026-12-31"]
    assert "Thu 2026-12-24  a holiday in office" in cli("calendars", "show", "office", "--year", 2026).stdout

    schedule = {"name": "daily", "cron": "0 6 * * *", "calendar": "office"}
    installation.apply_definition(
        {"project": "p", "pipelines": [{"name": "load", "steps": [QUICK], "schedules": [schedule]}]}
    )
    assert "used by p/load" in cli("calendars", "delete", "office", check=False).stderr
    started = cli(
        "backfill", "p/load", "--from", "2026-12-21", "--to", "2026-12-27", "--schedule", "daily", input="y\n"
    )
    assert started.stdout.startswith("4 runs, for 2026-12-21 to 2026-12-27.")
    assert cli("backfill", "p/load", "--cancel", 1).stdout == "Cancelled 4 runs.\n"
    assert cli("backfill", "p/load", "--status").stdout == "Backfill 1: 4 of 4 done: 4 cancelled.\n"
    refused = cli("why", "p/load", "--at", "teatime", check=False)
    assert refused.returncode == 2 and "not a date" in refused.stderr
