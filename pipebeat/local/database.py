"""Bringing a database to this release's schema, with an account to log in as."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from pipelines.errors import ConflictError, UnavailableError

if TYPE_CHECKING:
    from django.db.migrations.loader import MigrationLoader

ADMIN_USERNAME = "admin"
MIGRATION_LOCK = 0x7062_6D69_6772  # "pbmigr"


def load_django() -> None:
    """Touches no database."""
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "scheduler_project.settings"
    django.setup()


def set_up_database() -> None:
    """Safe to repeat, and to run on several machines at once."""
    from pipelines.services.secret_key import check_secret_key

    with exclusively():
        migrate()
        check_secret_key()
        _create_administrator()


def migrate() -> None:
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.loader import MigrationLoader

    loader = MigrationLoader(connection)
    refuse_newer(loader, loader.applied_migrations, "has changed this database")
    # The command takes a while even when it has nothing to do.
    if set(loader.graph.nodes) - set(loader.applied_migrations):
        call_command("migrate", interactive=False, verbosity=0)


def refuse_newer(loader: "MigrationLoader", applied: Iterable[tuple[str, str]], deed: str) -> None:
    known = set(loader.disk_migrations).union(*(squashed.replaces for squashed in loader.replacements.values()))
    if unknown := [".".join(node) for node in applied if node[0] in loader.migrated_apps and node not in known]:
        raise ConflictError(f"A newer release of Pipebeat {deed} (migration {unknown[0]}). Upgrade Pipebeat.")


@contextmanager
def exclusively() -> Iterator[None]:
    """Keeps out everyone else who would change the schema."""
    from django.db import connection

    require_connection()
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK])
    try:
        yield
    finally:
        connection.close()


def require_connection() -> None:
    from django.db import OperationalError, connection

    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise UnavailableError(f"Cannot reach PostgreSQL. Check PIPEBEAT_DATABASE_URL.\n{error}") from None


def _create_administrator() -> None:
    from django.contrib.auth.models import User

    # An `admin` that someone deleted or renamed does not come back.
    if User.objects.filter(is_superuser=True).exists() or User.objects.filter(username=ADMIN_USERNAME).exists():
        return
    chosen = os.environ.get("PIPEBEAT_ADMIN_PASSWORD")
    password = chosen or secrets.token_urlsafe(15)
    User.objects.create_superuser(ADMIN_USERNAME, password=password)
    if not chosen:
        click.echo(f"Log in as {ADMIN_USERNAME} with the password {password} (it is shown only this once).")
