"""Child processes that are started, watched and stopped, and that do not outlive their parent."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import psutil

PR_SET_PDEATHSIG = 1
POLL_SECONDS = 0.01
EXIT_TIMEOUT_SECONDS = 10


class ProcessHandle(Protocol):
    pid: int

    def poll(self) -> int | None: ...


class ChildProcess:
    """Can be started again after it has ended. Subclasses say how it is launched."""

    stop_signal = signal.SIGTERM

    def __init__(self, name: str, home: Path) -> None:
        self.name = name
        self.home = home
        self.handle: ProcessHandle | None = None
        self._record = home / "run" / f"{name.lower()}.pid"

    def launch(self) -> ProcessHandle:
        raise NotImplementedError

    @property
    def pid(self) -> int:
        assert self.handle is not None
        return self.handle.pid

    @property
    def running(self) -> bool:
        return self.handle is not None and self.handle.poll() is None

    def start(self) -> None:
        self.end_leftover(self.stop_signal)
        self.handle = self.launch()
        self._record.parent.mkdir(mode=0o700, exist_ok=True)
        self._record.write_text(f"{self.pid} {psutil.Process(self.pid).create_time()}")

    def ask_to_stop(self) -> None:
        if self.running:
            os.kill(self.pid, self.stop_signal)
            os.kill(self.pid, signal.SIGCONT)

    def stop(self, patience: float = 30) -> None:
        self.ask_to_stop()
        wait_for(lambda: not self.running, patience)
        self.kill()

    def kill(self) -> None:
        """Ends it and its descendants at once, as a power cut would."""
        if self.running:
            kill_process_tree(self.pid)
            wait_for(lambda: not self.running, EXIT_TIMEOUT_SECONDS)
        if self.handle is not None:
            self._record.unlink(missing_ok=True)

    def end_leftover(self, how: signal.Signals) -> None:
        """Ends the process that a killed parent left behind. Only the holder of the home's lock may call this."""
        with contextlib.suppress(FileNotFoundError, ValueError, psutil.Error):
            pid, created = self._record.read_text().split()
            process = psutil.Process(int(pid))
            # After a reboot the number belongs to some other process.
            if abs(process.create_time() - float(created)) > 1:
                return
            if how != signal.SIGKILL:
                process.send_signal(how)
                wait_for(lambda: has_exited(process), EXIT_TIMEOUT_SECONDS)
            if not has_exited(process):
                kill_process_tree(process.pid)


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def has_exited(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_process_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        # Frozen first, so that it cannot start another child between the listing and the kill.
        root.suspend()
        family = [root, *root.children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for(lambda: all(map(has_exited, family)), EXIT_TIMEOUT_SECONDS)


def create_parent_death_hook(how: signal.Signals) -> Callable[[], object]:
    """Returns a function for a new child to call, so that it gets this signal when the caller's process dies.

    Only Linux offers this, and it watches the starting thread rather than the process. Otherwise the next start ends
    what was left behind.
    """
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return lambda: None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, int(how))
