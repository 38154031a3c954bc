"""Steps that filter, deduplicate, sort and limit rows."""

import re
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from pipelines.engine.sql_text import ROW_ID, quote_name, quote_names
from pipelines.fields import Columns, Expression
from pipelines.steps.context import StepContext
from pipelines.steps.transforms.base import Transformation
from pipelines.steps.transforms.type_categories import NUMBER_PATTERN, build_null_if_missing
from pipelines.steps.transforms.user_sql import INPUT, UserSql

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

MAX_JOIN_KEYS = 50


class Filter(Transformation):
    """Keep the rows for which a condition is true, in their order.

    As in SQL, a comparison with a missing value is not true. Add `OR amount IS NULL` to keep such rows.
    """

    label: ClassVar[str] = "Filter rows"

    type: Literal["filter"] = "filter"
    where: Expression
    """A SQL condition, such as `amount > 0 AND day >= ${date | start of month}`."""

    def run(self, ctx: StepContext) -> None:
        sql = UserSql(ctx)
        [condition] = sql.prepare_expressions([self.where])
        if not sql.may_reorder_rows:
            sql.replace_table(f"FROM {sql.source} AS {INPUT} WHERE {condition}")
            return
        evaluated = f'SELECT *, {condition} AS "#keep" FROM {ctx.tables.add_row_ids(sql.source)} AS {INPUT}'
        sql.replace_table(f'SELECT * EXCLUDE ({ROW_ID}, "#keep") FROM ({evaluated}) WHERE "#keep" ORDER BY {ROW_ID}')


class RemoveDuplicates(Transformation):
    """Keep one row of each set of equal rows. The rows that stay keep their order."""

    label: ClassVar[str] = "Remove duplicates"

    type: Literal["remove_duplicates"] = "remove_duplicates"
    columns: Columns = []
    """Rows are equal when these columns are. By default, whole rows are compared."""
    keep: Literal["first", "last"] = "first"
    """Which of the equal rows stays. For the latest row of each key, sort by time first and keep the last."""

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        names = list(dict.fromkeys(tables.resolve_column_names(self.columns) or tables.get_column_types()))
        keys, rows, aggregate = quote_names(names), tables.add_row_ids(), "min" if self.keep == "first" else "max"
        retained_rows = f"SELECT {aggregate}({ROW_ID}) FROM {rows} GROUP BY {keys}"
        if tables.is_shared or "rowid" in map(str.lower, tables.get_column_types()):
            tables.replace(
                f"SELECT * EXCLUDE ({ROW_ID}) FROM {rows} WHERE {ROW_ID} IN ({retained_rows}) ORDER BY {ROW_ID}"
            )
        elif len(names) <= MAX_JOIN_KEYS:
            # Joining on only the duplicated keys takes half as long as looking up every retained row.
            duplicate_keys = (
                f"SELECT {keys}, {aggregate}(rowid) AS {ROW_ID} FROM {tables.current} GROUP BY ALL HAVING count(*) > 1"
            )
            keys_match = " AND ".join(f"t.{key} IS NOT DISTINCT FROM r.{key}" for key in map(quote_name, names))
            tables.alter_current(
                f"DELETE FROM {tables.current} t USING ({duplicate_keys}) r "
                f"WHERE {keys_match} AND t.rowid <> r.{ROW_ID}"
            )
        else:
            # Duplicates are usually few, and deleting them takes half as long as copying the other rows.
            tables.alter_current(f"DELETE FROM {tables.current} WHERE rowid NOT IN ({retained_rows})")


class Sort(Transformation):
    """Order the rows. Equal rows keep their order, and missing values come last in both directions.

    A text column that holds only numbers is sorted as numbers.
    """

    label: ClassVar[str] = "Sort"

    type: Literal["sort"] = "sort"
    by: Columns = Field(min_length=1)
    """Columns, each optionally followed by `desc`, such as `amount desc`."""

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        order = ", ".join(_build_sort_key(key, tables) for key in self.by)
        tables.replace(f"SELECT * EXCLUDE ({ROW_ID}) FROM {tables.add_row_ids()} ORDER BY {order}, {ROW_ID}")


def _build_sort_key(key: str, tables: "Tables") -> str:
    types = tables.get_column_types()
    match = re.fullmatch(r"(.*\S)\s+(asc|desc)(?:ending)?", key, re.IGNORECASE)
    name, direction = match.groups() if match and key.casefold() not in map(str.casefold, types) else (key, "")
    column = tables.resolve_column_name(name)
    values = _build_numeric_sort_keys(quote_name(column), tables) if types[column] == "VARCHAR" else []
    return ", ".join(
        f"{value} {direction} NULLS LAST" for value in values or [build_null_if_missing(column, types[column])]
    )


def _build_numeric_sort_keys(text: str, tables: "Tables") -> list[str]:
    """Return numeric sort keys if the text column contains only numbers (such as 007), else an empty list."""
    if tables.fetch_rows(
        f"SELECT 1 FROM {tables.current} WHERE NOT regexp_full_match({text}, ' *({NUMBER_PATTERN}|NA)? *') LIMIT 1"
    ):
        return []
    # Distinct long identifiers can be equal as floats, so their exact value breaks the tie.
    exact_value = f"CASE WHEN strlen({text}) > 15 THEN TRY_CAST({text} AS BIGNUM) END"
    return [f"TRY_CAST({text} AS DOUBLE)", exact_value]


class Limit(Transformation):
    """Keep the first rows. After a `sort`, these are the top ones."""

    label: ClassVar[str] = "Limit rows"

    type: Literal["limit"] = "limit"
    rows: int = Field(ge=0, lt=2**62)
    """How many rows to keep."""
    skip: int = Field(0, ge=0, lt=2**62)
    """How many rows to leave out before them."""

    def run(self, ctx: StepContext) -> None:
        ctx.tables.replace(f"FROM {ctx.tables.current} LIMIT {self.rows} OFFSET {self.skip}")
