"""SQLite's table definitions and foreign keys."""

import re

from pipelines.connectors.databases.base import DatabaseSession, TableName, reject_cascade
from pipelines.connectors.databases.columns import DatabaseColumn
from pipelines.connectors.databases.sqlite_types import LONG_DECIMAL
from pipelines.engine.sql_text import quote_name
from pipelines.errors import StepError


def get_table_definition(session: DatabaseSession, table: TableName) -> str:
    rows = session.fetch_rows(
        "SELECT sql FROM main.sqlite_master WHERE type IN ('table', 'view') AND name = ?", [table.name]
    )
    return str(rows[0][0]) if rows and table.schema == "main" else ""


def build_insert_clause(session: DatabaseSession, table_sql: str) -> str:
    """Override a conflict clause that would drop rows. Other tables keep the conflict clauses in their triggers."""
    rows = session.fetch_rows("SELECT name, sql FROM main.sqlite_master WHERE type = 'table' AND sql LIKE '%conflict%'")
    drops_rows = any(
        session.quote_table(TableName("main", name)) == table_sql
        and re.search(r"(?i)\bon\s+conflict\s+(ignore|replace)\b", sql)
        for name, sql in rows
    )
    return f"INSERT {'OR ABORT ' * drops_rows}INTO {table_sql}"


def list_cascades(session: DatabaseSession) -> list[tuple[str, str]]:
    """Return (parent, child) for each foreign key whose child rows change when parent rows are deleted."""
    rows = session.fetch_rows(
        "SELECT p.name, c.name FROM main.sqlite_master c, pragma_foreign_key_list(c.name) k, main.sqlite_master p "
        "WHERE c.type = 'table' AND p.type = 'table' AND p.name = k.\"table\" COLLATE NOCASE AND p.name <> c.name "
        "AND k.on_delete IN ('CASCADE', 'SET NULL', 'SET DEFAULT')"
    )
    return [(parent, child) for parent, child in rows]


def check_delete_scope(session: DatabaseSession, table: TableName) -> None:
    """Reject `table` if deleting its rows would cascade. A view deletes from the tables that its triggers name."""
    triggers = session.fetch_rows(
        "SELECT t.sql FROM main.sqlite_master t JOIN main.sqlite_master v ON v.name = t.tbl_name COLLATE NOCASE "
        "WHERE t.type = 'trigger' AND v.type = 'view' AND v.name = ?",
        [table.name],
    )
    cascading_tables = [
        (child,)
        for parent, child in list_cascades(session)
        if parent == table.name
        or any(re.search(rf"(?i)\bdelete\s+from\W+{re.escape(parent)}(?!\w)", sql) for (sql,) in triggers)
    ]
    reject_cascade(table, cascading_tables)


def change_column_type(session: DatabaseSession, table: TableName, column: DatabaseColumn, ddl_type: str) -> None:
    """Recreate `table` under the same name, because SQLite cannot alter a column's type."""
    name, table_sql = quote_name(column.name), session.quote_table(table)
    definition, match_count = re.subn(
        rf"(?<=[(\s]){re.escape(name)} {re.escape(column.declared_type)}(?=[\s,)])",
        lambda _: f"{name} {ddl_type}",
        get_table_definition(session, table),
    )
    if match_count != 1 or any(parent == table.name for parent, _ in list_cascades(session)):
        raise StepError(f"The column {column.name!r} of {table} must become {ddl_type}. Change its type manually.")
    dependents = session.fetch_rows(
        "SELECT sql FROM main.sqlite_master WHERE type IN ('index', 'trigger') AND tbl_name = ? COLLATE NOCASE "
        "AND sql IS NOT NULL",
        [table.name],
    )
    columns = [other for other in session.list_columns(table) if not other.is_generated]
    names = session.quote_columns(columns)
    # SQLite's own text form of a float may have an exponent.
    select_list = ", ".join(
        f"pipebeat_decimal_text({name})"
        if other.name == column.name and ddl_type == LONG_DECIMAL
        else quote_name(other.name)
        for other in columns
    )
    session.execute(f"CREATE TEMP TABLE pipebeat_rebuild AS SELECT {select_list} FROM {table_sql}")
    session.execute(f"DROP TABLE {table_sql}")
    session.execute(definition)
    session.execute(f"INSERT INTO {table_sql} ({names}) SELECT * FROM temp.pipebeat_rebuild")
    session.execute("DROP TABLE temp.pipebeat_rebuild")
    for (statement,) in dependents:
        session.execute(statement)
