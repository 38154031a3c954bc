"""The step graph: which steps read the table of an earlier step."""

from collections.abc import Collection, Sequence
from typing import Protocol, TypeVar


class GraphStep(Protocol):
    """The declarations of `pipelines.steps.base.Step` that determine the graph."""

    @property
    def uses_current_table(self) -> bool: ...

    @property
    def has_effects(self) -> bool: ...

    @property
    def when(self) -> str | None: ...

    @property
    def name(self) -> str | None: ...

    def find_references(self, step_names: Collection[str]) -> set[str]: ...


StepT = TypeVar("StepT", bound=GraphStep)


def _list_readers(steps: Sequence[StepT], start_index: int, source_names: Collection[str]) -> list[StepT]:
    """Return the steps from `start_index` on that read the table that is current there, or one of `source_names`.

    A step that reads a table derived from those counts too.
    """
    readers, is_current_derived = [], True
    derived_names = {name.casefold() for name in source_names}
    for step in steps[start_index:]:
        if (is_current_derived and step.uses_current_table) or (derived_names and step.find_references(derived_names)):
            readers.append(step)
            is_current_derived = True
        elif not (step.uses_current_table or step.has_effects or step.when):
            is_current_derived = False  # the step replaces the current table
        if step.name and is_current_derived:
            derived_names.add(step.name.casefold())
    return readers


def are_tables_needed(steps: Sequence[GraphStep], index: int) -> bool:
    """Whether a step from `index` on reads a table that exists before it."""
    return bool(_list_readers(steps, index, [step.name for step in steps[:index] if step.name]))


def list_dependents(steps: Sequence[StepT], index: int) -> list[StepT]:
    """Return the steps whose input derives from the output of the step at `index`."""
    return _list_readers(steps, index + 1, [name] if (name := steps[index].name) else [])
