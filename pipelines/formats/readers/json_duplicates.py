"""Rejects JSON records that repeat a key, because a column can have only one of the values."""

import json
from decimal import Decimal
from typing import Any

from pipelines.engine.tables import Tables
from pipelines.formats.raw_table import SourceFile


def reject_duplicate_keys(file: SourceFile, tables: Tables, rows: str, flatten: bool) -> None:
    """Equal values are accepted. So is nested JSON that is not flattened, since its text keeps all values."""
    key_lists = "[json_keys(json)]" + " || json_keys(json, '$.**')" * flatten
    result = tables.db.execute(
        f"SELECT json FROM {rows} WHERE list_bool_or([len(keys) > list_unique(keys) FOR keys IN {key_lists}])"
    )
    while batch := result.fetchmany(1000):
        for (text,) in batch:
            members = json.loads(text, object_pairs_hook=tuple, parse_int=Decimal, parse_float=Decimal)
            _check_members(file, members, flatten)


def _check_members(file: SourceFile, members: tuple[tuple[str, Any], ...], flatten: bool) -> None:
    values: dict[str, Any] = {}
    for key, value in members:
        if repr(values.setdefault(key, value)) != repr(value):
            raise file.create_error(f"a record has the key {key!r} twice, with different values.")
        if flatten and isinstance(value, tuple):
            _check_members(file, value, flatten)
