"""Deleting the upstream events that no `require: all` schedule can use any more."""

from datetime import datetime

from django.db.models import Exists, F, OuterRef, Q
from django.db.models.functions import Now

from executions.models import Run
from executions.services.retention import delete_batch
from schedules.models import UpstreamEvent


def prune_upstream_events(cutoff: datetime) -> int:
    """Delete a batch of events before `cutoff` that are older than `within`, or without `within` are superseded."""
    later_events = UpstreamEvent.objects.filter(upstream=OuterRef("upstream"), date__gt=OuterRef("date"))
    active_upstream_runs = Run.objects.filter_active().filter(
        pipeline__dependents__schedule=OuterRef("upstream__schedule"), date=OuterRef("date")
    )
    is_superseded = Q(upstream__schedule__within=None) & Q(Exists(later_events)) & ~Q(Exists(active_upstream_runs))
    is_expired = Q(at__lt=Now() - F("upstream__schedule__within"))
    return delete_batch(UpstreamEvent.objects.filter(is_superseded | is_expired, at__lt=cutoff))
