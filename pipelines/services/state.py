"""Stores the state that pipelines persist between runs, and sets watermarks manually."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from django.db import transaction

from pipelines.access import Actor, Role
from pipelines.errors import ConfirmationRequiredError, ConflictError, InvalidInputError
from pipelines.models import Pipeline, PipelineState
from pipelines.selectors.watermarks import (
    WatermarkEntry,
    get_position_step_id,
    is_named_by,
    list_delta_steps,
    list_published_steps,
    list_unfinished_positions,
    list_watermark_entries,
)
from pipelines.services import audit
from pipelines.steps import row_flow
from pipelines.steps.base import Step
from pipelines.steps.databases.read_database import ReadDatabase
from pipelines.steps.databases.watermark_source import describe_source
from pipelines.steps.databases.watermark_store import WATERMARK, build_position_key
from pipelines.validation import check_text

FORCE_LABELS = {"true": "Set the watermark anyway"}


def get_state(pipeline_id: int, key: str) -> Any:
    return PipelineState.objects.filter(pipeline_id=pipeline_id, key=key).values_list("value", flat=True).first()


def update_state(pipeline_id: int, values: Mapping[str, Any]) -> None:
    PipelineState.objects.bulk_create(
        [PipelineState(pipeline_id=pipeline_id, key=key, value=value) for key, value in values.items()],
        update_conflicts=True,
        unique_fields=["pipeline", "key"],
        update_fields=["value", "updated_at"],
    )


@transaction.atomic
def set_watermark(actor: Actor, pipeline: Pipeline, name: str, value: str | None, *, force: bool = False) -> None:
    """Set watermark `name`. The next run reads the rows from `value` on, or all rows if `value` is None.

    A step's name without a scope sets all its scopes. A change that skips or repeats rows needs `force`.
    """
    from pipelines.steps.databases.watermarks import parse_watermark

    pipeline = Pipeline.objects.get_for(actor, Role.EDITOR, pk=pipeline.pk)
    if len(check_text(name + (value or ""), "value")) > 1000:
        raise InvalidInputError("A watermark and its name may have 1,000 characters at most.", "value")
    if value is not None and parse_watermark(value := value.strip()) is None:
        raise InvalidInputError(
            f"Invalid watermark {value!r}. Write a number, or a date or time such as 2027-01-31 18:00:00.", "value"
        )
    _require_idle(pipeline)
    steps = list_published_steps(pipeline)
    entries = list_watermark_entries(pipeline, steps)
    step = _find_step(steps, name, entries.get(name))
    has_all_scopes = step is not None and step.name == name
    affected = {
        key: entry for key, entry in entries.items() if key == name or (has_all_scopes and key.startswith(f"{name} ["))
    }
    repeating_step = row_flow.find_repeating_consumer(steps, step.step_id) if step else None
    for entry_name, entry in affected.items():
        if (question := _check_change(entry_name, entry, value, repeating_step)) and not force:
            raise ConfirmationRequiredError(question, "force", FORCE_LABELS)

    state_keys = {entry.state_key: entry_name for entry_name, entry in affected.items()}
    if step and step.name and name not in entries:
        state_keys[build_position_key(step.step_id, name[len(step.name) + 2 : -1])] = name
    if step:
        source, unfinished_rows = describe_source(steps, step), list_unfinished_positions(pipeline)
        # Without a stored position, only an unfinished run knows a scope, or the name of a step that has none.
        for key, row in unfinished_rows.items():
            if get_position_step_id(key) == step.step_id and (has_all_scopes or row.value["name"] == name):
                state_keys.setdefault(key, row.value["name"])
        if repeating_step and not force:
            for key in state_keys or [build_position_key(step.step_id)]:
                _check_unfinished_runs(pipeline, key, name, value, source, key in unfinished_rows)
    for key, entry_name in (state_keys or {WATERMARK + name: name}).items():
        if key.startswith(WATERMARK):
            update_state(pipeline.pk, {key: value})
        else:
            _set_position(pipeline, key, entry_name, value, describe_source(steps, step) if step else None)
    previous_value = entries[name].value if name in entries else None
    audit.record_action(
        actor, "set a watermark of", pipeline, pipeline.project_id, f"{name}: from {previous_value} to {value}"
    )


def _require_idle(pipeline: Pipeline) -> None:
    # The lock keeps a queued run from starting with the previous value.
    runs = pipeline.runs.filter(status__in=("queued", "running"), is_test=False)
    for run_id, status in runs.select_for_update(no_key=True).values_list("pk", "status"):
        if status == "running":
            raise ConflictError(
                f"Run {run_id} is running and is about to move the watermarks. Set the watermark after it has ended."
            )


def _find_step(steps: list[Step], name: str, entry: WatermarkEntry | None) -> ReadDatabase | None:
    step_id = get_position_step_id(entry.state_key) if entry else None
    base_name = name.partition(" [")[0] if name.endswith("]") else name
    for step in list_delta_steps(steps):
        if step.step_id == step_id if step_id else is_named_by(step, name) or is_named_by(step, base_name):
            return step
    return None


def _check_change(name: str, entry: WatermarkEntry, value: str | None, repeating_step: Step | None) -> str:
    """Raise if `value` has the wrong kind. Return how it skips or repeats rows, or an empty string."""
    from pipelines.steps.databases.watermarks import parse_watermark

    old: Any = entry.value and parse_watermark(entry.value)
    new: Any = value and parse_watermark(value)
    # A value that was set by hand says nothing about the column.
    kind = entry.position.get("kind")
    if kind is None and entry.value and len(entry.position) > 1:
        kind = "time" if isinstance(old, date) else "number"
    if value and kind and isinstance(new, date) != (kind == "time"):
        expected = "a date or time" if kind == "time" else "a number"
        raise InvalidInputError(f"The watermark {name!r} needs {expected}, not {value!r}.", "value")
    if not entry.value or (value and (isinstance(new, date) != isinstance(old, date) or new == old)):
        return ""
    if value and new > old:
        return f"Moving the watermark {name!r} from {entry.value} to {value} skips the rows between them for good."
    if repeating_step is None:
        return ""
    change = f"Moving the watermark {name!r} back from {entry.value} to {value}" if value else f"Resetting {name!r}"
    return (
        f"{change} gives step {repeating_step.name or repeating_step.type!r} rows that it has had, "
        "so they are duplicated unless you have removed them from its destination."
    )


def _check_unfinished_runs(
    pipeline: Pipeline, key: str, name: str, value: str | None, source: dict[str, Any], has_unfinished_position: bool
) -> None:
    """Raise if storing `value` under `key` would discard the record of a destination that may be ahead."""
    row = pipeline.states.filter(key=key).first()
    record = row.value if row and not key.startswith(WATERMARK) else None
    if value and record and (record["position"].get("watermark"), record["source"]) == (value, source):
        return
    # A run that is cancelled during a commit stores no checkpoint.
    cancelled_runs = pipeline.runs.filter(status="cancelled", is_test=False, started_at__isnull=False)
    if row:
        cancelled_runs = cancelled_runs.filter(finished_at__gt=row.updated_at)
    if has_unfinished_position or cancelled_runs.exists():
        raise ConfirmationRequiredError(
            f"An unfinished run may have delivered rows beyond the watermark {name!r}. Setting it discards the record "
            "of those rows, so they may be duplicated. To avoid that, let a run succeed first.",
            "force",
            FORCE_LABELS,
        )


def _set_position(pipeline: Pipeline, key: str, name: str, value: str | None, source: dict[str, Any] | None) -> None:
    record = get_state(pipeline.pk, key) or {"position": {}, "source": source}
    source = source or record["source"]
    is_unchanged = record["position"].get("watermark") == value and record["source"]["watermark"] == source["watermark"]
    position = record["position"] if is_unchanged else {"watermark": value} if value else {}
    updated_record = {"position": position, "source": source, "name": name}
    if value and is_unchanged and record["source"] == source:
        # Its time stays, because a destination may be ahead of it.
        pipeline.states.filter(key=key).update(value=updated_record)
    else:
        update_state(pipeline.pk, {key: updated_record})
