"""SQL that a pipeline's author wrote. It is parsed before it runs, and may only read the run's tables.

The connection is locked as well (see `Tables`), but that alone would let a query change tables, switch on logging,
or read the scratch directory.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from pipelines.engine.select_lists import replace_columns
from pipelines.engine.sql_references import CURRENT_TABLE
from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.errors import StepError
from pipelines.steps.context import StepContext
from pipelines.steps.transforms.type_categories import NULL_TYPE

INPUT = CURRENT_TABLE
MAX_SQL_LENGTH = 200_000

_ALLOWED_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "repeat", "json_each", "json_tree")
_READ_ONLY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
# Functions that disclose details of the installation, and macros over such table functions.
_FORBIDDEN_FUNCTIONS = re.compile(
    r"current_setting|write_log|json_serialize_plan|get_block_size|format_type|(pg|duckdb)_(?!typeof).*"
)
_ORDER_SENSITIVE_AGGREGATES = {
    "first",
    "last",
    "any_value",
    "arbitrary",
    "list",
    "array_agg",
    "string_agg",
    "listagg",
    "group_concat",
}
_SINGLE_QUERY_MESSAGE = "Write one SELECT query. Statements that change tables, files or settings cannot run here."

Node = dict[str, Any]


class UserSql:
    """Validates the fragments of one statement, and collects their bound values and the step tables they read."""

    def __init__(self, ctx: StepContext) -> None:
        self._ctx = ctx
        self._tables = ctx.tables
        self._values: dict[str, Any] = {}
        self._trees: dict[str, Node] = {}
        self._fragment_count = 0
        self.referenced_tables: dict[str, str] = {}
        self.may_reorder_rows = False  # true if a window function, subquery or IN may change the row order

    @property
    def source(self) -> str:
        """The schema-qualified name of the current table, which no step name can shadow."""
        return f"main.{self._tables.current}"

    def prepare_query(self, text: str) -> str:
        sql = self._bind_placeholders(text)
        self._check_tree(*self._parse_fragments([(sql, text)]))
        # A trailing semicolon is invalid inside parentheses.
        return f"(\n{_remove_semicolons(sql)}\n)"

    def prepare_expressions(self, texts: Collection[str]) -> list[str]:
        fragments = [(self._bind_placeholders(text), text) for text in texts]
        # Parsing each both bare and parenthesized ensures that it can neither close the parentheses nor add a clause.
        for tree, text in zip(self._parse_fragments(fragments, "SELECT "), texts, strict=True):
            select_node = tree["statements"][0]["node"]
            if len(select_node.get("select_list", ())) != 1 or select_node["select_list"][0].get("alias"):
                raise StepError(f"Write one expression, not {text[:200]!r}. {_QUOTING_HINT}")
        enclosed = [(f"({sql}\n)", text) for sql, text in fragments]
        for tree, (sql, _) in zip(self._parse_fragments(enclosed, "SELECT "), enclosed, strict=True):
            self._check_tree(tree)
            self._trees[sql] = tree
        return [sql for sql, _ in enclosed]

    def find_column_names(self, expression: str) -> set[str]:
        """Return the case-folded possible column names in `expression`, a result of `prepare_expressions`."""
        nodes = _iter_nodes(self._trees[expression])
        return {name.casefold() for node in nodes for name in [*node.get("column_names", ()), node.get("schema", "")]}

    def order_aggregates(self, expression: str, position: str) -> str:
        """Return the prepared `expression` with its order-sensitive aggregates ordered by `position`."""
        tree = self._trees[expression]
        calls = [
            node
            for node in _iter_nodes(tree["statements"][0]["node"]["select_list"], skip="subquery")
            if node.get("class") == "FUNCTION" and node["function_name"].lower() in _ORDER_SENSITIVE_AGGREGATES
        ]
        if not calls:
            return expression
        [example] = self._parse_fragments([(f"SELECT first(1 ORDER BY {position})", "")])
        template_call = example["statements"][0]["node"]["select_list"][0]
        for call in calls:
            value_order = [
                {**template_call["order_bys"]["orders"][0], "expression": argument["expression"]}
                for argument in call["arguments"][:1]
            ]
            # With DISTINCT, SQL allows ordering only by the aggregated value.
            if not call["order_bys"]["orders"]:
                call["order_bys"]["orders"] = value_order if call["distinct"] else template_call["order_bys"]["orders"]
        sql = self._tables.fetch_rows(f"SELECT json_deserialize_sql({quote_text(json.dumps(tree))})")[0][0]
        return f"({sql.removeprefix('SELECT ')})"

    def replace_table(self, query: str) -> None:
        with _add_error_hints():
            self._tables.replace(self._add_table_aliases(query), self._values, self.referenced_tables)
        # No file format or database supports the NULL type.
        if untyped := [name for name, type in self._tables.get_column_types().items() if type == NULL_TYPE]:
            replace_columns(self._tables, dict.fromkeys(untyped, "NULL::VARCHAR"))

    def create_table(self, table: str, query: str) -> None:
        with _add_error_hints(), self._tables.translate_errors(self.referenced_tables):
            self._tables.db.execute(
                f"CREATE OR REPLACE TABLE {table} AS {self._add_table_aliases(query)}", self._values or None
            )

    def _add_table_aliases(self, query: str) -> str:
        tables = self.referenced_tables | ({INPUT: self._tables.current} if self._tables.has_current else {})
        views = ", ".join(
            f"{quote_name(name)} AS NOT MATERIALIZED (FROM main.{table})" for name, table in tables.items()
        )
        return f"WITH {views} {query}" if views else query

    def _bind_placeholders(self, text: str) -> str:
        if len(text) > MAX_SQL_LENGTH or "\0" in text:
            raise StepError(
                f"SQL may be at most {MAX_SQL_LENGTH:,} characters long, and cannot contain a NUL character."
            )
        self._fragment_count += 1
        prefix = f"v{self._fragment_count}"
        sql, values = self._ctx.bind(text, lambda name: f"${prefix}{name}")
        self._values |= {prefix + name: value for name, value in values.items()}
        return sql

    def _parse_fragments(self, fragments: list[tuple[str, str]], prefix: str = "") -> Iterator[Node]:
        """Parse pairs of bound SQL and original text, in a single query because there may be a thousand."""
        statements = ", ".join(quote_text(prefix + sql) for sql, _ in fragments)
        serialized_trees = (
            self._tables.fetch_rows(f"SELECT json_serialize_sql(unnest([{statements}]))") if fragments else []
        )
        return (
            _decode_tree(serialized, text) for (serialized,), (_, text) in zip(serialized_trees, fragments, strict=True)
        )

    def _check_tree(self, tree: Node) -> None:
        nodes = list(_iter_nodes(tree))
        local_names = {entry["key"].casefold() for node in nodes for entry in node.get("cte_map", {}).get("map", ())}
        for node in nodes:
            node_type, function = str(node.get("type")), node.get("function_name", "").lower()
            if (node_type == "SHOW_REF" and not node.get("query")) or (
                node_type.endswith("_NODE") and node_type not in _READ_ONLY_NODES
            ):
                raise StepError(_SINGLE_QUERY_MESSAGE)
            if _FORBIDDEN_FUNCTIONS.fullmatch(function):
                raise StepError(f"The function {function} cannot be used here.")
            if (
                node_type == "TABLE_FUNCTION"
                and (name := node["function"]["function_name"]).lower() not in _ALLOWED_TABLE_FUNCTIONS
            ):
                raise StepError(
                    f"The table function {name} cannot be used here. "
                    f"The allowed ones are {', '.join(_ALLOWED_TABLE_FUNCTIONS)}. "
                    "To use a file or a database, read it in an earlier step and give that step a name."
                )
            if node_type == "BASE_TABLE":
                self._resolve_table(
                    ".".join(node["qualified_name"]["path"]), local_names, bool(node.get("schema_name"))
                )
            self.may_reorder_rows |= node.get("class") in ("WINDOW", "SUBQUERY") or node_type.endswith("COMPARE_IN")

    def _resolve_table(self, name: str, local_names: set[str], is_qualified: bool) -> None:
        folded_name, named_tables = name.casefold(), self._tables.named_tables
        step = next((step for step in named_tables if step.casefold() == folded_name), None)
        # Outside its WITH, DuckDB resolves a name with a dot as a file, and these prefixes as system views.
        is_local = folded_name in local_names and not re.search(r"[./]|^(duckdb|pg|pragma|sqlite)_", folded_name)
        if is_qualified or not (step or is_local or folded_name == INPUT):
            hint = f" Named steps left: {', '.join(map(quote_name, named_tables))}." if named_tables else ""
            raise StepError(f"There is no table {name!r}. The current table is called {INPUT}.{hint}")
        if folded_name != INPUT:
            self.referenced_tables |= {step: named_tables[step]} if step else {}
        elif not is_local and self._tables.current != named_tables.get(step or "", self._tables.current):
            raise StepError(f"{INPUT} means the current table in SQL, but a step is named {step!r} too. Rename it.")


_QUOTING_HINT = "Text goes in single quotes, and a column's name with spaces in double quotes."


def _decode_tree(serialized: str, text: str) -> Node:
    try:
        tree: Node = json.loads(serialized)
    except RecursionError:
        raise StepError("This SQL is nested too deeply. Split it over several steps.") from None
    if tree.get("error_type") == "parser":
        raise StepError(f"Cannot read {text[:200]!r}: {tree['error_message']}. {_QUOTING_HINT}")
    if tree["error"] or len(tree["statements"]) != 1:
        hint = " A PIVOT must list its values, as in ON year IN (2026, 2027)." if "pivot" in text.lower() else ""
        raise StepError(_SINGLE_QUERY_MESSAGE + hint)
    return tree


@contextmanager
def _add_error_hints() -> Iterator[None]:
    try:
        yield
    except StepError as error:
        if "Cannot compare values of type" in str(error) or "No function matches" in str(error):
            hint = "If a column has the wrong type, change it with a `cast` step."
        elif "cannot contain aggregates" in str(error) or "must appear in the GROUP BY" in str(error):
            hint = "To use a total beside single rows, add OVER (), as in sum(amount) OVER ()."
        else:
            raise
        raise StepError(f"{error}\n{hint}") from error.__cause__


def _iter_nodes(tree: Any, skip: str = "") -> Iterator[Node]:
    stack = [tree]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield item
            stack.extend(value for key, value in item.items() if key != skip)
        elif isinstance(item, list):
            stack.extend(item)


def _remove_semicolons(sql: str) -> str:
    import duckdb

    # Token offsets are in bytes.
    data = bytearray(sql.encode())
    for offset, _ in duckdb.tokenize(sql):
        if data[offset : offset + 1] == b";":
            data[offset] = ord(" ")
    return data.decode()
