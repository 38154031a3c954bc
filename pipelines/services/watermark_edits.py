"""Carries watermarks over to a new published version, and asks where rows would be skipped or repeated."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from pipelines.errors import ConfirmationRequiredError
from pipelines.models import Pipeline, PipelineState, PipelineVersion
from pipelines.selectors.watermarks import (
    filter_watermark_states,
    get_position_step_id,
    is_named_by,
    list_delta_steps,
    list_unfinished_positions,
)
from pipelines.services.state import get_state, update_state
from pipelines.steps import row_flow
from pipelines.steps.base import Step
from pipelines.steps.consumers import Consumers
from pipelines.steps.databases.read_database import ReadDatabase
from pipelines.steps.databases.watermark_source import Source, describe_difference, describe_source
from pipelines.steps.databases.watermark_store import (
    ACCEPTED,
    BOUNDARY,
    WATERMARK,
    build_position_key,
    format_name,
    is_source_accepted,
    load_named_position,
)
from pipelines.steps.databases.write_database import WriteDatabase
from pipelines.steps.selecting_placeholders import (
    find_selecting_placeholders,
    format_scope_values,
    get_scope_name,
    parse_scope,
)

WatermarkChoice = Literal["keep", "reset"]
CHOICE_LABELS = {"keep": "Keep the watermark, and read only new rows", "reset": "Reset it, and read all rows again"}


def carry_watermarks(
    pipelines: Sequence[Pipeline], previous_version_ids: dict[int, int | None], choice: WatermarkChoice | None
) -> None:
    """Call in the transaction that has published `pipelines`. `choice` answers every question."""
    states: dict[int, dict[str, PipelineState]] = defaultdict(dict)
    for row in PipelineState.objects.filter(filter_watermark_states(), pipeline__in=list(previous_version_ids)):
        states[row.pipeline_id][row.key] = row
    questions = []
    for pipeline in pipelines:
        # A first read stores the keys of its name, even if its run fails.
        if pipeline.pk in states or (choice == "keep" and pipeline.pk in previous_version_ids):
            previous_steps = _load_steps(previous_version_ids[pipeline.pk])
            edit = _Edit(pipeline, states[pipeline.pk], previous_steps, choice)
            questions += [f"{pipeline}: {question}" for question in edit.apply()]
    if questions and choice is None:
        raise ConfirmationRequiredError("\n".join(questions), "watermarks", CHOICE_LABELS)


def _load_steps(version_id: int | None) -> list[Step]:
    try:
        return [step for version in PipelineVersion.objects.filter(pk=version_id or 0) for step in version.spec.steps]
    except ValueError:
        return []  # a step type is no longer installed


class _Edit:
    def __init__(
        self,
        pipeline: Pipeline,
        rows: dict[str, PipelineState],
        previous_steps: list[Step],
        choice: WatermarkChoice | None,
    ) -> None:
        assert pipeline.published_version
        self._pipeline, self._rows, self._previous_steps, self._choice = pipeline, rows, previous_steps, choice
        self._steps = pipeline.published_version.spec.steps

    def apply(self) -> list[str]:
        """Update the state, and return the questions that `choice` has answered."""
        for step in list_delta_steps(self._previous_steps):
            self._take_over_named_value(step)
        questions = [self._check_delta(step) for step in list_delta_steps(self._steps)]
        questions += [self._check_full_read(step) for step in self._steps if isinstance(step, ReadDatabase)]
        if self._choice == "keep":
            self._accept_previous_sources()
        return list(filter(None, questions))

    def _accept_previous_sources(self) -> None:
        """A run of the previous version may still be running, and store its position after this edit."""
        previous_steps = {step.step_id: step for step in list_delta_steps(self._previous_steps)}
        for step in list_delta_steps(self._steps):
            if previous_step := previous_steps.get(step.step_id):
                source, key = describe_source(self._steps, step), ACCEPTED + step.step_id
                if (previous := describe_source(self._previous_steps, previous_step)) != source:
                    accepted = get_state(self._pipeline.pk, key)
                    others = [other for other in accepted["previous"] if other != previous] if accepted else []
                    update_state(self._pipeline.pk, {key: {"source": source, "previous": [*others, previous]}})

    @cached_property
    def _unfinished_rows(self) -> dict[str, PipelineState]:
        return list_unfinished_positions(self._pipeline)

    def _list_positions(self, step_id: str) -> list[PipelineState]:
        """Return the stored positions, and those that unfinished runs may have delivered, which have no `pk`."""
        rows = [*self._rows.values(), *self._unfinished_rows.values()]
        return [row for row in rows if get_position_step_id(row.key) == step_id]

    def _get_value(self, key: str) -> Any:
        return self._rows[key].value if key in self._rows else None

    def _take_over_named_value(self, step: ReadDatabase) -> None:
        key = build_position_key(step.step_id)
        for name in [named_key.removeprefix(WATERMARK) for named_key in self._rows if named_key.startswith(WATERMARK)]:
            position = load_named_position(self._get_value, name)
            if key not in self._rows and position and is_named_by(step, name):
                record = {"position": position, "source": describe_source(self._previous_steps, step), "name": name}
                row = self._rows[key] = self._rows.pop(WATERMARK + name)
                row.key, row.value = key, record
                row.save(update_fields=["key", "value"])
                self._pipeline.states.filter(key=BOUNDARY + name).delete()

    def _check_delta(self, step: ReadDatabase) -> str:
        if not (rows := [row for row in self._list_positions(step.step_id) if row.value["position"].get("watermark")]):
            return ""
        source, accepted = describe_source(self._steps, step), self._get_value(ACCEPTED + step.step_id)
        newest = max(rows, key=lambda row: row.updated_at)
        label = f"step {step.name or step.table!r} has read up to {newest.value['position']['watermark']}"
        sources: list[Source] = [row.value["source"] for row in rows]
        if changed := [stored for stored in sources if not is_source_accepted(accepted, stored, source)]:
            question = (
                f"{label}, and its {describe_difference(changed[0], source)} would change. "
                "Keeping the watermark skips the rows below it that were not read."
            )
        elif tables := self._list_new_tables(step):
            question = f"{label}. Keeping the watermark leaves the earlier rows out of {tables[0]}."
        else:
            return ""
        # The value of another column says nothing, and upserting all rows again neither skips nor duplicates any.
        has_other_column = any(stored["watermark"] != source["watermark"] for stored in changed)
        is_harmless = has_other_column and Consumers.from_steps(self._steps, step).has_only_upserts
        if self._choice == "reset" or (is_harmless and self._choice is None):
            update_state(self._pipeline.pk, {row.key: row.value | {"position": {}} for row in rows})
            if is_harmless:
                return ""
        elif changed:
            self._keep_positions(step, source, rows, sources + (accepted["previous"] if accepted else []))
        if repeating_step := row_flow.find_repeating_consumer(self._steps, step.step_id):
            title = repeating_step.name or repeating_step.type
            return (
                f"{question} Resetting it gives all rows to step {title!r} again, which duplicates those that it has."
            )
        return f"{question} Resetting it reads all rows again."

    def _keep_positions(
        self, step: ReadDatabase, source: Source, rows: list[PipelineState], previous: list[Source]
    ) -> None:
        unique_sources = [stored for index, stored in enumerate(previous) if stored not in previous[:index]]
        updates = {ACCEPTED + step.step_id: {"source": source, "previous": unique_sources}}
        default_key, stored_rows = build_position_key(step.step_id), [row for row in rows if row.pk]
        if stored_rows and not self._rename_scopes(step):
            newest = max(stored_rows, key=lambda row: row.updated_at)
            if newest.value["source"]["placeholders"] != source["placeholders"] and newest.key != default_key:
                updates[default_key] = newest.value | {"name": newest.value["name"].partition(" [")[0]}
        update_state(self._pipeline.pk, updates)

    def _rename_scopes(self, step: ReadDatabase) -> bool:
        """Move each position to the scope with the new names of its parameters. Return whether all were moved."""
        previous_steps = [other for other in self._previous_steps if other.step_id == step.step_id]
        old_names = [
            get_scope_name(placeholder)
            for previous in previous_steps
            for placeholder in find_selecting_placeholders(self._previous_steps, previous)
        ]
        new_names = list(map(get_scope_name, find_selecting_placeholders(self._steps, step)))
        removed_names = [name for name in old_names if name not in new_names]
        added_names = [name for name in new_names if name not in old_names]
        if not removed_names or len(removed_names) != len(added_names):
            return False
        renames, are_all_moved = dict(zip(removed_names, added_names, strict=True)), True
        for row in [row for row in self._list_positions(step.step_id) if row.pk]:
            if (values := parse_scope(row.key.split(":", 2)[2])) is None:
                are_all_moved = False
            elif values.keys() & renames.keys():
                scope = format_scope_values({renames.get(name, name): text for name, text in values.items()})
                row.key = build_position_key(step.step_id, scope)
                row.value |= {"name": format_name(row.value["name"].partition(" [")[0], scope)}
                self._pipeline.states.filter(key=row.key).delete()
                row.save(update_fields=["key", "value"])
        return are_all_moved

    def _list_new_tables(self, step: ReadDatabase) -> list[str]:
        """Return the tables that get the rows of `step`, and got no incremental load's rows in the previous version."""
        if not (previous_deltas := list_delta_steps(self._previous_steps)):
            return []
        previous = {table for delta in previous_deltas for table in _list_tables(self._previous_steps, delta)}
        return [table for table in _list_tables(self._steps, step) if table not in previous]

    def _check_full_read(self, step: ReadDatabase) -> str:
        was_delta = any(previous.step_id == step.step_id for previous in list_delta_steps(self._previous_steps))
        if step.is_delta or not was_delta or not self._list_positions(step.step_id):
            return ""
        if (repeating_step := row_flow.find_repeating_consumer(self._steps, step.step_id)) is None:
            return ""
        return (
            f"step {step.name or step.table!r} would lose its `watermark` column, so every run gives all rows to step "
            f"{repeating_step.name or repeating_step.type!r} again, whether you keep or reset the stored watermark."
        )


def _list_tables(steps: list[Step], source: Step) -> list[str]:
    consumer_ids = row_flow.list_consumer_ids(steps, source.step_id)
    return [
        step.target.casefold()
        for step in steps
        if isinstance(step, WriteDatabase) and step.step_id in consumer_ids and step.mode != "replace"
    ]
