"""The step loop of runs, test runs and previews. They differ only in their context and their observer."""

from collections.abc import Sequence
from typing import Protocol

from pipelines.errors import PipebeatError, StepError
from pipelines.steps.base import Step
from pipelines.steps.context import StepContext
from pipelines.steps.parameters import is_condition_met


class StepObserver(Protocol):
    """An exception in `handle_input` or `handle_output` fails the step. Any other propagates from `run_steps`."""

    def handle_skip(self, index: int, step: Step, reason: str) -> None: ...

    def handle_start(self, index: int, step: Step) -> None: ...

    def handle_input(self, index: int, step: Step) -> None:
        """The step is about to run on the current table."""

    def handle_output(self, index: int, step: Step) -> None:
        """The step has returned, and the current table is its output."""

    def handle_success(self, index: int, step: Step) -> None: ...

    def handle_exception(self, index: int, step: Step, error: Exception) -> None:
        """The step raised `NothingToDo`, `Deferred` or an error. No further step runs."""


def run_steps(steps: Sequence[Step], ctx: StepContext, observer: StepObserver, start_index: int = 0) -> bool:
    """Run `steps` from `start_index`, and return whether the loop reached their end."""
    for index, step in enumerate(steps[start_index:], start_index):
        if reason := get_skip_reason(step, ctx):
            observer.handle_skip(index, step, reason)
            continue
        observer.handle_start(index, step)
        try:
            observer.handle_input(index, step)
            step.run(ctx)
            register_output(step, ctx)
            observer.handle_output(index, step)
        except Exception as error:
            observer.handle_exception(index, step, error)
            return False
        observer.handle_success(index, step)
    return True


def register_output(step: Step, ctx: StepContext) -> None:
    if step.name and ctx.has_tables:
        ctx.tables.register_output(step.name, step.step_id)


def get_skip_reason(step: Step, ctx: StepContext) -> str:
    """Return an empty string if `step` must run."""
    if step.when and not is_condition_met(step.when, ctx.params):
        return f"Switched off by `when: {step.when}`."
    return "Tests and previews write and send nothing." if ctx.is_test and step.has_effects else ""


def format_error(error: Exception) -> str:
    return str(error) if isinstance(error, StepError | PipebeatError) else f"{type(error).__name__}: {error}"
