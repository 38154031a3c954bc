"""Finds the keys of the records in a JSON file, and the JSON types of their values."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pipelines.engine.sql_text import quote_text
from pipelines.engine.tables import Tables
from pipelines.formats.raw_table import MAX_COLUMNS, SourceFile
from pipelines.formats.readers.json_documents import MAX_DEPTH, KeyPath, create_depth_error

# DuckDB parses a number with a fraction as a float, which may not preserve this many digits.
LONG_NUMBER = r"[:,\[]\s*-?[\d.]{17}"
STRING = r'"(?:[^"\\]|\\.)*"'
SCAN_LIMITS = (5000, 5000, 50_000)  # the record limit of each scan before the final, unlimited one
MAX_PATTERN_LENGTH = 8000  # RE2 is slow once the states of a pattern exceed its cache

# Deep nesting would overflow DuckDB's stack. Counting brackets is fast, and rules that out for nearly every record.
_HAS_MANY_BRACKETS = f"strlen(json) > {2 * MAX_DEPTH} AND regexp_matches(json, '^(?:[^\\[{{]*[\\[{{]){{{MAX_DEPTH}}}')"


@dataclass
class FieldStructure:
    """The JSON types and nested keys of one key, across all records."""

    json_types: set[str] = field(default_factory=set)
    children: dict[str, "FieldStructure"] = field(default_factory=dict)
    depth: int = 0  # the maximum nesting depth of its arrays and objects

    def merge_structure(self, structure: Any) -> None:
        self.depth = max(self.depth, _measure_depth(structure))
        if _is_object(structure):
            self.json_types.add("object")
            for key, value in structure.items() if structure != "JSON" else ():
                self.children.setdefault(key, FieldStructure()).merge_structure(value)
        elif structure != "NULL":
            self.json_types.add(structure if isinstance(structure, str) else "list")

    def iter_leaves(self, flatten: bool, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, set[str]]]:
        for key, value in self.children.items():
            if flatten and value.json_types == {"object"} and value.children:
                yield from value.iter_leaves(flatten, (*keys, key))
            else:
                yield (*keys, key), value.json_types

    def build_object_pattern(self, flatten: bool, literal_pattern: str) -> str:
        """Match a valid object only if it would not change `iter_leaves`. `literal_pattern` matches unquoted values."""
        keys_by_pattern: dict[str, list[str]] = defaultdict(list)
        for key, value in self.children.items():
            encoded_keys = dict.fromkeys([json.dumps(key), json.dumps(key, ensure_ascii=False)])
            keys_by_pattern[value._build_pattern(flatten, literal_pattern)] += map(re.escape, encoded_keys)
        members = "|".join(rf"(?:{'|'.join(keys)})\s*:\s*(?:{value})" for value, keys in keys_by_pattern.items())
        return rf"\{{(?:{members}|[\s,])*\}}"

    def _build_pattern(self, flatten: bool, literal_pattern: str) -> str:
        if flatten and self.json_types == {"object"}:
            return f"null|{self.build_object_pattern(flatten, literal_pattern)}"
        if self.json_types <= {"VARCHAR"}:
            return f"null|{STRING}" if self.json_types else "null"
        pattern = scalar = f"{STRING}|{literal_pattern}"
        for _ in range(self.depth):
            pattern = rf"{scalar}|[\[{{](?:{pattern}|[\s,:])*[\]}}]"
        return pattern


class StructureScanner:
    """Parsing a record is slow, so records that match a pattern of the structure found so far are skipped."""

    def __init__(self, file: SourceFile, tables: Tables, rows: str, flatten: bool) -> None:
        self.file, self.tables, self.rows, self.flatten = file, tables, rows, flatten
        self.record = FieldStructure()
        self.has_long_numbers = self._is_depth_checked = False
        unmatched_rows = f"FROM {rows}"
        for limit in SCAN_LIMITS:
            if self._scan_rows(f"({unmatched_rows} LIMIT {limit})") < limit:
                return
            if len(pattern := self._build_pattern()) > MAX_PATTERN_LENGTH:
                break
            unmatched_rows = f"FROM {rows} WHERE NOT regexp_full_match(json, {quote_text(pattern)})"
        self._scan_rows(f"({unmatched_rows})")

    def _build_pattern(self) -> str:
        digits = r"[\d.]*" if self.has_long_numbers else r"[\d.]{0,14}"
        literal_pattern = rf"null|true|false|-?\d(?:{digits}\d)?(?:[eE][-+]?\d+)?\b"
        return self.record.build_object_pattern(self.flatten, literal_pattern)

    def _scan_rows(self, rows: str) -> int:
        """Merge each distinct structure of `rows`, in order of first occurrence, and return the record count."""
        result = self.tables.db.execute(f"""
            SELECT CASE WHEN {"false" if self._is_depth_checked else _HAS_MANY_BRACKETS} THEN NULL
                ELSE json_structure(json) END AS structure,
                count(*), bool_or(regexp_matches(json, {quote_text(LONG_NUMBER)}))
            FROM (SELECT json, row_number() OVER () AS row_index FROM {rows})
            GROUP BY structure ORDER BY min(row_index)""")
        total_count = 0
        while batch := result.fetchmany(1000):
            for text, record_count, has_long_numbers in batch:
                if text is None:
                    self._check_depth()
                    return self._scan_rows(rows)
                self._add_structure(json.loads(text))
                self.has_long_numbers |= has_long_numbers
                total_count += record_count
        return total_count

    def _add_structure(self, structure: Any) -> None:
        if not _is_object(structure):
            raise self.file.create_error(
                'its records must be objects, such as {"id": 1}, but one is a list or a single value.'
            )
        self.record.merge_structure(structure)
        if len(self.record.children) > MAX_COLUMNS:
            raise self.file.create_error(f"its records have over {MAX_COLUMNS:,} different keys.")

    def _check_depth(self) -> None:
        brackets = rf"""regexp_replace(json, '{STRING}|[^\[\]{{}}"]+', '', 'g')"""
        result = self.tables.db.execute(f"SELECT DISTINCT {brackets} FROM {self.rows} WHERE {_HAS_MANY_BRACKETS}")
        while batch := result.fetchmany(100):
            for (text,) in batch:
                depth = 0
                for bracket in text:
                    depth += 1 if bracket in "[{" else -1
                    if depth > MAX_DEPTH:
                        raise create_depth_error(self.file)
        self._is_depth_checked = True


def _is_object(structure: Any) -> bool:
    return isinstance(structure, dict) or structure == "JSON"  # the `json_structure` of {}


def _measure_depth(structure: Any) -> int:
    if isinstance(structure, str):
        return int(structure == "JSON")
    return 1 + max(map(_measure_depth, structure.values() if isinstance(structure, dict) else structure), default=0)
