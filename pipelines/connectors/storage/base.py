"""The interface of all storage backends. Paths are relative to the root, as `normalize_relative_path` returns them."""

import importlib
import posixpath
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar

from pipelines.connectors.base import Connection
from pipelines.connectors.storage.paths import is_pattern
from pipelines.errors import StepError

TIMEOUT_SECONDS = 60
_TEMPORARY_SUFFIXES = (".part", ".filepart", ".crdownload", "._copying_", "_$folder$")


@dataclass(frozen=True)
class StorageEntry:
    path: str
    is_directory: bool
    size: int = 0
    modified: float = 0
    version: str = ""  # such as an ETag, if the backend has a more reliable change indicator than size and mtime
    is_link: bool = False


class Storage:
    description = "the connection's directory"

    def stat(self, path: str) -> StorageEntry | None:
        raise NotImplementedError

    def list_directory(self, directory: str) -> list[StorageEntry]:
        """Return the entries of `directory`, or an empty list if it does not exist."""
        raise NotImplementedError

    def download_file(self, path: str, local_path: Path) -> None:
        raise NotImplementedError

    def upload_file(self, local_path: Path, path: str, confirm: Callable[[], None]) -> None:
        """Create or replace `path` atomically. `confirm` is called immediately before the change, and may raise."""
        raise NotImplementedError

    def is_complete(self, path: str) -> bool:
        """Return whether `path`, which has been downloaded, is known to have been written atomically."""
        return False

    def has_writer(self, path: str) -> bool:
        """Return whether `path`, which has been downloaded, is known to be open for writing."""
        return False

    def find_files(self, pattern: str) -> list[StorageEntry]:
        """Return the files that match a path or glob `pattern`, sorted by path."""
        files_by_path = {
            entry.path: entry for entry in self._match_segments("", pattern.split("/")) if not entry.is_directory
        }
        return [files_by_path[path] for path in sorted(files_by_path)]

    def _match_segments(self, directory: str, segments: list[str]) -> Iterator[StorageEntry]:
        segment, *remaining_segments = segments
        if not is_pattern(segment):
            path = posixpath.join(directory, segment)
            yield from (
                self._match_segments(path, remaining_segments)
                if remaining_segments
                else filter(None, [self.stat(path)])
            )
            return
        if segment == "**":
            yield from self._match_segments(directory, remaining_segments or ["*"])
        entries = self.list_directory(directory)
        # A name that exists literally, such as `what?.csv`, is not a pattern.
        literal_entries = [entry for entry in entries if posixpath.basename(entry.path) == segment != "**"]
        for entry in literal_entries or (entry for entry in entries if _matches_segment(entry, segment.lower())):
            if segment == "**":
                yield from (
                    self._match_segments(entry.path, segments) if entry.is_directory and not entry.is_link else ()
                )
            elif not remaining_segments:
                yield entry
            elif entry.is_directory:
                yield from self._match_segments(entry.path, remaining_segments)


def _matches_segment(entry: StorageEntry, segment: str) -> bool:
    name = posixpath.basename(entry.path).lower()
    # Partial uploads and Excel's lock files.
    if name.startswith((".", "~$")) or (
        name.endswith(_TEMPORARY_SUFFIXES) and not segment.endswith(_TEMPORARY_SUFFIXES)
    ):
        return False
    # Hadoop's and Spark's own entries, such as `_temporary/` and `_SUCCESS`, but not the partition `_day=1/`.
    is_internal = name.startswith("_") and ("=" if entry.is_directory else ".") not in name
    return (not is_internal or segment.startswith("_")) and fnmatchcase(name, segment.replace("[", "[[]"))


class StorageConnection(Connection):
    label: ClassVar[str] = "S3 or SFTP"

    def open(self) -> AbstractContextManager[Storage]:
        """Open the storage. Remote errors are raised as `StepError`, with secrets masked."""
        raise NotImplementedError

    def import_driver(self, module: str) -> Any:
        try:
            return importlib.import_module(module)
        except ImportError:
            raise StepError(
                f"{self.label} needs the package {module}. Install it with: pip install 'pipebeat[{self.kind}]'"
            ) from None
