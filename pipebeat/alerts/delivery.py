"""Alert delivery from threads in Beat, one per connection, so that it needs neither Redis nor a free worker.

A delivery is sent once, unless its sender dies or loses the database just after the remote server has accepted it.
"""

import logging
import threading
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models.functions import Now

from executions.database import TRANSIENT_DATABASE_ERRORS, close_connection, execute_query, retry_on_database_error
from executions.models import Alert, Delivery
from executions.models.nodes import get_lease_duration
from executions.services.claims import generate_fencing_token
from pipebeat.alerts.store import get_recipient
from pipebeat.alerts.texts import build_outgoing_message
from pipelines.errors import StepError
from pipelines.services.connections import decrypt_connection

MAX_THREADS = 16
LEASES_PER_ATTEMPT = 3  # a short outage of the database must not release a delivery to a second sender
INITIAL_RETRY_DELAY = timedelta(seconds=5)
MAX_RETRY_DELAY = timedelta(minutes=10)
MAX_RETRY_AGE = timedelta(days=3)

# A schedule's alerts are delivered in order, so that a recovery cannot overtake a failure that is being retried.
_FROM_DUE_DELIVERIES = """
FROM executions_delivery delivery WHERE delivery.due_at <= statement_timestamp() AND NOT EXISTS (
    SELECT FROM executions_alert alert
    JOIN executions_alert older ON older.schedule_id = alert.schedule_id
        AND older.send_at < alert.send_at AND older.send_at > alert.send_at - %(max_retry_age)s
    JOIN executions_delivery older_delivery ON older_delivery.alert_id = older.id
    WHERE alert.id = delivery.alert_id AND older_delivery.connection = delivery.connection
        AND older_delivery.due_at IS NOT NULL OFFSET 0)
"""
_LIST_DUE_CONNECTIONS = f"""
SELECT delivery.connection {_FROM_DUE_DELIVERIES} GROUP BY delivery.connection ORDER BY min(delivery.due_at)
"""
_CLAIM_DELIVERY = f"""
UPDATE executions_delivery SET due_at = clock_timestamp() + %(lease)s, fencing_token = %(fencing_token)s,
    attempt_count = attempt_count + 1
WHERE id = (
    SELECT delivery.id {_FROM_DUE_DELIVERIES} AND delivery.connection = %(connection)s
    ORDER BY delivery.due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
RETURNING id, alert_id, attempt_count
"""

logger = logging.getLogger(__name__)


class AlertSender:
    def __init__(self) -> None:
        self.threads: dict[str, threading.Thread] = {}
        self._in_progress: dict[int, int] = {}  # delivery ids, by fencing token

    def start_due_deliveries(self) -> None:
        """Renew the leases of deliveries in progress, and start threads for due ones. One query when idle."""
        if claims := self._in_progress.copy():
            deliveries = Delivery.objects.filter(pk__in=claims.values(), fencing_token__in=claims)
            deliveries.update(due_at=Now() + get_lease_duration() * LEASES_PER_ATTEMPT)
        self.threads = {name: thread for name, thread in self.threads.items() if thread.is_alive()}
        for (name,) in execute_query(_LIST_DUE_CONNECTIONS, {"max_retry_age": MAX_RETRY_AGE}):
            if name not in self.threads and len(self.threads) < MAX_THREADS:
                self.threads[name] = threading.Thread(
                    target=self._drain_connection, args=[name], name="alerts", daemon=True
                )
                self.threads[name].start()

    def _drain_connection(self, connection: str) -> None:
        try:
            while self.send_next(connection):
                pass
        except Exception as error:
            logger.warning(
                "Alerts cannot be sent for now: %s", error, exc_info=not isinstance(error, TRANSIENT_DATABASE_ERRORS)
            )
        finally:
            close_connection()

    def send_next(self, connection: str) -> bool:
        """Attempt the next due delivery of `connection`. Return False if there is none."""
        fencing_token = generate_fencing_token()
        values = {"connection": connection, "fencing_token": fencing_token, "max_retry_age": MAX_RETRY_AGE}
        if not (rows := execute_query(_CLAIM_DELIVERY, values | {"lease": get_lease_duration() * LEASES_PER_ATTEMPT})):
            return False
        self._in_progress[fencing_token] = rows[0].id
        try:
            _attempt_delivery(rows[0], connection, fencing_token)
        finally:
            del self._in_progress[fencing_token]
        return True


def _attempt_delivery(claim: Any, connection: str, fencing_token: int) -> None:
    with transaction.atomic():
        # The lock waits for an event that is concurrently being merged into the alert.
        alerts = Alert.objects.select_for_update(no_key=True, of=["self"])
        alert = alerts.select_related("pipeline__project__owner", "recipient").get(pk=claim.alert_id)
    delivery = Delivery.objects.filter(pk=claim.id)
    if error := _send_alert(alert, connection):
        logger.warning("Alert %s was not sent through %s: %s", alert.pk, connection, error)
        delay = min(INITIAL_RETRY_DELAY * 2 ** min(claim.attempt_count - 1, 12), MAX_RETRY_DELAY)
        delivery.filter(fencing_token=fencing_token, alert__send_at__lt=Now() - MAX_RETRY_AGE).update(
            fencing_token=None, error=error, due_at=None
        )
        delivery.filter(fencing_token=fencing_token).update(fencing_token=None, error=error, due_at=Now() + delay)
    else:
        # No fencing check: the alert was sent, even if another sender has claimed the delivery since.
        retry_on_database_error(lambda: delivery.update(fencing_token=None, error="", due_at=None, sent_at=Now()))


def _send_alert(alert: Alert, name: str) -> str:
    """Return the error message with secrets masked, or an empty string on success."""
    from pipelines.connectors.notifications import Apprise
    from pipelines.connectors.smtp import Smtp

    project, channel = alert.pipeline.project, None
    recipient = get_recipient(project, alert.recipient)
    stored_connection = project.connections.filter(name=name).first()
    try:
        channel = decrypt_connection(stored_connection) if stored_connection else None
        if isinstance(channel, Apprise):
            channel.notify(alert.subject, build_outgoing_message(alert))
        elif not isinstance(channel, Smtp):
            raise StepError(f"This project has no e-mail or Apprise connection {name!r}.")
        elif not recipient.email:
            raise StepError(f"The account {recipient.username} has no e-mail address.")
        else:
            channel.send(recipient.email, alert.subject, build_outgoing_message(alert))
    except Exception as error:
        text = channel.mask_secrets(str(error)) if channel else str(error)
        return "".join(filter(str.isprintable, " ".join(text.split())))[:1000] or type(error).__name__
    return ""


sender = AlertSender()
