"""Raw SQL on Django's connection, and retries during a database outage."""

import logging
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, InterfaceError, InternalError, OperationalError, connections
from django.db.backends.signals import connection_created
from pydantic_core import to_json

from executions.prepared import PreparedStatement

T = TypeVar("T")
logger = logging.getLogger(__name__)

# A lost connection, a deadlock, or a session that the server ended for idling in a transaction.
TRANSIENT_DATABASE_ERRORS = (OperationalError, InterfaceError, InternalError)


def execute_query(sql: str, params: Mapping[str, Any] | None = None) -> list[Any]:
    """Execute a statement that the server prepares once, and return its rows as named tuples."""
    wrapper: Any = connections[DEFAULT_DB_ALIAS]
    if wrapper.connection is None:
        wrapper.ensure_connection()
    with wrapper.wrap_database_errors:
        statements: dict[str, PreparedStatement] = vars(wrapper.connection).setdefault("pipebeat_statements", {})
        if (statement := statements.get(sql)) is None:
            statement = statements[sql] = PreparedStatement(wrapper.connection, sql)
        return statement.fetch_rows(params or {}, in_transaction=not wrapper.autocommit)


def as_json(value: object) -> str:
    return to_json(value).decode()


def get_database_time() -> Any:
    """Return the database's clock time, which is the time reference of every process."""
    return execute_query("SELECT clock_timestamp() AS now")[0].now


def format_time(value: datetime | None) -> str:
    """Return text that sorts as the times do. None is the empty string."""
    return value.astimezone(UTC).isoformat(timespec="microseconds") if value else ""


def close_connection() -> None:
    connections[DEFAULT_DB_ALIAS].close()


def retry_on_database_error(operation: Callable[[], T]) -> T:
    """Call `operation`, which must be idempotent, until it raises none of `TRANSIENT_DATABASE_ERRORS`."""
    delay_seconds = 0.01
    while True:
        try:
            return operation()
        except TRANSIENT_DATABASE_ERRORS as error:
            if delay_seconds < 1:
                logger.warning("Waiting for PostgreSQL: %s", error)
            close_connection()
            time.sleep(delay_seconds)
            delay_seconds = min(delay_seconds * 4, 1)


def tune_sessions() -> None:
    """Set planner options for Beat and workers, whose table sizes change faster than statistics are updated."""
    connection_created.connect(_tune_session)


def _tune_session(connection: Any, **_: object) -> None:
    connection.connection.execute(
        "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;"
        "SET enable_sort = off; SET plan_cache_mode = force_generic_plan;"
        # A frozen process must not retain row locks after its lease expires.
        f"SET idle_in_transaction_session_timeout = {settings.PIPEBEAT_LEASE_SECONDS * 1000:.0f}"
    )
