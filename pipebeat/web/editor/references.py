"""Updates the references to a step of a draft when its name changes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pipelines.engine.sql_references import rename_table
from pipelines.fields import get_field_formats
from pipelines.steps.registry import get_step_class


def rename_references(steps: list[dict[str, Any]], index: int, old_name: object) -> None:
    """Make the other `steps`, which need not be valid, refer to `steps[index]` by its current name."""
    new_name = steps[index].get("name")
    if not (isinstance(old_name, str) and isinstance(new_name, str)) or old_name == new_name:
        return
    other_steps = steps[:index] + steps[index + 1 :]
    other_names = {str(step["name"]).casefold() for step in other_steps if step.get("name")}
    if other_names & {old_name.casefold(), new_name.casefold()}:
        return  # references to a duplicate name are ambiguous, and validation rejects the duplicate

    def rename_step(name: str) -> str:
        return new_name if name.casefold() == old_name.casefold() else name

    rename_in_sql = partial(rename_table, old_name=old_name, new_name=new_name)
    for step in other_steps:
        step_class = get_step_class(str(step.get("type")))
        for attribute, field in step_class.model_fields.items():
            if (option := field.alias or attribute) not in step:
                continue
            if "step" in (formats := get_field_formats(field)):
                step[option] = _map_strings(rename_step, step[option])
            elif "sql" in formats and step_class.sql_reads_step_tables:
                step[option] = _map_strings(rename_in_sql, step[option])


def _map_strings(function: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(function, item) for item in value]
    return function(value) if isinstance(value, str) else value
