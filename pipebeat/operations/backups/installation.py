"""Backup and restore of an installation: its database and its data directories."""

import secrets
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZipFile

import psycopg
from django.conf import settings
from django.contrib.auth.models import User
from django.db import DataError, IntegrityError, connection, transaction
from django.db.migrations.loader import MigrationLoader

from executions.services.fleet import pause_after_restore
from pipebeat.operations.backups import archive, files, tables
from pipebeat.operations.database_schema import apply_migrations, lock_schema, reject_unknown_migrations
from pipebeat.operations.wait import wait_for_condition
from pipelines.access import Actor
from pipelines.errors import ConflictError, InvalidInputError, UnavailableError
from pipelines.models import Installation, Project, StoredConnection
from pipelines.services.secret_key import check_secret_key, create_cipher

OTHER_CLIENTS_SQL = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND backend_type = 'client backend'
        AND pid <> pg_backend_pid()
"""


def append_timestamp(prefix: str) -> str:
    return f"{prefix}-{datetime.now(UTC):%Y%m%d-%H%M%S}"


def create_backup(path: Path) -> list[Path]:
    """Return the skipped paths: symlinks, special files, and names that are not valid UTF-8."""
    if path.resolve().is_relative_to(_ensure_home_directory("files").resolve()):
        raise InvalidInputError(f"{path} is among the project files, where project members could read it.")
    with lock_schema():
        if not _is_set_up():
            raise UnavailableError("The database has not been set up, so there is nothing to back up.")
        return _write_backup(path)


def restore_backup(path: Path, manifest: archive.Manifest, replace: bool, new_key: bool) -> Path | None:
    """Restore atomically. Return the path of the backup of the replaced data, or None if there was none."""
    reject_unknown_migrations(MigrationLoader(None), manifest.database.migrations, "made this backup")
    with lock_schema():
        if not wait_for_condition(lambda: not _count_other_clients(), 1):
            raise ConflictError("Other programs are using the database. Stop all of Pipebeat's processes first.")
        previous_backup = None
        if _has_content():
            if not replace:
                raise ConflictError(
                    "This installation already has projects, accounts or files. Restore into an empty one, "
                    "or pass --replace, which backs this one up first."
                )
            previous_backup = (
                _ensure_home_directory("backups") / f"{append_timestamp('before-restore')}-{secrets.token_hex(2)}.zip"
            )
            _write_backup(previous_backup)
        try:
            _load_backup(path, manifest, new_key)
        except (
            DataError,
            IntegrityError,
            psycopg.DataError,
            psycopg.IntegrityError,
            psycopg.ProgrammingError,
        ) as error:
            raise InvalidInputError(
                f"The rows in {path} do not match its schema: {str(error).splitlines()[0]}"
            ) from None
    return previous_backup


def _write_backup(path: Path) -> list[Path]:
    skipped_paths: list[Path] = []
    with archive.create_archive(path) as zip_file:
        made_at = datetime.now(UTC)
        # Dump the rows first, so that the files include at least the output of the recorded runs.
        rows = tables.dump_tables(zip_file)
        home = {
            name: files.save_directory(zip_file, _ensure_home_directory(name), skipped_paths.append)
            for name in archive.DATA_DIRECTORIES
        }
        manifest = archive.Manifest(made_at=made_at, database=rows, home=home)
        zip_file.writestr(archive.MANIFEST_NAME, manifest.model_dump_json())
    return skipped_paths


def _load_backup(path: Path, manifest: archive.Manifest, new_key: bool) -> None:
    with ZipFile(path) as zip_file, ExitStack() as stack:
        for name, directory in manifest.home.items():
            stack.enter_context(files.replace_directory(zip_file, directory, _ensure_home_directory(name)))
        stack.enter_context(transaction.atomic())
        tables.allow_long_transaction()
        tables.replace_tables(zip_file, manifest.database)
        apply_migrations()
        if new_key:
            Installation.objects.update(key_fingerprint="")
            StoredConnection.objects.update(encrypted=create_cipher().encrypt(b"{}").decode())
        try:
            check_secret_key()
        except UnavailableError:
            raise ConflictError(
                f"This backup was created with a different secret key. {archive.SECRET_KEY_HINT}"
            ) from None
        pause_after_restore(Actor.system("cli"))


def _ensure_home_directory(name: str) -> Path:
    directory = Path(settings.PIPEBEAT_HOME, name)
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory


def _is_set_up() -> bool:
    return Project._meta.db_table in connection.introspection.table_names()


def _has_content() -> bool:
    if files.contains_files(_ensure_home_directory("files")):
        return True
    return _is_set_up() and (Project.objects.exists() or StoredConnection.objects.exists() or User.objects.count() > 1)


def _count_other_clients() -> int:
    with connection.cursor() as cursor:
        cursor.execute(OTHER_CLIENTS_SQL)
        client_count: int = cursor.fetchone()[0]
    return client_count
