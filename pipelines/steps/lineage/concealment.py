"""Decides, for the tables before and after each step, which columns stay out of run records."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from pipelines.steps.base import Step
from pipelines.steps.lineage.graph import LineageGraph, TableLineage, collect_nodes, get_nodes, merge_tables
from pipelines.steps.option_texts import iter_texts

HIDDEN = "(hidden)"
_QUOTED_IDENTIFIER = re.compile(r"""'[^']*'|"((?:[^"]|"")+)\"""")


def can_conceal_columns(steps: Iterable[Step]) -> bool:
    """A quick test that spares most pipelines the analysis."""
    return any(step.concealed or getattr(step, "can_remove_columns", False) for step in steps)


def is_opaque_step(step: Step) -> bool:
    """Whether `step` runs code that is not Pipebeat's, and can access the current table."""
    return step.type == "python" or not type(step).__module__.startswith("pipelines.steps.")


def find_column_mentions(step: Step) -> set[str]:
    """Return a case-folded superset of the column names in the options and the SQL of `step`."""
    names = list(step.concealed)
    for _, text, formats in iter_texts(step):
        if "column" in formats:
            names.append(text)
        elif "sql" in formats and step.sql_reads_step_tables:
            names += re.findall(r"[\w$]+", text)
            names += [name.replace('""', '"') for name in _QUOTED_IDENTIFIER.findall(text) if name]
    return {name.casefold() for name in names}


class Concealment:
    """The columns of a table that has not been observed are predicted, which can only hide more."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._observed_columns: dict[int, list[str]] = {}
        self._references: dict[int, list[str]] = {}
        self._mentioned_names = {name for step in steps for name in find_column_mentions(step)}

    def observe_columns(self, index: int, names: Iterable[str]) -> None:
        """Record the columns of the current table after the step at `index`."""
        columns = self._observed_columns[index] = [name.casefold() for name in names]
        if "_trace" in self.__dict__ and columns != list(self._trace[0][index + 1]):
            del self._trace

    def is_output_hidden(self, index: int, column: str) -> bool:
        tables, hidden_nodes = self._trace
        return not hidden_nodes.isdisjoint(get_nodes(tables[index + 1], column))

    def is_input_hidden(self, index: int, column: str) -> bool:
        """Whether `column` is hidden in the current table before the step, or in a table that the step references."""
        return any(not self._trace[1].isdisjoint(get_nodes(table, column)) for table in self._list_inputs(index))

    def has_hidden_columns(self, index: int) -> bool:
        """Whether the step at `index` reads or produces a hidden column."""
        tables, hidden_nodes = self._trace
        outputs = [tables[index + 1]] if tables[index + 1] is not tables[index] else []
        return not hidden_nodes.isdisjoint(collect_nodes([*self._list_inputs(index), *outputs]))

    def list_references(self, index: int) -> list[str]:
        """Return the case-folded names of the earlier steps whose tables the step at `index` reads."""
        if index not in self._references:
            step, names = self._steps[index], [step.name.casefold() for step in self._steps[:index] if step.name]
            # `find_references` parses each SQL option, which is slow, so it gets only the names that occur in the step.
            text = " ".join(text for _, text, _ in iter_texts(step)).replace('""', '"').casefold() if names else ""
            candidates = [name for name in names if name.replace('""', '"') in text]
            self._references[index] = list(step.find_references(candidates)) if candidates else []
        return self._references[index]

    def _list_inputs(self, index: int) -> list[TableLineage]:
        tables, references = self._trace[0], self.list_references(index)
        inputs = [
            table
            for step, table in zip(self._steps[:index], tables[1:], strict=False)
            if step.name and step.name.casefold() in references
        ]
        return [tables[index], *inputs] if self._steps[index].reads_current_table else inputs

    @cached_property
    def _trace(self) -> tuple[list[TableLineage], set[int]]:
        """The current table before each step and after the last one, and the hidden nodes."""
        graph = LineageGraph(self._mentioned_names.union(*self._observed_columns.values()))
        tables: list[TableLineage] = [{}]
        for index, step in enumerate(self._steps):
            graph.has_exact_input = index - 1 in self._observed_columns
            graph.measures.clear()
            table = _trace_step(graph, step, tables[-1])
            if step.when and table is not tables[-1]:
                table = merge_tables([tables[-1], table])
            if (names := self._observed_columns.get(index)) and names != list(table):
                inputs = collect_nodes([tables[-1], table])
                table = {name: get_nodes(table, name) or graph.add_column(inputs) for name in names}
            tables.append(table)
            if step.name:
                graph.named_tables[step.name.casefold()] = table
        return tables, graph.find_hidden_nodes()


def _trace_step(graph: LineageGraph, step: Step, table: TableLineage) -> TableLineage:
    masked = {name.casefold(): graph.add_column() for name in step.concealed}
    for name in masked:
        graph.conceal_columns(get_nodes(table, name))
    if is_opaque_step(step) and getattr(step, "group", "") != "Destinations":
        table = graph.add_opaque_table([{name: nodes for name, nodes in table.items() if name not in masked}])
    elif trace_columns := getattr(step, "trace_columns", None):
        table = trace_columns(graph, table)
    elif step.is_source and not step.has_effects:  # `ingest_tables` leaves the current table as it is
        table = graph.add_opaque_table()
    return {**table, **masked} if masked else table
