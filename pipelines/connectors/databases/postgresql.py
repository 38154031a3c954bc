"""PostgreSQL, through psycopg. Rows are transferred with COPY in both directions."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, Self

import psycopg

from pipelines.connectors.databases import postgresql_catalog, postgresql_checks, postgresql_relations
from pipelines.connectors.databases.base import (
    COMMIT_IN_DOUBT,
    MANAGED_TABLE_COMMENT,
    UNTYPED_COLUMN_COMMENT,
    BoundQuery,
    DatabaseSession,
    TableName,
    WatermarkValue,
)
from pipelines.connectors.databases.columns import DatabaseColumn
from pipelines.connectors.databases.connections import Postgresql
from pipelines.connectors.databases.context import TransferContext
from pipelines.connectors.databases.lock_waits import LockWaitMonitor
from pipelines.connectors.databases.postgresql_connection import (
    SERVER_EPOCH_SQL,
    build_settings_sql,
    open_connection,
    poll_transaction_status,
)
from pipelines.connectors.databases.postgresql_copy import copy_in, copy_out
from pipelines.connectors.databases.postgresql_diagnostics import build_error_hint, describe_awaited_lock
from pipelines.connectors.databases.postgresql_types import build_csv_field_sql, get_ddl_type, parse_column
from pipelines.connectors.databases.transfer import create_scratch_file, fetch_value_batches
from pipelines.connectors.databases.value_checks import ValueCheck
from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.errors import OutcomeUnknownError

DEFAULT_MAX_LINE_BYTES = 2_000_000  # DuckDB's default `max_line_size` for CSV

_CSV_OPTIONS = r"FORMAT csv, NULL '\N'"
# A policy would hide rows silently. With `row_security` off the query fails, unless the role itself sets the option.
_ROW_SECURITY_SQL = (
    "SELECT set_config(name, 'off', true) FROM pg_settings "
    "WHERE name = 'row_security' AND source NOT IN ('user', 'database user');"
)


class PostgresqlSession(DatabaseSession):
    max_name_bytes = 63
    staging_table = "pg_temp.pipebeat_stage"
    widens_sized_types = True
    lock_monitor: LockWaitMonitor

    def __init__(self, database: Postgresql, connection: psycopg.Connection[Any]) -> None:
        self.database, self.connection = database, connection
        self.lock_monitor = LockWaitMonitor(
            database.lock_timeout, partial(describe_awaited_lock, database, connection.info.backend_pid)
        )

    @classmethod
    @contextmanager
    def open(cls, database: Postgresql, write: bool) -> Iterator[Self]:
        try:
            with closing(open_connection(database)) as connection:
                # A write sees what the previous holder of its lock has committed, whatever the server's default is.
                mode = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
                settings = build_settings_sql(database) + ("" if write else _ROW_SECURITY_SQL)
                connection.execute(f"BEGIN ISOLATION LEVEL {mode};{settings}")
                session = cls(database, connection)
                try:
                    yield session
                finally:
                    session.lock_monitor.stop()
                    # Otherwise the server detects the disconnect only when it next sends a row.
                    if connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                        with suppress(psycopg.Error):
                            connection.cancel_safe(timeout=database.timeout.total_seconds())
        except psycopg.Error as error:
            raise database.create_error(
                f"PostgreSQL: {str(error).strip()}{build_error_hint(database, error)}"
            ) from None

    def restart_transaction(self) -> None:
        self.execute(f"ROLLBACK; BEGIN;{build_settings_sql(self.database)}")

    def commit(self) -> None:
        receipt = self.get_commit_receipt()
        try:
            self.execute("COMMIT")
        except psycopg.Error:
            # If only the response was lost, reporting a failure would make a retry duplicate the rows.
            is_committed = self.look_up_commit(receipt) if self.connection.broken else False
            if is_committed is None:
                raise OutcomeUnknownError(COMMIT_IN_DOUBT) from None
            if not is_committed:
                raise

    def get_commit_receipt(self) -> Any:
        # A role without access to the statistics can commit, but cannot resolve an in-doubt commit.
        with suppress(psycopg.errors.InsufficientPrivilege), self.connection.transaction():
            return list(
                self.fetch_rows(f"SELECT txid_current_if_assigned(), {SERVER_EPOCH_SQL} FROM pg_stat_bgwriter")[0]
            )
        return None

    def look_up_commit(self, receipt: Any) -> bool | None:
        status = receipt and poll_transaction_status(self.database, *receipt)
        return status == "committed" if status else None

    def execute(self, sql: str) -> int:
        return self.connection.execute(sql).rowcount

    def fetch_rows(self, sql: str, values: Any = None) -> Sequence[Sequence[Any]]:
        return self.connection.execute(sql, values).fetchall()

    def bind_placeholders(self, ctx: TransferContext, sql: str) -> BoundQuery:
        # COPY and multi-statement scripts accept no server-side parameters, so bind on the client.
        return self._bind_values(*ctx.bind(sql, "%({})s".format, lambda text: text.replace("%", "%%")))

    def _bind_values(self, sql: str, values: Any) -> BoundQuery:
        return BoundQuery(psycopg.ClientCursor(self.connection).mogrify(sql, values))

    def run_script(self, ctx: TransferContext, script: BoundQuery) -> int:
        self.log_lock_waits(ctx.log)
        self.connection.add_notice_handler(lambda notice: ctx.log.info("PostgreSQL: %s", notice.message_primary))
        cursor = self.connection.execute(script.sql)
        row_count = 0
        while True:
            row_count += 0 if cursor.description else max(cursor.rowcount, 0)
            if not cursor.nextset():
                return row_count

    def get_version(self) -> str:
        return f"PostgreSQL {self.connection.info.parameter_status('server_version')}"

    def get_default_schema(self) -> str:
        return self.fetch_rows("SELECT current_schema()")[0][0] or "public"

    def list_schemas(self) -> list[str]:
        rows = self.fetch_rows(
            "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$' ORDER BY 1"
        )
        return [name for (name,) in rows]

    def list_tables(self, schema: str) -> list[str]:
        rows = self.fetch_rows(
            "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE nspname = %s AND relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY 1",
            [schema],
        )
        return [name for (name,) in rows]

    def list_columns(self, table: TableName) -> list[DatabaseColumn]:
        return postgresql_catalog.list_columns(self, table)

    def get_primary_key(self, table: TableName) -> list[str]:
        rows = self.fetch_rows(
            "SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey) "
            "WHERE conrelid = %s::regclass AND contype = 'p' ORDER BY array_position(conkey, attnum)",
            [self.quote_table(table)],
        )
        return [name for (name,) in rows]

    def describe_query(self, query: BoundQuery) -> list[DatabaseColumn]:
        # DECLARE CURSOR accepts exactly one query, so SQL that passes here cannot escape COPY's parentheses.
        with self.connection.cursor("pipebeat") as cursor:
            result = cursor.execute(query.sql).pgresult
            assert result is not None
            names = [column.name for column in cursor.description or []]
            types = [(result.ftype(index), result.fmod(index)) for index in range(len(names))]
        rows = self.fetch_rows(
            "SELECT typname, format_type(id, size) FROM unnest(%s::oid[], %s::int[]) WITH ORDINALITY AS u(id, size, n) "
            "JOIN pg_type ON oid = id ORDER BY n",
            [[type_oid for type_oid, _ in types], [type_modifier for _, type_modifier in types]],
        )
        return [parse_column(name, *row) for name, row in zip(names, rows, strict=True)]

    def build_watermark_condition(self, column: str, operator: str, watermark: WatermarkValue) -> str:
        return f"{column} {operator} {self._bind_values('%s', [watermark]).sql}"

    def read_query(self, ctx: TransferContext, query: BoundQuery, into: str) -> None:
        from pipelines.connectors.databases.type_conversion import build_text_column_names, create_typed_table

        columns = query.columns or self.describe_query(query)
        types = dict.fromkeys(build_text_column_names(columns), "VARCHAR")
        max_line_bytes = DEFAULT_MAX_LINE_BYTES
        # Unquoted, a row of one empty string is a blank line, which the CSV reader skips.
        options = _CSV_OPTIONS if columns[1:] else f"{_CSV_OPTIONS}, FORCE_QUOTE *"
        with create_scratch_file(ctx, "rows.csv") as path:
            with path.open("wb") as file:
                # The header prevents DuckDB from reading the start of the first value as a byte order mark.
                file.write(",".join(types).encode() + b"\n")
                for chunk in copy_out(self.connection, f"COPY (\n{query.sql}\n) TO STDOUT ({options})"):
                    file.write(chunk)
                    max_line_bytes = max(max_line_bytes, len(chunk) + 1)
            postgresql_relations.reject_rewritten_tables(self)
            source = (
                f"read_csv({quote_text(str(path))}, auto_detect = false, header = true, "
                f"columns = {types}, delim = ',', "
                rf"""quote = '"', escape = '"', new_line = '\n', nullstr = '\N', allow_quoted_nulls = false, """
                f"max_line_size = {max_line_bytes})"
            )
            create_typed_table(ctx, source, columns, into)

    def acquire_lock(self, name: str) -> None:
        key = [f"pipebeat writes {name}"]
        if not self.fetch_rows("SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", key)[0][0]:
            self.lock_monitor.log_wait(f"another run that is writing {name}")
            self.fetch_rows("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", key)
            self.lock_monitor.end_wait()

    def create_schema(self, schema: str) -> None:
        self.acquire_lock(f"the schema {schema}")
        super().create_schema(schema)

    def get_column_type(self, column: DatabaseColumn, is_key: bool) -> str:
        if column.declared_type:
            # Streamed from another PostgreSQL database, whose enums and extension types may not exist here.
            is_builtin = self.fetch_rows(
                "SELECT FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND format_type(oid, NULL) = "
                r"regexp_replace(%s, '\(.*\)', '')",
                [column.declared_type],
            )
            if is_builtin:
                return column.declared_type
        return get_ddl_type(column)

    def check_writable(self, table: TableName, replacing: bool) -> None:
        if replacing:
            postgresql_relations.check_delete_scope(self, table)

    def create_table(self, table: TableName, definitions: str) -> None:
        name = self.quote_table(table)
        self.execute(f"CREATE TABLE {name} ({definitions}); COMMENT ON TABLE {name} IS '{MANAGED_TABLE_COMMENT}'")

    def is_managed_table(self, table: TableName) -> bool:
        [(comment,)] = self.fetch_rows("SELECT obj_description(%s::regclass, 'pg_class')", [self.quote_table(table)])
        return MANAGED_TABLE_COMMENT in (comment or "")

    def mark_untyped_columns(self, table: TableName, columns: Iterable[DatabaseColumn]) -> None:
        for column in columns:
            if column.is_untyped:
                name = f"{self.quote_table(table)}.{quote_name(column.name)}"
                self.execute(f"COMMENT ON COLUMN {name} IS '{UNTYPED_COLUMN_COMMENT}'")

    def change_column_type(self, table: TableName, column: DatabaseColumn, ddl_type: str) -> None:
        table_sql, name = self.quote_table(table), quote_name(column.name)
        if ddl_type != column.declared_type:
            # Through text, so that the real 0.1 becomes the double 0.1.
            self.execute(f"ALTER TABLE {table_sql} ALTER {name} TYPE {ddl_type} USING {name}::text::{ddl_type}")
        if column.is_untyped:
            self.execute(f"COMMENT ON COLUMN {table_sql}.{name} IS NULL")

    def build_value_checks(self, value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterable[ValueCheck]:
        return postgresql_checks.build_value_checks(value, source, target)

    def build_exact_text_sql(self, value: str) -> str:
        return f'{value}::text COLLATE "C"'

    def requires_staging(self, table: TableName) -> bool:
        return postgresql_catalog.rejects_copy(self, table)

    def has_row_security(self, table: TableName) -> bool:
        return postgresql_relations.has_row_security(self, table)

    def advance_sequences(self, log: logging.Logger, table: TableName, columns: list[DatabaseColumn]) -> None:
        if names := [column.name for column in columns if column.family == "number"]:
            postgresql_relations.advance_sequences(self, log, table, names)

    def insert_rows(
        self, ctx: TransferContext, source: str, columns: list[tuple[DatabaseColumn, DatabaseColumn]], target: str
    ) -> int:
        values = ", ',', ".join(
            build_csv_field_sql(source_column, target_column) for source_column, target_column in columns
        )
        # The server parses one batch while DuckDB produces the next.
        chunks = map(b"".join, fetch_value_batches(ctx, source, f"encode(concat({values}, chr(10)))"))
        names = self.quote_columns([target_column for _, target_column in columns])
        try:
            return copy_in(self.connection, f"COPY {target} ({names}) FROM STDIN (FORMAT csv)", chunks)
        except psycopg.DataError:
            # Searching only after the server's error costs a valid load nothing.
            postgresql_checks.reject_nul_characters(ctx, source, columns)
            raise

    def analyze_staging(self) -> None:
        self.execute(f"ANALYZE {self.staging_table}")

    def insert_from_staging(self, target: str, columns: list[DatabaseColumn], select: str) -> int:
        return super().insert_from_staging(target, columns, f"OVERRIDING SYSTEM VALUE {select}")
