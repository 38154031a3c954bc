"""Lists and opens project files. Every path is confined to the project directory."""

import errno
import heapq
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pipelines.access import Actor, Role
from pipelines.connectors.storage.base import StorageEntry
from pipelines.connectors.storage.local import LocalStorage
from pipelines.connectors.storage.paths import normalize_relative_path, resolve_confined_path
from pipelines.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from pipelines.models import Project


def list_files(
    actor: Actor, project: Project, directory: str = "", after: str = "", limit: int = 1000
) -> list[StorageEntry]:
    """Return up to `limit` entries of `directory` whose names sort after `after`, excluding hidden ones."""
    root = resolve_project_directory(actor, project, Role.VIEWER)
    directory = normalize_relative_path(directory.rstrip("/")) if directory else ""
    if not directory and not root.exists():
        return []
    entries: list[StorageEntry] = []
    with translate_file_errors(directory):
        all_names = os.listdir(resolve_confined_path(root, directory))  # noqa: PTH208 (no Path object for each entry)
        # A name that is not valid UTF-8 can be neither displayed nor requested.
        names = [name for name in all_names if name > after and not name.startswith(".") and _is_valid_utf8(name)]
        heapq.heapify(names)
        while names and len(entries) < limit:
            with suppress(InvalidInputError):  # a symbolic link that points outside `root`
                if entry := LocalStorage(root).stat(posixpath.join(directory, heapq.heappop(names))):
                    entries.append(entry)
    return entries


def open_file(actor: Actor, project: Project, path: str) -> BinaryIO:
    resolved_path = resolve_confined_path(
        resolve_project_directory(actor, project, Role.VIEWER), normalize_relative_path(path)
    )
    with translate_file_errors(path):
        if not resolved_path.is_file():
            raise FileNotFoundError
        return resolved_path.open("rb")


def resolve_project_directory(actor: Actor, project: Project, role: Role) -> Path:
    return Project.objects.get_for(actor, role, pk=project.pk).directory


def _is_valid_utf8(name: str) -> bool:
    return name.encode(errors="ignore").decode() == name


@contextmanager
def translate_file_errors(path: str, *, writing: bool = False) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not writing:
            raise NotFoundError(f"There is no file or directory {path!r} in this project.") from None
        if error.errno == errno.ENOTEMPTY:
            raise ConflictError(f"The directory {path} is not empty. Delete its files first.") from None
        if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.EISDIR):
            raise ConflictError(f"{path} would give a file and a directory the same name.") from None
        if error.errno == errno.ENAMETOOLONG:
            raise InvalidInputError(f"The file name {path[:100]!r} is too long.", "path") from None
        raise UnavailableError(f"Cannot use {path!r} in the project's directory: {error.strerror}.") from error
