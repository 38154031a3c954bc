"""Opens PostgreSQL connections, and looks up the outcome of a transaction whose connection was lost."""

import time
from contextlib import closing, suppress
from typing import Any

import psycopg

from pipelines.connectors.base import reveal_secret
from pipelines.connectors.databases.connections import Postgresql

POLL_INTERVAL_SECONDS = 0.2
MAX_TIMEOUT_MILLISECONDS = 2**31 - 1
# After a crash or failover, the id of a lost transaction may be reused. A crash also resets the statistics.
SERVER_EPOCH_SQL = "concat(extract(epoch FROM pg_postmaster_start_time()), ' ', extract(epoch FROM stats_reset))"
# Makes the text form of values independent of server and role defaults.
_SETTINGS = (
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'postgres';"
    "SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'; SET LOCAL standard_conforming_strings = on;"
)


def build_settings_sql(database: Postgresql) -> str:
    timeouts = {"statement_timeout": database.statement_timeout, "lock_timeout": database.lock_timeout}
    return _SETTINGS + "".join(
        f"SET LOCAL {name} = {min(max(timeout.total_seconds() * 1000, 1), MAX_TIMEOUT_MILLISECONDS):.0f};"
        for name, timeout in timeouts.items()
        if timeout is not None and (timeout or name == "lock_timeout")
    )


def open_connection(database: Postgresql) -> psycopg.Connection[Any]:
    return psycopg.connect(
        host=database.host,
        port=database.port,
        dbname=database.database,
        user=database.username,
        password=reveal_secret(database.password) or None,
        **database.build_tls_options(),
        connect_timeout=max(2, round(database.timeout.total_seconds())),
        keepalives_idle=30,
        keepalives_interval=10,
        keepalives_count=6,
        client_encoding="UTF8",
        application_name="pipebeat",
        autocommit=True,
        prepare_threshold=None,
    )


def poll_transaction_status(database: Postgresql, transaction_id: int | None, server_epoch: str) -> str | None:
    """Return `committed` or `aborted`, or None if the status is still unknown after `database.timeout`."""
    deadline = time.monotonic() + database.timeout.total_seconds()
    status_query = f"SELECT txid_status(%s) FROM pg_stat_bgwriter WHERE {SERVER_EPOCH_SQL} = %s"
    while server_epoch and time.monotonic() < deadline:
        with suppress(psycopg.Error), closing(open_connection(database)) as connection:
            (status,) = connection.execute(status_query, [transaction_id, server_epoch]).fetchone() or (None,)
            if status != "in progress":
                return status
        time.sleep(POLL_INTERVAL_SECONDS)
    return None
