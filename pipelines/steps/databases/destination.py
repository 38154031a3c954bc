"""Loads rows into a table of any database, inside the session's transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.connectors.databases.base import DatabaseSession, TableName
from pipelines.connectors.databases.columns import DatabaseColumn, get_column
from pipelines.errors import StepError
from pipelines.steps.context import StepContext
from pipelines.steps.databases.rows import RowSource
from pipelines.steps.databases.table_schema import TableSchema
from pipelines.steps.databases.watermark_versions import LateRead

ColumnPairs = list[tuple[DatabaseColumn, DatabaseColumn]]  # each source column with its target column


@dataclass
class Destination:
    ctx: StepContext
    session: DatabaseSession
    table: TableName
    exists: bool
    allow_missing_columns: bool = False
    mirrors_source: bool = False  # if true, no value converts from or to text

    @classmethod
    def lock_table(
        cls, ctx: StepContext, session: DatabaseSession, schema: str | None, name: str, **options: bool
    ) -> "Destination":
        session.log_lock_waits(ctx.log)
        session.acquire_lock(f"{schema or session.get_default_schema()}.{name}".casefold())
        table, exists = session.resolve_table(schema, name)
        return cls(ctx, session, table, exists, **options)

    @property
    def table_sql(self) -> str:
        return self.session.quote_table(self.table)

    def append_rows(self, rows: RowSource) -> str:
        """Insert `rows`. Like the other load methods, return a summary for the log."""
        return f"{self._insert_rows(rows, self._prepare_table(rows)):,} rows added"

    def replace_rows(self, rows: RowSource, allow_empty: bool) -> str:
        # DELETE, unlike TRUNCATE or a table swap, does not block readers and preserves views, grants and indexes.
        pairs = self._prepare_table(rows, replacing=True)
        removed_count = self._delete_rows()
        added_count = self._insert_rows(rows, pairs)
        if removed_count and not added_count and not allow_empty:
            raise StepError(
                f"There are no rows to write, so {self.table} keeps the {removed_count:,} that it has. "
                "Set `allow_empty` if it should be emptied."
            )
        if removed_count and not allow_empty and self.ctx.has_tables:
            self.ctx.tables.require_nonempty_sources(str(self.table))
        return f"{added_count:,} rows in place of {removed_count:,}"

    def upsert_rows(self, rows: RowSource, key: Sequence[str], late_reads: Sequence[LateRead] = ()) -> str:
        session = self.session
        key = key or (session.get_primary_key(self.table) if self.exists else [])
        if not key:
            raise StepError(f"An upsert needs `key`, because {self.table} has no primary key.")
        key = [get_column(name, rows.columns).name for name in key]
        columns, row_count = self._stage_rows(rows, self._prepare_table(rows, key))
        keys = [get_column(name, columns) for name in key]
        self._check_keys(keys)
        match = " AND ".join(
            f"t.{session.quote_name(column.name)} = s.{session.quote_name(column.name)}" for column in keys
        )
        self._check_key_collation(keys, match)
        changed = [column for column in columns if column not in keys and not column.is_generated]
        update_match, superseded_count = match, 0
        conditions = (read.build_superseded_condition(session, changed, key) for read in late_reads)
        if is_superseded := " OR ".join(filter(None, conditions)):
            count_rows = session.fetch_rows(
                f"SELECT count(*) FROM {session.staging_table} AS s JOIN {self.table_sql} AS t ON {match} "
                f"WHERE {is_superseded}"
            )
            superseded_count = int(count_rows[0][0])
            update_match += f" AND NOT coalesce({is_superseded}, false)"
            row_count -= superseded_count
        updated_count = session.update_from_staging(self.table_sql, changed, update_match) if changed else None
        added_count = self._insert_staged_rows(
            columns, f"LEFT JOIN {self.table_sql} AS t ON {match} WHERE t.{session.quote_name(keys[0].name)} IS NULL"
        )
        if updated_count is not None and updated_count < row_count - added_count:
            self._reject_exempt_rows("update")
        session.drop_staging()
        suffix = f"; {superseded_count:,} late rows skipped, as their keys have newer versions" * bool(superseded_count)
        return f"{added_count:,} rows added and {row_count - added_count:,} updated{suffix}"

    def replace_groups(self, rows: RowSource, column_name: str) -> str:
        """Load keyless `rows`, replacing the existing rows that have the same value in `column_name`."""
        session = self.session
        columns, row_count = self._stage_rows(rows, self._prepare_table(rows, replacing=True))
        name = session.quote_name(get_column(column_name, columns).name)
        removed_count = self._delete_rows(f"{name} IN (SELECT {name} FROM {session.staging_table})")
        if session.fetch_rows(f"SELECT 1 FROM {session.staging_table} WHERE {name} IS NULL LIMIT 1"):
            removed_count += self._delete_rows(f"{name} IS NULL")
        self._insert_staged_rows(columns)
        session.drop_staging()
        return f"{row_count:,} rows in place of {removed_count:,}"

    def commit_load(self) -> None:
        self.ctx.host.confirm_lease()
        self.session.commit()

    def _delete_rows(self, condition: str = "") -> int:
        session = self.session
        removed_count = session.delete_rows(self.table, condition)
        if session.has_row_security(self.table) and session.fetch_rows(
            f"SELECT 1 FROM {self.table_sql} WHERE {condition or 'true'} LIMIT 1"
        ):
            self._reject_exempt_rows("delete")
        return removed_count

    def _reject_exempt_rows(self, action: str) -> None:
        if self.session.has_row_security(self.table):
            raise StepError(
                f"A row-level security policy of {self.table} lets this account see rows that it may not {action}."
            )

    def _insert_rows(self, rows: RowSource, pairs: ColumnPairs) -> int:
        pairs = [
            (source_column, target_column) for source_column, target_column in pairs if not target_column.is_generated
        ]
        if self.session.requires_staging(self.table):
            columns, row_count = self._stage_rows(rows, pairs)
            self._insert_staged_rows(columns)
            self.session.drop_staging()
            return row_count
        row_count = rows.insert_into(pairs, self.table_sql)
        self.session.advance_sequences(self.ctx.log, self.table, [column for _, column in pairs if column.has_default])
        return row_count

    def _insert_staged_rows(self, columns: list[DatabaseColumn], join_sql: str = "") -> int:
        session, columns = self.session, [column for column in columns if not column.is_generated]
        select_sql = f"SELECT {session.quote_columns(columns, 's.')} FROM {session.staging_table} AS s {join_sql}"
        row_count = session.insert_from_staging(self.table_sql, columns, select_sql)
        session.advance_sequences(self.ctx.log, self.table, columns)
        return row_count

    def _stage_rows(self, rows: RowSource, pairs: ColumnPairs) -> tuple[list[DatabaseColumn], int]:
        session = self.session
        columns = [target_column for _, target_column in pairs]
        session.execute(
            f"CREATE TEMPORARY TABLE {session.staging_table} "
            f"AS SELECT {session.quote_columns(columns)} FROM {self.table_sql} LIMIT 0"
        )
        row_count = rows.insert_into(pairs, session.staging_table)
        session.analyze_staging()
        return columns, row_count

    def _check_keys(self, keys: list[DatabaseColumn]) -> None:
        """Reject null and duplicate keys. Runs in the destination, whose collation defines equality."""
        session, names = self.session, ", ".join(column.name for column in keys)
        key_sql = session.quote_columns(keys)
        null_condition = " OR ".join(f"{session.quote_name(column.name)} IS NULL" for column in keys)
        for row_count, *values in session.fetch_rows(
            f"SELECT count(*), {key_sql} FROM {session.staging_table} GROUP BY {key_sql} "
            f"HAVING count(*) > 1 OR {null_condition} LIMIT 1"
        ):
            if None in values:
                raise StepError(f"Some rows have no value in the key ({names}), so they cannot be upserted.")
            raise StepError(
                f"{row_count} rows have the same key, {names} = {', '.join(map(str, values))}. "
                "Remove duplicates first, or choose another key."
            )

    def _check_key_collation(self, keys: list[DatabaseColumn], match: str) -> None:
        """Reject a key that would update the row of another key, which only the collation makes equal."""
        session = self.session
        for column in keys:
            if column.has_inexact_collation and column.family == "text":
                new_key, old_key = (f"{alias}.{session.quote_name(column.name)}" for alias in "st")
                for new_value, old_value in session.fetch_rows(
                    f"SELECT {new_key}, {old_key} FROM {session.staging_table} AS s "
                    f"JOIN {self.table_sql} AS t ON {match} "
                    f"WHERE {session.build_exact_text_sql(new_key)} <> {session.build_exact_text_sql(old_key)} LIMIT 1"
                ):
                    raise StepError(
                        f"The key {column.name} = {new_value!r} would overwrite the row of {old_value!r} in "
                        f"{self.table}, because the column's collation treats them as equal. Normalize the keys with "
                        "`clean_text`, or give the column a binary collation without padding."
                    )

    def _prepare_table(self, rows: RowSource, key: Sequence[str] = (), replacing: bool = False) -> ColumnPairs:
        """Create, extend or widen the table, and verify that it stores `rows` unchanged."""
        schema = TableSchema(self.ctx, self.session, self.table, rows, self.mirrors_source)
        if not self.exists:
            schema.create_table(key)
        self.session.check_writable(self.table, replacing)
        pairs = schema.match_columns(self.allow_missing_columns)
        if generated_names := [target_column.name for _, target_column in pairs if target_column.is_generated]:
            self.ctx.log.info("%s computes these columns itself: %s.", self.table, ", ".join(generated_names))
        return pairs
