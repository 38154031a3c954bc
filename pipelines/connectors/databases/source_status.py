"""The clock and the open transactions of an incremental load's source."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pipelines.connectors.databases.base import DatabaseSession

# The assumed maximum time between the computation of a watermark value and its commit.
DEFAULT_OVERLAP = timedelta(hours=1)
# If the open transactions are known, the overlap only covers the time before a transaction begins.
TRACKED_OVERLAP = timedelta(minutes=10)

# A virtual transaction id exists before the first write, and every role can see it. A prepared transaction has no
# pid, and autovacuum has no user. SIRead locks outlive their transaction.
_POSTGRESQL_STATUS_SQL = """
SELECT clock_timestamp(), extract(timezone FROM now()), pg_is_in_recovery(), EXISTS (SELECT FROM pg_stat_subscription),
    txid_snapshot_xmin(txid_current_snapshot()), txid_snapshot_xmax(txid_current_snapshot()),
    (SELECT clock_timestamp() - min(xact_start) FROM pg_stat_get_activity(NULL) WHERE usesysid IS NOT NULL),
    ARRAY(
        SELECT DISTINCT virtualtransaction FROM pg_locks
        WHERE mode <> 'SIReadLock' AND (pid IS NULL OR pid IN (
            SELECT pid FROM pg_stat_get_activity(NULL) WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL
            AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())
        ))
    )
"""
_XMAX_PREFIX = "xmax:"


@dataclass(frozen=True)
class SourceStatus:
    clock: datetime
    utc_offset: timedelta  # of the server's default time zone
    overlap: timedelta = DEFAULT_OVERLAP
    open_transactions: tuple[str, ...] = ()
    xid_range: range = range(0)  # on a standby: the `xmax` values that exceed the id of an open transaction
    max_transaction_age: timedelta = timedelta()  # among the transactions whose start the account may see

    def is_open(self, transaction: str) -> bool:
        """Whether `transaction`, from the `open_transactions` of an earlier status, is still open."""
        if transaction.startswith(_XMAX_PREFIX):
            return int(transaction.removeprefix(_XMAX_PREFIX)) in self.xid_range
        return transaction in self.open_transactions


def fetch_source_status(session: DatabaseSession, kind: str) -> SourceStatus:
    """Call before reading rows. On PostgreSQL, later queries see every commit that precedes the status."""
    if kind == "postgresql":
        return _fetch_postgresql_status(session)
    if kind == "mysql":
        [(utc_text, local_text)] = session.fetch_rows(
            "SELECT UTC_TIMESTAMP(6), CONVERT_TZ(UTC_TIMESTAMP(6), '+00:00', @@global.time_zone)"
        )
        clock = datetime.fromisoformat(utc_text)
        return SourceStatus(clock.replace(tzinfo=UTC), datetime.fromisoformat(local_text or utc_text) - clock)
    clock = datetime.now(UTC)
    return SourceStatus(clock, clock.astimezone().utcoffset() or timedelta())


def _fetch_postgresql_status(session: DatabaseSession) -> SourceStatus:
    [(names, values)] = session.fetch_rows(
        "SELECT array_agg(name), array_agg(setting) FROM pg_settings "
        "WHERE source = 'session' AND name NOT LIKE 'transaction%'"
    )
    session.execute("SET LOCAL TimeZone TO DEFAULT")
    [(clock, offset, is_standby, is_subscriber, xmin, xmax, age, transactions)] = session.fetch_rows(
        _POSTGRESQL_STATUS_SQL
    )
    # The current snapshot may lack a transaction that has just left pg_locks, so take a new one.
    session.execute("COMMIT AND CHAIN")
    session.fetch_rows(
        "SELECT set_config(name, value, true) FROM unnest(%s::text[], %s::text[]) AS settings(name, value)",
        [names, values],
    )
    if is_standby:
        # A standby knows only those transactions of the primary that have an xid.
        transactions = [f"{_XMAX_PREFIX}{xmax}"] if xmin < xmax else []
    return SourceStatus(
        clock.astimezone(UTC),
        timedelta(seconds=int(offset)),
        DEFAULT_OVERLAP if is_standby or is_subscriber else TRACKED_OVERLAP,
        tuple(sorted(transactions)),
        range(xmin + 1, xmax + 1),
        age or timedelta(),
    )
