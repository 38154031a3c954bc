"""Identifies the rows in the window of an incremental load, so that a later read can drop them.

A fingerprint is three hashes: of the watermark value, of the key columns, and of all columns. The first two identify
a row after a column was dropped. Identical rows have the same fingerprint, which is stored once for each of them.
"""

import re
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from dataclasses import dataclass
from typing import Any

from pipelines.connectors.databases.columns import TIMESTAMPTZ, UNDECLARED_TYPE, DatabaseColumn
from pipelines.engine.sql_text import ROW_ID, quote_name
from pipelines.engine.tables import Tables
from pipelines.errors import StepError
from pipelines.steps.databases.progress import Value, parse_number
from pipelines.steps.databases.watermark_values import WatermarkValues

# The length, in hexadecimal digits, of a fingerprint up to the end of each hash.
VALUE_DIGITS, KEY_DIGITS, ROW_DIGITS = 8, 16, 32

_ID_NAME = re.compile(r"(?i:(.*[_ ])?(id|uuid|guid))|.*[a-z]I[dD]")


@dataclass(frozen=True)
class Fingerprints:
    tables: Tables
    values: WatermarkValues
    columns: dict[str, DatabaseColumn]  # as the source declares them
    watermark_column: str
    primary_key: list[str]
    ignores_updates: bool  # if true, a delivered row is not new after its other columns have changed

    def build_record(self, window_start: Value | None, watermark: Value | None) -> dict[str, Any]:
        """Return the fingerprints of the rows in the window, as JSON."""
        other_names = [name for name in self.columns if name != self.watermark_column]
        # An update cannot advance a watermark that is the primary key, so it does not make the row new.
        is_key = self.primary_key == [self.watermark_column] and self.values.kind == "number"
        id_names = [name for name in other_names if name.casefold() == "id"]
        names, key = ([], []) if is_key else (other_names, self.primary_key or id_names or other_names[:1])
        values = self.values
        is_future_sql = "true" if watermark is None else f"{values.operand} > {values.build_literal(watermark)}"
        [(fingerprints, future_start)] = self.tables.fetch_rows(
            f"SELECT list({self._build_sql(key, names)}), (min({values.sql}) FILTER ({is_future_sql}))::VARCHAR "
            f"FROM {values.table} WHERE {values.build_window_condition(window_start)}"
        )
        if not fingerprints:
            return {}
        hashes = b64encode(zlib.compress(bytes.fromhex("".join(sorted(fingerprints))), 1)).decode()
        return {"columns": names, "key": key, "future_start": future_start, "hashes": hashes}

    def find_row_ids(self, record: dict[str, Any], window_start: Value | None, watermark: Value | None) -> list[int]:
        """Return the `ROW_ID` of each row that is in `record`."""
        values = self.values
        rows_sql = f"{self.tables.add_row_ids(values.table)} WHERE {values.build_window_condition(window_start)}"
        if "rows" in record:
            return self._find_release_row_ids(record, rows_sql, watermark)
        # Most new rows are above the watermark, and need no fingerprint.
        conditions = [f"{values.operand} IS NULL"]
        conditions += [] if watermark is None else [f"{values.operand} <= {values.build_literal(watermark)}"]
        conditions += [values.build_condition(parse_number(record["future_start"]))] if record["future_start"] else []
        missing = [name for name in record["columns"] if name not in self.columns]
        has_key = set(record["key"]) <= set(self.columns)
        length = VALUE_DIGITS if not has_key else KEY_DIGITS if missing else ROW_DIGITS
        names = [name for name in record["columns"] if name in self.columns]
        # Without a primary key, a leading integer column is taken to be the id of a row whose value is unique.
        has_id = values.step == 1 and not self.primary_key and next(iter(self.columns), None) == self.watermark_column
        rows = self.tables.fetch_rows(
            f"SELECT {ROW_ID}, {self._build_sql(record['key'] if has_key else [], names)}, "
            f"{values.build_condition(None, watermark) if has_id else 'false'} "
            f"FROM {rows_sql} AND ({' OR '.join(conditions)})"
        )
        digits = zlib.decompress(b64decode(record["hashes"])).hex()
        stored = [digits[index : index + length] for index in range(0, len(digits), ROW_DIGITS)]
        remaining_counts, row_ids, unmatched_rows = Counter(stored), [], []
        for row_id, fingerprint, is_id in rows:
            if remaining_counts.get(prefix := fingerprint[:length]):
                remaining_counts[prefix] -= 1
                row_ids.append(row_id)
            else:
                unmatched_rows.append((row_id, fingerprint, is_id))
        if not unmatched_rows:
            return row_ids
        if record.get("has_new_source"):
            # An edited query may compute other columns for a delivered row, but its watermark value remains.
            value_counts = Counter(prefix[:VALUE_DIGITS] for prefix in remaining_counts.elements())
            for row_id, fingerprint, _ in unmatched_rows:
                if value_counts[fingerprint[:VALUE_DIGITS]] > 0:
                    value_counts[fingerprint[:VALUE_DIGITS]] -= 1
                    row_ids.append(row_id)
            return row_ids
        if length < ROW_DIGITS:
            variant_counts = Counter(fingerprint[:length] for fingerprint in {row[1] for row in rows})
            prefixes = {fingerprint[:length] for _, fingerprint, _ in unmatched_rows}
            if any(prefix in remaining_counts and variant_counts[prefix] > 1 for prefix in prefixes):
                raise self._build_missing_column_error(missing)
        if id_rows := [(row_id, fingerprint[:VALUE_DIGITS]) for row_id, fingerprint, is_id in unmatched_rows if is_id]:
            stored_counts = Counter(fingerprint[:VALUE_DIGITS] for fingerprint in stored)
            current_counts = Counter(fingerprint[:VALUE_DIGITS] for _, fingerprint, _ in rows)
            row_ids += [row_id for row_id, prefix in id_rows if stored_counts[prefix] == current_counts[prefix] == 1]
        if self.ignores_updates:
            unmatched = {row_id: fingerprint for row_id, fingerprint, _ in unmatched_rows}
            lengths = [KEY_DIGITS] if has_key and self._is_identifier(record["key"]) else [KEY_DIGITS, VALUE_DIGITS]
            row_ids = list({*row_ids, *_find_updated_row_ids(unmatched, list(remaining_counts.elements()), lengths)})
        return row_ids

    def _is_identifier(self, key: list[str]) -> bool:
        """Whether rows that differ in `key` are different rows, even if they have the same watermark value."""
        if self.primary_key:
            return key == self.primary_key
        name = "".join(key)
        return name.casefold() == "id" or bool(
            _ID_NAME.fullmatch(name) and not _ID_NAME.fullmatch(self.watermark_column)
        )

    def _find_release_row_ids(self, record: dict[str, Any], rows_sql: str, watermark: Value | None) -> list[int]:
        """The first release stored one hash of all columns and the row's occurrence number."""
        values, tables = self.values, self.tables
        types, stored = tables.get_column_types(values.table), record["rows"].split()
        if missing := [name for name in record["columns"] if name not in types]:
            if watermark is not None:
                rows_sql += f" AND coalesce({values.operand} = {values.build_literal(watermark)}, true)"
            rows = tables.fetch_rows(f"SELECT {ROW_ID} FROM {rows_sql}")
            if len(rows) != len(stored):
                raise self._build_missing_column_error(missing)
        else:
            cells = ", ".join(
                _build_number_sql(quote_name(name))
                if DatabaseColumn(name, types[name]).family == "number"
                else f"{quote_name(name)}::VARCHAR"
                for name in record["columns"]
            )
            rows = tables.fetch_rows(
                f"SELECT {ROW_ID} FROM (SELECT {ROW_ID}, to_json([{cells}])::VARCHAR AS cells FROM {rows_sql}) QUALIFY "
                f"left(md5(cells || row_number() OVER (PARTITION BY cells ORDER BY {ROW_ID})), 16) "
                "IN (SELECT unnest($stored))",
                {"stored": stored},
            )
        return [row_id for (row_id,) in rows]

    def _build_missing_column_error(self, missing: list[str]) -> StepError:
        return StepError(
            f"The source no longer has the column {missing[0]!r}, without which new rows cannot be told from the rows "
            f"with the same {self.watermark_column} that were already read. Restore the column, or set the watermark."
        )

    def _build_sql(self, key: list[str], names: list[str]) -> str:
        types = self.tables.get_column_types(self.values.table)

        def build_hash_sql(hashed_names: list[str], digit_count: int) -> str:
            if not hashed_names:
                return f"'{'0' * digit_count}'"
            cells = ", ".join(_build_text_sql(self.columns[name], types[name]) for name in hashed_names)
            return f"left(md5(to_json([{cells}])::VARCHAR), {digit_count})"

        value_sql = f"{self.values.sql}::VARCHAR" if self.values.kind == "time" else _build_number_sql(self.values.sql)
        return (
            f"left(md5(coalesce({value_sql}, '')), {VALUE_DIGITS}) || {build_hash_sql(key, KEY_DIGITS - VALUE_DIGITS)} "
            f"|| {build_hash_sql(names, ROW_DIGITS - KEY_DIGITS)}"
        )


def _find_updated_row_ids(unmatched: dict[int, str], missing: list[str], prefix_lengths: list[int]) -> list[int]:
    """Return the ids of the `unmatched` rows that replace `missing` fingerprints: their prefix has gained no row."""
    row_ids = []
    for length in prefix_lengths:
        missing_counts = Counter(fingerprint[:length] for fingerprint in missing)
        counts = Counter(fingerprint[:length] for fingerprint in unmatched.values())
        prefixes = {prefix for prefix, row_count in counts.items() if row_count <= missing_counts[prefix]}
        row_ids += [row_id for row_id, fingerprint in unmatched.items() if fingerprint[:length] in prefixes]
        unmatched = {row_id: item for row_id, item in unmatched.items() if item[:length] not in prefixes}
        missing = [fingerprint for fingerprint in missing if fingerprint[:length] not in prefixes]
    return row_ids


def _build_text_sql(source_column: DatabaseColumn, type: str) -> str:
    """Build a text that does not depend on the DuckDB `type`, which varies with the other rows of the same read."""
    name, family = quote_name(source_column.name), DatabaseColumn("", type).family
    if family in ("date", "timestamp"):
        return f"coalesce(epoch_us({name})::VARCHAR, {name}::VARCHAR)"
    if family == "boolean":
        return f"{name}::INTEGER::VARCHAR"
    if family == "number":
        return f"{name}::VARCHAR" if type.endswith(("INT", "INTEGER")) else _build_number_sql(name)
    if type == "VARCHAR" and source_column.family in ("date", "timestamp"):
        return f"coalesce(epoch_us(TRY_CAST({name} AS {TIMESTAMPTZ}))::VARCHAR, {_build_number_sql(name)})"
    if type == "VARCHAR" and source_column.family == "time":
        return f"coalesce(TRY_CAST({name} AS TIME)::VARCHAR, {name})"
    if type == "VARCHAR" and (source_column.family == "number" or source_column.type == UNDECLARED_TYPE):
        return _build_number_sql(name)
    return f"{name}::VARCHAR"


def _build_number_sql(value: str) -> str:
    # A number's trailing zeros depend on the other rows that were read with it.
    return rf"regexp_replace({value}::VARCHAR, '\.0*$|(\.\d*[1-9])0+$', '\1')"
