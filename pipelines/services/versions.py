"""Saves, publishes and rolls back pipelines. Writes are batched, so that a large definition file applies quickly."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.db.models import OuterRef, Subquery

from pipelines.access import Actor, Role
from pipelines.definition import PipelineDefinition, check_content_size
from pipelines.errors import ConflictError, ForbiddenError, InvalidInputError
from pipelines.models import Pipeline, PipelineVersion, Pool, Project
from pipelines.selectors.definitions import build_pipeline_definition
from pipelines.selectors.step_identity import find_step_ids, has_same_content
from pipelines.services import audit
from pipelines.services.watermark_edits import WatermarkChoice, carry_watermarks
from pipelines.signals import pipeline_changed
from pipelines.steps.partial_rows import check_partial_rows
from pipelines.steps.registry import find_connection_names
from pipelines.validation import check_name, prefix_error_field


@dataclass
class SaveResult:
    pipeline: Pipeline
    created: bool
    changed: bool


def create_pipeline(actor: Actor, project: Project, definition: PipelineDefinition, *, publish: bool) -> Pipeline:
    return save_pipeline(actor, project, definition, publish=publish, based_on=0)


@transaction.atomic
def save_pipeline(
    actor: Actor,
    project: Project,
    definition: PipelineDefinition,
    *,
    publish: bool,
    based_on: int | None = None,
    has_all_ids: bool = False,
    watermarks: WatermarkChoice | None = None,
) -> Pipeline:
    """Create or update the pipeline `definition.name`. `based_on` is the version that the edit started from.

    With `has_all_ids`, a step without an id was added, and is no renamed step.
    """
    _lock_project(actor, project)
    existing = project.pipelines.select_related("latest_version__created_by").filter(name=definition.name).first()
    latest = existing.latest_version if existing else None
    if latest and based_on == 0:
        raise InvalidInputError(f"The project already has a pipeline called {definition.name!r}.", "name")
    if latest and based_on not in (None, latest.number):
        raise ConflictError(f"{latest.created_by or 'Someone'} saved version {latest.number} while you were editing.")
    try:
        return save_pipelines(
            actor, project, [definition], publish=publish, has_all_ids=has_all_ids, watermarks=watermarks
        )[0].pipeline
    except InvalidInputError as error:
        raise InvalidInputError(str(error), error.field.removeprefix("0.")) from None


@transaction.atomic
def save_pipelines(
    actor: Actor,
    project: Project,
    definitions: Sequence[PipelineDefinition],
    *,
    publish: bool,
    has_all_ids: bool = False,
    watermarks: WatermarkChoice | None = None,
) -> list[SaveResult]:
    """An unchanged definition creates no version. An error's `field` starts with the invalid definition's index.

    `watermarks` is the answer for an edit that would skip or repeat the rows of an incremental load.
    """
    _lock_project(actor, project)
    locked = project.pipelines.select_for_update(no_key=True, of=["self"]).select_related("latest_version")
    existing = {pipeline.name: pipeline for pipeline in locked.filter(name__in=[item.name for item in definitions])}
    validator = _DefinitionValidator(actor, project)
    results, versions, published, entries = [], [], [], []
    for index, definition in enumerate(definitions):
        pipeline = existing.get(definition.name) or Pipeline(project=project, name=definition.name)
        latest = pipeline.latest_version
        try:
            content = definition.dump_content()
            check_content_size(content)
            is_new_version = not has_same_content(latest, content)
            should_publish = publish and (is_new_version or pipeline.published_version_id != pipeline.latest_version_id)
            if is_new_version or should_publish:
                validator.validate_definition(definition, should_publish, latest)
        except InvalidInputError as error:
            raise prefix_error_field(index, error) from None
        version_number = (latest.number if latest else 0) + is_new_version
        changed = is_new_version or should_publish or pipeline.description != definition.description
        pipeline.description = definition.description
        if is_new_version:
            step_ids = find_step_ids(pipeline, definition, content["steps"], publish=publish, has_all_ids=has_all_ids)
            text = json.dumps(definition.add_step_ids(content, step_ids))
            versions.append(
                PipelineVersion(pipeline=pipeline, number=version_number, definition=text, created_by=actor.user)
            )
        if should_publish:
            pipeline.queue, pipeline.priority = definition.queue, definition.priority
            pipeline.pool = definition.pool or ""
            published.append(pipeline)
        if changed:
            action = "published" if should_publish else "saved a draft of" if is_new_version else "described"
            entries.append(audit.build_entry(actor, action, pipeline, project.pk, f"Version {version_number}"))
        results.append(SaveResult(pipeline, created=latest is None, changed=changed))
    previous_version_ids = {pipeline.pk: pipeline.published_version_id for pipeline in published if pipeline.pk}
    _store_pipelines([result.pipeline for result in results if result.changed], versions, published)
    carry_watermarks(published, previous_version_ids, watermarks)
    audit.record_entries(entries)
    return results


@transaction.atomic
def rename_pipeline(actor: Actor, pipeline: Pipeline, name: str) -> None:
    """Rename `pipeline`, preserving its versions, schedules, runs and dependents."""
    _lock_project(actor, pipeline.project)
    if name == pipeline.name:
        return
    if build_pipeline_definition(pipeline).has_code:
        actor.require_administrator("rename a pipeline with a python or command step")
    if pipeline.project.pipelines.filter(name=check_name(name, "name")).exists():
        raise InvalidInputError(f"The project already has a pipeline called {name!r}.", "name")
    previous_name, pipeline.name = pipeline.name, name
    pipeline.save(update_fields=["name"])
    audit.record_action(actor, "renamed", pipeline, pipeline.project_id, f"It was {previous_name}")


def roll_back_pipeline(
    actor: Actor, pipeline: Pipeline, version_number: int, watermarks: WatermarkChoice | None = None
) -> Pipeline:
    """Publish version `version_number` as a new version. If it is the latest version, publish that draft."""
    version = pipeline.versions.get_for(actor, Role.EDITOR, number=version_number)
    return save_pipeline(
        actor, pipeline.project, build_pipeline_definition(pipeline, version), publish=True, watermarks=watermarks
    )


def _lock_project(actor: Actor, project: Project) -> None:
    Project.objects.select_for_update(no_key=True).get_for(actor, Role.EDITOR, pk=project.pk)


def _store_pipelines(changed: list[Pipeline], versions: list[PipelineVersion], published: list[Pipeline]) -> None:
    Pipeline.objects.bulk_create(
        changed,
        update_conflicts=True,
        unique_fields=["project", "name"],
        update_fields=["description", "queue", "priority", "pool"],
    )
    for version in PipelineVersion.objects.bulk_create(versions):
        version.pipeline.latest_version = version
    for pipeline in published:
        pipeline.published_version = pipeline.latest_version
    newest = Subquery(PipelineVersion.objects.filter(pipeline=OuterRef("pk")).order_by("-number").values("pk")[:1])
    if published:
        rows = Pipeline.objects.filter(pk__in=[pipeline.pk for pipeline in published])
        rows.update(latest_version=newest, published_version=newest)
        pipeline_changed.send(Pipeline, pipelines=published)
    else:
        Pipeline.objects.filter(pk__in=[version.pipeline_id for version in versions]).update(latest_version=newest)


class _DefinitionValidator:
    """Checks a definition against the permissions of the actor and the existing connections and pools."""

    def __init__(self, actor: Actor, project: Project) -> None:
        self.actor = actor
        self.connections = set(project.connections.values_list("name", flat=True))
        self.pools = set(Pool.objects.values_list("name", flat=True))

    def validate_definition(
        self, definition: PipelineDefinition, should_publish: bool, latest: PipelineVersion | None
    ) -> None:
        # The restriction covers the entire pipeline, because its other steps and parameters supply the code's input.
        if not self.actor.is_administrator and (definition.has_code or (latest and latest.spec.has_code)):
            raise ForbiddenError("Only an Administrator may write or change a pipeline with a python or command step.")
        check_partial_rows(definition.steps)
        if not should_publish:
            return
        if not definition.steps:
            raise InvalidInputError("A pipeline needs at least one step before it is published.", "steps")
        if definition.pool and definition.pool not in self.pools:
            raise InvalidInputError(f"There is no pool {definition.pool!r}. An Administrator can create it.", "pool")
        for index, step in enumerate(definition.steps):
            for name in find_connection_names([step]) - self.connections:
                message = f"This project has no connection {name!r}. An Administrator can create and assign it."
                raise InvalidInputError(message, f"steps.{index}")
