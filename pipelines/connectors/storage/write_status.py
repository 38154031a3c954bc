"""Determines whether a local file is complete or open for writing, as far as the operating system reports it."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_COMPLETE_ATTRIBUTE = "user.pipebeat.complete"
# These reject a lease unless the server has granted a delegation, so a rejection does not imply a writer.
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")


def mark_complete(path: Path) -> None:
    """Store the size and mtime of `path` in an extended attribute, so that any later write invalidates the mark."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(path, _COMPLETE_ATTRIBUTE, _format_mark(path))


def is_marked_complete(path: Path) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, _COMPLETE_ATTRIBUTE) == _format_mark(path)
    return False


def is_open_for_writing(path: Path) -> bool:
    """Probe with a read lease, which Linux rejects while a writer exists. False if another user owns `path`."""
    if sys.platform == "linux":
        try:
            with path.open("rb") as stream:
                # A writer that opens the file during the probe signals this process. SIGURG is ignored by default.
                fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return not _get_file_system_type(path.resolve()).startswith(_NETWORK_FILE_SYSTEMS)
        except OSError:
            return False
    return False


def _format_mark(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def _get_file_system_type(path: Path) -> str:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
