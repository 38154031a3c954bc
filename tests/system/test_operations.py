import json

import httpx
import redis

from executions.broker import MAINTENANCE_QUEUE
from tests.support.polling import wait_until

PIPELINES = """
project: sales
pipelines:
  - name: ticking
    steps: [{type: python, function: "tests.system.steps:record_call"}]
    schedules: [{every: 1 second, catch_up: all}]
"""
HISTORY = """
WITH runs AS (
    INSERT INTO executions_run (
        pipeline_id, schedule_id, source, status, started_by, idempotency_key, scheduled_for, timezone, date, params,
        is_test, is_backfill, triggers_dependents, cause, slot_count, queue, priority, pool,
        is_waiting_for_upstream, is_blocked_by_backlog, attempt_count,
        started_at, finished_at)
    SELECT pipeline_id, id, 'SCHEDULE', CASE WHEN n %% 10 = 0 THEN 'failed' ELSE 'succeeded' END, '', '', slot, 'UTC',
        slot::date, '{}', false, false, true, '', 1, 'default', 0, '', false, false, 1, slot, slot
    FROM schedules_schedule, generate_series(%(count)s, 1, -1) n,
        LATERAL (SELECT now() - interval '100 days' - n * interval '1 second' AS slot) slots
    RETURNING id)
INSERT INTO executions_attempt (run_id, number, status, fencing_token, node, worker, pid, log)
SELECT id, 1, 'succeeded', 1, gen_random_uuid(), 'worker', 1, 'A line of its log' FROM runs
"""
EXPIRED_RUN_COUNT_SQL = "SELECT count(*) FROM executions_run WHERE finished_at < now() - interval '90 days'"
# The retention task after an edit by an Administrator: a two-day interval, and overdue.
CHANGED_TASK = """
import datetime, django.utils.timezone
from django_celery_beat.models import IntervalSchedule, PeriodicTask
from scheduler_project.celery import app
from schedules.beat import Scheduler

Scheduler(app, lazy=True).update_from_dict(app.conf.beat_schedule)
task = PeriodicTask.objects.get()
task.interval = IntervalSchedule.objects.create(every=2, period="days")
task.last_run_at = django.utils.timezone.now() - datetime.timedelta(days=3)
task.save()
"""
JSON_LOGS = {"PIPEBEAT_LOG_FORMAT": "json", "PIPEBEAT_LOG_LEVEL": "info"}
SEND_COUNT_SQL = "SELECT total_run_count FROM django_celery_beat_periodictask"


def test_two_beats_start_retention_once_and_scheduling_continues_concurrently(installation):
    installation.apply_definition(PIPELINES)
    installation.execute_sql(HISTORY, {"count": 10_000})
    installation.run_python(CHANGED_TASK)
    installation.start_beat()
    installation.start_beat()
    wait_until(lambda: installation.query_value(SEND_COUNT_SQL), 60)
    wait_until(
        lambda: installation.query_value(
            "SELECT bool_and(heartbeat_at > started_at + interval '6 s') FROM executions_node"
        )
    )
    with redis.Redis.from_url(installation.redis_url) as broker:
        assert broker.llen(MAINTENANCE_QUEUE) == 1
    assert (
        installation.query_value(
            "SELECT every FROM django_celery_beat_periodictask t"
            " JOIN django_celery_beat_intervalschedule i ON i.id = t.interval_id"
        )
        == 2
    )

    worker = installation.start_worker(env=JSON_LOGS)
    wait_until(lambda: installation.query_value(EXPIRED_RUN_COUNT_SQL) <= 1 and "succeeded" in worker.log, 60)
    slots = installation.execute_sql(
        "SELECT scheduled_for AS at FROM executions_run WHERE scheduled_for > now() - interval '1 day' ORDER BY 1"
    )
    assert (slots[-1]["at"] - slots[0]["at"]).total_seconds() == len(slots) - 1
    worker.stop()
    lines = [json.loads(line) for line in worker.log.splitlines() if line]
    finished_lines = [line for line in lines if line["logger"] == "pipebeat.runs"]
    succeeded = installation.execute_sql("SELECT id FROM executions_run WHERE started_at > now() - interval '1 day'")
    assert sorted(line["run_id"] for line in finished_lines) == sorted(row["id"] for row in succeeded)


def test_without_redis_beat_continues_and_readiness_names_the_failed_service(installation):
    installation.run_python(CHANGED_TASK)
    beat, url = installation.start_beat(), installation.start_web(JSON_LOGS)
    assert httpx.get(f"{url}/health/ready").status_code == 200
    installation.redis.kill()
    beat.wait_until(lambda: installation.query_value(SEND_COUNT_SQL))
    assert httpx.get(f"{url}/health/fleet").json() == {
        "ok": False,
        "postgresql": True,
        "redis": False,
        "beat": True,
        "worker": False,
    }
    installation.restart_server(installation.redis)
    installation.postgres.kill()
    response = httpx.get(f"{url}/health/ready")
    assert (response.status_code, response.json()) == (503, {"ok": False, "postgresql": False, "redis": True})
    assert httpx.get(f"{url}/health/live").status_code == 200
    assert '"logger": "gunicorn.error"' in installation.web.log

    result = installation.run_cli("beat", env={"PIPEBEAT_RETENTION_DAYS": "a month"}, check=False)
    assert (result.returncode, "PIPEBEAT_RETENTION_DAYS must be" in result.stderr) == (2, True)
