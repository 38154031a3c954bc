"""The installation's folder: making it, its secret key, and the lock that says who runs its services."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from pipebeat import config
from pipelines.errors import ConflictError, UnavailableError


class HomeLockedError(ConflictError):
    pass


def prepare_home(home: Path) -> None:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Private in their own right, because root's home lets the servers' account pass through it.
        for name in ("files", "logs", "run", "saved", "scratch", "previews"):
            (home / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise UnavailableError(
            f"Cannot use {home} as Pipebeat's home: {error.strerror}. Set PIPEBEAT_HOME to a folder that you can write."
        ) from error


def generate_secret_key() -> str:
    return secrets.token_urlsafe(48)


def ensure_secret_key() -> None:
    if config.get_secret_key():
        return
    with _private_file(config.get_home() / config.SECRET_KEY_FILE) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not config.get_secret_key():
            print(generate_secret_key(), file=file)


def store_secret_key(key: str) -> None:
    """Makes it the home's key. An earlier one is kept beside it, because earlier backups need it."""
    path = config.get_home() / config.SECRET_KEY_FILE
    if path.exists():
        if path.read_text().strip() == key:
            return
        path.rename(path.with_name(f"{path.name}.until-{datetime.now(UTC):%Y%m%d-%H%M%S}"))
    with _private_file(path) as file:
        print(key, file=file)


@contextmanager
def _private_file(path: Path) -> Iterator[TextIO]:
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def lock_home(home: Path, holder: str) -> Iterator[None]:
    """A POSIX lock, which forked children do not inherit and a kill -9 or a reboot releases."""
    with (home / "run" / "lock").open("a+") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.seek(0)
            raise HomeLockedError(
                f"Pipebeat is already running in {home}: {file.read()}. "
                "Stop it first, or set PIPEBEAT_HOME to another folder."
            ) from None
        file.truncate(0)
        file.write(f"{holder}, process {os.getpid()}")
        file.flush()
        yield
