"""Reads the declarations of a PostgreSQL table's columns."""

from dataclasses import replace

from pipelines.connectors.databases.base import UNTYPED_COLUMN_COMMENT, DatabaseSession, TableName
from pipelines.connectors.databases.columns import DatabaseColumn, ValueLimits
from pipelines.connectors.databases.postgresql_types import parse_column

# A domain resolves to its base type, also through other domains and as an array's element.
# `to_jsonb` reads fields that old servers lack.
_COLUMNS = """
WITH RECURSIVE resolved(number, type_id, modifier) AS (
    SELECT attnum, atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT number, typbasetype, greatest(modifier, typtypmod) FROM resolved JOIN pg_type t ON t.oid = type_id
    WHERE typbasetype <> 0
), elements(number, type_id, modifier) AS (
    SELECT number, d.typbasetype, d.typtypmod FROM resolved JOIN pg_type t ON t.oid = type_id
    JOIN pg_type d ON d.oid = t.typelem AND d.typbasetype <> 0
    UNION ALL
    SELECT number, typbasetype, greatest(modifier, typtypmod) FROM elements JOIN pg_type t ON t.oid = type_id
    WHERE typbasetype <> 0
)
SELECT attname, typname,
    coalesce((SELECT format_type(e.type_id, e.modifier) || '[]' FROM elements e JOIN pg_type b ON b.oid = e.type_id
        WHERE e.number = attnum AND b.typbasetype = 0), format_type(type_id, modifier)),
    atthasdef OR attidentity <> '' OR (relkind = 'v' AND NOT pg_column_is_updatable(attrelid, attnum, true)),
    CASE WHEN atthasdef THEN to_jsonb(a) ->> 'attgenerated' <> '' END,
    typname = 'citext' OR (SELECT to_jsonb(o) ->> 'collisdeterministic' = 'false' FROM pg_collation o
        WHERE o.oid = attcollation),
    col_description(attrelid, attnum)
FROM resolved JOIN pg_type t ON t.oid = type_id AND typbasetype = 0
JOIN pg_attribute a ON attrelid = %(table)s::regclass AND attnum = number JOIN pg_class c ON c.oid = attrelid
ORDER BY attnum
"""
_INSTEAD_OF_INSERT = 64 | 4  # bits of `pg_trigger.tgtype`


def list_columns(session: DatabaseSession, table: TableName) -> list[DatabaseColumn]:
    columns = [
        parse_column(
            name,
            short_type,
            declared_type,
            has_default=has_default,
            is_generated=bool(is_generated),
            has_inexact_collation=bool(has_inexact_collation),
            is_untyped=comment == UNTYPED_COLUMN_COMMENT,
        )
        for name, short_type, declared_type, has_default, is_generated, has_inexact_collation, comment in (
            session.fetch_rows(_COLUMNS, {"table": session.quote_table(table)})
        )
    ]
    return [
        replace(column, limits=_fetch_money_limits(session)) if column.declared_type == "money" else column
        for column in columns
    ]


def _fetch_money_limits(session: DatabaseSession) -> ValueLimits:
    """`lc_monetary` sets the scale. Where it reads a point as a thousands separator, only whole amounts are safe."""
    [(scale,)] = session.fetch_rows(
        "SELECT CASE WHEN 1.5::money::text ~ '1[.]5' THEN scale(0::money::numeric) ELSE 0 END"
    )
    return ValueLimits(scale=scale)


def rejects_copy(session: DatabaseSession, table: TableName) -> bool:
    """COPY FROM supports neither row-level security nor a view without an INSTEAD OF INSERT trigger."""
    [(is_rejected,)] = session.fetch_rows(
        "SELECT row_security_active(c.oid) OR (relkind = 'v' AND NOT EXISTS (SELECT FROM pg_trigger "
        f"WHERE tgrelid = c.oid AND tgtype & {_INSTEAD_OF_INSERT} = {_INSTEAD_OF_INSERT})) "
        "FROM pg_class c WHERE c.oid = %s::regclass",
        [session.quote_table(table)],
    )
    return bool(is_rejected)
