import uuid
from datetime import timedelta
from typing import Self

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Now


def get_lease_duration() -> timedelta:
    """How long a node may stay silent before it counts as dead."""
    return timedelta(seconds=settings.PIPEBEAT_LEASE_SECONDS)


class NodeQuerySet(models.QuerySet["Node"]):
    def alive(self) -> Self:
        return self.filter(heartbeat_at__gt=Now() - get_lease_duration())

    def serving(self) -> Self:
        """The workers that would take a run now."""
        return self.alive().filter(kind=Node.Kind.WORKER, state=Node.State.ACTIVE)

    def served_queues(self) -> set[str]:
        return {queue for queues in self.serving().values_list("queues", flat=True) for queue in queues}


class Node(models.Model):
    """A worker or a Beat. `state`, `queues` and `concurrency` are what is wanted; the worker follows them."""

    class Kind(models.TextChoices):
        WORKER = "worker"
        BEAT = "beat"

    class State(models.TextChoices):
        ACTIVE = "active"
        DRAINING = "draining"
        STOPPING = "stopping"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    kind = models.CharField(max_length=6, choices=Kind)
    name = models.CharField(max_length=200)
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    version = models.CharField(max_length=40)
    state = models.CharField(max_length=8, choices=State, default=State.ACTIVE)
    queues = ArrayField(models.TextField(), default=list)
    concurrency = models.PositiveSmallIntegerField(default=0)
    processes = models.PositiveSmallIntegerField(default=0)
    memory = models.BigIntegerField(default=0)  # resident bytes, with its children
    started_at = models.DateTimeField(db_default=Now())
    heartbeat_at = models.DateTimeField(db_default=Now())

    objects = NodeQuerySet.as_manager()

    class Meta:
        ordering = ["kind", "name", "started_at"]

    def __str__(self) -> str:
        return self.name
