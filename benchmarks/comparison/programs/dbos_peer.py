"""DBOS: a workflow of three steps. Its defaults, but for how often it looks for edits when those are timed."""

import json
import os
import sys
import threading
import time
from pathlib import Path

from dbos import DBOS, DBOSClient
from marks import mark, time_edits

URL = os.environ["BENCH_DATABASE_URL"]


@DBOS.step()
def step(name, number):
    mark(name, number)


@DBOS.workflow(name="job")
def job(scheduled_at, name):
    for number in (1, 2, 3):
        step(name, number)


def schedule(name, cron):
    return {"schedule_name": name, "workflow_fn": job, "schedule": cron, "context": name}


def serve(path):
    polling = os.environ.get("BENCH_POLL_SECONDS")
    options = {"scheduler_polling_interval_sec": float(polling)} if polling else {}
    DBOS(config={"name": "peer", "system_database_url": URL, "log_level": "ERROR", "enable_otlp": False, **options})
    DBOS.launch()
    jobs = json.loads(Path(path).read_text())
    DBOS.apply_schedules([schedule(name, time.strftime("%S %M %H * * *", time.gmtime(due))) for name, due in jobs])
    threading.Event().wait()


def edit(count):
    client = DBOSClient(system_database_url=URL)

    def make_due(name):
        client.create_schedule(schedule_name=name, workflow_name="job", schedule="* * * * * *", context=name)

    time_edits(int(count), make_due)


if __name__ == "__main__":
    {"serve": serve, "edit": edit}[sys.argv[1]](sys.argv[2])
