from django.db import models
from django.db.models import Exists, F, OuterRef, Q
from django.db.models.functions import Now

from executions.models import Run
from pipelines.models import Membership, Pipeline


def build_access_filter() -> Q:
    """Of an Upstream: the owner of the dependent project may still see it."""
    owner = "schedule__pipeline__project__owner"
    shared = Membership.objects.filter(project=OuterRef("pipeline__project"), user=OuterRef(owner))
    return Q(pipeline__project__owner=F(owner)) | Q(**{f"{owner}__is_superuser": True}) | Q(Exists(shared))


class Upstream(models.Model):
    """A pipeline in a schedule's `after` or `wait_for`."""

    schedule = models.ForeignKey("schedules.Schedule", models.CASCADE, related_name="upstreams", db_index=False)
    pipeline = models.ForeignKey(Pipeline, models.CASCADE, related_name="dependents")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["schedule", "pipeline"], name="upstream_once_in_schedule")]

    @property
    def is_reachable(self) -> bool:
        """`ScheduleQuerySet.prefetch_for_display` looks this up for many at once."""
        if hasattr(self, "reachable"):
            return bool(self.reachable)
        return Upstream.objects.filter(build_access_filter(), pk=self.pk).exists()


class UpstreamEvent(models.Model):
    """An upstream's outcome that a `require: all` schedule has not used yet."""

    upstream = models.ForeignKey(Upstream, models.CASCADE, related_name="upstream_events", db_index=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="upstream_events")
    date = models.DateField()
    at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.UniqueConstraint(fields=["upstream", "date"], name="one_arrival_per_day")]
