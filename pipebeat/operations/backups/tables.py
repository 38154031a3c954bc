"""Copying the database's rows out and in. The schema is not copied: the migrations build it again."""

import io
from collections.abc import Collection
from zipfile import ZipFile

from django.db import connection, transaction
from django.db.migrations import Migration
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from psycopg.sql import SQL, Composed, Identifier

from pipebeat.operations.backups.archive import CHUNK_BYTES, SavedDatabase
from pipelines.errors import InvalidInputError

COLUMNS_SQL = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = quote_ident(%s)::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum
"""
SEQUENCES_SQL = """
    SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = current_schema() AND last_value IS NOT NULL
"""


def dump_tables(archive: ZipFile) -> SavedDatabase:
    """All tables as they were at one instant, while everyone else goes on writing."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        allow_long_transaction()
        loader = MigrationLoader(connection)
        tables = {}
        for table in _own_tables(loader):
            cursor.execute(COLUMNS_SQL, [table])
            tables[table] = [name for (name,) in cursor.fetchall()]
            member = io.BufferedWriter(archive.open(f"tables/{table}", "w", force_zip64=True), CHUNK_BYTES)
            with member, cursor.copy(_copy(table, tables[table], "TO STDOUT")) as rows:
                for row in rows:
                    member.write(row)
        cursor.execute(SEQUENCES_SQL)
        sequences = dict(cursor.fetchall())
    return SavedDatabase(migrations=sorted(loader.applied_migrations), tables=tables, sequences=sequences)


def replace_tables(archive: ZipFile, saved: SavedDatabase) -> None:
    """Call it inside a transaction. Leaves the schema as it was when the backup was made."""
    with connection.cursor() as cursor:
        # A table cannot be altered while checks of its rows are waiting.
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        for table in [*_own_tables(MigrationLoader(connection)), "django_migrations"]:
            cursor.execute(SQL("DROP TABLE IF EXISTS {} CASCADE").format(Identifier(table)))
        _build_schema(set(saved.migrations))
        if set(saved.tables) != set(_own_tables(MigrationLoader(connection))):
            raise InvalidInputError("The backup's tables are not those of the release that made it.")
        if saved.tables:
            # Migrations may have added rows.
            cursor.execute(SQL("TRUNCATE {}").format(SQL(", ").join(map(Identifier, saved.tables))))
        cursor.execute("SET CONSTRAINTS ALL DEFERRED")
        for table, columns in saved.tables.items():
            with archive.open(f"tables/{table}") as member, cursor.copy(_copy(table, columns, "FROM STDIN")) as rows:
                while chunk := member.read(CHUNK_BYTES):
                    rows.write(chunk)
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        saved_sequences = {name: value for name, value in saved.sequences.items() if name != "django_migrations_id_seq"}
        cursor.executemany("SELECT setval(to_regclass(quote_ident(%s)), %s)", list(saved_sequences.items()))
        for table in saved.tables:
            cursor.execute(SQL("ANALYZE {}").format(Identifier(table)))


def allow_long_transaction() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        cursor.execute("SET LOCAL statement_timeout = 0")


def _own_tables(loader: MigrationLoader) -> list[str]:
    """By the migrations that the database has had, which are fewer than this release's just before an upgrade."""
    applied = [node for node in loader.applied_migrations if node in loader.graph.nodes]
    models = loader.project_state(applied).apps.get_models(include_auto_created=True)
    return sorted({model._meta.db_table for model in models if model._meta.managed})


def _build_schema(wanted: Collection[tuple[str, str]]) -> None:
    executor = MigrationExecutor(connection)
    leaves = executor.loader.graph.leaf_nodes()
    plan: list[tuple[Migration, bool]] = [
        (migration, False)
        for migration, _ in executor.migration_plan(leaves, clean_start=True)
        if (migration.app_label, migration.name) in wanted
    ]
    executor.migrate(leaves, plan)


def _copy(table: str, columns: list[str], direction: str) -> Composed:
    return SQL("COPY {} ({}) {}").format(Identifier(table), SQL(", ").join(map(Identifier, columns)), SQL(direction))
