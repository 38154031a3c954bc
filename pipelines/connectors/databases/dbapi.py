"""The base class of the MySQL and SQLite sessions, which transfer rows in batches through DB-API."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any, ClassVar, Self

from pipelines.connectors.databases.base import DatabaseSession
from pipelines.connectors.databases.columns import FLOAT_TYPES, DatabaseColumn
from pipelines.connectors.databases.context import TransferContext
from pipelines.connectors.databases.transfer import build_conversion_sql, create_scratch_file
from pipelines.engine.sql_text import quote_text
from pipelines.errors import StepError

BATCH_ROWS = 5000
NATIVE_TYPES = FLOAT_TYPES - {"FLOAT"} | {"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "BLOB"}


class DbapiSession(DatabaseSession):
    driver_errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self, database: Any, connection: Any) -> None:
        self.database, self.connection = database, connection

    @classmethod
    @contextmanager
    def open(cls, database: Any, write: bool) -> Iterator[Self]:
        try:
            # Closing rolls back implicitly, without blocking on a busy server or masking an exception.
            with closing(cls.connect(database, write)) as connection:
                session = cls(database, connection)
                session.begin(write)
                try:
                    yield session
                finally:
                    if session.lock_monitor:
                        session.lock_monitor.stop()
        except cls.driver_errors as error:
            raise cls.translate_error(database, error) from None

    @staticmethod
    def connect(database: Any, write: bool) -> Any:
        raise NotImplementedError

    @staticmethod
    def translate_error(database: Any, error: Exception) -> StepError:
        raise NotImplementedError

    def begin(self, write: bool) -> None:
        raise NotImplementedError

    def commit(self) -> None:
        self.connection.commit()

    def execute(self, sql: str) -> int:
        return int(self.execute_cursor(sql).rowcount)

    def fetch_rows(self, sql: str, values: Any = None) -> Sequence[Sequence[Any]]:
        return list(self.execute_cursor(sql, values).fetchall())

    def execute_cursor(self, sql: str, values: Any = None) -> Any:
        """Execute `sql` and return the cursor. If `values` is None, parameter markers are not interpreted."""
        cursor = self.connection.cursor()
        cursor.execute(sql, *([] if values is None else [values]))
        return cursor

    def build_export_sql(self, source_column: DatabaseColumn, target_column: DatabaseColumn) -> str:
        """Build the DuckDB expression for the value to send. Types that a driver might alter are sent as text."""
        value = build_conversion_sql(source_column, target_column)
        if source_column.type == "BOOLEAN" and target_column.family != "text":
            return f"{value}::INTEGER"
        return value if is_sent_natively(source_column, target_column) else f"{value}::VARCHAR"


def is_sent_natively(source_column: DatabaseColumn, target_column: DatabaseColumn) -> bool:
    """A number goes to a text column as text: a database would round a float, or take it as an enum's index."""
    if source_column.family == "number" and target_column.stores_text:
        return False
    return source_column.type in NATIVE_TYPES


def fetch_column_batches(cursor: Any) -> Iterator[list[list[Any]]]:
    """Yield the rows of `cursor` in batches, each with one list of values per column."""
    # Flattened, because retaining row tuples causes frequent garbage collection.
    while values := list(chain.from_iterable(islice(cursor, BATCH_ROWS))):
        column_count = len(cursor.description)
        yield [values[index::column_count] for index in range(column_count)]


@contextmanager
def spool_text_batches(
    ctx: TransferContext, columns: list[DatabaseColumn], batches: Iterable[list[Any]]
) -> Iterator[str]:
    """Write `batches` (a list or Arrow array of strings per column) to Parquet, and yield SQL that reads the file."""
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    from pipelines.connectors.databases.type_conversion import build_text_column_names

    schema = pyarrow.schema((name, pyarrow.large_string()) for name in build_text_column_names(columns))
    with create_scratch_file(ctx, "rows.parquet") as path:
        with ParquetWriter(path, schema, compression="none", use_dictionary=False, write_statistics=False) as file:
            for batch in batches:
                file.write_batch(pyarrow.record_batch(batch, schema=schema))
        yield f"read_parquet({quote_text(str(path))}, hive_partitioning = false)"
