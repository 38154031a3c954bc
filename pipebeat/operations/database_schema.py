"""Schema migration, and the advisory lock that serializes migrations, backups and restores."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.loader import MigrationLoader

from pipelines.errors import ConflictError, UnavailableError

MIGRATION_LOCK = 0x7062_6D69_6772  # "pbmigr"


def apply_migrations() -> None:
    loader = MigrationLoader(connection)
    reject_unknown_migrations(loader, loader.applied_migrations, "has changed this database")
    # The `migrate` command is slow even when no migration is pending.
    if set(loader.graph.nodes) - set(loader.applied_migrations):
        call_command("migrate", interactive=False, verbosity=0)


def reject_unknown_migrations(loader: MigrationLoader, applied: Iterable[tuple[str, str]], action: str) -> None:
    """Raise if `applied` has a migration that this release lacks. `action` completes the error message."""
    local_nodes = set(loader.disk_migrations).union(*(squashed.replaces for squashed in loader.replacements.values()))
    if unknown := [".".join(node) for node in applied if node[0] in loader.migrated_apps and node not in local_nodes]:
        raise ConflictError(f"A newer release of Pipebeat {action} (migration {unknown[0]}). Upgrade Pipebeat.")


@contextmanager
def lock_schema() -> Iterator[None]:
    """Block until this session has `MIGRATION_LOCK`. Closing the connection on exit releases it."""
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise UnavailableError(f"Cannot reach PostgreSQL. Check PIPEBEAT_DATABASE_URL.\n{error}") from None
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK])
    try:
        yield
    finally:
        connection.close()
