"""How the consumers of an incremental load treat updated, repeated and late rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.engine.graph import list_dependents
from pipelines.steps import row_flow
from pipelines.steps.base import Step


@dataclass(frozen=True)
class Consumers:
    duplicates_rows: bool  # one of them appends or sends, so an updated row must not be delivered again
    has_upsert: bool
    has_only_upserts: bool
    selects_versions: bool  # a step may keep one of several rows for each key

    @classmethod
    def from_steps(cls, steps: Sequence[Step], source: Step) -> "Consumers":
        dependents = list_source_dependents(steps, source)
        are_upserts = {getattr(step, "mode", "") == "upsert" for step in dependents if step.consumes_rows}
        duplicates_rows = bool(are_upserts) and row_flow.find_repeating_consumer(steps, source.step_id) is not None
        return cls(
            duplicates_rows,
            has_upsert=True in are_upserts,
            has_only_upserts=are_upserts == {True} and not duplicates_rows,
            selects_versions=any(step.type in ("remove_duplicates", "sql", "aggregate") for step in dependents),
        )


def list_source_dependents(steps: Sequence[Step], source: Step) -> list[Step]:
    """Find `source` by identity, because the steps of an unsaved definition have no ids."""
    return [step for index, other in enumerate(steps) if other is source for step in list_dependents(steps, index)]


def has_incremental_input(all_steps: Sequence[object], target: Step) -> bool:
    """Whether the input of `target` derives from a step with `watermark` or `only_new`."""
    steps = [step for step in all_steps if isinstance(step, Step)]
    sources = [step for step in steps if (step.is_delta and not step.has_effects) or getattr(step, "only_new", False)]
    return any(step is target for source in sources for step in list_source_dependents(steps, source))
