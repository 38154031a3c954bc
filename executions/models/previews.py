from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now

from pipelines.access import ProjectQuerySet
from pipelines.models import Project


class PreviewQuerySet(ProjectQuerySet["Preview"]):
    pass


class Preview(models.Model):
    """A request for the rows after a step, and a worker's answer. Kept for minutes."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        DONE = "done"

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    requested_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    pipeline = models.CharField(max_length=100)  # a name, since it need not be saved yet
    definition = models.TextField()  # JSON as text, as in a version; it ends with the step to show
    params = models.JSONField(default=dict)
    rows = models.PositiveSmallIntegerField()
    timezone = models.CharField(max_length=64)
    state = models.CharField(max_length=7, choices=State, default=State.WAITING)
    result = models.JSONField(null=True)
    created_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True)

    objects = PreviewQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Preview {self.pk}"
