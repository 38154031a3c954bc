"""Keeps a DELETE in MySQL from reaching other tables, although the catalog hides those without a privilege."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pipelines.connectors.databases.base import DatabaseSession, TableName, reject_cascade
from pipelines.errors import StepError

SAMPLE_ROWS = 1000

_HIDDEN_TABLES = [("a table that this account cannot see",)]
_IDENTIFIER = r"`((?:[^`]|``)+)`"


@dataclass(frozen=True)
class _StatementWork:
    row_count: int
    change_count: int  # includes the rows of other tables
    has_row_lookups: bool  # whether an index was searched for each row, as a foreign key requires
    table_count: int = field(compare=False)  # of opened tables


def list_base_tables(session: DatabaseSession, table: TableName) -> list[TableName]:
    """Return `table` and, for a view whose definition the account may see, the relations under it."""
    tables = [table]
    for current in tables:
        for (definition,) in session.fetch_rows(
            "SELECT view_definition FROM information_schema.views WHERE table_schema = %s AND table_name = %s",
            (current.schema, current.name),
        ):
            for names in re.findall(rf"(?:from|join) \(*{_IDENTIFIER}\.{_IDENTIFIER}", definition or ""):
                if (base_table := TableName(*(name.replace("``", "`") for name in names))) not in tables:
                    tables.append(base_table)
    return tables


def require_transactions(session: DatabaseSession, table: TableName) -> None:
    for base_table in list_base_tables(session, table):
        for (engine,) in session.fetch_rows(
            "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) "
            "WHERE table_schema = %s AND table_name = %s AND transactions = 'NO'",
            (base_table.schema, base_table.name),
        ):
            raise StepError(
                f"{base_table} is a {engine} table, which cannot roll back a failed write. Convert it to InnoDB."
            )


def check_delete_scope(session: DatabaseSession, table: TableName) -> None:
    """Reject `table` if a foreign key that the account can see would cascade from it."""
    for base_table in list_base_tables(session, table):
        # A view may show only some rows of its table, so for it even a self-reference reaches other rows.
        cascading_tables = [
            (name,)
            for schema, name, delete_rule in _list_foreign_keys(session, base_table)
            if delete_rule in ("CASCADE", "SET NULL") and TableName(schema, name) != table
        ]
        reject_cascade(table, cascading_tables)


def delete_rows(session: DatabaseSession, table: TableName, statement: str) -> int:
    """Execute the DELETE `statement`. It never cascades, even through a foreign key that the account cannot see."""
    if not _may_be_referenced(session, table):
        return session.execute(statement)
    if _has_select_grant(session, "*") and session.fetch_rows(f"SHOW KEYS FROM {session.quote_table(table)}"):
        return session.execute(statement)  # `check_delete_scope` has seen every foreign key of this base table
    references = [
        TableName(schema, name)
        for base_table in list_base_tables(session, table)
        for schema, name, _ in _list_foreign_keys(session, base_table)
    ]
    sample_statement = f"{statement} LIMIT {SAMPLE_ROWS}"
    sample = _run_trial(session, sample_statement, enforces_foreign_keys=True)
    if "MariaDB" in session.get_version():
        # For a DELETE, MariaDB also opens the tables that a cascade or a trigger could change.
        select = _measure_statement(session, f"SELECT 1 FROM {session.quote_table(table)} LIMIT 0", True)
        if sample.table_count <= select.table_count:
            return session.execute(statement)
        if not references and sample.change_count == sample.row_count > 0:
            reject_cascade(table, _HIDDEN_TABLES)
        needs_trial = True
    else:
        # A full trial doubles the work. It is skipped if nothing in the table's own schema can be hidden, and the
        # sample shows no foreign key. Since MySQL 9.6, a sample shows every one.
        needs_trial = (
            bool(references)
            or not _has_select_grant(session, session.quote_name(table.schema))
            or sample != _run_trial(session, sample_statement, enforces_foreign_keys=False)
        )
    # The trial raises if a foreign key restricts the DELETE. Since MySQL 9.6, it also counts the rows of a cascade.
    trial = _run_trial(session, statement, enforces_foreign_keys=True) if needs_trial else None
    result = _measure_statement(session, statement, enforces_foreign_keys=False)
    if trial and trial.change_count > result.change_count and table not in references:
        reject_cascade(table, _HIDDEN_TABLES)
    return result.row_count


def _may_be_referenced(session: DatabaseSession, table: TableName) -> bool:
    """A foreign key references an index. A view has none, but its table may."""
    return bool(
        session.fetch_rows(f"SHOW KEYS FROM {session.quote_table(table)}")
        or session.fetch_rows(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = %s AND table_name = %s AND table_type = %s",
            (table.schema, table.name, "VIEW"),
        )
    )


def _has_select_grant(session: DatabaseSession, schema_sql: str) -> bool:
    pattern = rf"GRANT (ALL|SELECT)\b.* ON {re.escape(schema_sql)}\.\* "
    return any(re.match(pattern, grant.replace("\\_", "_")) for (grant,) in session.fetch_rows("SHOW GRANTS"))


def _run_trial(session: DatabaseSession, statement: str, enforces_foreign_keys: bool) -> _StatementWork:
    session.execute("SAVEPOINT pipebeat_trial")
    work = _measure_statement(session, statement, enforces_foreign_keys)
    session.execute("ROLLBACK TO pipebeat_trial")
    return work


def _measure_statement(session: DatabaseSession, statement: str, enforces_foreign_keys: bool) -> _StatementWork:
    def fetch_counters() -> Counter[str]:
        rows = session.fetch_rows("SHOW SESSION STATUS WHERE Variable_name RLIKE '^(Handler|Table_open_cache)_'")
        return Counter({name: int(count) for name, count in rows})

    session.execute(f"SET foreign_key_checks = {enforces_foreign_keys:d}")
    initial_counters = fetch_counters()
    row_count = session.execute(statement)
    counters = fetch_counters() - initial_counters
    session.execute("SET foreign_key_checks = 1")
    return _StatementWork(
        row_count,
        change_count=counters["Handler_delete"] + counters["Handler_update"] + counters["Handler_write"],
        has_row_lookups=counters["Handler_read_key"] >= row_count > 0,
        table_count=counters["Table_open_cache_hits"] + counters["Table_open_cache_misses"],
    )


def _list_foreign_keys(session: DatabaseSession, table: TableName) -> Sequence[Sequence[Any]]:
    return session.fetch_rows(
        "SELECT constraint_schema, table_name, delete_rule FROM information_schema.referential_constraints "
        "WHERE unique_constraint_schema = %s AND referenced_table_name = %s",
        (table.schema, table.name),
    )
