from uuid import uuid4

from django.db import models


class Installation(models.Model):
    """Singleton row with the state that all processes share."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    identifier = models.UUIDField(default=uuid4)  # in the load records of destinations
    key_fingerprint = models.CharField(max_length=64, blank=True)
    maintenance = models.BooleanField(default=False)
    maintenance_changed_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_installation")]
