from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from pipelines.access import ProjectQuerySet
from pipelines.models import Pipeline


class AlertQuerySet(ProjectQuerySet["Alert"]):
    project_path = "pipeline__project__"


class Alert(models.Model):
    """An inbox entry. If it aggregates several events, `kind`, `subject` and `body` describe the latest."""

    class Kind(models.TextChoices):
        FAILED = "failed"
        RECOVERED = "recovered"
        MISSED = "missed", "Missed slot"
        SET_ASIDE = "set_aside", "Set aside"
        AT_RISK = "at_risk", "Deadline at risk"
        LATE = "late", "Missed deadline"

    pipeline = models.ForeignKey(Pipeline, models.CASCADE, related_name="alerts")
    recipient = models.ForeignKey(User, models.CASCADE, related_name="alerts")
    # No foreign keys: an alert outlives both, and deleting either must not fail the transaction that records a result.
    schedule_id = models.BigIntegerField()
    run_id = models.BigIntegerField(null=True)

    kind = models.CharField(max_length=9, choices=Kind)
    subject = models.TextField()
    body = models.TextField()
    counts = models.JSONField(default=dict)  # the number of events of each kind

    created_at = models.DateTimeField(db_default=Now())
    last_at = models.DateTimeField(db_default=Now())  # the timestamp of the latest event
    send_at = models.DateTimeField(db_default=Now())  # until then, further events are merged into it
    read_at = models.DateTimeField(null=True)

    objects = AlertQuerySet.as_manager()

    class Meta:
        indexes = [
            # Throttling reads a schedule's recent alerts.
            models.Index(fields=["schedule_id", "send_at"], name="alert_of_schedule"),
            # Every page shows the unread count.
            models.Index(fields=["recipient"], condition=Q(read_at=None), name="alert_unread"),
            # The inbox's order, and retention.
            models.Index(fields=["last_at"], name="alert_last_at"),
        ]

    def __str__(self) -> str:
        return self.subject

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    @property
    def event_summary(self) -> str:
        """A sentence with the event counts. Empty for a single event."""
        if self.count < 2:
            return ""
        breakdown = ", ".join(
            f"{self.Kind(kind).label.lower()}: {event_count:,}" for kind, event_count in sorted(self.counts.items())
        )
        return f"This alert stands for {self.count:,} events ({breakdown}) and describes the latest."

    @property
    def path(self) -> str:
        return f"/runs/{self.run_id}/" if self.run_id else f"/pipelines/{self.pipeline_id}/"

    @property
    def message(self) -> str:
        """The complete text. What is delivered omits the error, which may quote row values."""
        return "\n\n".join(filter(None, [self.body, self.event_summary, settings.PIPEBEAT_URL + self.path]))


class Delivery(models.Model):
    """The delivery of an alert through one connection."""

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="deliveries")
    connection = models.CharField(max_length=100)  # a name, as in `Schedule.notify`
    # When a sender may claim it: during an attempt, the end of that sender's lease. Null once sent or abandoned.
    due_at = models.DateTimeField(null=True)
    fencing_token = models.BigIntegerField(null=True)  # of the attempt in progress
    attempt_count = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)  # of the latest attempt
    sent_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]
        # Beat polls for due deliveries every second.
        indexes = [models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="delivery_due")]

    def __str__(self) -> str:
        return f"{self.connection}: {self.state}" + (f" ({self.error})" if self.error else "")

    @property
    def state(self) -> str:
        """The public status value of the delivery."""
        if self.sent_at:
            return "sent"
        if self.due_at is None:
            return "given up"
        return "retrying" if self.error else "waiting"
