"""`pipebeat backup` and `pipebeat restore`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from pipebeat import config
from pipebeat.django_setup import set_up_django
from pipebeat.local import home, servers
from pipelines.errors import InvalidInputError, UnavailableError

existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("backup")
@click.argument("file", type=click.Path(path_type=Path), default=".")
def create_backup(file: Path) -> None:
    """Save the database and the project files in one file.

    FILE may be a directory, and is the current one by default. Pipebeat may be running or stopped.
    """
    if not config.read_config().database_url and not servers.Postgres(config.get_home()).data_directory.exists():
        raise UnavailableError(f"There is no installation in {config.get_home()}. Check PIPEBEAT_HOME.")
    with _open_installation("pipebeat backup"):
        from pipebeat.operations.backups import installation

        path = file / f"{installation.append_timestamp('pipebeat')}.zip" if file.is_dir() else file
        skipped_paths = installation.create_backup(path)
    for skipped_path in skipped_paths:
        click.echo(
            f"Skipped {click.format_filename(skipped_path)}: only regular files with UTF-8 names are saved.", err=True
        )
    key = "PIPEBEAT_SECRET_KEY" if config.read_config().secret_key else config.get_home() / config.SECRET_KEY_FILE
    click.echo(
        f"Saved {path}\nThe backup excludes the secret key. Store a copy of {key} separately: a restore needs it."
    )


@click.command("restore")
@click.argument("file", type=existing_file)
@click.option("--key-file", type=existing_file, help="The secret-key file of the installation that made the backup.")
@click.option("--new-key", is_flag=True, help="The key is lost: restore all but the passwords of connections.")
@click.option("--replace", is_flag=True, help="Replace this installation's data, after backing it up.")
def restore_backup(file: Path, key_file: Path | None, new_key: bool, replace: bool) -> None:
    """Load a backup into a stopped installation.

    Scheduling is paused afterwards, so that a copy does not repeat the original's work.
    """
    from pipebeat.operations.backups import archive

    manifest = archive.verify_archive(file)
    configured_key = config.read_config().secret_key
    key = (
        _read_key(key_file, configured_key)
        if key_file
        else config.get_secret_key() or (new_key and home.generate_secret_key())
    )
    if not key:
        raise InvalidInputError(
            f"This installation has no secret key, and a restore needs the backup's key. {archive.SECRET_KEY_HINT}"
        )
    config.export_secret_key(key)
    with _open_installation("pipebeat restore"):
        from pipebeat.operations.backups import installation

        previous_backup = installation.restore_backup(file, manifest, replace, new_key)
        if not configured_key:
            home.store_secret_key(key)
    if previous_backup:
        click.echo(f"The previous data was saved in {previous_backup}")
    if new_key:
        click.echo("Enter the passwords of your connections again.")
    click.echo(f"Restored the backup of {manifest.made_at:%Y-%m-%d %H:%M} UTC.")
    click.echo("Scheduling is paused. Start Pipebeat, then resume it with `pipebeat maintenance off`.")


def _read_key(path: Path, configured_key: str) -> str:
    key = path.read_text(errors="replace").strip()
    if not key or not key.isprintable():
        raise InvalidInputError(f"{path} does not contain a secret key.")
    if configured_key and configured_key != key:
        raise InvalidInputError(f"PIPEBEAT_SECRET_KEY and {path} contain different keys. Pass only the backup's key.")
    return key


@contextmanager
def _open_installation(holder: str) -> Iterator[None]:
    home.prepare_home(config.get_home())
    try:
        with servers.ensure_database_running(config.get_home(), holder):
            set_up_django()
            yield
    except OSError as error:
        raise UnavailableError(f"{holder} could not finish: {error}") from None
