"""What a read or write of a PostgreSQL relation involves beyond its rows: other tables, policies and sequences."""

import logging
from collections.abc import Collection

from pipelines.connectors.databases.base import DatabaseSession, TableName, reject_cascade
from pipelines.errors import StepError

# The relation, the tables under a view, and their partitions and inheritance children.
_REACHED_RELATIONS = """
WITH RECURSIVE reached(id) AS (
    SELECT %(table)s::regclass::oid
    UNION
    SELECT child FROM reached, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = id
        UNION ALL
        SELECT refobjid FROM pg_rewrite r JOIN pg_class v ON v.oid = ev_class AND relkind = 'v'
        JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid AND refclassid = 'pg_class'::regclass
        WHERE ev_class = id
    ) AS edges(child)
)
"""
# A view or a policy may show only some rows of a table, so then even a self-reference reaches other rows.
_CASCADING_TABLES = """
SELECT conrelid::regclass::text FROM pg_constraint
WHERE confrelid IN (SELECT id FROM reached) AND confdeltype IN ('c', 'n', 'd')
AND (conrelid NOT IN (SELECT id FROM reached) OR row_security_active(conrelid)
    OR (SELECT relkind = 'v' FROM pg_class WHERE oid = %(table)s::regclass))
"""
# TimescaleDB implements its partitions as inheritance children.
_INHERITING_TABLES = """
SELECT inhrelid::regclass::text FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
WHERE inhparent IN (SELECT id FROM reached) AND NOT relispartition
AND relnamespace::regnamespace::text <> '_timescaledb_internal'
"""
_SEQUENCES = r"""
SELECT DISTINCT attname, seqrelid::regclass::text, seqincrement > 0, seqmin, seqmax,
    has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')
    AND has_column_privilege(%(table)s, attname, 'SELECT')
FROM pg_attribute, LATERAL (
    SELECT objid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = attrelid
    AND refobjsubid = attnum AND deptype = 'i'
    UNION ALL
    SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
    WHERE adrelid = attrelid AND adnum = attnum AND pg_get_expr(adbin, adrelid) ~ '^nextval\(.*::regclass\)$'
) AS used(id) JOIN pg_sequence ON seqrelid = used.id
WHERE attrelid IN (SELECT id FROM reached) AND attname = ANY(%(columns)s)
"""


def check_delete_scope(session: DatabaseSession, table: TableName) -> None:
    """Reject `table` if deleting its rows would delete or change those of another table."""
    values = {"table": session.quote_table(table)}
    reject_cascade(table, session.fetch_rows(_REACHED_RELATIONS + _CASCADING_TABLES, values))
    for (child_name,) in session.fetch_rows(_REACHED_RELATIONS + _INHERITING_TABLES, values):
        raise StepError(
            f"Replacing {table} would also delete or change rows of {child_name}, which inherits from it. "
            "Use upsert instead."
        )


def reject_rewritten_tables(session: DatabaseSession) -> None:
    """Call after reading. A table that was truncated or retyped after the snapshot was taken appears empty in it."""
    for (name,) in session.fetch_rows(
        "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relfilenode <> 0 "
        "AND oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()) "
        "AND relfilenode <> pg_relation_filenode(oid)"
    ):
        raise StepError(f"{name} was truncated or rewritten just as the read began, so rows may be missing. Try again.")


def has_row_security(session: DatabaseSession, table: TableName) -> bool:
    query = _REACHED_RELATIONS + "SELECT 1 FROM pg_class WHERE oid IN (SELECT id FROM reached) AND relrowsecurity"
    return bool(session.fetch_rows(query, {"table": session.quote_table(table)}))


def advance_sequences(
    session: DatabaseSession, log: logging.Logger, table: TableName, column_names: Collection[str]
) -> None:
    """Advance the sequence of each serial or identity column in `column_names` past the column's values."""
    table_sql = session.quote_table(table)
    values = {"table": table_sql, "columns": list(column_names)}
    for name, sequence, is_ascending, low, high, is_permitted in session.fetch_rows(
        _REACHED_RELATIONS + _SEQUENCES, values
    ):
        if not is_permitted:
            log.warning(
                "The sequence %s may now be behind the column %r. To let loads advance it, grant SELECT and UPDATE "
                "on the sequence, and SELECT on the column.",
                sequence,
                name,
            )
            continue
        aggregate, operator = ("max", ">") if is_ascending else ("min", "<")
        column = session.quote_name(name)
        session.execute(
            f"SELECT setval(s.tableoid, loaded.id::bigint) FROM {sequence} AS s, "
            f"(SELECT {aggregate}({column}) AS id FROM {table_sql} WHERE {column} BETWEEN {low} AND {high}) AS loaded "
            f"WHERE loaded.id {operator} last_value OR (loaded.id = last_value AND NOT is_called)"
        )
