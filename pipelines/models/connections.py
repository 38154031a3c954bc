from typing import Self

from django.db import models

from pipelines.access import Actor
from pipelines.models.projects import Project


class StoredConnections(models.QuerySet["StoredConnection"]):
    def filter_visible(self, actor: Actor) -> Self:
        if actor.is_administrator:
            return self.all()
        return self.filter(projects__in=Project.objects.filter_visible(actor)).distinct()


class StoredConnection(models.Model):
    name = models.CharField(max_length=100, unique=True)
    kind = models.CharField(max_length=30)
    options = models.JSONField(default=dict)  # never holds a secret
    encrypted = models.TextField()
    projects = models.ManyToManyField(Project, related_name="connections", blank=True)

    objects = StoredConnections.as_manager()

    class Meta:
        verbose_name = "connection"
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
