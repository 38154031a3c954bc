"""Infers the leaf paths of a JSON column and their types. It scans every row, not a sample."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pipelines.engine.sql_text import ROW_ID, quote_name, quote_text
from pipelines.errors import StepError
from pipelines.steps.transforms.conversion import infer_decimal_types

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

MAX_COLUMNS = 5000
MAX_DEPTH = 50

KeyPath = tuple[str, ...]


def find_json_leaves(
    tables: "Tables", json: str, name: str, helper_columns: dict[str, str]
) -> list[tuple[KeyPath, str]]:
    """Return the key path and SQL expression of each leaf of `json`, an expression over the current table.

    The returned expressions reference a column that this function adds to `helper_columns`.
    """
    json = quote_long_numbers(tables, json)
    types_by_path: dict[KeyPath, set[str]] = {}
    for keys, json_types in _walk_paths(tables, json, [()], name):
        types_by_path[keys] = json_types
        check_column_limit(len(types_by_path), name)
    numeric_paths = [
        keys
        for keys, json_types in types_by_path.items()
        if json_types and json_types <= {"BIGINT", "UBIGINT", "DOUBLE"}
    ]
    decimal_types = (
        infer_decimal_types(tables, f"json_extract_string({json}, {_build_json_pointers(numeric_paths)})")
        if numeric_paths
        else {}
    )
    types = {keys: decimal_types.get(list_index) for list_index, keys in enumerate(numeric_paths, 1)}
    # With a list of paths, DuckDB parses each row once for all of its values.
    values_column = f"#values{len(helper_columns)}"
    helper_columns[values_column] = f"json_extract_string({json}, {_build_json_pointers(list(types_by_path))})"
    leaves = []
    for list_index, (keys, json_types) in enumerate(types_by_path.items(), 1):
        if json_types & {"OBJECT", "ARRAY"}:
            value = f"nullif(json_extract({json}, {_build_json_pointers([keys])})[1], 'null')"
        else:
            type = "BOOLEAN" if json_types == {"BOOLEAN"} else types.get(keys) or "VARCHAR"
            value = f"{quote_name(values_column)}[{list_index}]::{'BIGINT' if type == 'DECIMAL(18,0)' else type}"
        leaves.append((keys, value))
    return leaves


def check_column_limit(column_count: int, name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise StepError(f"Flattening {name!r} would add more than {MAX_COLUMNS:,} columns. Leave it out of `columns`.")


def quote_long_numbers(tables: "Tables", json: str) -> str:
    """Return `json`, with its long numbers quoted if DuckDB would round one by parsing it as a float."""
    as_written, as_read = (f"trim(replace({n}, '.', ''), '0')" for n in ("n", "split_part(n::DOUBLE::TEXT, 'e', 1)"))
    if not tables.fetch_rows(
        rf"SELECT 1 FROM (SELECT unnest(regexp_extract_all({json}, '\d+\.\d+')) AS n FROM {tables.current} "
        rf"WHERE regexp_matches({json}, '[\d.]{{17}}')) WHERE {as_written} <> {as_read} LIMIT 1"
    ):
        return json
    # The sentinel number ensures that each match starts where the previous one ended, never inside a string.
    sentinel = " " + "0" * 17
    pattern = r'((?:"(?:[^"\\]|\\.)*"|[^"])*?)(-?\d[\d.]{16,}(?:[eE][+-]?\d+)?)'
    return rf"""left(regexp_replace({json} || '{sentinel}', '{pattern}', '\1"\2"', 'g'), -{len(sentinel) + 2})::JSON"""


def _walk_paths(tables: "Tables", json: str, paths: list[KeyPath], name: str) -> Iterator[tuple[KeyPath, set[str]]]:
    """Yield the leaves at or below `paths`, each with the set of its JSON types over all rows."""
    if len(paths[0]) > MAX_DEPTH:
        raise StepError(f"{name!r} is nested more than {MAX_DEPTH} levels deep.")
    check_column_limit(len(paths), name)
    json_types: list[set[str]] = [set() for _ in paths]
    for list_index, json_type in tables.fetch_rows(
        "SELECT DISTINCT generate_subscripts(json_types, 1), unnest(json_types) "
        f"FROM (SELECT DISTINCT json_type({json}, {_build_json_pointers(paths)}) AS json_types FROM {tables.current})"
    ):
        json_types[list_index - 1] |= {json_type} - {"NULL", None}
    for path, path_types in zip(paths, json_types, strict=True):
        if path_types == {"OBJECT"} and (keys := _list_object_keys(tables, json, path)):
            yield from _walk_paths(tables, json, [(*path, key) for key in keys], name)
        else:
            yield path, path_types


def _list_object_keys(tables: "Tables", json: str, path: KeyPath) -> list[str]:
    """Return the keys of the object at `path`, in order of first occurrence."""
    pointers = _build_json_pointers([path])
    key_lists = f"SELECT json_keys({json}, {pointers})[1] AS keys, min({ROW_ID}) AS row FROM {tables.add_row_ids()}"
    rows = tables.fetch_rows(
        f"SELECT key FROM (SELECT row, unnest(keys) AS key, generate_subscripts(keys, 1) AS list_index "
        f"FROM ({key_lists} GROUP BY 1)) GROUP BY key ORDER BY min((row, list_index)) LIMIT {MAX_COLUMNS + 1}"
    )
    return [key for (key,) in rows]


def _build_json_pointers(paths: list[KeyPath]) -> str:
    pointers = ("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) or "$" for path in paths)
    return f"[{', '.join(map(quote_text, pointers))}]"
