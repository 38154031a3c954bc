"""Steps that compute a new table with SQL: aggregate and sql."""

import re
from typing import ClassVar, Literal

from pydantic import Field

from pipelines.engine.select_lists import reject_duplicate_columns
from pipelines.engine.sql_text import ROW_ID, quote_name, quote_names
from pipelines.fields import Column, Columns, Expression, Sql
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.graph import (
    LineageGraph,
    TableLineage,
    collect_nodes,
    get_nodes,
)
from pipelines.steps.lineage.sql import parse_expressions, trace_expression, trace_query
from pipelines.steps.transforms.base import Transformation
from pipelines.steps.transforms.user_sql import INPUT, UserSql


class Aggregate(Transformation):
    """Make one row of each group of rows. The groups come in the order of their first rows."""

    label: ClassVar[str] = "Aggregate"
    can_remove_columns: ClassVar[bool] = True

    type: Literal["aggregate"] = "aggregate"
    by: Columns = []
    """The columns to group by. Without any, the whole table is one group."""
    columns: dict[Column, Expression] = Field(min_length=1)
    """Each new column, with a SQL aggregate such as `sum(amount)`, `count(*)` or `last(status)`."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        result = {name.casefold(): get_nodes(table, name) for name in self.by}
        result |= {name: trace_expression(graph, tree, table) for name, tree in parse_expressions(self.columns).items()}
        graph.omit_columns(collect_nodes([table]) - collect_nodes([result]))
        return result

    def run(self, ctx: StepContext) -> None:
        sql, keys = UserSql(ctx), ctx.tables.resolve_column_names(self.by)
        reject_duplicate_columns([*keys, *self.columns])
        named_expressions = zip(self.columns, sql.prepare_expressions(self.columns.values()), strict=True)
        values = [
            f"{sql.order_aggregates(expression, ROW_ID)} AS {quote_name(name)}"
            for name, expression in named_expressions
        ]
        groups = f"{quote_names(keys)} ORDER BY min({ROW_ID})" if keys else "()"
        sql.replace_table(
            f"SELECT {', '.join([*map(quote_name, keys), *values])} "
            f"FROM {ctx.tables.add_row_ids(sql.source)} AS {INPUT} GROUP BY {groups}"
        )


class Query(Transformation):
    """Make the result of one query, in DuckDB's SQL, the current table.

    The current table is called `input`, and an earlier step's table goes by that step's name. The query can read
    nothing else. After a join or a `GROUP BY`, only an `ORDER BY` fixes the order of the rows.
    """

    label: ClassVar[str] = "SQL query"
    can_remove_columns: ClassVar[bool] = True

    type: Literal["sql"] = "sql"
    query: Sql
    """A query such as `SELECT * FROM input WHERE day = ${date}`."""

    @property
    def uses_current_table(self) -> bool:
        return "input" in self.query.casefold()

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        references = self.find_references(graph.named_tables.keys()) if graph.named_tables else ()
        inputs = {name: graph.named_tables[name] for name in references}
        # Like a source, a query that does not read the current table replaces it without dropping its columns.
        if re.search(rf"\b{INPUT}\b", self.query, re.IGNORECASE):
            inputs[INPUT] = table
        return trace_query(graph, self.query, inputs)

    def run(self, ctx: StepContext) -> None:
        sql = UserSql(ctx)
        sql.replace_table(f"FROM {sql.prepare_query(self.query)}")
