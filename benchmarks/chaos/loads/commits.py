"""Intercepts the commits of destinations and the messages to the mail server, to delay or drop them."""

import asyncio
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any

from benchmarks.chaos.loads.definitions import Destination
from tests.support.servers.mail import MailServer


@dataclass(eq=False)
class Interception:
    """What happens to the next commit in one of `destinations`."""

    destinations: set[Destination]
    request_delay: float = 0
    drops_request: bool = False
    response_delay: float = 0
    drops_response: bool = False
    pipeline: str = ""  # whose commit it is; assigned before `started` is set
    started: threading.Event = field(default_factory=threading.Event)


class CommitGate:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._armed: Interception | None = None
        self._active: list[Interception] = []

    def arm_interception(self, interception: Interception | None) -> None:
        with self._lock:
            self._armed = interception

    def is_holding_commit(self, pipeline: str) -> bool:
        with self._lock:
            return any(interception.pipeline == pipeline for interception in self._active)

    def forward_commit(self, pipeline: str, destination: Destination, deliver: Callable[[], Any]) -> Any:
        """Return the response from `deliver`, or None if the caller must close the connection without one."""
        with self._lock:
            interception = Interception(set())
            if self._armed and destination in self._armed.destinations:
                interception, self._armed = self._armed, None
            interception.pipeline = pipeline
            self._active.append(interception)
            interception.started.set()
        try:
            time.sleep(interception.request_delay)
            if interception.drops_request:
                return None
            response = deliver()
            time.sleep(interception.response_delay)
            return None if interception.drops_response else response
        finally:
            with self._lock:
                self._active.remove(interception)


class CommitProxy(ThreadingUnixStreamServer):
    """Forwards between two Unix sockets of PostgreSQL or MySQL, and passes each COMMIT through `gate`."""

    daemon_threads = True

    def __init__(
        self, path: Path, target_path: Path, gate: CommitGate, pipeline: str, destination: Destination
    ) -> None:
        super().__init__(str(path), None)
        self._target_path, self._gate, self._pipeline, self._destination = target_path, gate, pipeline, destination
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def finish_request(self, client: socket.socket, client_address: object) -> None:
        with socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(str(self._target_path))
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                if source is server or not data.rstrip(b"\0").endswith(b"COMMIT"):
                    (server if source is client else client).sendall(data)
                elif response := self._forward_commit(server, data):
                    client.sendall(response)
                else:
                    return

    def _forward_commit(self, server: socket.socket, request: bytes) -> bytes | None:
        def deliver_request() -> bytes:
            server.sendall(request)
            return server.recv(65536)

        return self._gate.forward_commit(self._pipeline, self._destination, deliver_request)


class GatedMailServer(MailServer):
    """Passes the acceptance of each message through `gate`."""

    def __init__(self, gate: CommitGate, pipeline: str, destination: Destination) -> None:
        super().__init__()
        self._gate, self._pipeline, self._destination = gate, pipeline, destination

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        # In a thread, which continues when a disconnect cancels this task.
        store_message = super().handle_DATA
        response = await asyncio.to_thread(
            self._gate.forward_commit,
            self._pipeline,
            self._destination,
            lambda: asyncio.run(store_message(server, session, envelope)),
        )
        if response is None:
            server.transport.abort()
        return response or ""
