"""Explains why a PostgreSQL statement waits or has failed."""

import psycopg

from pipelines.connectors.databases.connections import Postgresql
from pipelines.connectors.databases.lock_waits import describe_lock_timeout


def describe_awaited_lock(database: Postgresql, process_id: int) -> str | None:
    with database.open() as session:
        [(blocker_ids,)] = session.fetch_rows("SELECT array_to_string(pg_blocking_pids(%s), ', ')", [process_id])
    return f"a lock of the PostgreSQL process {blocker_ids}" if blocker_ids else None


def build_error_hint(database: Postgresql, error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.LockNotAvailable) and error.diag.source_function == "ProcessInterrupts":
        return f"\n{describe_lock_timeout(database.lock_timeout)}"
    if error.diag.source_function == "check_enable_rls":
        return (
            "\nThe policy could hide some rows. Give the account BYPASSRLS to read all of them, or accept those that "
            "it sees with: ALTER ROLE name SET row_security = on"
        )
    return ""
