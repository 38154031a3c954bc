from django.db import models
from django.db.models.functions import Now

from pipelines.access import ProjectQuerySet
from pipelines.models.projects import Project


class AuditEntryQuerySet(ProjectQuerySet["AuditEntry"]):
    pass


class AuditEntry(models.Model):
    """Who changed what, and when. Names are copied, so that an entry outlives the account and the thing."""

    at = models.DateTimeField(db_default=Now())
    who = models.CharField(max_length=150)
    via = models.CharField(max_length=10)
    action = models.CharField(max_length=60)
    target = models.TextField()
    detail = models.TextField(blank=True)
    project = models.ForeignKey(Project, models.SET_NULL, null=True, related_name="+")

    objects = AuditEntryQuerySet.as_manager()

    class Meta:
        verbose_name_plural = "audit log"
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.who} {self.action} {self.target}"
