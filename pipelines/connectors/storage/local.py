"""Storage in the project directory."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipelines.connectors.storage.base import Storage, StorageEntry
from pipelines.connectors.storage.paths import resolve_confined_path
from pipelines.connectors.storage.write_status import is_marked_complete, is_open_for_writing, mark_complete
from pipelines.errors import InvalidInputError, StepError


class LocalStorage(Storage):
    description = "the project directory"

    def __init__(self, root: Path) -> None:
        self.root = root

    @contextmanager
    def open(self) -> Iterator[Storage]:
        try:
            yield self
        except OSError as error:
            name = Path(os.fsdecode(error.filename2 or error.filename or "a file")).name
            raise StepError(f"Cannot use {name!r} in {self.description}: {error.strerror}.") from error

    def stat(self, path: str) -> StorageEntry | None:
        try:
            status = resolve_confined_path(self.root, path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_directory = stat.S_ISDIR(status.st_mode)
        if not is_directory and not stat.S_ISREG(status.st_mode):
            return None
        return StorageEntry(
            path, is_directory, status.st_size, status.st_mtime, is_link=(self.root / path).is_symlink()
        )

    def list_directory(self, directory: str) -> list[StorageEntry]:
        children = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for child in resolve_confined_path(self.root, directory).iterdir():
                with suppress(InvalidInputError):  # a symbolic link to a target outside the root
                    children.append(self.stat(Path(directory, child.name).as_posix()))
        return list(filter(None, children))

    def download_file(self, path: str, local_path: Path) -> None:
        source = resolve_confined_path(self.root, path)
        try:
            local_path.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, local_path)

    def is_complete(self, path: str) -> bool:
        return is_marked_complete(self.root / path)

    def has_writer(self, path: str) -> bool:
        return is_open_for_writing(self.root / path)

    def upload_file(self, local_path: Path, path: str, confirm: Callable[[], None]) -> None:
        target = resolve_confined_path(self.root, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            _replace_file(local_path, target, confirm)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # A rename is atomic only within one file system.
            temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
            try:
                temporary_path.touch(stat.S_IMODE(local_path.stat().st_mode) | stat.S_IWUSR, exist_ok=False)
                _replace_file(shutil.copyfile(local_path, temporary_path), target, confirm)
            finally:
                temporary_path.unlink(missing_ok=True)


def _replace_file(source: Path, target: Path, confirm: Callable[[], None]) -> None:
    mark_complete(source)
    if target.is_file():
        with suppress(OSError):  # only a member of the group may assign it
            os.chown(source, -1, target.stat().st_gid)
        shutil.copymode(target, source)
    _sync_to_disk(source)
    confirm()
    source.replace(target)
    _sync_to_disk(target.parent)


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
