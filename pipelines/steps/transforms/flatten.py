from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pipelines.engine.select_lists import build_select_list, reject_duplicate_columns
from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.errors import StepError
from pipelines.fields import Column, Columns
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.graph import (
    OTHER_COLUMNS,
    LineageGraph,
    TableLineage,
    get_nodes,
)
from pipelines.steps.transforms.base import Transformation
from pipelines.steps.transforms.conversion import ConversionOptions, TypeConverter
from pipelines.steps.transforms.json_leaves import check_column_limit, find_json_leaves, quote_long_numbers
from pipelines.steps.transforms.type_categories import get_type_category

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables


class Flatten(Transformation):
    """Turn nested objects into columns: `customer` with `name` inside becomes `customer_name`.

    Lists stay as they are, except the one in `explode`. So does JSON that is an object in some rows only.
    """

    label: ClassVar[str] = "Flatten nested data"

    type: Literal["flatten"] = "flatten"
    columns: Columns = []
    """The columns to flatten. By default, all that contain objects. A text column listed here is read as JSON."""
    separator: str = "_"
    """The text between the parts of a new name."""
    explode: Column | None = None
    """A list, by its flattened name, each of whose items gets a row. A row with no items stays, with nulls."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        selected = {name.casefold() for name in [*self.columns, self.explode or ""]} if self.columns else set(table)
        prefixes = {name + self.separator.casefold(): nodes for name, nodes in table.items() if name in selected}
        result = {}
        for name in [*table, *graph.column_names.difference(table)]:
            containers = [prefixes[name[:end]] for end in range(len(name) + 1) if name[:end] in prefixes]
            if name in table or containers:
                result[name] = graph.add_part(get_nodes(table, name).union(*containers))
        return {OTHER_COLUMNS: graph.add_column()} | result

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        names = tables.resolve_column_names(self.columns)
        converter = TypeConverter(
            tables, ConversionOptions(), partial(self._find_hidden_inputs, ctx, list(tables.get_column_types()))
        )
        _cast_text_to_json(tables, converter, names)
        self._flatten_columns(tables, names)
        if self.explode:
            column = tables.resolve_column_name(self.explode)
            _explode_list(tables, converter, column)
            self._flatten_columns(tables, [column])

    def _find_hidden_inputs(self, ctx: StepContext, input_names: list[str], names: list[str]) -> set[str]:
        """`names` may be flattened names, so they are all hidden if any input column is."""
        return set(names) if self.find_hidden_columns(ctx, input_names, input_names) else set()

    def _flatten_columns(self, tables: "Tables", names: list[str]) -> None:
        relation, selected = tables.db.table(tables.current), set(names)
        leaves: list[tuple[str, str]] = []
        helper_columns: dict[str, str] = {}

        def add_leaves(name: str, sql: str, type: Any) -> None:
            category = get_type_category(str(type))
            if category == "struct":
                for key, child_type in type.children:
                    add_leaves(name + self.separator + key, f"struct_extract({sql}, {quote_text(key)})", child_type)
            elif category in ("json", "map", "variant"):
                for keys, value in find_json_leaves(tables, f"{sql}::JSON", name, helper_columns):
                    leaves.append((self.separator.join([name, *keys]), value))
            else:
                leaves.append((name, sql))

        for name, type in zip(relation.columns, relation.types, strict=True):
            add_leaves(name, quote_name(name), type if name in selected or not selected else None)
            check_column_limit(len(leaves) - len(relation.columns), name)
        reject_duplicate_columns((name for name, _ in leaves), "Choose another `separator`.")
        source = f"SELECT {build_select_list(helper_columns, tables.get_column_types())} FROM {tables.current}"
        tables.replace(f"SELECT {build_select_list(dict(leaves), {})} FROM ({source})")


def _cast_text_to_json(tables: "Tables", converter: TypeConverter, names: list[str]) -> None:
    types = tables.get_column_types()
    if text_columns := [name for name in names if get_type_category(types[name]) == "text"]:
        converter.apply(converter.plan(dict.fromkeys(text_columns, "json")))


def _explode_list(tables: "Tables", converter: TypeConverter, column: str) -> None:
    _cast_text_to_json(tables, converter, [column])
    types, items = tables.get_column_types(), quote_name(column)
    if types[column] == "JSON":
        # A non-array value is treated as a one-element array.
        elements = f"json_extract({quote_long_numbers(tables, items)}, '$[*]')"
        items = f"CASE WHEN json_type({items}) = 'ARRAY' THEN {elements} ELSE [{items}] END"
    elif get_type_category(types[column]) != "list":
        if tables.has_values(column):
            raise StepError(f"Column {column!r} has type {types[column]}, but `explode` requires a list.")
        return
    item = f"unnest(CASE WHEN len({items}) > 0 THEN {items} ELSE [NULL] END)"
    tables.replace(f"SELECT {build_select_list({column: item}, types)} FROM {tables.current}")
