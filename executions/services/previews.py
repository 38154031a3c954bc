"""Requests for the table after any step of a saved or unsaved pipeline. A worker computes the result."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

from celery import current_app
from django.conf import settings
from django.db.models import QuerySet
from django.db.models.functions import Now
from kombu.exceptions import OperationalError

from executions.broker import MAINTENANCE_QUEUE
from executions.database import get_database_time
from executions.models import Node, Preview
from executions.selectors.timezones import find_default_timezone
from executions.services.retention import delete_batch
from pipelines.access import Actor, Role
from pipelines.definition import PipelineDefinition, PipelineSpec
from pipelines.errors import InvalidInputError, UnavailableError
from pipelines.models import Pipeline, Project
from pipelines.selectors.step_identity import resolve_step_ids
from pipelines.step_ids import parse_steps
from pipelines.steps.parameters import validate_parameter_values

PREVIEW_TASK = "pipebeat.preview"
DEFAULT_ROW_COUNT, MAX_ROW_COUNT = 50, 1000
QUEUE_TIMEOUT = timedelta(seconds=20)
RESULT_RETENTION = timedelta(minutes=15)
GRACE_SECONDS = 5
CANDIDATE_TIMEOUT_SECONDS = 15  # for reading all candidates of one preview
NO_WORKER_MESSAGE = "No worker is running, so previews are unavailable. You can still edit and save."
NO_IDLE_WORKER_MESSAGE = "Every worker is busy, so the preview did not start. Try again when a run has finished."


# The field names of these two classes are those of the API.
@dataclass
class Candidate:
    """One reading of an ambiguous input, with the rows that distinguish it from the others."""

    options: dict[str, Any]  # of the failed step; see `merge_options`
    assumed_options: dict[str, Any] = field(default_factory=dict)  # resolve further ambiguities, for `sample` only
    rows: int | None = None  # the total row count; None if it was not read
    columns: list[list[str]] = field(default_factory=list)
    sample: list[list[str | None]] = field(default_factory=list)
    row_numbers: list[int] = field(default_factory=list)  # of the rows in `sample`, 1-based
    notes: list[str] = field(default_factory=list)  # warnings, or why it has no rows


@dataclass
class PreviewResult:
    rows: int | None = None  # the total row count; None if there is no table
    columns: list[list[str]] = field(default_factory=list)  # names and types
    sample: list[list[str | None]] = field(default_factory=list)
    input_columns: list[str] = field(default_factory=list)  # of the last step, even if it failed
    notes: list[str] = field(default_factory=list)  # skip reasons and warnings
    error: str = ""
    failed_step: int | None = None  # an index; stored as `failed_step_id`
    candidates: list[Candidate] = field(default_factory=list)  # if that step's input is ambiguous


def merge_options(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a step's `options` with those of a candidate. A dict value is merged into the existing dict."""
    merged = dict(options)
    for name, value in overrides.items():
        existing = merged.get(name)
        merged[name] = existing | value if isinstance(existing, dict) and isinstance(value, dict) else value
    return merged


def normalize_cell(cell: str | None, type_name: str) -> str | None:
    """Remove a decimal's trailing zeros, so that equal numbers compare equal between candidates."""
    return cell.rstrip("0").rstrip(".") if cell and "." in cell and type_name.startswith("DECIMAL") else cell


def request_preview(
    actor: Actor,
    project: Project,
    definition: PipelineDefinition,
    step: int | str | None = None,
    params: Mapping[str, Any] | None = None,
    rows: int = DEFAULT_ROW_COUNT,
) -> Preview:
    """Queue a preview, which supersedes the actor's unfinished previews of the same pipeline.

    `step` is a 1-based number or a name, and defaults to the last step.
    """
    Project.objects.get_for(actor, Role.EDITOR, pk=project.pk)
    spec, values = validate_request(actor, project, definition, step, params, rows)
    if not Node.objects.filter_active_workers().exists():
        raise UnavailableError(NO_WORKER_MESSAGE)
    prune_previews()
    identity = {"project": project, "requested_by": actor.user, "pipeline": definition.name}
    finish_previews(Preview.objects.filter(**identity), PreviewResult(error="A newer preview replaced this one."))
    preview = Preview.objects.create(
        **identity,
        definition=spec.dump_json(),
        params=values,
        rows=rows,
        timezone=get_timezone(project, definition.name),
    )
    try:
        current_app.send_task(PREVIEW_TASK, [preview.pk], queue=MAINTENANCE_QUEUE, ignore_result=True)
    except OperationalError:
        preview.delete()
        raise UnavailableError("Cannot send the preview request to a worker, because Redis is unreachable.") from None
    return preview


def poll_preview(actor: Actor, preview_id: int) -> PreviewResult | None:
    """Return the result, or None while it is pending. Finishes a preview that has timed out with an error."""
    preview = Preview.objects.get_for(actor, Role.EDITOR, pk=preview_id)
    if preview.state == Preview.State.DONE:
        return _load_result(preview)
    now, max_duration = get_database_time(), timedelta(seconds=settings.PIPEBEAT_PREVIEW_SECONDS + GRACE_SECONDS)
    if preview.started_at is None and now - preview.created_at > QUEUE_TIMEOUT:
        error = NO_IDLE_WORKER_MESSAGE if Node.objects.filter_active_workers().exists() else NO_WORKER_MESSAGE
    elif preview.started_at and now - preview.started_at > max_duration:
        error = "The worker stopped before the preview was ready. Try again."
    else:
        return None
    result = PreviewResult(error=error)
    return result if finish_previews(Preview.objects.filter(pk=preview.pk, state=preview.state), result) else None


def finish_previews(previews: QuerySet[Preview], result: PreviewResult, spec: PipelineSpec | None = None) -> int:
    """Store `result` in the unfinished `previews`, and return their count. A result with a failed step needs `spec`."""
    values = asdict(result)
    index = values.pop("failed_step")
    values["failed_step_id"] = spec.steps[index].step_id if spec and index is not None else None
    return previews.exclude(state=Preview.State.DONE).update(state=Preview.State.DONE, result=values)


def _load_result(preview: Preview) -> PreviewResult:
    values = dict(preview.result or {})
    if failed_step_id := values.pop("failed_step_id", None):
        values["failed_step"] = [step_id for step_id, _ in parse_steps(preview.definition)].index(failed_step_id)
    values["candidates"] = [Candidate(**fields) for fields in values.get("candidates", ())]
    return PreviewResult(**values)


def prune_previews() -> int:
    return delete_batch(Preview.objects.filter(created_at__lt=Now() - get_max_preview_age()))


def get_max_preview_age() -> timedelta:
    return RESULT_RETENTION + timedelta(seconds=settings.PIPEBEAT_PREVIEW_SECONDS)


def validate_request(
    actor: Actor,
    project: Project,
    definition: PipelineDefinition,
    step: int | str | None,
    params: Mapping[str, Any] | None,
    rows: int,
) -> tuple[PipelineSpec, dict[str, Any]]:
    """Return the pipeline truncated after `step`, with step ids, and the validated parameter values."""
    if definition.has_code:
        actor.require_administrator("preview a pipeline with a python or command step")
    if not 1 <= rows <= MAX_ROW_COUNT:
        raise InvalidInputError(f"`rows` must be from 1 to {MAX_ROW_COUNT:,}, not {rows}.", "rows")
    steps = resolve_step_ids(project, definition).steps[: _resolve_step_number(definition, step)]
    return PipelineSpec(steps=steps, params=definition.params), validate_parameter_values(
        definition.params, params or {}
    )


def _resolve_step_number(definition: PipelineDefinition, step: int | str | None) -> int:
    step_count = len(definition.steps)
    if not step_count:
        raise InvalidInputError("The pipeline has no steps yet.", "step")
    numbers_by_name = {item.name: index + 1 for index, item in enumerate(definition.steps) if item.name}
    numbers_by_key = {name.casefold(): step_number for name, step_number in numbers_by_name.items()}
    numbers_by_key |= {str(index + 1): index + 1 for index in range(step_count)}
    if step_number := numbers_by_key.get(str(step_count if step is None else step).casefold()):
        return step_number
    name_hint = f", or one of: {', '.join(numbers_by_name)}" if numbers_by_name else ""
    raise InvalidInputError(f"There is no step {step!r}. Use a number from 1 to {step_count}{name_hint}.", "step")


def get_timezone(project: Project, name: str) -> str:
    """Return the time zone of a manual run, so that `${date}` has the same value."""
    return find_default_timezone(Pipeline.objects.filter(project=project.pk, name=name))
