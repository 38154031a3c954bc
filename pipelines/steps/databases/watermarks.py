"""Decides where an incremental load starts to read, and how far its progress advances."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pipelines.connectors.databases.base import BoundQuery, DatabaseSession, WatermarkValue
from pipelines.connectors.databases.columns import FLOAT_TYPES, TIMESTAMPTZ, get_column
from pipelines.connectors.databases.source_status import DEFAULT_OVERLAP, fetch_source_status
from pipelines.connectors.databases.watermark_queries import WatermarkQueries
from pipelines.engine.sql_text import quote_name
from pipelines.errors import StepError
from pipelines.steps.context import StepContext
from pipelines.steps.databases.progress import (
    DAY,
    EPOCH,
    MAX_TIME,
    MICROSECOND,
    MIN_TIME,
    Progress,
    Value,
    ValueRange,
    convert_to_microseconds,
    get_maximum,
    parse_number,
)
from pipelines.steps.databases.watermark_store import Position, WatermarkStore
from pipelines.steps.databases.watermark_values import MAX_RANGES, WatermarkValues, get_row_count, merge_ranges

DST_SHIFT = timedelta(hours=1)
FIRST_WINDOW_ROWS = 10_000  # the size of the window while no value is known to be final
SEQUENCE_WINDOW_ROWS = 1000  # its size if ranges describe the lower values exactly

_KINDS = {"number": "number", "date": "time", "timestamp": "time"}


def parse_watermark(text: str) -> WatermarkValue | None:
    """Return a number or a UTC timestamp, or None if `text` is invalid. A timestamp without an offset is UTC."""
    text = text.strip()
    if re.fullmatch(r"-?\d{1,100}(\.\d+)?([eE][+-]?\d{1,3})?", text):
        return parse_number(text)
    try:
        timestamp = datetime.fromisoformat(text)
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


class Watermark:
    """One read of an incremental load. Call `build_query`, read its rows, and then call `advance_progress`."""

    progress: Progress
    start: Value | None  # the lowest value that is read
    first_row: list[str] | None = None  # the result of `check_id_sequence`, which is stored with the position

    def __init__(
        self,
        ctx: StepContext,
        store: WatermarkStore,
        session: DatabaseSession,
        database_kind: str,
        query: BoundQuery,
        column: str,
        look_back: timedelta | None,
        *,
        is_idempotent: bool = False,
    ):
        """`is_idempotent` means that the destination tolerates rows that are read again."""
        self.ctx, self.store, self.is_idempotent = ctx, store, is_idempotent
        self.columns = query.columns or session.describe_query(query)
        self.column = get_column(column, self.columns)
        # Only SQLite stores timestamps in text or untyped columns.
        if self.column.family not in _KINDS and not self.column.is_loosely_typed:
            raise StepError(
                f"The watermark column {self.column.name!r} is {self.column.display_type}. "
                "It must be a number, a date or a timestamp."
            )
        self.queries = WatermarkQueries(session, database_kind, query, self.columns, self.column)
        self.status = fetch_source_status(session, database_kind)
        self.look_back = (look_back or timedelta()) // MICROSECOND
        # Without a zone, writers may use UTC or the server's zone, so the earlier of the two clocks applies.
        self.offset = timedelta() if self.column.type == TIMESTAMPTZ else min(self.status.utc_offset, timedelta())
        self.clock = convert_to_microseconds(self.status.clock + self.offset)

    def _get_overlap(self, kind: str | None) -> int:
        # A local clock is set back at the end of daylight saving time.
        shift = DST_SHIFT if kind == "time" and self.offset else timedelta()
        return (self.status.overlap + shift) // MICROSECOND + self.look_back

    def parse_text(self, text: str) -> tuple[str, Value]:
        """Return the kind and the value of a watermark's `text`."""
        value = parse_watermark(text)
        kind = "time" if isinstance(value, datetime) else "number"
        if value is None or (not self.column.is_loosely_typed and kind != _KINDS[self.column.family]):
            expected = "a number" if self.column.family == "number" else "a date or time, such as 2027-01-31 18:00:00"
            raise StepError(
                f"The watermark {self.store.name} would be {text!r}, but {self.column.name!r} needs {expected}."
            )
        if isinstance(value, datetime):
            return kind, min(convert_to_microseconds(value), MAX_TIME)
        assert isinstance(value, int | Decimal)
        return kind, value

    def parse_position(self, position: Position) -> Progress:
        name, text = self.column.name, position.get("watermark") or ""
        if (position.get("column") or name).casefold() != name.casefold():
            raise StepError(
                f"The watermark {self.store.name} is a value of {position['column']!r}, not of {name!r}. "
                "Set or reset the watermark."
            )
        kind, value = self.parse_text(text) if text else (None, None)
        if "floor" in position:
            progress = replace(Progress.from_position(position), column=name, kind=kind)
            if progress.fingerprints and position.get("has_new_source"):
                return replace(progress, fingerprints=progress.fingerprints | {"has_new_source": True})
            return progress
        # The position is empty, was set manually, or was stored by the first release.
        fingerprints = {}
        if position.get("rows") is not None:
            fingerprints = {"columns": position["columns"], "rows": position["rows"]}
        elif set(position) - {"watermark"}:
            # That release stored no fingerprints with `look_back` or above 50,000 rows, and returned the rows again.
            if not self.is_idempotent and any(getattr(step, "appends", False) for step in self.ctx.steps):
                raise StepError(
                    f"The watermark {self.store.name} does not record which rows at {text!r} were read, so appending "
                    "could duplicate them. Set the watermark to the first value that the destination lacks."
                )
            if kind == "time" and value is not None:
                value = max(value - self.look_back, MIN_TIME)
        return Progress(name, kind, text, value, value, fingerprints=fingerprints, settled_value=value)

    def _convert_for_source(self, value: Value | None) -> WatermarkValue | None:
        if value is None:
            return None
        if self.progress.kind == "number":
            # SQLite compares a text column as numbers only with a Decimal.
            return Decimal(value) if "TEXT" in self.column.declared_type.upper() else value
        if self.column.type == "DATE" and not self.column.is_loosely_typed:
            return (EPOCH + timedelta(days=-(-int(value) // DAY))).date()
        return EPOCH + int(value) * MICROSECOND

    def build_query(self, position: Position) -> BoundQuery:
        """Return a query that includes every row that `position` has not delivered."""
        self.progress = self.parse_position(position)
        self.start = self._find_start()
        start = self._convert_for_source(self.start)
        if start is None:
            self.ctx.log.info("Reading all rows for the watermark %s.", self.store.name)
        else:
            self.ctx.log.info("Reading the rows whose %s is %s or more.", self.column.name, start)
        return self.queries.build_read_query(start)

    def _find_start(self) -> Value | None:
        """Return the start of the lowest range or gap that has gained rows, or else that of the window."""
        progress = self.progress
        if progress.window_start is None:
            return None
        bounds, expected_counts = [progress.floor], list[int | None]()
        if progress.floor is not None and progress.ranges:
            bounds = [min(progress.floor, progress.ranges[0].start)]  # a count applies only to a whole range
        for item in [*progress.ranges, ValueRange(progress.window_start, progress.window_start, 0)]:
            for bound, row_count in ((item.start, 0), (item.end, item.row_count)):
                if bounds[-1] is None or bound > bounds[-1]:
                    bounds.append(bound)
                    expected_counts.append(row_count)
        indexes = [index for index, row_count in enumerate(expected_counts) if row_count is not None]
        if not indexes:
            return progress.window_start
        counts = self.queries.count_intervals([self._convert_for_source(bound) for bound in bounds], indexes)
        # A deleted row must not hide a late one. If the source rounds the bounds, its counts are only approximate.
        if self.column.type not in FLOAT_TYPES and not self.column.is_loosely_typed:
            counts_by_end = {bounds[index + 1]: row_count for index, row_count in counts.items()}
            ranges = [
                item._replace(row_count=min(item.row_count, counts_by_end[item.end])) if item.row_count else item
                for item in progress.ranges
            ]
            self.progress = replace(progress, ranges=ranges)
        final_value = progress.get_final_value(self._get_overlap(progress.kind))
        for index, row_count in counts.items():
            expected_count, end = expected_counts[index] or 0, bounds[index + 1] or 0
            is_final = final_value is not None and end <= final_value
            if row_count > expected_count or (row_count < expected_count and self.is_idempotent and not is_final):
                return bounds[index]
        return progress.window_start

    def inspect_table(self, table: str) -> WatermarkValues:
        """Validate the watermark values of `table`, which has the result of `build_query`."""
        values = WatermarkValues.inspect_table(self.ctx.tables, table, self.column)
        if values.kind and self.progress.kind not in (None, values.kind):
            raise StepError(
                f"{self.column.name!r} has {values.kind}s, so its watermark cannot be {self.progress.text}."
            )
        return values

    def find_grown_range(self, values: WatermarkValues) -> tuple[ValueRange, int] | None:
        """Return the lowest range that has gained rows, and their count. They cannot be told from delivered ones."""
        ranges = [item for item in self.progress.ranges if self.start is None or item.end > self.start]
        if not ranges or not values.kind:
            return None
        for index, row_count in values.database.fetch_rows(
            f"SELECT {values.build_range_index_sql(ranges)}, count(*) FROM {values.table} GROUP BY 1 ORDER BY 1"
        ):
            if index is not None and (late_count := row_count - get_row_count(ranges[index])) > 0:
                return ranges[index], late_count
        return None

    def build_late_rows_error(self, grown_range: ValueRange, late_count: int) -> StepError:
        name, (start, end) = self.column.name, map(self._convert_for_source, grown_range[:2])
        return StepError(
            f"{late_count:,} row(s) with {name} from {start} up to {end} were committed late, and cannot be told from "
            f"the rows that were already read. To load them, delete the rows whose {name} is {start} or more from the "
            f"destinations, and then set the watermark {self.store.name} to {start}. To skip them, set it just above "
            f"{self.progress.text}. To prevent this, increase `look_back` or, if the overlap has more rows than "
            "`max_tracked_rows`, that option."
        )

    def advance_progress(self, values: WatermarkValues, max_tracked_rows: int) -> Progress:
        """Return the progress after the rows of `values` are delivered, without their fingerprints."""
        progress = replace(self.progress, fingerprints={}, kind=self.progress.kind or values.kind)
        progress = replace(progress, text=self._get_highest_text(values))
        if not progress.text:
            self._limit_window(values, None, max_tracked_rows)
            return replace(progress, kind=progress.kind or _KINDS.get(self.column.family))
        value, overlap = self.parse_text(progress.text)[1], self._get_overlap(progress.kind)
        progress = progress.add_observation(
            min(value, self.clock) if progress.kind == "time" else value, self.status, overlap
        )
        final_value, floor = progress.get_final_value(overlap), progress.floor
        window_start = get_maximum(final_value, progress.window_start)
        if final_value is None and not self.progress.text:
            window_start = self._get_first_window_start(values, value, overlap)
        ranges = [item for item in progress.ranges if self.start is not None and item.end <= self.start]
        ranges = [item for item in ranges if floor is None or item.end > floor]
        gap_count = sum(final_value is None or item.end > final_value for item in ranges)
        window_start = self._skip_sequence(values, window_start, MAX_RANGES["number"] // 2 - gap_count)
        if (window_start := self._limit_window(values, window_start, max_tracked_rows)) is None:
            return progress
        ranges += values.build_ranges(get_maximum(self.start, floor), window_start)
        ranges = merge_ranges(ranges, MAX_RANGES[str(progress.kind)], floor)
        return replace(progress, window_start=window_start, ranges=ranges)

    def _get_first_window_start(self, values: WatermarkValues, value: Value, overlap: int) -> Value | None:
        """Estimate how far below the watermark `value` an open transaction may commit, without an earlier read."""
        start = values.get_nth_highest(FIRST_WINDOW_ROWS, None)
        if start is None or values.kind == "number":
            return start
        age = max(self.status.max_transaction_age, DEFAULT_OVERLAP) // MICROSECOND
        return max(min(start, value - overlap - age), MIN_TIME)

    def _get_highest_text(self, values: WatermarkValues) -> str:
        """Return the new watermark. It ignores future times, which would skip all rows until then."""
        text = self.progress.text
        bounds = (MIN_TIME + 1, self.clock + 1) if values.kind == "time" else (None, None)
        name = quote_name(self.column.name)
        highest_sql = (
            f"arg_max({name}, {values.sql})" if values.kind == "time" and not values.time_column else f"max({name})"
        )
        [(highest_text,)] = values.database.fetch_rows(
            f"SELECT {highest_sql}::VARCHAR FROM {values.table} WHERE {values.build_condition(*bounds)}"
        )
        if highest_text is None or (text and self.parse_text(highest_text)[1] <= self.parse_text(text)[1]):
            return text
        return str(highest_text)

    def _skip_sequence(self, values: WatermarkValues, window_start: Value | None, max_gaps: int) -> Value | None:
        """Shrink the window if its values are unique integers with up to `max_gaps`, which need no fingerprints."""
        if values.step != 1 or (end := values.get_nth_highest(SEQUENCE_WINDOW_ROWS, window_start)) is None:
            return window_start
        ranges = values.build_ranges(window_start, end)
        is_sequence = len(ranges) <= max_gaps and all(item.row_count is None for item in ranges)
        return end if ranges and is_sequence else window_start

    def _limit_window(self, values: WatermarkValues, window_start: Value | None, max_rows: int) -> Value | None:
        """Raise `window_start` until the window has at most `max_rows` rows. Fail if it would exclude the present."""
        if values.max_row_count <= max_rows:
            return window_start
        if (row_count := values.count_rows(values.build_window_condition(window_start))) <= max_rows:
            return window_start
        null_count = 0 if self.is_idempotent else values.count_rows(f"{values.sql} IS NULL")
        if null_count <= max_rows:
            if (excluded := values.get_nth_highest(max_rows - null_count + 1, window_start)) is None:
                return window_start
            is_current = values.kind == "time" and excluded + (DAY if excluded % DAY == 0 else 0) > self.clock
            if not is_current and (successor := values.get_successor(excluded)) is not None:
                return successor
        if self.is_idempotent:
            return window_start
        raise StepError(
            f"{row_count:,} rows have a null, current or future value in {self.column.name!r}, but `max_tracked_rows` "
            f"is {max_rows:,}. Increase it, or use a watermark column with more distinct values."
        )
