"""The queries that an incremental load sends to its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from pipelines.connectors.databases.base import BoundQuery, DatabaseSession, WatermarkValue
from pipelines.connectors.databases.columns import DatabaseColumn

MAX_INDEXED_INTERVALS = 50  # without an index, each interval costs two comparisons per row


@dataclass(frozen=True)
class WatermarkQueries:
    session: DatabaseSession
    database_kind: str
    query: BoundQuery
    columns: list[DatabaseColumn]
    column: DatabaseColumn

    @property
    def _column_sql(self) -> str:
        return f"source.{self.session.quote_name(self.column.name)}"

    @property
    def _from_sql(self) -> str:
        return f"FROM (\n{self.query.sql}\n) AS source"

    @property
    def _zero_date_sql(self) -> str | None:
        """The condition for MySQL's `0000-00-00`, if the column can contain it."""
        if self.database_kind != "mysql" or self.column.family not in ("date", "timestamp"):
            return None
        # The literal '0000-00-00' is an error in strict mode, but the number is not.
        return f"{self._column_sql} = 0"

    def build_read_query(self, start: WatermarkValue | None) -> BoundQuery:
        """Select the rows whose watermark value is null or at least `start`. A zero date is returned as null."""
        select_list, null_conditions = "*", [f"{self._column_sql} IS NULL"]
        if zero_date_sql := self._zero_date_sql:
            null_conditions.append(zero_date_sql)
            select_list = ", ".join(
                f"IF({zero_date_sql}, NULL, {self._column_sql}) AS {self.session.quote_name(column.name)}"
                if column == self.column
                else self.session.quote_name(column.name)
                for column in self.columns
            )
        elif start is None:
            return BoundQuery(self.query.sql, self.query.values, self.columns)
        if self.database_kind == "sqlite" and isinstance(start, date):
            null_conditions = [f"julianday({self._column_sql}) IS NULL"]  # includes invalid text, which fails the step
        where_sql = "" if start is None else f" WHERE {' OR '.join([self._compare('>=', start), *null_conditions])}"
        return BoundQuery(f"SELECT {select_list} {self._from_sql}{where_sql}", self.query.values, self.columns)

    def count_intervals(self, bounds: Sequence[WatermarkValue | None], indexes: Sequence[int]) -> dict[int, int]:
        """Count the rows from `bounds[index]` up to `bounds[index + 1]`, for each of `indexes`.

        `bounds` is ascending. Only its first item may be None, which means unbounded.
        """

        def build_index_sql(first: int, last: int) -> str:
            if first == last:
                return str(first)
            middle = (first + last + 1) // 2
            return (
                f"CASE WHEN {self._compare('<', bounds[middle])} THEN {build_index_sql(first, middle - 1)} "
                f"ELSE {build_index_sql(middle, last)} END"
            )

        spans: list[list[int]] = []
        for index in indexes:
            if spans and spans[-1][1] == index:
                spans[-1][1] += 1
            else:
                spans.append([index, index + 1])
        if len(spans) > MAX_INDEXED_INTERVALS:
            spans = [[spans[0][0], spans[-1][1]]]
        condition = " OR ".join(
            f"({self._compare('>=', bounds[first])} AND {self._compare('<', bounds[end])})" for first, end in spans
        )
        if zero_date_sql := self._zero_date_sql:
            condition = f"({condition}) AND NOT ({zero_date_sql})"
        rows = self.session.fetch_rows(
            f"SELECT {build_index_sql(0, len(bounds) - 2)} + 0, count(*) {self._from_sql} WHERE {condition} GROUP BY 1",
            self.query.values or None,
        )
        counts = {int(index): int(row_count) for index, row_count in rows}
        return {index: counts.get(index, 0) for index in indexes}

    def count_rows(self) -> int:
        return int(self.session.fetch_rows(f"SELECT count(*) {self._from_sql}", self.query.values or None)[0][0])

    def fetch_first_row(self) -> Sequence[Any]:
        """Return the highest value, the lowest value and that row's cells, or nothing if there are no rows."""
        # psycopg cannot load every value, such as the timestamp `infinity`.
        cells_sql = "ROW(source.*)::text" if self.database_kind == "postgresql" else "source.*"
        rows = self.session.fetch_rows(
            f"SELECT (SELECT max({self._column_sql}) {self._from_sql}), {self._column_sql}, {cells_sql} "
            f"{self._from_sql} ORDER BY {self._column_sql} LIMIT 1",
            self.query.values or None,
        )
        return rows[0] if rows else ()

    def _compare(self, operator: str, value: WatermarkValue | None) -> str:
        if value is None:
            return "1 = 1"
        return self.session.build_watermark_condition(self._column_sql, operator, value)
