"""A person's alerts."""

from collections.abc import Iterable

from django.db.models.functions import Now

from executions.models import Alert
from executions.models.alerts import AlertQuerySet
from pipelines.access import Actor


def list_alerts(actor: Actor, *, unread: bool = False) -> AlertQuerySet:
    """Newest first, with their pipelines and deliveries. The command line sees everyone's."""
    alerts = _own(actor).filter(read_at=None) if unread else _own(actor)
    related = alerts.select_related("pipeline__project", "recipient").prefetch_related("deliveries")
    return related.order_by("-last_at", "-pk")


def count_unread_alerts(actor: Actor) -> int:
    return _own(actor).filter(read_at=None).count()


def mark_read(actor: Actor, ids: Iterable[int] | None = None) -> int:
    """All of the actor's alerts, or those of `ids` that are theirs. Returns how many were unread."""
    alerts = _own(actor) if ids is None else _own(actor).filter(pk__in=list(ids))
    return alerts.filter(read_at=None).update(read_at=Now())


def _own(actor: Actor) -> AlertQuerySet:
    alerts = Alert.objects.filter_visible(actor)
    return alerts.filter(recipient=actor.user) if actor.user else alerts
