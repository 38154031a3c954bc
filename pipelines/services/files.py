"""A project's files, as people list, upload, download and delete them. Every path stays inside its folder."""

import errno
import heapq
import os
import posixpath
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pipelines.access import Actor, Role
from pipelines.connectors.storage.base import StorageEntry
from pipelines.connectors.storage.local import LocalStorage
from pipelines.connectors.storage.paths import normalize_relative_path, resolve_confined_path
from pipelines.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from pipelines.models import Project
from pipelines.services import audit

MAX_UPLOAD_BYTES = 2 * 1024**3
UPLOAD_TOO_LARGE_MESSAGE = (
    "An upload may be 2 GB at most. Put larger files in the project's folder, or read them by a connection."
)


def list_files(
    actor: Actor, project: Project, folder: str = "", after: str = "", limit: int = 1000
) -> list[StorageEntry]:
    """One folder's files and folders by name, from the first beyond the name `after`. Hidden ones are left out."""
    root = _root(actor, project, Role.VIEWER)
    folder = normalize_relative_path(folder.rstrip("/")) if folder else ""
    if not folder and not root.exists():
        return []
    entries: list[StorageEntry] = []
    with _explained(folder):
        listed = os.listdir(resolve_confined_path(root, folder))  # noqa: PTH208 (a folder may hold very many)
        # A name that is not valid text could be neither shown nor asked for.
        names = [name for name in listed if name > after and not name.startswith(".") and _is_text(name)]
        heapq.heapify(names)
        while names and len(entries) < limit:
            with suppress(InvalidInputError):  # a link that leads outside
                if entry := LocalStorage(root).stat(posixpath.join(folder, heapq.heappop(names))):
                    entries.append(entry)
    return entries


def open_file(actor: Actor, project: Project, path: str) -> BinaryIO:
    found = resolve_confined_path(_root(actor, project, Role.VIEWER), normalize_relative_path(path))
    with _explained(path):
        if not found.is_file():
            raise FileNotFoundError
        return found.open("rb")


def save_file(
    actor: Actor, project: Project, path: str, chunks: Iterable[bytes], *, replace: bool = False
) -> StorageEntry:
    """The file appears whole or not at all, so a run never reads half of it."""
    root, path = _root(actor, project, Role.EDITOR), normalize_relative_path(path)
    if not path.isprintable() or any(part.startswith(".") for part in path.split("/")):
        raise InvalidInputError(
            f"{path!r} cannot name a file. Use visible characters, and no dot at the start.", "path"
        )
    target, part = resolve_confined_path(root, path), root / f".{secrets.token_hex(8)}.part"

    def refuse_overwriting() -> None:
        if not replace and target.is_file():
            raise ConflictError(f"{path} already exists. Choose to replace it, or give the new file another name.")

    with _explained(path, writing=True):
        refuse_overwriting()
        root.mkdir(parents=True, exist_ok=True)
        try:
            with part.open("xb") as file:
                for chunk in chunks:
                    if file.tell() + len(chunk) > MAX_UPLOAD_BYTES:
                        raise InvalidInputError(UPLOAD_TOO_LARGE_MESSAGE, "file")
                    file.write(chunk)
            written = part.stat()
            LocalStorage(root).upload_file(part, path, refuse_overwriting)
        finally:
            part.unlink(missing_ok=True)
    audit.record_action(actor, "uploaded a file to", project, project.pk, path)
    return StorageEntry(path, False, written.st_size, written.st_mtime)


def delete_file(actor: Actor, project: Project, path: str) -> None:
    """A file, or an empty folder. Of a link, only the link goes."""
    folder, name = posixpath.split(normalize_relative_path(path))
    target = resolve_confined_path(_root(actor, project, Role.EDITOR), folder) / name
    with _explained(path):
        if target.is_dir() and not target.is_symlink():
            target.rmdir()
        else:
            target.unlink()
    audit.record_action(actor, "deleted a file of", project, project.pk, path)


def _root(actor: Actor, project: Project, role: Role) -> Path:
    return Project.objects.get_for(actor, role, pk=project.pk).directory


def _is_text(name: str) -> bool:
    return name.encode(errors="ignore").decode() == name


@contextmanager
def _explained(path: str, *, writing: bool = False) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not writing:
            raise NotFoundError(f"There is no file or folder {path!r} in this project.") from None
        if error.errno == errno.ENOTEMPTY:
            raise ConflictError(f"The folder {path} is not empty. Delete its files first.") from None
        if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.EISDIR):
            raise ConflictError(f"{path} would give a file and a folder the same name.") from None
        if error.errno == errno.ENAMETOOLONG:
            raise InvalidInputError("That name is too long for a file.", "path") from None
        raise UnavailableError(f"Cannot use {path!r} in the project's folder: {error.strerror}.") from error
