"""Projects, pipelines, versions, connections and pools."""

import json
from datetime import datetime
from typing import Any, Self

from django.db.models import Count, QuerySet

from executions.models import Run, Status
from pipebeat.schemas.base import Output
from pipelines.access import Actor
from pipelines.models import Pipeline, PipelineVersion, Pool, Project, StoredConnection

# For `select_related`, so that a list takes one query.
PIPELINE_RELATIONS = ("project", "latest_version", "published_version")
VERSION_RELATIONS = ("pipeline", "created_by")


def select_pipeline_fields(pipelines: QuerySet[Pipeline]) -> QuerySet[Pipeline]:
    """Join the projects and versions, and load only those of their columns that `PipelineOut` reads."""
    columns = [field.name for field in Pipeline._meta.concrete_fields]
    related_columns = "project__name", "latest_version__number", "published_version__number"
    return pipelines.select_related(*PIPELINE_RELATIONS).only(*columns, *related_columns)


class ProjectOut(Output):
    id: int
    name: str
    description: str
    owner: str
    created_at: datetime

    @classmethod
    def from_model(cls, project: Project) -> Self:
        return cls.model_validate(cls.collect_fields(project, owner=project.owner.username))


class PipelineOut(Output):
    id: int
    project: str
    name: str
    description: str
    state: str
    """active, paused, draft or archived. Only an active pipeline's schedules fire."""
    failing: bool
    """Its last finished run failed."""
    pause_reason: str
    resume_at: datetime | None
    published_version: int | None
    latest_version: int | None
    """Higher than `published_version` when there is a draft."""
    queue: str
    priority: int
    pool: str
    created_at: datetime

    @classmethod
    def from_model(cls, pipeline: Pipeline) -> Self:
        published, latest = pipeline.published_version, pipeline.latest_version
        values = cls.collect_fields(
            pipeline,
            project=pipeline.project.name,
            published_version=published and published.number,
            latest_version=latest and latest.number,
            definition=json.loads(latest.definition) if latest and "definition" in cls.model_fields else {},
        )
        return cls.model_validate(values)


class PipelineDetail(PipelineOut):
    definition: dict[str, Any]
    """The steps and settings of its latest version."""


class VersionOut(Output):
    number: int
    published: bool
    """Whether new runs use this version."""
    created_by: str | None
    created_at: datetime
    definition: dict[str, Any]

    @classmethod
    def from_model(cls, version: PipelineVersion) -> Self:
        values = cls.collect_fields(
            version,
            published=version.pk == version.pipeline.published_version_id,
            created_by=version.created_by and version.created_by.username,
            definition=json.loads(version.definition),
        )
        return cls.model_validate(values)


class ConnectionOut(Output):
    name: str
    kind: str
    options: dict[str, Any]
    """Excludes secrets. Empty unless the viewer is an Administrator."""
    projects: list[str]

    @classmethod
    def from_model(cls, connection: StoredConnection, actor: Actor) -> Self:
        projects = list(connection.projects.filter_visible(actor).values_list("name", flat=True))
        options = connection.options if actor.is_administrator else {}
        return cls.model_validate(cls.collect_fields(connection, options=options, projects=projects))


class PoolOut(Output):
    name: str
    size: int
    in_use: int

    @classmethod
    def from_model(cls, pool: Pool) -> Self:
        return cls.from_models([pool])[0]

    @classmethod
    def from_models(cls, pools: list[Pool]) -> list[Self]:
        running_counts = dict(Run.objects.filter(status=Status.RUNNING).values_list("pool").annotate(count=Count("*")))
        return [cls(name=pool.name, size=pool.size, in_use=running_counts.get(pool.name, 0)) for pool in pools]
