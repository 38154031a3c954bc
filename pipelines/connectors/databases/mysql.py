"""MySQL and MariaDB, through PyMySQL."""

import math
import re
from collections.abc import Iterable
from functools import cached_property, partial
from hashlib import sha256
from itertools import chain
from typing import Any

from pipelines.connectors.base import reveal_secret
from pipelines.connectors.databases import mysql_checks, mysql_relations
from pipelines.connectors.databases.base import (
    COMMIT_IN_DOUBT,
    MANAGED_TABLE_COMMENT,
    UNTYPED_COLUMN_COMMENT,
    BoundQuery,
    TableName,
    WatermarkValue,
)
from pipelines.connectors.databases.columns import DatabaseColumn
from pipelines.connectors.databases.connections import Mysql
from pipelines.connectors.databases.context import TransferContext
from pipelines.connectors.databases.dbapi import DbapiSession, is_sent_natively
from pipelines.connectors.databases.lock_waits import LockWaitMonitor, describe_lock_timeout
from pipelines.connectors.databases.mysql_rows import batch_rows, build_row_sql
from pipelines.connectors.databases.statements import has_implicit_commit
from pipelines.connectors.databases.transfer import fetch_value_batches
from pipelines.connectors.databases.value_checks import ValueCheck
from pipelines.errors import OutcomeUnknownError, StepError

try:
    import pymysql
    from pymysql.constants import CLIENT, ER, SERVER_STATUS

    from pipelines.connectors.databases import mysql_reading
    from pipelines.connectors.databases.mysql_types import (
        convert_to_naive_utc,
        get_ddl_type,
        parse_column,
    )
except ImportError:
    raise StepError("MySQL connections need a driver. Install it with: pip install 'pipebeat[mysql]'") from None


MAX_LOCK_TIMEOUT_SECONDS = 365 * 24 * 3600
# Without strict mode MySQL truncates oversized values, and by default an id of 0 triggers AUTO_INCREMENT.
_SETTINGS = (
    "SET time_zone = '+00:00', group_concat_max_len = 1073741824, sql_select_limit = 18446744073709551615, "
    "sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', 'NO_AUTO_VALUE_ON_ZERO'), "
    "innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0}"
)
# The binary collations of MySQL and of MariaDB that, unlike utf8mb4_bin, do not ignore trailing spaces.
_EXACT_COLLATIONS = ("utf8mb4_0900_bin", "utf8mb4_nopad_bin")


class MysqlSession(DbapiSession):
    max_name_bytes = 64
    staging_table = "pipebeat_stage"
    driver_errors = (pymysql.Error,)
    lock_monitor: LockWaitMonitor

    def __init__(self, database: Mysql, connection: Any) -> None:
        super().__init__(database, connection)
        self.lock_monitor = LockWaitMonitor(
            database.lock_timeout, partial(_describe_awaited_lock, database, connection.thread_id())
        )

    @staticmethod
    def connect(database: Mysql, write: bool) -> Any:
        statement_timeout = database.statement_timeout.total_seconds() if database.statement_timeout else None
        connection = pymysql.connect(
            host="localhost" if database.host.startswith("/") else database.host,
            unix_socket=database.host if database.host.startswith("/") else None,
            port=database.port,
            database=database.database,
            user=database.username,
            password=reveal_secret(database.password).encode(),
            charset="utf8mb4",
            connect_timeout=database.timeout.total_seconds(),
            read_timeout=database.timeout.total_seconds(),
            conv=pymysql.converters.encoders,  # without decoders, values are returned as the server's text
            local_infile=False,
            client_flag=CLIENT.MULTI_STATEMENTS if write else 0,
            init_command=_SETTINGS.format(_get_lock_timeout_seconds(database)),
            **database.build_tls_options(),
        )
        # `connect_timeout` does not cover the handshake, so `read_timeout` applied to it. PyMySQL has no setter.
        connection._read_timeout = statement_timeout
        return connection

    @staticmethod
    def translate_error(database: Mysql, error: Exception) -> StepError:
        if error.args[:1] == (ER.LOCK_WAIT_TIMEOUT,):
            return StepError(f"MySQL: {describe_lock_timeout(database.lock_timeout)}")
        return database.create_error(f"MySQL: {error.args[-1] if error.args else error}")

    def begin(self, write: bool) -> None:
        if not write:
            # Session scope, because DDL such as DROP TABLE implicitly commits the current transaction.
            self.execute("SET SESSION TRANSACTION READ ONLY")

    def restart_transaction(self) -> None:
        self.connection.rollback()

    def commit(self) -> None:
        try:
            super().commit()
        except pymysql.OperationalError:
            if self.connection.open:
                raise
            raise OutcomeUnknownError(COMMIT_IN_DOUBT) from None

    def quote_name(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def bind_placeholders(self, ctx: TransferContext, sql: str) -> BoundQuery:
        parameterized_sql, values = ctx.bind(sql, "%({})s".format, lambda text: text.replace("%", "%%"))
        return BoundQuery(
            self.connection.cursor().mogrify(
                parameterized_sql, {name: convert_to_naive_utc(value) for name, value in values.items()}
            )
        )

    def run_script(self, ctx: TransferContext, script: BoundQuery) -> int:
        self.log_lock_waits(ctx.log)
        try:
            cursor, row_count = self.execute_cursor(script.sql), 0
            while True:
                row_count += 0 if cursor.description else cursor.rowcount
                if not cursor.nextset():
                    return row_count
        except pymysql.Error as error:
            if not self.connection.open and has_implicit_commit(script.sql, "mysql"):
                raise OutcomeUnknownError("The connection was lost during a script that commits by itself.") from None
            raise self.translate_error(self.database, error) from None

    def get_version(self) -> str:
        version = str(self.fetch_rows("SELECT version()")[0][0])
        return version if "MariaDB" in version else f"MySQL {version}"

    def get_default_schema(self) -> str:
        return str(self.fetch_rows("SELECT database()")[0][0])

    def list_schemas(self) -> list[str]:
        system_schemas = {"information_schema", "mysql", "performance_schema", "sys"}
        return sorted(schema for (schema,) in self.fetch_rows("SHOW DATABASES") if schema not in system_schemas)

    def list_tables(self, schema: str) -> list[str]:
        if (schema,) not in self.fetch_rows("SHOW DATABASES"):
            return []
        rows = self.fetch_rows(f"SHOW FULL TABLES FROM {self.quote_name(schema)}")
        return sorted(name for name, table_type in rows if table_type != "SEQUENCE")

    def get_primary_key(self, table: TableName) -> list[str]:
        rows = self.fetch_rows(f"SHOW KEYS FROM {self.quote_table(table)} WHERE Key_name = 'PRIMARY'")
        return [name for _, name in sorted((int(row[3]), row[4]) for row in rows)]

    def list_columns(self, table: TableName) -> list[DatabaseColumn]:
        rows = self.fetch_rows(f"SHOW FULL COLUMNS FROM {self.quote_table(table)}")
        return [
            parse_column(
                name,
                declared_type,
                comment,
                has_default=default is not None or bool(re.search("auto_increment|GENERATED", extra)),
                is_generated=bool(re.search("(VIRTUAL|STORED|PERSISTENT) GENERATED", extra)),
                has_inexact_collation=collation not in (None, *_EXACT_COLLATIONS),
            )
            for name, declared_type, collation, _, _, default, extra, _, comment in rows
        ]

    def describe_query(self, query: BoundQuery) -> list[DatabaseColumn]:
        return mysql_reading.describe_query(self, query)

    def build_watermark_condition(self, column: str, operator: str, watermark: WatermarkValue) -> str:
        return f"{column} {operator} {self.connection.cursor().mogrify('%s', [convert_to_naive_utc(watermark)])}"

    def read_query(self, ctx: TransferContext, query: BoundQuery, into: str) -> None:
        mysql_reading.read_query(self, ctx, query, into)

    def acquire_lock(self, name: str) -> None:
        def try_lock(timeout_seconds: int) -> bool:
            key = sha256(name.encode()).hexdigest()
            return bool(self.fetch_rows("SELECT GET_LOCK(%s, %s)", (key, timeout_seconds))[0][0] == "1")

        if not try_lock(0):
            self.lock_monitor.log_wait(f"another run that is writing {name}")
            if not try_lock(_get_lock_timeout_seconds(self.database)):
                raise StepError(
                    f"Another run is still writing {name}. {describe_lock_timeout(self.database.lock_timeout)}"
                )
            self.lock_monitor.end_wait()
        # Start a new snapshot, which includes the commits of the previous lock holder.
        self.connection.rollback()

    def get_column_type(self, column: DatabaseColumn, is_key: bool) -> str:
        return get_ddl_type(column, is_key, self._key_collation)

    @cached_property
    def _key_collation(self) -> str:
        rows = self.fetch_rows("SHOW COLLATION WHERE Collation IN %s", [_EXACT_COLLATIONS])
        return str(rows[0][0]) if rows else "utf8mb4_bin"

    def check_writable(self, table: TableName, replacing: bool) -> None:
        mysql_relations.require_transactions(self, table)
        if replacing:
            mysql_relations.check_delete_scope(self, table)

    def create_table(self, table: TableName, definitions: str) -> None:
        self.execute(f"CREATE TABLE {self.quote_table(table)} ({definitions}) COMMENT '{MANAGED_TABLE_COMMENT}'")

    def is_managed_table(self, table: TableName) -> bool:
        rows = self.fetch_rows(
            "SELECT table_comment FROM information_schema.tables WHERE table_schema = %s AND table_name = %s",
            (table.schema, table.name),
        )
        return any(MANAGED_TABLE_COMMENT in comment for (comment,) in rows)

    def change_column_type(self, table: TableName, column: DatabaseColumn, ddl_type: str) -> None:
        # MODIFY replaces the whole definition, so attributes such as NOT NULL and DEFAULT must be repeated.
        name = self.quote_name(column.name)
        match = re.search(
            rf"^  .{re.escape(name[1:-1])}. {re.escape(column.declared_type)}(?: CHARACTER SET \w+)?(?: COLLATE \w+)?"
            r"(.*?),?$",
            self.fetch_rows(f"SHOW CREATE TABLE {self.quote_table(table)}")[0][1],
            re.MULTILINE,
        )
        attributes = match[1].replace(f"COMMENT '{UNTYPED_COLUMN_COMMENT}'", "") if match else ""
        self.execute(f"ALTER TABLE {self.quote_table(table)} MODIFY {name} {ddl_type} {attributes}")

    def build_value_checks(self, value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterable[ValueCheck]:
        return mysql_checks.build_value_checks(value, source, target)

    def build_exact_text_sql(self, value: str) -> str:
        return f"CAST({value} AS BINARY)"

    def delete_rows(self, table: TableName, condition: str = "") -> int:
        return mysql_relations.delete_rows(self, table, self.build_delete_sql(table, condition))

    def insert_rows(
        self, ctx: TransferContext, source: str, columns: list[tuple[DatabaseColumn, DatabaseColumn]], target: str
    ) -> int:
        backslash_escapes = not self.connection.server_status & SERVER_STATUS.SERVER_STATUS_NO_BACKSLASH_ESCAPES
        row_sql = build_row_sql(
            [
                (
                    self.build_export_sql(source_column, target_column),
                    source_column.type if is_sent_natively(source_column, target_column) else "VARCHAR",
                )
                for source_column, target_column in columns
            ],
            backslash_escapes,
        )
        batches = fetch_value_batches(ctx, source, row_sql)
        names = self.quote_columns([target_column for _, target_column in columns])
        insert_prefix = f"INSERT INTO {target} ({names}) VALUES ".encode()
        row_count = 0
        for rows in batch_rows(chain.from_iterable(batches)):
            self.connection.query(insert_prefix + b",".join(rows))
            mysql_reading.reject_altered_values(self, mysql_reading.WRITE_LOSS_CODES)
            row_count += len(rows)
        return row_count

    def drop_staging(self) -> None:
        # Without TEMPORARY, DROP TABLE commits implicitly.
        self.execute(f"DROP TEMPORARY TABLE {self.staging_table}")

    def update_from_staging(self, target: str, columns: list[DatabaseColumn], join_condition: str) -> int:
        assignments = ", ".join(
            f"t.{self.quote_name(column.name)} = s.{self.quote_name(column.name)}" for column in columns
        )
        return self.execute(
            f"UPDATE {target} AS t JOIN {self.staging_table} AS s ON {join_condition} SET {assignments}"
        )


def _get_lock_timeout_seconds(database: Mysql) -> int:
    return min(max(math.ceil(database.lock_timeout.total_seconds()), 1), MAX_LOCK_TIMEOUT_SECONDS)


def _describe_awaited_lock(database: Mysql, thread_id: int) -> str | None:
    """Without the PROCESS privilege, a row lock wait is visible only in the server's total."""
    with database.open() as session:
        states = [row[6] for row in session.fetch_rows("SHOW PROCESSLIST") if int(row[0]) == thread_id and row[7]]
        if any(re.match("Waiting for .*lock|User lock", state or "") for state in states):
            return "a table lock of another MySQL session"
        [(_, wait_count)] = session.fetch_rows("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'")
    return "a statement that appears to be blocked by a row lock" if states and int(wait_count) else None
