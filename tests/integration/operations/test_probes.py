from datetime import timedelta

import pytest
from django.db.models import F
from prometheus_client.parser import text_string_to_metric_families

from executions.models import Node, Run
from executions.services.run_control import trigger_run
from tests.integration.alerts.helpers import make_failable_pipeline, run_slot
from tests.support.factories import SYSTEM, make_schedule, make_worker

pytestmark = pytest.mark.django_db


def test_probes_require_no_authentication_allowed_host_or_tls(client, settings):
    settings.SECURE_SSL_REDIRECT = True
    assert client.get("/health/live", HTTP_HOST="unknown_name:8000").json() == {"ok": True}
    assert client.get("/health/ready/", HTTP_HOST="").json() == {"ok": True, "postgresql": True, "redis": True}
    assert client.post("/health/live").status_code == 405


def test_the_fleet_is_healthy_with_a_beat_and_a_worker(client):
    make_worker()
    response = client.get("/health/fleet")
    assert (response.status_code, response.json()["beat"], response.json()["worker"]) == (503, False, True)
    Node.objects.create(kind="beat", pid=1)
    assert client.get("/health/fleet").status_code == 200


@pytest.mark.parametrize(
    ("token", "header", "status"),
    [("", "Bearer ", 404), ("right", "", 401), ("right", "Bearer wröng", 401), ("right", "bearer right", 200)],
)
def test_metrics_require_the_token(client, settings, token, header, status):
    settings.PIPEBEAT_METRICS_TOKEN = token
    assert client.get("/metrics", HTTP_AUTHORIZATION=header).status_code == status


def test_metrics_report_lateness_depth_outcomes_and_the_last_success(client, settings, project):
    settings.PIPEBEAT_METRICS_TOKEN = "token"
    schedule = make_schedule(make_failable_pipeline(project), cron="0 6 * * *")
    success = Run.objects.get(pk=run_slot(schedule))
    for _ in range(6):
        run_slot(schedule, "No")
    Run.objects.update(started_at=F("scheduled_for") + timedelta(seconds=3))
    trigger_run(SYSTEM, schedule.pipeline)
    make_worker()
    text = client.get("/metrics", HTTP_AUTHORIZATION="Bearer token").text
    values = {
        (sample.name.removeprefix("pipebeat_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    expected = {
        ("start_lateness_seconds", "0.95"): 3,
        ("queue_depth", "default"): 1,
        ("runs_ended", "failed", "5m"): 6,
        ("runs_ended", "succeeded", "1h"): 1,
        ("last_success_timestamp_seconds", "sales/orders"): pytest.approx(success.finished_at.timestamp(), abs=1e-4),
        ("pipeline_failing", "sales/orders"): 1,
        ("nodes", "worker"): 1,
        ("nodes", "beat"): 0,
    }
    assert {key: values.get(key) for key in expected} == expected
