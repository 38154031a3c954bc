"""Traces columns through DuckDB's parse tree. SQL that is not understood may put any input value in any column."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from pipelines.engine.sql_references import CURRENT_TABLE, mask_placeholders
from pipelines.engine.sql_text import quote_text
from pipelines.steps.lineage.graph import (
    NO_NODES,
    OTHER_COLUMNS,
    LineageGraph,
    Nodes,
    TableLineage,
    collect_nodes,
    get_nodes,
    merge_tables,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Node = dict[str, Any]
Scope = list[tuple[str, TableLineage]]  # the tables of a FROM clause, with their aliases

# Conditions, arithmetic, statistics and hashes: their results do not contain the values of their arguments.
_CONDITION_CLASSES = {"COMPARISON", "CONJUNCTION", "BETWEEN"}
_CONDITION_TYPES = {"COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_SUMMARY_FUNCTIONS = {
    *("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "regexp_matches", "regexp_full_match"),
    *(
        "+",
        "-",
        "*",
        "/",
        "count",
        "count_if",
        "sum",
        "avg",
        "stddev",
        "length",
        "len",
        "hash",
        "md5",
        "sha1",
        "sha256",
    ),
    *("year", "quarter", "month", "week", "dayofweek", "date_diff", "datediff"),
}
_NUMERIC_FUNCTIONS = {"+", "-", "*", "/", "abs", "round"}
_NON_VALUE_KEYS = {"when_expr", "partitions", "orders", "order_bys", "filter", "filter_expr"}


class _UnsupportedSqlError(Exception):
    pass


@cache
def _get_parser_connection(process_id: int) -> "DuckDBPyConnection":
    """Cached, because connecting takes longer than parsing. `process_id` keeps a forked process from sharing it."""
    import duckdb

    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


@lru_cache(maxsize=256)
def parse_statements(statements: tuple[str, ...]) -> list[Node | None]:
    """Return the query node of each of `statements`, or None for one that is not a single valid query."""
    import duckdb

    texts = ", ".join(quote_text(mask_placeholders(text.encode(errors="replace")).decode()) for text in statements)
    try:
        with _get_parser_connection(os.getpid()).cursor() as connection:
            rows = connection.execute(f"SELECT json_serialize_sql(unnest([{texts}]))").fetchall()
        parsed = [json.loads(serialized).get("statements", ()) for (serialized,) in rows]
    except (duckdb.Error, RecursionError):
        return [None] * len(statements)
    return [items[0]["node"] if len(items) == 1 else None for items in parsed]


def parse_expressions(expressions: Mapping[str, str]) -> dict[str, Node | None]:
    """Return the tree of each of `expressions` by its case-folded key, or None for an invalid one."""
    queries = parse_statements(tuple(f"SELECT ({text}\n)" for text in expressions.values()))
    return {
        name.casefold(): query["select_list"][0] if query and "select_list" in query else None
        for name, query in zip(expressions, queries, strict=True)
    }


def trace_expression(graph: LineageGraph, expression: Node | None, table: TableLineage) -> Nodes:
    """Return the nodes of the column that `expression`, a result of `parse_expressions`, computes from `table`."""
    tracer = _QueryTracer(graph, graph.named_tables | {CURRENT_TABLE: table})
    try:
        if expression:
            return tracer.trace_column(expression, [(CURRENT_TABLE, table)])
    except (_UnsupportedSqlError, RecursionError):
        pass
    return graph.add_column(collect_nodes(tracer.tables.values()))


def trace_query(graph: LineageGraph, sql: str, inputs: Mapping[str, TableLineage]) -> TableLineage:
    """Return the result of `sql`, which reads the tables `inputs`. The columns that it leaves out are hidden."""
    [query] = parse_statements((sql,))
    try:
        result = _QueryTracer(graph, inputs).trace_query(query or {}, [])
    except (_UnsupportedSqlError, RecursionError):
        result = graph.add_opaque_table(inputs.values())
    graph.omit_columns(collect_nodes(inputs.values()) - collect_nodes([result]))
    return result


class _QueryTracer:
    def __init__(self, graph: LineageGraph, tables: Mapping[str, TableLineage]) -> None:
        self._graph, self.tables = graph, dict(tables)

    def trace_query(self, query: Node, outer_scope: Scope) -> TableLineage:
        tracer = _QueryTracer(self._graph, self.tables)
        for entry in query.get("cte_map", {}).get("map", ()):
            if entry["value"]["aliases"]:
                raise _UnsupportedSqlError
            tracer.tables[entry["key"].casefold()] = tracer.trace_query(entry["value"]["query_node"], outer_scope)
        if query.get("type") == "SELECT_NODE":
            return tracer._trace_select(query, outer_scope)
        if query.get("type") != "SET_OPERATION_NODE":
            raise _UnsupportedSqlError
        tables = [tracer.trace_query(child, outer_scope) for child in query["children"]]
        # Columns are matched by position, which equals matching by name only if all branches list the same names.
        has_same_names = len({tuple(table) for table in tables}) == 1 and OTHER_COLUMNS not in tables[0]
        if not has_same_names and query["setop_type"] != "UNION_BY_NAME":
            other_nodes = self._graph.add_column(collect_nodes(tables[1:]))
            return {name: nodes | other_nodes for name, nodes in tables[0].items()}
        return merge_tables(tables)

    def trace_column(self, expression: Node, scope: Scope) -> Nodes:
        nodes = self._find_sources(expression, scope)
        # A name that is also a table's alias may stand for a column or for the whole row.
        is_column = expression["class"] == "COLUMN_REF" and expression["column_names"][-1].casefold() not in dict(scope)
        return nodes if is_column else self._graph.add_column(nodes)

    def _trace_select(self, query: Node, outer_scope: Scope) -> TableLineage:
        from_scope = self._trace_from(query["from_table"], outer_scope)
        scope = [*from_scope, *outer_scope]
        self._link_equal_columns(query["where_clause"], scope)
        result: dict[str, Nodes] = {}
        aliases: dict[str, Nodes] = {}
        for item in query["select_list"]:
            if item["class"] == "STAR":
                columns = list(self._expand_star(item, from_scope))
            elif _contains_star(item):
                raise _UnsupportedSqlError
            elif item.get("function_name") == "unnest":
                # It can expand to several columns, whose names do not follow from its alias.
                columns = list(self._add_unknown_columns(item, [*scope, ("", aliases)]).items())
                aliases |= [(name, nodes) for name, nodes in columns if name == item["alias"].casefold()]
            else:
                name = (item["alias"] or item.get("column_names", [OTHER_COLUMNS])[-1]).casefold()
                columns = [(name, self.trace_column(item, [*scope, ("", aliases)]))]
                aliases |= columns if item["alias"] else []
            for name, nodes in columns:
                # DuckDB adds a suffix to a duplicate name. In a predicted table, the first one may not exist.
                for key in (name, OTHER_COLUMNS) if name in result else (name,):
                    result[key] = result.get(key, NO_NODES) | nodes
        return result

    def _trace_from(self, source: Node, outer_scope: Scope) -> Scope:
        alias = source["alias"].casefold()
        if source["type"] == "TABLE_FUNCTION":
            return [(alias, self._add_unknown_columns(source["function"], outer_scope))]
        if source.get("column_name_alias"):
            raise _UnsupportedSqlError
        if source["type"] == "EMPTY":
            return []
        if source["type"] == "BASE_TABLE" and (name := source["table_name"].casefold()) in self.tables:
            return [(alias or name, self.tables[name])]
        if source["type"] == "SUBQUERY":
            return [(alias or "unnamed_subquery", self.trace_query(source["subquery"]["node"], outer_scope))]
        if source["type"] != "JOIN" or alias or source["ref_type"] == "NATURAL":
            raise _UnsupportedSqlError
        left = self._trace_from(source["left"], outer_scope)
        right = self._trace_from(source["right"], [*left, *outer_scope])
        self._link_equal_columns(source["condition"], [*left, *right])
        for key in source["using_columns"]:
            self._graph.link_columns(_resolve_column([key], left), _resolve_column([key], right))
        return left if source["join_type"] in ("SEMI", "ANTI") else [*left, *right]

    def _add_unknown_columns(self, function: Node, scope: Scope) -> TableLineage:
        return self._graph.add_opaque_table([{OTHER_COLUMNS: self._find_sources(function, scope)}])

    def _expand_star(self, star: Node, scope: Scope) -> Iterator[tuple[str, Nodes]]:
        relation = star["relation_name"].casefold()
        tables = [table for alias, table in scope if relation in ("", alias)]
        if not tables or star["columns"] or star["qualified_exclude_list"] or star["rename_list"]:
            raise _UnsupportedSqlError
        excluded = {name.casefold() for name in star["exclude_list"]}
        replaced = {item["key"].casefold(): self.trace_column(item["value"], scope) for item in star["replace_list"]}
        for table in tables:
            yield from ((name, replaced.get(name, nodes)) for name, nodes in table.items() if name not in excluded)

    def _link_equal_columns(self, condition: Node | None, scope: Scope) -> None:
        if condition and condition["type"] in ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"):
            self._graph.link_columns(*(self._find_sources(condition[side], scope) for side in ("left", "right")))
        elif condition and condition["class"] == "CONJUNCTION":
            for child in condition["children"]:
                self._link_equal_columns(child, scope)

    def _find_sources(self, tree: Any, scope: Scope) -> Nodes:
        """Return the nodes whose values can appear in the result of `tree`."""
        if isinstance(tree, list):
            return NO_NODES.union(*(self._find_sources(item, scope) for item in tree))
        if not isinstance(tree, dict):
            return NO_NODES
        node_class = tree.get("class")
        if node_class == "FUNCTION" and tree["function_name"].lower() in ("sum", "avg"):
            self._graph.measures |= _find_operands(_list_arguments(tree), scope)
        if (
            node_class in _CONDITION_CLASSES
            or str(tree.get("type")) in _CONDITION_TYPES
            or tree.get("function_name", "").lower() in _SUMMARY_FUNCTIONS
            or tree.get("subquery_type", "SCALAR") != "SCALAR"
        ):
            return NO_NODES
        if node_class == "COLUMN_REF":
            return _resolve_column(tree["column_names"], scope)
        if node_class in ("STAR", "POSITIONAL_REFERENCE"):
            return collect_nodes(table for _, table in scope)
        if node_class == "SUBQUERY":
            return collect_nodes([self.trace_query(tree["subquery"]["node"], scope)])
        nodes = self._find_sources(_list_arguments(tree), scope)
        # The parser reads the column in `email.lower()` as the function's schema.
        qualifier = tree.get("qualified_name", {}).get("path", [])[:-1]
        return nodes | _resolve_column(qualifier, scope) if qualifier else nodes


def _list_arguments(tree: Node) -> list[Any]:
    return [value for key, value in tree.items() if key not in _NON_VALUE_KEYS]


def _find_operands(tree: Any, scope: Scope) -> Nodes:
    """Return the columns that the numeric expression `tree` uses as numbers."""
    if isinstance(tree, list):
        return NO_NODES.union(*(_find_operands(item, scope) for item in tree))
    if not isinstance(tree, dict):
        return NO_NODES
    if tree.get("class") == "COLUMN_REF":
        *qualifiers, name = map(str.casefold, tree["column_names"])
        # Neither a whole row nor the struct in `person.salary` is a number.
        return NO_NODES.union(*(table.get(name, NO_NODES) for alias, table in scope if qualifiers in ([], [alias])))
    is_numeric = tree.get("function_name", "").lower() in _NUMERIC_FUNCTIONS or tree.get("type") == "OPERATOR_COALESCE"
    if is_numeric or tree.get("class") in (None, "CAST", "CASE"):
        return _find_operands(_list_arguments(tree), scope)
    return NO_NODES


def _resolve_column(path: list[str], scope: Scope) -> Nodes:
    """`path` starts with a column name, or with a table alias, which alone stands for the whole row."""
    name = path[0].casefold()
    tables = [table for alias, table in scope if alias == name]
    if tables and path[1:] and (nodes := NO_NODES.union(*(get_nodes(table, path[1]) for table in tables))):
        return nodes
    return collect_nodes(tables).union(*(get_nodes(table, name) for _, table in scope))


def _contains_star(tree: Any) -> bool:
    if isinstance(tree, dict):
        return tree.get("class") == "STAR" or _contains_star([tree[key] for key in tree if key != "subquery"])
    return isinstance(tree, list) and any(map(_contains_star, tree))
