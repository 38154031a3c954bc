"""Stock Celery with django-celery-beat and django-celery-results: one task for the three steps, kept connections."""

import json
import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dj_database_url
import django
from celery import Celery
from django.conf import settings
from marks import mark, time_edits

settings.configure(
    DATABASES={"default": dj_database_url.parse(os.environ["BENCH_DATABASE_URL"], conn_max_age=None)},
    INSTALLED_APPS=["django_celery_beat", "django_celery_results"],
    TIME_ZONE="UTC",
)
django.setup()

app = Celery("peer", fixups=[])  # without the fix-up, which closes the connection around every task
app.conf.update(
    broker_url=os.environ["BENCH_BROKER_URL"],
    result_backend="django-db",
    worker_prefetch_multiplier=64,
    beat_scheduler="django_celery_beat.schedulers:DatabaseScheduler",
    beat_max_loop_interval=float(os.environ.get("BENCH_POLL_SECONDS", "5")),
)


@app.task(name="job")
def job(name):
    for step in (1, 2, 3):
        mark(name, step)


def periodic_task(name, due, daily):
    from django_celery_beat.models import PeriodicTask

    last = datetime.fromtimestamp(due, UTC) - timedelta(days=1)
    return PeriodicTask(name=name, task="job", args=json.dumps([name]), interval=daily, last_run_at=last)


def main(command, argument):
    from django.core.management import call_command
    from django_celery_beat.models import IntervalSchedule, PeriodicTask, PeriodicTasks

    if command == "worker":
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        app.worker_main(["worker", "--concurrency", argument, "--loglevel", "ERROR", *quiet])
    elif command == "beat":
        app.start(["beat", "--loglevel", "ERROR"])
    elif command == "load":
        call_command("migrate", verbosity=0)
        daily = IntervalSchedule.objects.create(every=1, period="days")
        jobs = json.loads(Path(argument).read_text())
        PeriodicTask.objects.bulk_create([periodic_task(name, due, daily) for name, due in jobs])
        PeriodicTasks.update_changed()
    else:
        daily = IntervalSchedule.objects.get()
        time_edits(int(argument), lambda name: periodic_task(name, datetime.now(UTC).timestamp(), daily).save())


if __name__ == "__main__":
    main(*sys.argv[1:])
