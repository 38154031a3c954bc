from typing import ClassVar

from pipelines.steps.base import Step
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.concealment import Concealment, can_conceal_columns
from pipelines.steps.lineage.graph import LineageGraph, TableLineage


class Transformation(Step):
    group: ClassVar[str] = "Transformations"
    sql_reads_step_tables: ClassVar[bool] = True
    can_remove_columns: ClassVar[bool] = False  # its `trace_columns` may conceal or omit columns

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        """Return the lineage of the step's output for the input `table`. By default, values stay in their columns."""
        return table

    def find_hidden_columns(self, ctx: StepContext, names: list[str], input_names: list[str] | None = None) -> set[str]:
        """Return those of the input columns `names` whose values no error or log line may contain.

        A step that has already changed the current table passes its former columns as `input_names`.
        """
        steps = [step for step in ctx.steps if isinstance(step, Step)]
        index = next((index for index, step in enumerate(steps) if step is self), None)
        if index is None or not can_conceal_columns(steps):
            return set()
        concealment = Concealment(steps)
        concealment.observe_columns(index - 1, input_names or ctx.tables.get_column_types())
        return {name for name in names if concealment.is_input_hidden(index, name)}
