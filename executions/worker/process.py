"""A pool process and its descendants form one process group, so that they can be killed together."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

# The references prevent garbage collection from closing the pipes.
_watchdogs: list[subprocess.Popen[bytes]] = []


def create_process_group() -> None:
    os.setpgid(0, 0)
    # When this process exits for any reason, the pipe closes and the shell kills the group.
    _watchdogs.append(subprocess.Popen(["/bin/sh", "-c", "read line; kill -9 0"], stdin=subprocess.PIPE, env={}))
    with suppress(OSError):
        # Linux's OOM killer should select a pool process before the worker's main process or the database.
        Path("/proc/self/oom_score_adj").write_text("500")


def list_process_tree(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def measure_resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def get_process_status(pid: int) -> str:
    """Return `STATUS_ZOMBIE` for a process that does not exist."""
    try:
        return str(psutil.Process(pid).status())
    except psutil.Error:
        return psutil.STATUS_ZOMBIE


def kill_group(pid: int) -> None:
    """Kill the process group of `pid`, and the descendants that have left it."""
    for process in list_process_tree(pid)[1:]:
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) != pid:
                process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
