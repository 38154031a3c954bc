"""Finds and renames the tables that a DuckDB query or expression reads, using DuckDB's parser. Executes nothing."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from pipelines.engine.sql_text import quote_name, quote_text

CURRENT_TABLE = "input"
_EXPRESSION_PREFIX = b"SELECT "
_PLACEHOLDER = re.compile(rb"\$\{[^{}'\n]*(?:'[^{}'\n]*'[^{}'\n]*)*\}")
_IDENTIFIER = re.compile(rb""""(?:[^"]|"")*"|'(?:[^']|'')*'|[\w$\x80-\xff]+""")

Node = dict[str, Any]


@lru_cache(maxsize=1024)
def find_table_names(sql: str) -> frozenset[str] | None:
    """Return the case-folded names of the step tables that `sql` reads, or None if it cannot be parsed."""
    references = _parse_references(sql)
    return None if references is None else frozenset(name for name, _, _ in references)


def rename_table(sql: str, old_name: str, new_name: str) -> str:
    """Return `sql` reading `new_name` instead of `old_name`. SQL that cannot be rewritten is returned unchanged.

    A reference without an alias gets `old_name` as its alias, so that qualified column names still resolve.
    """
    data = sql.encode(errors="replace")
    references = _find_references(sql, old_name)
    # The parser reports no offset for the name in `TABLE name`, which also accepts no alias.
    needs_alias = {offset: not has_alias for _, offset, has_alias in references if offset < len(data)}
    if len(needs_alias) < len(references):
        needs_alias |= dict.fromkeys(_find_table_statement_offsets(data, old_name), False)
    for offset in sorted(needs_alias, reverse=True):
        if identifier := _IDENTIFIER.match(data, offset):
            replacement = quote_name(new_name).encode() + (b" AS " + identifier[0] if needs_alias[offset] else b"")
            data = data[:offset] + replacement + data[identifier.end() :]
    # A common table expression named `new_name` would capture the references, and the query would read other rows.
    expected_count = len(references | _find_references(sql, new_name))
    return data.decode() if references and len(_find_references(data.decode(), new_name)) == expected_count else sql


def _find_references(sql: str, name: str) -> set[tuple[str, int, bool]]:
    return {item for item in _parse_references(sql) or () if item[0] == name.casefold()}


def _find_table_statement_offsets(data: bytes, name: str) -> Iterator[int]:
    """Yield the byte offset of `name` in each `TABLE name`."""
    import duckdb

    tokens = (_IDENTIFIER.match(data, offset) for offset, _ in duckdb.tokenize(mask_placeholders(data).decode()))
    accepted_names = name.casefold(), quote_name(name).casefold()
    for keyword, identifier in pairwise(tokens):
        if (
            keyword
            and identifier
            and keyword[0].lower() == b"table"
            and identifier[0].decode().casefold() in accepted_names
        ):
            yield identifier.start()


def mask_placeholders(data: bytes) -> bytes:
    """Replace each placeholder by an identifier of the same length, which preserves the offsets."""
    return _PLACEHOLDER.sub(lambda match: b"_" * len(match[0]), data)


@lru_cache(maxsize=256)
def _parse_references(sql: str) -> list[tuple[str, int, bool]] | None:
    """Return each table reference as its case-folded name, its byte offset, and whether it has an alias."""
    import duckdb

    data = mask_placeholders(sql.encode(errors="replace"))
    with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as connection:
        for prefix in (b"", _EXPRESSION_PREFIX):
            try:
                [(serialized,)] = connection.execute(
                    f"SELECT json_serialize_sql({quote_text((prefix + data).decode())})"
                ).fetchall()
                if not (tree := json.loads(serialized))["error"]:
                    return [
                        (_get_table_name(node), node["query_location"] - len(prefix), bool(node["alias"]))
                        for node in _find_table_nodes(tree, frozenset({CURRENT_TABLE}))
                    ]
            except (duckdb.Error, RecursionError):
                break
    return None


def _find_table_nodes(node: Any, local_names: frozenset[str]) -> Iterator[Node]:
    """Yield the table references, except those to `local_names` and to common table expressions in scope."""
    if isinstance(node, list):
        for item in node:
            yield from _find_table_nodes(item, local_names)
    elif isinstance(node, dict):
        for entry in node.get("cte_map", {}).get("map", ()):
            yield from _find_table_nodes(entry["value"], local_names)
            local_names |= {entry["key"].casefold()}
        if node.get("type") == "RECURSIVE_CTE_NODE":
            # The name is in scope only in the recursive term.
            yield from _find_table_nodes(node["left"], local_names)
            node, local_names = node | {"left": None}, local_names | {node["cte_name"].casefold()}
        if node.get("type") == "BASE_TABLE" and _get_table_name(node) not in local_names:
            yield node
        yield from _find_table_nodes([value for key, value in node.items() if key != "cte_map"], local_names)


def _get_table_name(node: Node) -> str:
    return ".".join(node["qualified_name"]["path"]).casefold()
