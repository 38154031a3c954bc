"""Which steps deliver a source's rows, and when all of them have. Pure."""

import re
from collections.abc import Sequence
from itertools import takewhile

from pipelines.engine.graph import list_dependents
from pipelines.steps.base import Step


def list_consumer_ids(steps: Sequence[Step], source_id: str) -> list[str]:
    """Return the ids of the steps that pass rows of step `source_id` to the outside.

    A script or a command counts if it follows a step that stages those rows for it.
    """
    index = get_index(steps, source_id)
    dependent_ids = {step.step_id for step in list_dependents(steps, index)}
    consumer_ids, is_staged = [], False
    for step in steps[index + 1 :]:
        if step.step_id in dependent_ids and step.consumes_rows:
            consumer_ids.append(step.step_id)
            is_staged = is_staged or is_staging_step(steps, step)
        elif is_staged and step.type in ("sql_script", "command"):
            consumer_ids.append(step.step_id)
    return consumer_ids


def find_repeating_consumer(steps: Sequence[Step], source_id: str) -> Step | None:
    """Return a step that duplicates the rows of step `source_id` if it gets them twice."""
    consumer_ids = list_consumer_ids(steps, source_id)
    consumers = (step for step in steps if step.step_id in consumer_ids)
    return next((step for step in consumers if step.appends or step.records_effect or not step.safe_to_repeat), None)


def find_unreplayable_step(steps: Sequence[Step], index: int) -> Step | None:
    """Return a step with effects, such as a function, without which the input of step `index` cannot be computed."""
    target = steps[index]
    for earlier_index, step in enumerate(steps[:index]):
        if target.type == "sql_script" and is_staging_step(steps, step):
            return step
        may_change_table = (
            step.has_effects and step.reads_current_table and getattr(step, "group", "") != "Destinations"
        )
        if may_change_table and any(dependent is target for dependent in list_dependents(steps, earlier_index)):
            return step
    return None


def is_complete(steps: Sequence[Step], source_id: str, index: int) -> bool:
    """Whether the state of step `source_id` may become final before step `index`.

    It waits for every later consumer. Where an earlier one could then not be given only new rows, it waits just for
    those that store rows or read staged ones, and a message or a function gets its rows when the failed run is resumed.
    """
    consumer_indexes = [get_index(steps, step_id) for step_id in list_consumer_ids(steps, source_id)]
    remaining = [steps[consumer] for consumer in consumer_indexes if consumer >= index]
    if any(step.stores_rows or not step.consumes_rows for step in remaining):
        return False
    recorded = [consumer for consumer in consumer_indexes if consumer < index and steps[consumer].records_effect]
    return not remaining or any(find_unreplayable_step(steps, consumer) for consumer in recorded)


def get_index(steps: Sequence[Step], step_id: str) -> int:
    return next(index for index, step in enumerate(steps) if step.step_id == step_id)


def is_staging_step(steps: Sequence[Step], step: Step) -> bool:
    """Whether the next run removes the rows that `step` writes."""
    return step.replaces_target or find_clearing_script(steps, step) is not None


def find_clearing_script(steps: Sequence[Step], step: Step) -> str | None:
    """Return the SQL of an earlier script that removes rows from the table to which `step` appends."""
    if not (step.appends and (table := getattr(step, "table", ""))):
        return None
    name = re.escape(table.rpartition(".")[2] if "${" not in table else table)
    pattern = rf"\b(?:delete\s+from|truncate|drop\s+table)\b[^;(]*?(?<![\w$]){name}(?![\w$])"
    scripts = (str(getattr(other, "sql", "")) for other in takewhile(lambda other: other is not step, steps))
    return next((sql for sql in scripts if re.search(pattern, sql, re.IGNORECASE)), None)
