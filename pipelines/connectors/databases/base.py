"""The interface that every database driver implements for the database steps."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any, ClassVar, Self

from pipelines.connectors.databases.columns import DatabaseColumn, match_name
from pipelines.connectors.databases.context import TransferContext
from pipelines.connectors.databases.lock_waits import LockWaitMonitor
from pipelines.connectors.databases.value_checks import ValueCheck
from pipelines.engine.sql_text import quote_name
from pipelines.errors import StepError, UnreachableError

MAX_LISTED_TABLES = 50
LOAD_TABLE = "_pipebeat_loads"
WatermarkValue = int | Decimal | date | datetime
# Stored in users' databases, so the texts of these two comments must not change.
MANAGED_TABLE_COMMENT = "Created by Pipebeat, which widens its columns as needed."
UNTYPED_COLUMN_COMMENT = "Pipebeat sets the type of this column at its first value."

COMMIT_IN_DOUBT = "The connection was lost during the commit, so the changes may or may not have been made."


@dataclass(frozen=True)
class TableName:
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class BoundQuery:
    """Executable SQL. `values` is empty if the driver binds parameters on the client."""

    sql: str
    values: Mapping[str, Any] = field(default_factory=dict)
    columns: list[DatabaseColumn] | None = None  # set from the catalog, which is more precise than result metadata


class DatabaseSession:
    """One transaction on one database."""

    max_name_bytes: ClassVar[int]  # maximum length of a table or column name
    staging_table: ClassVar[str]  # SQL identifier of the temporary staging table
    widens_sized_types: ClassVar[bool] = False  # whether each type with a length or precision has an unlimited form
    lock_monitor: LockWaitMonitor | None = None

    @classmethod
    def open(cls, database: Any, write: bool) -> AbstractContextManager[Self]:
        """Begin a transaction. Within the block, driver errors are raised as `StepError` with secrets masked."""
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def restart_transaction(self) -> None:
        """Begin again with the server's defaults, so that a script may start with `SET TRANSACTION`."""

    def get_commit_receipt(self) -> Any:
        """Return a JSON value with which `look_up_commit` finds this transaction's outcome, or None."""

    def look_up_commit(self, receipt: Any) -> bool | None:
        """Return whether the transaction of `receipt` was committed, or None if that is unknown."""

    def execute(self, sql: str) -> int:
        """Execute one statement and return the affected row count."""
        raise NotImplementedError

    def fetch_rows(self, sql: str, values: Any = None) -> Sequence[Sequence[Any]]:
        raise NotImplementedError

    def bind_placeholders(self, ctx: TransferContext, sql: str) -> BoundQuery:
        """Bind the placeholders in user-written `sql` as parameter values."""
        raise NotImplementedError

    def run_script(self, ctx: TransferContext, script: BoundQuery) -> int:
        """Execute `script` and return the total affected row count."""
        raise NotImplementedError

    def quote_name(self, name: str) -> str:
        return quote_name(name)

    def quote_table(self, table: TableName) -> str:
        return f"{self.quote_name(table.schema)}.{self.quote_name(table.name)}"

    def quote_columns(self, columns: Sequence[DatabaseColumn], qualifier: str = "") -> str:
        return ", ".join(qualifier + self.quote_name(column.name) for column in columns)

    # Catalog

    def get_version(self) -> str:
        raise NotImplementedError

    def get_default_schema(self) -> str:
        raise NotImplementedError

    def list_schemas(self) -> list[str]:
        raise NotImplementedError

    def list_tables(self, schema: str) -> list[str]:
        raise NotImplementedError

    def list_data_tables(self, schema: str) -> list[str]:
        return [name for name in self.list_tables(schema) if name != LOAD_TABLE]

    def list_columns(self, table: TableName) -> list[DatabaseColumn]:
        raise NotImplementedError

    def get_primary_key(self, table: TableName) -> list[str]:
        raise NotImplementedError

    def resolve_table(self, schema: str | None, name: str) -> tuple[TableName, bool]:
        """Return the table name in the catalog's letter case, and whether the table exists."""
        schema = (match_name(schema, self.list_schemas()) or schema) if schema else self.get_default_schema()
        actual_name = match_name(name, self.list_tables(schema))
        return TableName(schema, actual_name or name), actual_name is not None

    def require_table(self, schema: str | None, name: str) -> TableName:
        table, exists = self.resolve_table(schema, name)
        if exists:
            return table
        if table.schema not in (schemas := self.list_schemas()):
            raise UnreachableError(f"There is no schema {table.schema!r}. The schemas are: {', '.join(schemas)}.")
        tables = self.list_data_tables(table.schema)
        table_list = ", ".join(tables[:MAX_LISTED_TABLES]) + (", …" if len(tables) > MAX_LISTED_TABLES else "")
        raise UnreachableError(f"There is no table {name!r} in {table.schema}. Its tables are: {table_list or 'none'}.")

    def has_rows(self, table: TableName) -> bool:
        return bool(self.fetch_rows(f"SELECT 1 FROM {self.quote_table(table)} LIMIT 1"))

    # Reading

    def build_table_query(self, table: TableName) -> BoundQuery:
        columns = self.list_columns(table)
        return BoundQuery(f"SELECT {self.quote_columns(columns)} FROM {self.quote_table(table)}", columns=columns)

    def describe_query(self, query: BoundQuery) -> list[DatabaseColumn]:
        """Return the result columns of `query` without fetching its rows."""
        raise NotImplementedError

    def build_watermark_condition(self, column: str, operator: str, watermark: WatermarkValue) -> str:
        """Build a condition such as `column >= watermark`. `column` is already quoted."""
        raise NotImplementedError

    def read_query(self, ctx: TransferContext, query: BoundQuery, into: str) -> None:
        """Store the result of `query` in a new DuckDB table named `into`."""
        raise NotImplementedError

    # Writing

    def log_lock_waits(self, log: logging.Logger) -> None:
        """From now on, write to `log` when this transaction waits for a lock."""
        if self.lock_monitor:
            self.lock_monitor.start(log)

    def acquire_lock(self, name: str) -> None:
        """Acquire a lock on `name` that blocks other runs' writes, but not reads."""

    def create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.quote_name(schema)}")

    def inspect_column(self, ctx: TransferContext, source: str, column: DatabaseColumn) -> DatabaseColumn:
        """Return `column` of the DuckDB table `source`, annotated with what this database needs to store its values."""
        return column

    def get_column_type(self, column: DatabaseColumn, is_key: bool) -> str:
        """Return the DDL type for `column` of a DuckDB table."""
        raise NotImplementedError

    def check_writable(self, table: TableName, replacing: bool) -> None:
        """Reject `table` if the write would not be atomic, or would cascade to other tables."""

    def create_table(self, table: TableName, definitions: str) -> None:
        """Create `table`, marked with `MANAGED_TABLE_COMMENT`."""
        raise NotImplementedError

    def is_managed_table(self, table: TableName) -> bool:
        """Whether `table` has the comment that `create_table` sets."""
        raise NotImplementedError

    def mark_untyped_columns(self, table: TableName, columns: Iterable[DatabaseColumn]) -> None:
        """Persist `is_untyped` of new `columns`, unless `get_column_type` has expressed it."""

    def change_column_type(self, table: TableName, column: DatabaseColumn, ddl_type: str) -> None:
        """Convert `column` to `ddl_type`, which holds all its values, and clear its `is_untyped`."""
        raise NotImplementedError

    def build_value_checks(self, value: str, source: DatabaseColumn, target: DatabaseColumn) -> Iterable[ValueCheck]:
        """Return the checks that find the values of `source` which `target` would not store unchanged."""
        raise NotImplementedError

    def build_exact_text_sql(self, value: str) -> str:
        """Build an expression for the text `value` that compares by bytes, whatever its collation."""
        raise NotImplementedError

    def requires_staging(self, table: TableName) -> bool:
        """Whether `insert_rows` cannot write to `table` directly."""
        return False

    def has_row_security(self, table: TableName) -> bool:
        """Whether a policy may exempt rows of `table` from an UPDATE or a DELETE."""
        return False

    def delete_rows(self, table: TableName, condition: str = "") -> int:
        """Delete the rows that satisfy `condition`, by default all, and return their count."""
        return self.execute(self.build_delete_sql(table, condition))

    def build_delete_sql(self, table: TableName, condition: str) -> str:
        return f"DELETE FROM {self.quote_table(table)}" + (f" WHERE {condition}" if condition else "")

    def advance_sequences(self, log: logging.Logger, table: TableName, columns: list[DatabaseColumn]) -> None:
        """Make the ids that `table` generates continue after those loaded into `columns`."""

    def insert_rows(
        self, ctx: TransferContext, source: str, columns: list[tuple[DatabaseColumn, DatabaseColumn]], target: str
    ) -> int:
        """Insert the rows of the DuckDB table `source` into `target`. `columns` contains (source, target) pairs."""
        raise NotImplementedError

    def analyze_staging(self) -> None:
        """Update planner statistics after the staging table is loaded."""

    def drop_staging(self) -> None:
        self.execute(f"DROP TABLE {self.staging_table}")

    def update_from_staging(self, target: str, columns: list[DatabaseColumn], join_condition: str) -> int:
        assignments = ", ".join(
            f"{self.quote_name(column.name)} = s.{self.quote_name(column.name)}" for column in columns
        )
        return self.execute(
            f"UPDATE {target} AS t SET {assignments} FROM {self.staging_table} AS s WHERE {join_condition}"
        )

    def insert_from_staging(self, target: str, columns: list[DatabaseColumn], select: str) -> int:
        return self.execute(f"INSERT INTO {target} ({self.quote_columns(columns)}) {select}")


def reject_cascade(table: TableName, referencing_tables: Sequence[Sequence[Any]]) -> None:
    if referencing_tables:
        raise StepError(
            f"Replacing {table} would also delete or change rows of {referencing_tables[0][0]}, "
            "through its foreign key. Use upsert instead."
        )
