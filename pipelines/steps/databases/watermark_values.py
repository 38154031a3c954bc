"""The watermark values of the rows that a run reads, in DuckDB or in PostgreSQL, and their summary as ranges."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from pipelines.connectors.databases.base import BoundQuery, DatabaseSession
from pipelines.connectors.databases.columns import FLOAT_TYPES, INTEGER_TYPES, TIMESTAMPTZ, DatabaseColumn
from pipelines.engine.sql_text import quote_name
from pipelines.errors import StepError
from pipelines.steps.databases.progress import EPOCH, MAX_TIME, MICROSECOND, MIN_TIME, Value, ValueRange, parse_number

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

MAX_RANGES = {"number": 1000, "time": 100}
TIME_STEP = 1000  # in microseconds; the resolution of SQLite's julianday()


@dataclass(frozen=True)
class WatermarkValues:
    database: "Tables | DatabaseSession"
    table: str
    max_row_count: float  # an upper bound, which saves queries
    kind: str | None = None  # None if the table has no values
    sql: str = "NULL::BIGINT"  # the expression for a row's `Value`
    step: int | None = None  # the distance up to which two values are adjacent; None for fractional numbers
    float_type: str | None = None
    time_column: DatabaseColumn | None = None  # if set, conditions compare it directly, so that DuckDB skips blocks

    @classmethod
    def inspect_table(cls, tables: "Tables", table: str, source_column: DatabaseColumn) -> "WatermarkValues":
        name = quote_name(source_column.name)
        column = DatabaseColumn(name, tables.get_column_types(table)[source_column.name])
        is_time = column.family in ("date", "timestamp")
        is_bounded_sql = f"min({name}) > '0002-01-01' AND max({name}) < '9999-01-01'" if is_time else "false"
        [(row_count, value_count, is_bounded)] = tables.fetch_rows(
            f"SELECT count(*), count({name}), {is_bounded_sql} FROM {table}"
        )
        create = partial(cls, tables, table, row_count)
        if not value_count:
            return create()
        if column.type in FLOAT_TYPES:
            return create("number", f"(CASE WHEN isfinite({name}) THEN {name} END)", float_type=column.type)
        if column.family == "number":
            is_integer = column.type in INTEGER_TYPES or (source_column.decimal_size or (0, 1))[1] == 0
            return create("number", name, 1 if is_integer else None)
        if is_bounded:
            return create("time", f"epoch_us({name})", TIME_STEP, time_column=column)
        timestamp = name if is_time else f"TRY_CAST({name} AS {TIMESTAMPTZ})"
        for (value,) in tables.fetch_rows(
            f"SELECT {name}::VARCHAR FROM {table} WHERE {name} IS NOT NULL AND {timestamp} IS NULL LIMIT 1"
        ):
            expected = "a number" if source_column.family == "number" else "a date or time"
            raise StepError(f"The watermark column {source_column.name!r} contains {value!r}, which is not {expected}.")
        sql = (
            f"(CASE WHEN isfinite({timestamp}) THEN least(greatest(epoch_us({timestamp}), {MIN_TIME}), {MAX_TIME}) "
            f"WHEN {timestamp} = 'infinity' THEN {MAX_TIME} WHEN {name} IS NOT NULL THEN {MIN_TIME} END)"
        )
        return create("time", sql, TIME_STEP)

    @classmethod
    def inspect_query(cls, session: DatabaseSession, query: BoundQuery, column: DatabaseColumn) -> "WatermarkValues":
        """PostgreSQL only: its session reads a single snapshot, so `query` always returns the same rows."""
        name = session.quote_name(column.name)
        create = partial(cls, session, f"({query.sql}) AS delta", math.inf)
        if column.type in INTEGER_TYPES:
            return create("number", name, 1)
        if column.family == "number":
            # The difference is NaN for NaN and infinity.
            finite_sql = f"(CASE WHEN {name} - {name} = 0 THEN {name} END)"
            return create("number", finite_sql, float_type=column.declared_type if column.type in FLOAT_TYPES else None)
        sql = f"least(greatest(extract(epoch FROM {name})::numeric * 1000000, {MIN_TIME}), {MAX_TIME})::bigint"
        return create("time", sql, TIME_STEP, time_column=DatabaseColumn(name, column.type))

    @property
    def operand(self) -> str:
        """The expression that is compared with `build_literal`."""
        return self.time_column.name if self.time_column else self.sql

    def build_literal(self, value: Value) -> str:
        if self.time_column:
            type = TIMESTAMPTZ if self.time_column.type == TIMESTAMPTZ else "TIMESTAMP"
            return f"'{EPOCH + int(value) * MICROSECOND}'::{type}"
        # Only floats are cast, because a cast to another number type might round `value`.
        return f"'{value}'::{self.float_type}" if self.float_type else f"({value})"

    def build_condition(self, start: Value | None, end: Value | None = None) -> str:
        """Build the condition `start <= value < end`, in which None is unbounded. It is false for null."""
        conditions = [f"{self.operand} IS NOT NULL"]
        conditions += [] if start is None else [f"{self.operand} >= {self.build_literal(start)}"]
        conditions += [] if end is None else [f"{self.operand} < {self.build_literal(end)}"]
        return f"({' AND '.join(conditions)})"

    def build_window_condition(self, start: Value | None) -> str:
        return "true" if start is None else f"({self.operand} IS NULL OR {self.operand} >= {self.build_literal(start)})"

    def build_range_index_sql(self, ranges: list[ValueRange], offset: int = 0) -> str:
        """Build a binary search for the index of the range that contains the value. It is null outside `ranges`."""
        if not ranges:
            return "NULL::INTEGER"
        if len(ranges) == 1:
            return f"CASE WHEN {self.build_condition(ranges[0].start, ranges[0].end)} THEN {offset} END"
        middle = len(ranges) // 2
        return (
            f"CASE WHEN {self.operand} < {self.build_literal(ranges[middle].start)} "
            f"THEN {self.build_range_index_sql(ranges[:middle], offset)} "
            f"ELSE {self.build_range_index_sql(ranges[middle:], offset + middle)} END"
        )

    def count_rows(self, condition: str) -> int:
        return int(self.database.fetch_rows(f"SELECT count(*) FROM {self.table} WHERE {condition}")[0][0])

    def get_nth_highest(self, rank: int, start: Value | None) -> Value | None:
        """Return the value with the 1-based `rank` among those from `start` on, or None if there are fewer."""
        if self.max_row_count < rank:
            return None
        if isinstance(self.database, DatabaseSession):
            rows = self.database.fetch_rows(
                f"SELECT value::VARCHAR FROM (SELECT {self.sql} AS value FROM {self.table} WHERE "
                f"{self.build_condition(start)} ORDER BY {self.operand} DESC LIMIT 1 OFFSET {rank - 1}) AS v"
            )
            return parse_number(rows[0][0]) if rows else None
        # DuckDB's top-N sort is slow for ascending rows, which are the usual case. A quantile takes linear time.
        values_sql = f"(SELECT {self.sql} AS value FROM {self.table} WHERE {self.build_condition(start)}) AS v"
        [(row_count, maximum)] = self.database.fetch_rows(f"SELECT count(*), max(value)::VARCHAR FROM {values_sql}")
        if row_count < rank:
            return None
        if self.step == 1 and row_count > 8 * rank:  # consecutive ids: the highest suffice
            narrow_start = parse_number(maximum) - 4 * rank
            if (start is None or narrow_start > start) and (
                value := self.get_nth_highest(rank, narrow_start)
            ) is not None:
                return value
        quantile = (row_count - rank + 0.5) / row_count
        [(text,)] = self.database.fetch_rows(f"SELECT quantile_disc(value, {quantile:.17e})::VARCHAR FROM {values_sql}")
        return parse_number(text)

    def get_successor(self, value: Value) -> Value | None:
        """Return a bound that separates `value` from the higher values, or None if there is none."""
        if self.step:
            return value + self.step
        [(text,)] = self.database.fetch_rows(
            f"SELECT min({self.sql})::VARCHAR FROM {self.table} WHERE {self.operand} > {self.build_literal(value)}"
        )
        return None if text is None else parse_number(text)

    def build_ranges(self, start: Value | None, end: Value) -> list[ValueRange]:
        """Summarize the values from `start` up to `end`. The highest gaps are kept, up to `MAX_RANGES`."""
        values_sql = f"(SELECT {self.sql} AS value FROM {self.table} WHERE {self.build_condition(start, end)}) AS v"
        sum_sql = "sum(value)" if self.step == 1 else "NULL"
        [(row_count, minimum_text, maximum_text, total)] = self.database.fetch_rows(
            f"SELECT count(*), min(value)::VARCHAR, max(value)::VARCHAR, {sum_sql} FROM {values_sql}"
        )
        if not row_count:
            return []
        minimum, maximum = parse_number(minimum_text), parse_number(maximum_text)
        if not self.step:
            return [ValueRange(minimum, end, row_count)]
        if self.step == 1 and row_count == maximum - minimum + 1 and 2 * total == row_count * (minimum + maximum):
            return [ValueRange(minimum, maximum + 1, None)]
        max_ranges = MAX_RANGES[str(self.kind)]
        gaps = self.database.fetch_rows(
            "SELECT previous, value, lower_count FROM (SELECT value, lag(value) OVER ascending "
            f"AS previous, row_number() OVER ascending - 1 AS lower_count FROM {values_sql} "
            f"WINDOW ascending AS (ORDER BY value)) AS pairs "
            f"WHERE CASE WHEN previous < value THEN value - {self.step} > previous END "
            f"ORDER BY value DESC LIMIT {max_ranges}"
        )
        gaps = [tuple(map(int, gap)) for gap in gaps]
        ranges, first, offset = [], minimum, 0
        for last, next_first, lower_count in [*reversed(gaps), (maximum, maximum, row_count)]:
            may_have_gaps = offset == 0 and len(gaps) == max_ranges
            is_dense = self.step == 1 and not may_have_gaps and lower_count - offset == last - first + 1
            ranges.append(ValueRange(first, min(last + self.step, end), None if is_dense else lower_count - offset))
            first, offset = next_first, lower_count
        return ranges


def get_row_count(value_range: ValueRange) -> int:
    return int(value_range.end - value_range.start) if value_range.row_count is None else value_range.row_count


def merge_ranges(ranges: list[ValueRange], max_ranges: int, floor: Value | None) -> list[ValueRange]:
    """Join adjacent ranges without a `row_count`, and then the smallest of the lower half until `max_ranges` remain."""
    merged: list[ValueRange] = []
    for item in ranges:
        if merged and merged[-1].end == item.start and merged[-1].row_count is item.row_count is None:
            item = item._replace(start=merged.pop().start)
        merged.append(item)
    # A range that `floor` has entered must not grow, or it would never be dropped.
    first_index = int(bool(merged) and floor is not None and merged[0].start < floor)
    row_counts = list(map(get_row_count, merged))
    while len(merged) > max_ranges:
        index = min(range(first_index, len(merged) // 2), key=lambda index: row_counts[index] + row_counts[index + 1])
        row_counts[index] += row_counts.pop(index + 1)
        merged[index] = ValueRange(merged[index].start, merged.pop(index + 1).end, row_counts[index])
    return merged
