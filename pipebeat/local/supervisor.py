"""Keeps the processes of `pipebeat up` running, until a signal asks it to stop."""

import contextlib
import gc
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from socket import socket
from typing import Any

import click

from pipebeat import config
from pipebeat.django_setup import set_up_django
from pipebeat.local.processes import ChildProcess, ProcessHandle, create_parent_death_hook
from pipelines.errors import UnavailableError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
WATCH_INTERVAL_SECONDS = 0.25
# A child that keeps crashing is started ever more slowly, until it has lasted for this long.
MAX_BACKOFF_SECONDS = 30


class ComponentProcess(ChildProcess):
    """One of Pipebeat's own processes. `unwanted` is a socket of the parent's that it must not keep open.

    A spawned process imports the module of `work` before Django is set up.
    """

    def __init__(self, name: str, home: Path, work: Callable[[], object], unwanted: socket | None = None) -> None:
        super().__init__(name, home)
        self._arguments = (work, unwanted)

    def launch(self) -> ProcessHandle:
        from django.db import connections

        connections.close_all()
        # The collector writes to each object that it visits, which would give every child its own copy of the page.
        gc.freeze()
        context: Any = multiprocessing.get_context(config.start_method())
        process = context.Process(target=_run_part, args=self._arguments)
        process.start()
        return _PartHandle(process)


class _PartHandle:
    def __init__(self, process: multiprocessing.Process) -> None:
        assert process.pid is not None
        self.pid = process.pid
        self._process = process

    def poll(self) -> int | None:
        return self._process.exitcode


def _run_part(work: Callable[[], object], unwanted: socket | None) -> None:
    # Out of reach of the terminal's Ctrl-C, so that the supervisor decides who stops when.
    os.setsid()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    # The servers go down with a killed supervisor, so nothing could be finished or recorded.
    create_parent_death_hook(signal.SIGKILL)()
    if unwanted:
        unwanted.close()
    if config.start_method() == "spawn":
        set_up_django()
    work()


@dataclass
class _Restarts:
    last_start: float
    pause: float = 0
    due: float | None = None


class Supervisor:
    def __init__(self, children: Sequence[ChildProcess]) -> None:
        self.stop_requests = 0
        self._restarts = {child: _Restarts(time.monotonic()) for child in children}

    def request_stop(self, *signal_and_frame: object) -> None:
        self.stop_requests += 1

    def watch(self, until: Callable[[], object], every: float = WATCH_INTERVAL_SECONDS) -> None:
        while not until():
            for child, restarts in self._restarts.items():
                if not child.running:
                    self._restart_when_due(child, restarts)
            time.sleep(every)

    def retire(self, child: ChildProcess) -> None:
        """Asks it to stop, for good."""
        del self._restarts[child]
        child.ask_to_stop()

    def _restart_when_due(self, child: ChildProcess, restarts: _Restarts) -> None:
        now = time.monotonic()
        if restarts.due is None:
            if now - restarts.last_start > MAX_BACKOFF_SECONDS:
                restarts.pause = 0
            restarts.due = now + restarts.pause
            restarts.pause = min(max(1, restarts.pause * 2), MAX_BACKOFF_SECONDS)
            print_message(f"{child.name} {_ending(child)}. Starting it again.")
        if now >= restarts.due:
            restarts.due, restarts.last_start = None, now
            try:
                child.start()
            except (UnavailableError, OSError) as error:
                print_message(f"{child.name} could not be started: {error}")


def handle_stop_signals(handler: Callable[..., object]) -> None:
    for number in STOP_SIGNALS:
        # Under nohup, a closed terminal is no reason to stop.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _ending(child: ChildProcess) -> str:
    status = (child.handle and child.handle.poll()) or 0
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


def print_message(message: str) -> None:
    # A terminal that has been closed must not interrupt an orderly stop.
    with contextlib.suppress(OSError):
        click.echo(message)
