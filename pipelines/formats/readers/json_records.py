"""JSON and JSON Lines: a top-level array of records, one record per line, or an array nested in a document."""

import json
from contextlib import suppress
from typing import Any

import duckdb

from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.engine.tables import Tables
from pipelines.formats.options import ReadOptions
from pipelines.formats.raw_table import RawColumn, RawTable, SourceFile, deduplicate_names
from pipelines.formats.readers.file_decoder import read_prefix
from pipelines.formats.readers.json_documents import (
    MAX_RECORD_BYTES,
    KeyPath,
    check_syntax,
    extract_records,
    find_records,
)
from pipelines.formats.readers.json_duplicates import reject_duplicate_keys
from pipelines.formats.readers.json_structure import LONG_NUMBER, STRING, StructureScanner

_TAG = "\ufdd0number"  # starts with a Unicode noncharacter, which is reserved for internal use


def read_json(file: SourceFile, options: ReadOptions, tables: Tables, is_json_lines: bool) -> RawTable | None:
    is_list = read_prefix(file, 65_536).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"[")
    is_list &= not is_json_lines
    records = None
    if options.records is None:
        records = None if is_list or is_json_lines else find_records(file)
    elif path := tuple(filter(None, options.records.removeprefix("$").split("."))):
        records = extract_records(file, path)
    try:
        scanner, reader_arguments = _scan_structure(records or file, tables, is_list and not records, options.flatten)
    except duckdb.InvalidInputException as error:
        check_syntax(file, is_list)
        raise file.create_error(
            f"it is not valid JSON: {str(error).splitlines()[0].rpartition(': ')[2].strip()}"
        ) from error
    if not (options.records or records or is_list or is_json_lines or options.flatten):
        _reject_transposed_document(file, tables, scanner)
    leaf_fields = list(scanner.record.iter_leaves(options.flatten))
    if not leaf_fields:
        return None
    names = deduplicate_names(file, ("_".join(keys) for keys, _ in leaf_fields))
    columns, values = [], []
    structure: dict[str, Any] = {}
    registered_paths: dict[KeyPath, KeyPath] = {}
    for index, (name, (keys, json_types)) in enumerate(zip(names, leaf_fields, strict=True)):
        is_nested, has_values = json_types & {"object", "list"}, json_types - {"VARCHAR"}
        has_fractions = "DOUBLE" in json_types and not is_nested
        value = _build_extract_sql(keys, bool(is_nested) or has_fractions, structure, registered_paths)
        if has_fractions:  # direct extraction as text would format 0.00005 as 5e-05
            value = f"json_extract_string({value}, '$')"
        if is_nested:
            columns.append(RawColumn(name, "nested"))
            value = f"nullif({value}::VARCHAR, 'null')"
        else:
            columns.append(
                RawColumn(name, decimal_mark=".") if has_values else RawColumn(name, "string" if json_types else "null")
            )
        if has_values and scanner.has_long_numbers:
            value = (
                rf"""regexp_replace({value}, '"{_TAG}([^"]*)"', '\1', 'g')"""
                if is_nested
                else f"replace({value}, '{_TAG}', '')"
            )
        values.append(f"{value} AS c{index}")

    def read_with_key_check() -> RawTable:
        reject_duplicate_keys(file, tables, scanner.rows, options.flatten)
        rows = _quote_long_numbers(scanner.rows) if scanner.has_long_numbers else scanner.rows
        if structure:
            rows = f"(SELECT json, json_transform(json, {quote_text(json.dumps(structure))}) AS record FROM {rows})"
        return RawTable(file, columns, f"SELECT {', '.join(values)} FROM {rows}")

    if scanner.has_long_numbers or not {keys for keys, _ in leaf_fields} <= set(registered_paths.values()):
        return read_with_key_check()
    # `read_json` parses each record once, and raises for a duplicate key.
    record_type = quote_text(_build_struct_type(structure))
    rows = f"read_json({reader_arguments}, records = false, columns = {{record: {record_type}}})"
    return RawTable(file, columns, f"SELECT {', '.join(values)} FROM {rows}", fallback=read_with_key_check)


def _reject_transposed_document(file: SourceFile, tables: Tables, scanner: StructureScanner) -> None:
    """Reject a single object of only lists or of only similar objects: a table by column, or by key."""
    fields = list(scanner.record.children.values())
    if (
        len(fields) > 1
        and all(field.depth and field.children.keys() == fields[0].children.keys() for field in fields)
        and len(tables.fetch_rows(f"SELECT 1 FROM {scanner.rows} LIMIT 2")) == 1
    ):
        raise file.create_ambiguity_error(
            f"it could be one record, or a table with a row or a column under each of its {len(fields):,} keys. "
            "Export the table as a list of objects, or set `records` to . to read one record.",
            [{"records": "."}],
        )


def _scan_structure(file: SourceFile, tables: Tables, is_list: bool, flatten: bool) -> tuple[StructureScanner, str]:
    """Return the scanner, and the arguments with which DuckDB's JSON readers read `file`."""

    def scan_as(format: str) -> tuple[StructureScanner, str]:
        arguments = (
            f"{quote_text(str(file.path))}, hive_partitioning = false, "
            f"format = '{format}', maximum_object_size = {MAX_RECORD_BYTES}"
        )
        return StructureScanner(file, tables, f"read_json_objects({arguments})", flatten), arguments

    if not is_list:
        # DuckDB parallelizes only newline-delimited input, which doubles the speed on two cores.
        # Its format detection uses the first line only, and then rejects a later record that spans several lines.
        with suppress(duckdb.InvalidInputException):
            return scan_as("newline_delimited")
    return scan_as("array" if is_list else "unstructured")


def _build_struct_type(structure: dict[str, Any]) -> str:
    fields = (
        f"{quote_name(key)} {value if isinstance(value, str) else _build_struct_type(value)}"
        for key, value in structure.items()
    )
    return f"STRUCT({', '.join(fields)})"


def _quote_long_numbers(rows: str) -> str:
    """In records with a long number, wrap each number in a string that starts with `_TAG`, to preserve its digits."""
    # The 0 at the end lets the pattern reach the end without entering a string.
    pattern = rf'((?:{STRING}|-I|[^"\d-])*)(-?\d[\d.eE+-]*)'
    quoted = rf"""(regexp_replace('[' || json || ',0]', '{pattern}', '\1"{_TAG}\2"', 'g') -> 0)"""
    is_long = f"regexp_matches(json, {quote_text(LONG_NUMBER)})"
    return f"(SELECT CASE WHEN {is_long} THEN {quoted} ELSE json END AS json FROM {rows})"


def _build_extract_sql(
    keys: KeyPath, as_json: bool, structure: dict[str, Any], registered_paths: dict[KeyPath, KeyPath]
) -> str:
    """Return SQL for the value at `keys`, and add it to `structure` if `json_transform` can extract it.

    One `json_transform` call extracts all such values of a record. It accepts no empty key, and no two keys that differ
    only in letter case. `registered_paths` has the paths in `structure`, by their case-folded form.
    """
    paths = (keys[: depth + 1] for depth in range(len(keys)))
    if not all(
        path[-1] and "\0" not in path[-1] and registered_paths.setdefault(tuple(map(str.casefold, path)), path) == path
        for path in paths
    ):
        pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
        return f"{'json_extract' if as_json else 'json_extract_string'}(json, {quote_text(pointer)})"
    for key in keys[:-1]:
        structure = structure.setdefault(key, {})
    structure[keys[-1]] = "JSON" if as_json else "VARCHAR"
    return "struct_extract(" * len(keys) + "record" + "".join(f", {quote_text(key)})" for key in keys)
