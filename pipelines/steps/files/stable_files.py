"""Downloads files once their writers have finished."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from logging import Logger
from pathlib import Path

from pipelines.connectors.storage.base import Storage, StorageEntry

QUIET_SECONDS = 10.0  # how long a file that may be incomplete must stay unchanged
OPEN_FILE_QUIET_SECONDS = 300.0  # likewise, for a file that a process has open for writing
TIMEOUT_SECONDS = 60.0
POLL_SECONDS = 0.25
LINE_TERMINATORS = (b"\n", b"\r", b"\x1a")  # the last is the DOS end-of-file marker
GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_SIZE = 1 << 20


@dataclass
class Download:
    entry: StorageEntry
    local_path: Path
    is_line_based: bool  # CSV, TSV or JSON Lines
    is_stable: bool = False

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.entry.modified < QUIET_SECONDS


def download_stable_files(
    storage: Storage,
    downloads: list[Download],
    timeout: float,
    log: Logger,
    is_truncated: Callable[[StorageEntry], bool],
) -> list[Download]:
    """Download each file, and wait up to `timeout` seconds in total for those that may still be written.

    Return the `downloads` that still exist. One that is not `is_stable` has the content as of the timeout.
    `is_truncated` reports whether a file is smaller than it was when an earlier run loaded it.
    """
    for download in downloads:
        storage.download_file(download.entry.path, download.local_path)
    watchers = [_FileWatcher(storage, download, is_truncated(download.entry)) for download in downloads]
    deadline = time.monotonic() + timeout
    pending_watchers = [watcher for watcher in watchers if not watcher.poll_file()]
    if pending_watchers and timeout:
        log.info("Waiting for %s, which may still be written.", pending_watchers[0].download.entry.path)
    while pending_watchers and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        pending_watchers = [watcher for watcher in pending_watchers if not watcher.poll_file()]
    for watcher in pending_watchers:
        watcher.refresh_download()
    return [watcher.download for watcher in watchers if not watcher.is_removed]


class _FileWatcher:
    def __init__(self, storage: Storage, download: Download, is_suspect: bool) -> None:
        self.storage, self.download, self.is_suspect = storage, download, is_suspect
        self.downloaded_entry = download.entry
        self.is_removed = False
        # A server's clock may be ahead, so an mtime in the future counts as now.
        self.changed_at = time.monotonic() - max(time.time() - download.entry.modified, 0)

    def poll_file(self) -> bool:
        """Return whether the file is stable or removed. If it is stable, its download is current."""
        # The content is inspected before the change check, so that a write between the two is detected.
        download, quiet_seconds = self.download, self._get_quiet_seconds()
        if self._detect_change() or self.is_removed:
            return self.is_removed
        if time.monotonic() - self.changed_at < quiet_seconds:
            return False
        download.is_stable = not (self.refresh_download() and self._detect_change())
        return download.is_stable

    def refresh_download(self) -> bool:
        """Download the file again if it has changed, and return whether it had."""
        if is_same_version(self.downloaded_entry, self.download.entry):
            return False
        self.download.local_path.unlink()
        self.storage.download_file(self.download.entry.path, self.download.local_path)
        self.downloaded_entry = self.download.entry
        return True

    def _detect_change(self) -> bool:
        entry = self.storage.stat(self.download.entry.path)
        self.is_removed = entry is None
        if entry is None or is_same_version(entry, self.download.entry):
            return False
        self.download.entry, self.changed_at, self.is_suspect = entry, time.monotonic(), True
        return True

    def _get_quiet_seconds(self) -> float:
        download = self.download
        if self.storage.is_complete(download.entry.path):
            return 0
        is_unterminated = download.is_line_based and not has_final_terminator(download.local_path)
        if self.storage.has_writer(download.entry.path):
            return float("inf") if is_unterminated else OPEN_FILE_QUIET_SECONDS
        return QUIET_SECONDS if is_unterminated or self.is_suspect else 0


def is_same_version(left: StorageEntry, right: StorageEntry) -> bool:
    return (left.size, left.modified) == (right.size, right.modified)


def has_final_terminator(path: Path) -> bool:
    """Return whether the last line of `path` is terminated. True for gzip, which has its own end marker."""
    with path.open("rb") as stream:
        if stream.read(2) == GZIP_MAGIC:
            return True
        stream.seek(max(stream.seek(0, os.SEEK_END) - 4, 0))
        return stream.read(4).rstrip(b"\0").endswith(LINE_TERMINATORS)  # UTF-16 and UTF-32 pad with NUL


def find_last_line_end(path: Path, size: int) -> int:
    """Return the offset after the last newline in the first `size` bytes, or 0 for none, gzip or UTF-16."""
    with path.open("rb") as stream:
        if stream.read(2) == GZIP_MAGIC:
            return 0
        start = stream.seek(max(size - _CHUNK_SIZE, 0))
        tail = stream.read(size - start)
    return start + tail.rindex(b"\n") + 1 if b"\n" in tail and b"\0" not in tail else 0


def copy_prefix(path: Path, size: int) -> Path:
    """Copy the first `size` bytes of `path`, which may be a hard link to the original, and return the copy's path."""
    target = path.with_name(f"{path.name.replace('.', '-')}-{size}")
    with path.open("rb") as source, target.open("wb") as copy:
        while chunk := source.read(min(_CHUNK_SIZE, size - copy.tell())):
            copy.write(chunk)
    return target
