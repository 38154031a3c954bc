"""Prevents the rows of an incremental load from replacing those that earlier runs wrote."""

from collections.abc import Sequence

from pipelines.engine.graph import list_dependents
from pipelines.errors import InvalidInputError, StepError
from pipelines.steps.base import Step
from pipelines.steps.option_texts import iter_placeholders


def has_partial_input(steps: Sequence[object], destination: Step) -> bool:
    """Whether `destination`, one of `steps`, gets the rows of an incremental load."""
    all_steps = [step for step in steps if isinstance(step, Step)]
    return any(
        dependent is destination
        for index, step in enumerate(all_steps)
        if step.is_delta and not step.has_effects
        for dependent in list_dependents(all_steps, index)
    )


def create_partial_rows_error(destination: Step, target: str) -> StepError:
    return StepError(_format_message(destination, target))


def check_partial_rows(steps: Sequence[Step]) -> None:
    """Reject a step that would replace the same table or file with each run's new rows."""
    for index, step in enumerate(steps):
        if not step.replaces_target or getattr(step, "allow_partial", True):
            continue
        has_fixed_name = not any(iter_placeholders(step, ("path", "schema", "table")))
        if has_fixed_name and has_partial_input(steps, step):
            raise InvalidInputError(_format_message(step, step.target), f"steps.{index}.allow_partial")


def _format_message(destination: Step, target: str) -> str:
    advice = "Put `${run_id}` in `path`" if destination.type == "write_file" else "Use `mode: append` or `upsert`"
    return (
        f"An incremental load reads only new rows, so replacing {target} would lose those of earlier runs. "
        f"{advice}, or set `allow_partial` if only the latest rows belong there."
    )
