from functools import cached_property
from typing import Any

from django.contrib.auth.models import User
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from pipelines.access import Actor, ProjectQuerySet, Role
from pipelines.definition import PipelineSpec
from pipelines.errors import InvalidInputError
from pipelines.models.projects import Project


class PipelineQuerySet(ProjectQuerySet["Pipeline"]):
    def get_by_full_name(self, actor: Actor, full_name: str, role: Role = Role.VIEWER) -> "Pipeline":
        project, slash, name = full_name.partition("/")
        if not slash:
            raise InvalidInputError(f"Invalid pipeline name {full_name!r}: expected PROJECT/NAME.", "pipeline")
        return self.select_related("project").get_for(actor, role, project__name=project, name=name)


class Pipeline(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="pipelines", db_index=False)
    name = models.CharField(max_length=100)
    description = models.TextField(blank=True)
    latest_version = models.ForeignKey("PipelineVersion", models.SET_NULL, null=True, related_name="+")
    published_version = models.ForeignKey("PipelineVersion", models.SET_NULL, null=True, related_name="+")
    paused = models.BooleanField(default=False)
    pause_reason = models.CharField(max_length=200, blank=True)
    resume_at = models.DateTimeField(null=True, blank=True)
    archived = models.BooleanField(default=False)
    created_at = models.DateTimeField(db_default=Now())

    # Copied from the published version, so that creating a run reads no definition.
    queue = models.CharField(max_length=100, default="default")
    priority = models.SmallIntegerField(default=0)
    pool = models.CharField(max_length=100, blank=True)

    failing = models.BooleanField(default=False)  # its last finished run failed
    # Set, and never cleared, once the pipeline has had a dependent, a deadline or a failure.
    # While it is false, the receivers of `run_finished` execute no query for a success.
    has_success_listeners = models.BooleanField(default=False)

    objects = PipelineQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="pipeline_name_in_project"),
            models.CheckConstraint(condition=Q(paused=True) | Q(resume_at=None), name="only_paused_resumes"),
        ]
        indexes = [
            # Used by `resume_due_pipelines`.
            models.Index(fields=["resume_at"], condition=Q(resume_at__isnull=False), name="pipeline_resume_at"),
            # Used by the dashboard's list of failing pipelines.
            models.Index(fields=["project"], condition=Q(failing=True), name="pipeline_failing"),
        ]

    def __str__(self) -> str:
        return f"{self.project.name}/{self.name}"

    @property
    def state(self) -> str:
        """One of archived, draft, paused and active. Only an active pipeline's schedules fire."""
        if self.archived:
            return "archived"
        if self.published_version_id is None:
            return "draft"
        return "paused" if self.paused else "active"


class PipelineVersionQuerySet(ProjectQuerySet["PipelineVersion"]):
    project_path = "pipeline__project__"


class PipelineVersion(models.Model):
    """An immutable snapshot of a pipeline's definition."""

    pipeline = models.ForeignKey(Pipeline, models.CASCADE, related_name="versions", db_index=False)
    number = models.PositiveIntegerField()
    # JSON as text: jsonb would reorder mappings, and the order of derived columns matters.
    definition = models.TextField()
    created_by = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(db_default=Now())

    objects = PipelineVersionQuerySet.as_manager()

    class Meta:
        verbose_name = "version"
        constraints = [models.UniqueConstraint(fields=["pipeline", "number"], name="version_number_in_pipeline")]

    def __str__(self) -> str:
        return f"Version {self.number}"

    @cached_property
    def spec(self) -> PipelineSpec:
        return PipelineSpec.model_validate_json(self.definition)


class PipelineStateQuerySet(ProjectQuerySet["PipelineState"]):
    project_path = "pipeline__project__"


class PipelineState(models.Model):
    """A key-value entry that steps persist between runs, such as a watermark."""

    pipeline = models.ForeignKey(Pipeline, models.CASCADE, related_name="states", db_index=False)
    key = models.TextField()
    value: Any = models.JSONField(null=True)
    # When the value was set, or when the run that stored it had read its source. A later value wins.
    updated_at = models.DateTimeField(db_default=Now())

    objects = PipelineStateQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["pipeline", "key"], name="state_key_in_pipeline")]


class Pool(models.Model):
    """A concurrency limit on the runs that share a resource, across all workers."""

    name = models.CharField(max_length=100, unique=True)
    size = models.PositiveSmallIntegerField()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
