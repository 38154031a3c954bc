"""Alert storage and throttling, inside the transaction that records the reported event."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import User

from executions.database import get_database_time
from executions.models import Alert, Delivery
from pipelines.access import Actor
from pipelines.models import Pipeline, Project, StoredConnection

THROTTLE_PERIOD = timedelta(hours=1)
# An odd number, so that the last alert sent for a flapping pipeline is a failure.
MAX_ALERTS_PER_PERIOD = 3
MAX_BODY_LENGTH = 1500  # chat services reject or truncate much longer messages


@dataclass
class AlertEvent:
    pipeline: Pipeline  # with `project__owner` loaded
    schedule_id: int
    recipient: User
    channels: Sequence[str]
    kind: str
    subject: str
    body: str
    run_id: int | None = None
    event_count: int = 1


def get_recipient(project: Project, subscriber: User | None) -> User:
    """Return `subscriber` while that user has access to `project`, otherwise the project's owner."""
    if subscriber and subscriber.is_active and project.get_role(Actor(subscriber, "system")):
        return subscriber
    return project.owner


def store_events(events: Sequence[AlertEvent]) -> None:
    """Create or extend an alert for each event. `events` contains at most one event per schedule."""
    if not events:
        return
    topics = {_get_topic(event.kind) for event in events}
    recent = Alert.objects.filter(
        schedule_id__in=[event.schedule_id for event in events],
        kind__in=[kind for kind in Alert.Kind if _get_topic(kind) in topics],
        send_at__gt=get_database_time() - THROTTLE_PERIOD,
    )
    alerts_by_topic = defaultdict(list)
    for alert in recent.select_for_update(no_key=True).order_by("schedule_id", "send_at"):
        alerts_by_topic[alert.schedule_id, _get_topic(alert.kind)].append(alert)
    # Read after the rows are locked, so that no event is merged into an alert that a sender has already read.
    now = get_database_time()
    new_alerts, merged_alerts = [], []
    for event in events:
        earlier_alerts = alerts_by_topic[event.schedule_id, _get_topic(event.kind)]
        send_at = _compute_send_time([alert for alert in earlier_alerts if alert.send_at <= now], event.kind, now)
        if earlier_alerts and (alert := earlier_alerts[-1]).send_at > now:
            if send_at < alert.send_at:
                alert.send_at = send_at
                alert.deliveries.update(due_at=send_at)
            merged_alerts.append(alert)
        else:
            alert = Alert(pipeline=event.pipeline, schedule_id=event.schedule_id, send_at=send_at)
            new_alerts.append((alert, event))
        _merge_event(alert, event, now)
    update_fields = ["recipient", "kind", "subject", "body", "run_id", "counts", "last_at", "send_at", "read_at"]
    Alert.objects.bulk_create(merged_alerts, update_conflicts=True, unique_fields=["id"], update_fields=update_fields)
    Alert.objects.bulk_create([alert for alert, _ in new_alerts])
    _create_deliveries(new_alerts)


def _get_topic(kind: str) -> str:
    return Alert.Kind.FAILED if kind == Alert.Kind.RECOVERED else kind


def _compute_send_time(sent: list[Alert], kind: str, now: datetime) -> datetime:
    """Return when an event may be sent. `sent` lists the alerts of its topic within `THROTTLE_PERIOD`, oldest first."""
    if sent and sent[-1].kind == kind:
        return sent[-1].send_at + THROTTLE_PERIOD
    return sent[-MAX_ALERTS_PER_PERIOD].send_at + THROTTLE_PERIOD if len(sent) >= MAX_ALERTS_PER_PERIOD else now


def _merge_event(alert: Alert, event: AlertEvent, now: datetime) -> None:
    if event.kind not in alert.counts or alert.send_at <= now or alert.recipient_id != event.recipient.pk:
        alert.read_at = None
    alert.recipient, alert.kind, alert.run_id, alert.last_at = event.recipient, event.kind, event.run_id, now
    alert.subject = " ".join(event.subject.split())
    alert.body = event.body if len(event.body) <= MAX_BODY_LENGTH else f"{event.body[:MAX_BODY_LENGTH]}…"
    alert.counts = dict(Counter(alert.counts) + Counter({str(event.kind): event.event_count}))


def _create_deliveries(new_alerts: list[tuple[Alert, AlertEvent]]) -> None:
    """Create a delivery per connection of the schedule, adding the project's first SMTP connection if it has none."""
    smtp_connections = StoredConnection.objects.filter(
        kind="smtp", projects__in={event.pipeline.project_id for _, event in new_alerts}
    )
    smtp_names_by_project = defaultdict(list)
    for project_id, name in smtp_connections.values_list("projects", "name"):
        smtp_names_by_project[project_id].append(name)
    deliveries = []
    for alert, event in new_alerts:
        names, smtp_names = list(event.channels), smtp_names_by_project[event.pipeline.project_id]
        if event.recipient.email and set(smtp_names).isdisjoint(names):
            names += smtp_names[:1]
        deliveries += [Delivery(alert=alert, connection=name, due_at=alert.send_at) for name in names]
    Delivery.objects.bulk_create(deliveries)
