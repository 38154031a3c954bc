"""Steps that select, rename, cast and compute columns."""

from functools import partial
from typing import ClassVar, Literal

from pydantic import Field

from pipelines.engine.select_lists import build_select_list, reject_duplicate_columns, select_columns
from pipelines.engine.sql_text import ROW_ID, quote_names
from pipelines.errors import StepError
from pipelines.fields import Column, Columns, Expression
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.graph import (
    OTHER_COLUMNS,
    LineageGraph,
    TableLineage,
    collect_nodes,
    get_nodes,
)
from pipelines.steps.lineage.sql import parse_expressions, trace_expression
from pipelines.steps.transforms.base import Transformation
from pipelines.steps.transforms.conversion import ConversionOptions, TypeConverter, TypeName
from pipelines.steps.transforms.user_sql import INPUT, UserSql


class Select(Transformation):
    """Keep only these columns, in this order."""

    label: ClassVar[str] = "Select columns"
    can_remove_columns: ClassVar[bool] = True

    type: Literal["select"] = "select"
    columns: Columns = Field(min_length=1)
    """The columns to keep."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        result = {name.casefold(): get_nodes(table, name) for name in self.columns}
        graph.omit_columns(collect_nodes([{name: nodes for name, nodes in table.items() if name not in result}]))
        return result

    def run(self, ctx: StepContext) -> None:
        names = ctx.tables.resolve_column_names(self.columns)
        reject_duplicate_columns(names)
        select_columns(ctx.tables, {name: name for name in names})


class Drop(Transformation):
    """Remove these columns."""

    label: ClassVar[str] = "Drop columns"
    can_remove_columns: ClassVar[bool] = True

    type: Literal["drop"] = "drop"
    columns: Columns = Field(min_length=1)
    """The columns to remove."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        dropped = {name.casefold(): get_nodes(table, name) for name in self.columns}
        graph.conceal_columns(collect_nodes([dropped]))
        return {name: nodes for name, nodes in table.items() if name not in dropped}

    def run(self, ctx: StepContext) -> None:
        dropped = set(ctx.tables.resolve_column_names(self.columns))
        if not (remaining := {name: name for name in ctx.tables.get_column_types() if name not in dropped}):
            raise StepError("`columns` lists every column of the table. At least one must remain.")
        select_columns(ctx.tables, remaining)


class Rename(Transformation):
    """Give columns new names. Their order does not change."""

    label: ClassVar[str] = "Rename columns"

    type: Literal["rename"] = "rename"
    columns: dict[Column, Column] = Field(min_length=1)
    """Each old name, with its new one."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        new_names = {old_name.casefold(): new_name.casefold() for old_name, new_name in self.columns.items()}
        renamed = {new_name: get_nodes(table, old_name) for old_name, new_name in new_names.items()}
        return {new_names.get(name, name): nodes for name, nodes in table.items()} | renamed

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        new_names = dict(zip(tables.resolve_column_names(self.columns), self.columns.values(), strict=True))
        names = {old_name: new_names.get(old_name, old_name) for old_name in tables.get_column_types()}
        reject_duplicate_columns(names.values())
        select_columns(tables, names)


class _CastColumns(Transformation):
    columns: dict[Column, TypeName] = Field(min_length=1)
    """Each column, with its type: `text`, `integer`, `decimal`, a size such as `decimal(12,2)`, `float`, `boolean`,
    `date`, `time`, `timestamp`, `timestamptz`, `uuid` or `json`."""


class Cast(ConversionOptions, _CastColumns):
    """Change the types of columns.

    A value that does not fit, or would be rounded, fails the step with its row and column. To set such rows aside
    instead, use `types` in a `check` step.
    """

    label: ClassVar[str] = "Change types"

    type: Literal["cast"] = "cast"

    def run(self, ctx: StepContext) -> None:
        converter = TypeConverter(ctx.tables, self, partial(self.find_hidden_columns, ctx))
        converter.apply(converter.plan(self.columns))


class Derive(Transformation):
    """Compute columns. A new one goes at the end, and one that exists is replaced in place."""

    label: ClassVar[str] = "Derive columns"
    can_remove_columns: ClassVar[bool] = True

    type: Literal["derive"] = "derive"
    columns: dict[Column, Expression] = Field(min_length=1)
    """Each column, with a SQL expression such as `price * quantity`. It may use the columns before it."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        result, texts = dict(table), {name.casefold(): text.casefold() for name, text in self.columns.items()}
        for name, expression in parse_expressions(self.columns).items():
            nodes = trace_expression(graph, expression, result)
            # A table with unknown columns is assumed to have every name, so only a self-reference proves a replacement.
            if OTHER_COLUMNS not in table or name in texts[name]:
                graph.omit_columns(get_nodes(result, name) - nodes)
            result[name] = nodes
        return result

    def run(self, ctx: StepContext) -> None:
        sql, columns = UserSql(ctx), ctx.tables.get_column_types()
        canonical_names = {name.casefold(): name for name in columns}
        # Consecutive expressions share one SELECT until one references the result of another.
        layers: list[dict[str, str]] = [{}]
        pending: set[str] = set()
        for name, expression in zip(self.columns, sql.prepare_expressions(self.columns.values()), strict=True):
            if pending & (sql.find_column_names(expression) | {name.casefold()}):
                layers.append({})
                pending.clear()
            layers[-1][canonical_names.setdefault(name.casefold(), name)] = expression
            pending.add(name.casefold())
        source, position, order = sql.source, "", ""
        if sql.may_reorder_rows:
            source, position, order = ctx.tables.add_row_ids(sql.source), f", {ROW_ID}", f"ORDER BY {ROW_ID}"
        for layer in layers:
            source = f"(SELECT {build_select_list(layer, columns)}{position} FROM {source} AS {INPUT})"
            columns |= layer
        sql.replace_table(f"SELECT {quote_names(columns)} FROM {source} {order}")
