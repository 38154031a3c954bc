"""Prometheus metrics. All are gauges read from PostgreSQL, so every web process reports the same values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare

from executions.database import TRANSIENT_DATABASE_ERRORS, close_connection, execute_query, get_database_time
from executions.models import Delivery, Node, Run, Status
from executions.selectors import fleet_status
from pipebeat.operations.health import is_redis_reachable
from pipelines.access import Actor
from schedules.models import Schedule

if TYPE_CHECKING:
    from prometheus_client import Metric

WINDOWS = {"5m": timedelta(minutes=5), "1h": timedelta(hours=1)}
FINAL_STATUSES = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED, Status.SKIPPED)
QUANTILES = (0.5, 0.95, 0.99, 1.0)

# Excludes schedules with `jitter` or `wait_for`, which delay a run intentionally.
_LATENESS_SQL = """
SELECT percentile_disc(%(quantiles)s::float8[]) WITHIN GROUP (
    ORDER BY extract(epoch FROM e.started_at - e.scheduled_for)::float8) AS seconds
FROM (SELECT * FROM executions_run WHERE finished_at > %(since)s ORDER BY finished_at DESC LIMIT 10000) e
JOIN schedules_schedule r ON r.id = e.schedule_id
WHERE e.source = 'SCHEDULE' AND e.started_at IS NOT NULL AND r.jitter IS NULL AND NOT r.has_wait_condition
"""

# The last success is usually among a pipeline's 5 newest runs. The fallback reads only the latest date that has one.
# BETWEEN replaces an equality, for which the planner might choose a primary key scan over all runs.
_PIPELINES_SQL = """
SELECT j.name || '/' || p.name AS name, p.failing, extract(epoch FROM coalesce(
    (SELECT max(finished_at) FROM (
        SELECT * FROM executions_run WHERE pipeline_id BETWEEN p.id AND p.id
        ORDER BY pipeline_id DESC, id DESC LIMIT 5) newest
     WHERE status = 'succeeded' AND NOT is_test AND NOT is_backfill),
    (SELECT finished_at FROM executions_run
     WHERE pipeline_id = p.id AND status = 'succeeded' AND NOT is_test AND NOT is_backfill
     ORDER BY date DESC, finished_at DESC LIMIT 1)))::float8 AS success
FROM pipelines_pipeline p JOIN pipelines_project j ON j.id = p.project_id WHERE NOT p.archived ORDER BY 1
"""


def serve_metrics(request: HttpRequest) -> HttpResponse:
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

    if not settings.PIPEBEAT_METRICS_TOKEN:
        return _build_error_response("Metrics are off. Set PIPEBEAT_METRICS_TOKEN to turn them on.", 404)
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not constant_time_compare(token.strip(), settings.PIPEBEAT_METRICS_TOKEN):
        response = _build_error_response(
            "Send PIPEBEAT_METRICS_TOKEN in the header `Authorization: Bearer TOKEN`.", 401
        )
        response["WWW-Authenticate"] = "Bearer"
        return response
    try:
        return HttpResponse(generate_latest(_Collector()), content_type=CONTENT_TYPE_LATEST)
    except TRANSIENT_DATABASE_ERRORS:
        close_connection()
        return _build_error_response("PostgreSQL cannot be reached.", 503)


def _build_error_response(text: str, status: int) -> HttpResponse:
    return HttpResponse(f"{text}\n", content_type="text/plain", status=status)


class _Collector:
    def collect(self) -> Iterator["Metric"]:
        now = get_database_time()
        for collect_group in (
            _collect_scheduling_metrics,
            _collect_run_metrics,
            _collect_queue_metrics,
            _collect_fleet_metrics,
        ):
            yield from collect_group(now)


def _build_gauge(name: str, text: str, values: Mapping[Any, float] | float, labels: Sequence[str] = ()) -> "Metric":
    """With `labels`, `values` is keyed by a label value or by a tuple of label values."""
    from prometheus_client.core import GaugeMetricFamily

    family = GaugeMetricFamily(f"pipebeat_{name}", text, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric([str(label_value) for label_value in (key if isinstance(key, tuple) else [key])], value)
    return family


def _compute_age_seconds(timestamp: datetime | None, now: datetime) -> float:
    return max((now - timestamp).total_seconds(), 0) if timestamp else 0


def _collect_scheduling_metrics(now: datetime) -> Iterator["Metric"]:
    seconds = (
        execute_query(_LATENESS_SQL, {"quantiles": list(QUANTILES), "since": now - WINDOWS["1h"]})[0].seconds or []
    )
    lateness = dict(zip(QUANTILES, seconds, strict=False))
    yield _build_gauge("start_lateness_seconds", "From slot to start, of the last hour's runs.", lateness, ["quantile"])
    oldest_due_at = Schedule.objects.aggregate(oldest=Min("next_fire_at"))["oldest"]
    yield _build_gauge(
        "beat_lag_seconds",
        "How long the oldest due slot has waited for Beat.",
        _compute_age_seconds(oldest_due_at, now),
    )
    yield _build_gauge(
        "schedules_set_aside", "Schedules stopped by an error.", Schedule.objects.filter_with_error().count()
    )
    yield _build_gauge("maintenance", "1 while all scheduling is paused.", fleet_status.is_in_maintenance())


def _collect_run_metrics(now: datetime) -> Iterator["Metric"]:
    finished_counts: dict[tuple[str, str], int] = {}
    for window, duration in WINDOWS.items():
        recent = Run.objects.filter(finished_at__gt=now - duration)
        counts = dict(recent.values_list("status").annotate(n=Count("*")))
        finished_counts |= {(status, window): counts.get(status, 0) for status in FINAL_STATUSES}
    yield _build_gauge("runs_ended", "Runs that ended within the window.", finished_counts, ["status", "window"])
    rows = execute_query(_PIPELINES_SQL)
    successes = {row.name: row.success for row in rows if row.success}
    yield _build_gauge("last_success_timestamp_seconds", "When a pipeline last succeeded.", successes, ["pipeline"])
    yield _build_gauge(
        "pipeline_failing", "1 if its last run failed.", {row.name: row.failing for row in rows}, ["pipeline"]
    )
    retrying = Delivery.objects.filter(due_at__isnull=False).exclude(error="").count()
    yield _build_gauge("alerts_retrying", "Alert deliveries that await a retry.", retrying)


def _collect_queue_metrics(now: datetime) -> Iterator["Metric"]:
    queues = fleet_status.list_queues(Actor.system())
    yield _build_gauge("queue_depth", "Runs that wait for a worker.", {q.name: q.depth for q in queues}, ["queue"])
    yield _build_gauge(
        "queue_wait_seconds",
        "The longest wait.",
        {q.name: _compute_age_seconds(q.oldest, now) for q in queues},
        ["queue"],
    )
    yield _build_gauge("queue_workers", "Workers that serve the queue.", {q.name: q.workers for q in queues}, ["queue"])
    yield _build_gauge("runs_running", "Runs in progress.", Run.objects.filter(status=Status.RUNNING).count())


def _collect_fleet_metrics(now: datetime) -> Iterator["Metric"]:
    nodes = list(Node.objects.filter_alive())
    node_counts = Counter(node.kind for node in nodes)
    yield _build_gauge("nodes", "Live workers and Beats.", {kind: node_counts[kind] for kind in Node.Kind}, ["kind"])
    yield _build_gauge("worker_processes", "Processes of live workers.", sum(node.processes for node in nodes))
    memory = {kind: sum(node.memory for node in nodes if node.kind == kind) for kind in Node.Kind}
    yield _build_gauge("memory_bytes", "Resident memory of live workers and Beats.", memory, ["kind"])
    yield _build_gauge("redis_up", "1 if Redis is reachable.", is_redis_reachable())
