"""Resolves the step ids of a submitted definition against the stored versions of its pipeline."""

import json
from typing import Any

from pipelines.definition import PipelineDefinition, dump_step_options
from pipelines.models import Pipeline, PipelineVersion, Project
from pipelines.step_ids import (
    IdentifiedStep,
    find_removed_read_id,
    is_incremental_read,
    match_step_ids,
    parse_steps,
    remove_step_ids,
)


def has_same_content(version: PipelineVersion | None, content: dict[str, Any]) -> bool:
    """Whether `version` differs from `content`, a result of `dump_content`, in nothing but step ids."""
    # Compared as text, because the order of a mapping is significant.
    return version is not None and json.dumps(remove_step_ids(json.loads(version.definition))) == json.dumps(content)


def find_step_ids(
    pipeline: Pipeline,
    definition: PipelineDefinition,
    step_contents: list[dict[str, Any]],
    *,
    publish: bool,
    has_all_ids: bool = False,
) -> list[str]:
    """Return the ids that the steps of `definition` get in the next version of `pipeline`."""
    latest = pipeline.latest_version
    versions = [latest] if latest else []
    if pipeline.published_version_id != pipeline.latest_version_id and pipeline.published_version:
        # A file continues the published version; a draft continues the latest one.
        versions.insert(0 if publish else 1, pipeline.published_version)
    stored_steps = [step for version in versions for step in parse_steps(version.definition)]
    submitted_ids = [step.step_id for step in definition.steps]
    steps = list(zip(submitted_ids, step_contents, strict=True))
    stored_ids = {step_id for step_id, _ in stored_steps}
    has_unknown_id = bool(set(submitted_ids) - {"", *stored_ids})
    history = _list_historical_steps(pipeline) if latest and latest.number > 1 and has_unknown_id else []
    historical_ids = {step_id for step_id, _ in history}
    step_ids = match_step_ids(
        steps, stored_steps, latest.number + 1 if latest else 1, historical_ids, has_all_ids=has_all_ids
    )
    added_indexes = [
        index
        for index, step_id in enumerate(step_ids)
        if step_id not in stored_ids | historical_ids and is_incremental_read(step_contents[index])
    ]
    if latest and added_indexes:
        history = history or _list_historical_steps(pipeline)
        for index in added_indexes:
            step_ids[index] = find_removed_read_id(step_contents[index], history, step_ids) or step_ids[index]
    return step_ids


def _list_historical_steps(pipeline: Pipeline) -> list[IdentifiedStep]:
    """Return the steps of all versions, the newest first."""
    definitions = pipeline.versions.order_by("-number").values_list("definition", flat=True).iterator()
    return [step for definition in definitions for step in parse_steps(definition)]


def resolve_step_ids(project: Project, definition: PipelineDefinition) -> PipelineDefinition:
    """Return an unsaved `definition` with the ids that publishing it would assign, if any is missing or repeated."""
    if len({step.step_id for step in definition.steps} - {""}) == len(definition.steps):
        return definition
    pipelines = Pipeline.objects.filter(project=project.pk, name=definition.name).select_related("latest_version")
    step_contents = [dump_step_options(step) for step in definition.steps]
    step_ids = find_step_ids(pipelines.first() or Pipeline(), definition, step_contents, publish=True)
    pairs = zip(definition.steps, step_ids, strict=True)
    return definition.model_copy(update={"steps": [step.model_copy(update={"step_id": id}) for step, id in pairs]})
