"""Steps that read the table of an earlier, named step: use, join and union."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pipelines.engine.select_lists import build_select_list, reject_duplicate_columns
from pipelines.engine.sql_text import ROW_ID, quote_name, quote_names
from pipelines.errors import StepError
from pipelines.fields import Columns, StepName, StepNames
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.concealment import HIDDEN
from pipelines.steps.lineage.graph import (
    OTHER_COLUMNS,
    LineageGraph,
    TableLineage,
    collect_nodes,
    get_nodes,
    merge_tables,
)
from pipelines.steps.transforms.base import Transformation
from pipelines.steps.transforms.type_categories import get_type_family

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

_ADDED_COLUMNS_TABLE = "pipebeat_added_columns"


class Use(Transformation):
    """Go back to the table of an earlier step.

    To combine two sources, name the first, read and name the second, `use` the first and `join` the second.
    """

    label: ClassVar[str] = "Use an earlier table"
    reads_current_table: ClassVar[bool] = False

    type: Literal["use"] = "use"
    step: StepName
    """The name of the earlier step."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        return graph.get_named_table(self.step)

    def run(self, ctx: StepContext) -> None:
        ctx.tables.set_current(ctx.tables.get_named_table(self.step))


class Join(Transformation):
    """Add the columns of an earlier step's table to the rows that match. The rows keep their order.

    A row with several matches appears once for each, and a null key matches nothing. The log counts the matches.
    """

    label: ClassVar[str] = "Join"
    can_remove_columns: ClassVar[bool] = True

    type: Literal["join"] = "join"
    step: StepName
    """The name of the step that made the other table."""
    by: Columns = Field(min_length=1)
    """The columns that must be equal."""
    other_by: Columns = []
    """Their names in the other table, if those differ."""
    how: Literal["left", "inner", "right", "full", "semi", "anti"] = "left"
    """`left` keeps every row and `inner` those that match. `right` and `full` add the other table's rows that do not
    match to these. `semi` keeps the rows that match and `anti` those that do not, and neither adds columns."""
    columns: Columns = []
    """The columns to add. By default, all but the keys."""
    prefix: str = ""
    """Put before the name of each added column. Without it, a name that is taken gets the step's name before it."""
    one_match: bool = False
    """Fail if a key is in the other table more than once, as it should not be in a table for looking up."""

    @model_validator(mode="after")
    def _check_key_counts(self) -> Self:
        if self.other_by and len(self.other_by) != len(self.by):
            raise ValueError("`other_by` must name as many columns as `by`.")
        return self

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        right_table, result = graph.get_named_table(self.step), dict(table)
        right_keys = [name.casefold() for name in self.other_by or self.by]
        for left_key, right_key in zip(self.by, right_keys, strict=True):
            result[left_key.casefold()] = get_nodes(result, left_key) | get_nodes(right_table, right_key)
        added_names = [*map(str.casefold, self.columns)] or [name for name in right_table if name not in right_keys]
        for name in [] if self.how in ("semi", "anti") else added_names:
            for result_name in self._predict_names(graph, table, name):
                result[result_name] = result.get(result_name, frozenset()) | get_nodes(right_table, name)
        graph.omit_columns(collect_nodes([right_table]) - collect_nodes([result]))
        return result

    def _predict_names(self, graph: LineageGraph, left_table: TableLineage, name: str) -> list[str]:
        """Return the case-folded names that the added column `name` can get."""
        if name == OTHER_COLUMNS or "${" in self.prefix:
            return [OTHER_COLUMNS, *(other for other in graph.column_names if name and other.endswith(name))]
        if self.prefix:
            return [self.prefix.casefold() + name]
        if name not in left_table and OTHER_COLUMNS not in left_table:
            return [name]
        return [f"{self.step.casefold()}_{name}", *([] if graph.has_exact_input else [name])]

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        right_table = tables.get_named_table(self.step)
        keys = list(
            zip(
                tables.resolve_column_names(self.by),
                self._resolve_right_columns(self.other_by or self.by, tables),
                strict=True,
            )
        )
        key_expressions = {}
        for left_name, right_name in keys:
            type = _find_common_type(
                self, ctx, {"this table": (tables.current, left_name), repr(self.step): (right_table, right_name)}
            )
            key_expressions[left_name, right_name] = (
                f"TRY_CAST(a.{quote_name(left_name)} AS {type})",
                f"TRY_CAST(b.{quote_name(right_name)} AS {type})",
            )
        condition = " AND ".join(f"{left} = {right}" for left, right in key_expressions.values())
        duplicate_key = self._describe_duplicate_key([right_name for _, right_name in keys], ctx)
        if duplicate_key and self.one_match:
            raise StepError(f"{duplicate_key}, but `one_match` allows only one.")
        added = {} if self.how in ("semi", "anti") else self._build_added_columns({key for _, key in keys}, tables, ctx)
        columns = {name: f"a.{quote_name(name)}" for name in tables.get_column_types()}
        order = f"a.{ROW_ID}"
        if self.how in ("right", "full"):
            columns |= {
                left_name: f"coalesce({left}, {right})" for (left_name, _), (left, right) in key_expressions.items()
            }
        if self.how not in ("semi", "anti"):
            order += f" NULLS LAST, b.{ROW_ID}"
        left_rows, right_rows = tables.add_row_ids(), tables.add_row_ids(right_table)
        source = f"{left_rows} a {self.how} JOIN {right_rows} b ON {condition} ORDER BY {order}"
        [(row_count, match_count)] = tables.fetch_rows(
            f"SELECT (SELECT count(*) FROM {tables.current}), count(*) "
            f"FROM {tables.current} a SEMI JOIN {right_table} b ON {condition}"
        )
        if self.how == "left" and added and not duplicate_key:
            # The left rows retain their positions, so only the added columns need sorting.
            tables.fetch_rows(
                f"CREATE OR REPLACE TABLE {_ADDED_COLUMNS_TABLE} AS SELECT {build_select_list(added, {})} FROM {source}"
            )
            tables.replace(f"FROM {tables.current} POSITIONAL JOIN {_ADDED_COLUMNS_TABLE}")
            tables.fetch_rows(f"DROP TABLE {_ADDED_COLUMNS_TABLE}")
        else:
            tables.replace(f"SELECT {build_select_list(columns | added, {})} FROM {source}")
        ctx.log.info("%s of %s rows have a match in %r.", f"{match_count:,}", f"{row_count:,}", self.step)
        if (
            extra_count := tables.count_rows()
            - {"left": row_count, "inner": match_count}.get(self.how, tables.count_rows())
        ) > 0:
            ctx.log.warning(
                "Some rows have several matches, which added %s rows. %s.", f"{extra_count:,}", duplicate_key
            )

    def _resolve_right_columns(self, names: list[str], tables: "Tables") -> list[str]:
        try:
            return tables.resolve_column_names(names, tables.get_named_table(self.step))
        except StepError as error:
            raise StepError(f"In the table of {self.step!r}: {error}") from None

    def _build_added_columns(self, keys: set[str], tables: "Tables", ctx: StepContext) -> dict[str, str]:
        left_columns, prefix = tables.get_column_types(), ctx.fill(self.prefix)
        existing_names = {name.lower() for name in left_columns}
        right_names = self._resolve_right_columns(self.columns, tables)
        right_names = right_names or [
            name for name in tables.get_column_types(tables.get_named_table(self.step)) if name not in keys
        ]
        names = [(prefix or (f"{self.step}_" if name.lower() in existing_names else "")) + name for name in right_names]
        reject_duplicate_columns([*left_columns, *names], "Choose another `prefix`.")
        return {name: f"b.{quote_name(column)}" for name, column in zip(names, right_names, strict=True)}

    def _describe_duplicate_key(self, keys: list[str], ctx: StepContext) -> str | None:
        tables = ctx.tables
        not_null_condition = " AND ".join(f"{quote_name(key)} IS NOT NULL" for key in keys)
        for key, row_count in tables.fetch_rows(
            f"SELECT concat_ws(', ', {quote_names(keys)}), count(*) FROM {tables.get_named_table(self.step)} "
            f"WHERE {not_null_condition} GROUP BY {quote_names(keys)} HAVING count(*) > 1 ORDER BY 1 LIMIT 1"
        ):
            key_text = HIDDEN if self.find_hidden_columns(ctx, keys) else repr(key[:200])
            return f"The key {key_text} is in {row_count:,} rows of {self.step!r}"
        return None


class Union(Transformation):
    """Add the rows of earlier steps' tables below the current ones. Columns are matched by name."""

    label: ClassVar[str] = "Union"

    type: Literal["union"] = "union"
    steps: StepNames = Field(min_length=1)
    """The names of the steps whose rows to add."""
    allow_missing_columns: bool = False
    """Where a table lacks a column that another has, leave it empty instead of failing."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        return merge_tables([table, *map(graph.get_named_table, self.steps)])

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        labeled_tables = [
            ("this table", tables.current),
            *((repr(step), tables.get_named_table(step)) for step in self.steps),
        ]
        types = {table: tables.get_column_types(table) for _, table in labeled_tables}
        locations: dict[str, dict[str, tuple[str, str]]] = {}
        for label, table in labeled_tables:
            for name in types[table]:
                locations.setdefault(name.casefold(), {})[label] = table, name
        select_lists: list[list[str]] = [[] for _ in labeled_tables]
        for location in locations.values():
            name = next(iter(location.values()))[1]
            column_types = {types[table][column] for table, column in location.values()}
            type = column_types.pop() if len(column_types) == 1 else _find_common_type(self, ctx, location)
            for (label, _), values in zip(labeled_tables, select_lists, strict=True):
                if label not in location and not self.allow_missing_columns:
                    raise StepError(
                        f"Column {name!r} is not in {label}. To leave it empty, set `allow_missing_columns`."
                    )
                values.append(
                    f"{quote_name(location[label][1]) if label in location else 'NULL'}::{type} AS {quote_name(name)}"
                )
        queries = (
            f"SELECT {', '.join(values)} FROM {table}"
            for (_, table), values in zip(labeled_tables, select_lists, strict=True)
        )
        tables.replace(" UNION ALL ".join(queries))


def _find_common_type(step: Transformation, ctx: StepContext, locations: dict[str, tuple[str, str]]) -> str:
    """Return the type that stores all values losslessly. `locations` maps a label to a table and a column name."""
    tables = ctx.tables
    types = {label: tables.get_column_types(table)[column] for label, (table, column) in locations.items()}
    if len(set(types.values())) > 1:
        # The type of an all-null column is only an inferred default.
        types = {label: type for label, type in types.items() if tables.has_values(*locations[label][::-1])} or types
    if len(set(types.values())) == 1:
        return next(iter(types.values()))
    type_description = " and ".join(f"{locations[label][1]!r} holds {type} in {label}" for label, type in types.items())
    hint = "Convert them to one type with a `cast` step."
    if not any(tables.has_values(column, table) for table, column in locations.values()):
        return next(iter(types.values()))
    if len(set(map(get_type_family, types.values()))) > 1:
        raise StepError(f"Column {type_description}. {hint}")
    common_type: str = tables.fetch_rows(
        f"SELECT typeof([{', '.join(f'NULL::{type}' for type in types.values())}][1])"
    )[0][0]
    for label, type in types.items():
        table, value = locations[label][0], quote_name(locations[label][1])
        changed = f"TRY_CAST(TRY_CAST({value} AS {common_type}) AS {type}) IS DISTINCT FROM {value}"
        for (text,) in tables.fetch_rows(f"SELECT {value}::VARCHAR FROM {table} WHERE {changed} LIMIT 1"):
            value_text = HIDDEN if step.find_hidden_columns(ctx, [locations[label][1]]) else text[:200]
            raise StepError(f"Column {type_description}, and {value_text} would change as {common_type}. {hint}")
    return common_type
