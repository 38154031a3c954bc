from django.db import models
from django.db.models.functions import Now

from executions.models import Run, Source
from executions.models.runs import RunQuerySet
from pipelines.access import ProjectQuerySet
from pipelines.models import Pipeline


class BackfillQuerySet(ProjectQuerySet["Backfill"]):
    project_path = "pipeline__project__"


class Backfill(models.Model):
    """A request to run past slots. A pipeline's backfills are created serially, so an id range identifies its runs."""

    pipeline = models.ForeignKey(Pipeline, models.CASCADE, related_name="backfills")
    first_slot = models.DateTimeField()
    last_slot = models.DateTimeField()
    total = models.PositiveIntegerField()
    first_run_id = models.BigIntegerField()
    last_run_id = models.BigIntegerField()
    started_by = models.CharField(max_length=150)
    created_at = models.DateTimeField(db_default=Now())

    objects = BackfillQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Backfill {self.pk}"

    @property
    def runs(self) -> RunQuerySet:
        ids = self.first_run_id, self.last_run_id
        return Run.objects.filter(pipeline=self.pipeline_id, source=Source.BACKFILL, pk__range=ids)
