"""Copying a folder of the home out and in."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZipFile

from pipebeat.operations.backups.archive import CHUNK_BYTES, SavedDirectory, SavedFile

# Inside the folder, which may be a mounted volume that nothing can be renamed into.
STAGING_DIRECTORY = ".restoring"


def save_directory(archive: ZipFile, root: Path, leave_out: Callable[[Path], object]) -> SavedDirectory:
    saved = SavedDirectory()
    for path in _walk(root):
        name = path.relative_to(root).as_posix()
        try:
            name.encode()  # a ZIP file cannot hold a name that is not text
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                saved.folders.append(name)
            elif stat.S_ISREG(mode):
                saved.files.append(_save_file(archive, root, name))
            else:
                leave_out(path)
        except FileNotFoundError:
            continue  # a running step's temporary file
        except UnicodeEncodeError:
            leave_out(path)
    return saved


def contains_files(root: Path) -> bool:
    return any(path.is_symlink() or not path.is_dir() for path in _walk(root))


@contextmanager
def replace_directory(archive: ZipFile, saved: SavedDirectory, root: Path) -> Iterator[None]:
    """Unpacks aside first, and takes the old files' place only if the block succeeds."""
    staging = root / STAGING_DIRECTORY
    new, old = staging / "new", staging / "old"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for folder in (new, old, *(new / name for name in saved.folders)):
            folder.mkdir(parents=True, exist_ok=True)
        for file in saved.files:
            with archive.open(f"{root.name}/{file.path}") as member, (new / file.path).open("xb") as target:
                shutil.copyfileobj(member, target, CHUNK_BYTES)
            (new / file.path).chmod(file.mode & 0o777)
            os.utime(new / file.path, ns=(file.modified_ns, file.modified_ns))
        yield
        for source, destination in ((root, old), (new, root)):
            for entry in _entries(source):
                entry.rename(destination / entry.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _save_file(archive: ZipFile, root: Path, name: str) -> SavedFile:
    with (root / name).open("rb") as source, archive.open(f"{root.name}/{name}", "w", force_zip64=True) as member:
        found = os.fstat(source.fileno())
        shutil.copyfileobj(source, member, CHUNK_BYTES)
    return SavedFile(path=name, mode=stat.S_IMODE(found.st_mode), modified_ns=found.st_mtime_ns)


def _entries(root: Path) -> list[Path]:
    return [entry for entry in root.iterdir() if entry.name not in (STAGING_DIRECTORY, "lost+found")]


def _walk(root: Path) -> Iterator[Path]:
    """Follows no links. Unlike rglob, it does not pass silently over a folder that it may not read."""
    waiting = _entries(root)
    while waiting:
        path = waiting.pop()
        yield path
        if path.is_dir() and not path.is_symlink():
            with suppress(FileNotFoundError):
                waiting.extend(path.iterdir())
