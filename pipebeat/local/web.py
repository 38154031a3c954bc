"""The web server: gunicorn with threads, on a socket that the caller has opened."""

import errno
import http.client
import logging
import os
import signal
import socket
import time
from typing import Any

from pipebeat.local.processes import create_parent_death_hook
from pipebeat.operations.wait import POLL_SECONDS
from pipelines.errors import UnavailableError

DEFAULT_THREADS = 8
GRACEFUL_TIMEOUT_SECONDS = 10
# A web server that has just been killed takes a moment to let go of its port.
BIND_TIMEOUT_SECONDS = 2


def open_listener(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + BIND_TIMEOUT_SECONDS
    while True:
        try:
            return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise UnavailableError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
        if time.monotonic() > deadline:
            raise UnavailableError(f"Port {port} is in use by another program. Choose another with --port.")
        time.sleep(POLL_SECONDS)


def get_local_address(listener: socket.socket) -> str:
    """HOST:PORT, for a client on this machine."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_web_server_ready(address: str) -> bool:
    client = http.client.HTTPConnection(address, timeout=2)
    try:
        client.request("GET", "/login/", headers={"Host": "localhost", "Connection": "close"})
        # A redirect counts: an installation behind a TLS proxy answers plain HTTP with one.
        return client.getresponse().status < http.HTTPStatus.BAD_REQUEST
    except (OSError, http.client.HTTPException):
        return False
    finally:
        client.close()


def serve_http(listener: socket.socket, processes: int = 1, threads: int = DEFAULT_THREADS) -> None:
    """Blocks until SIGTERM, and then finishes the requests under way."""
    from django.core.wsgi import get_wsgi_application
    from django.db import connections
    from django.urls import get_resolver
    from gunicorn.app.base import BaseApplication
    from gunicorn.glogging import Logger

    class InOurFormat(Logger):
        def setup(self, cfg: Any) -> None:
            super().setup(cfg)
            self.error_log.handlers = list(logging.getLogger().handlers)

    end_with_parent = create_parent_death_hook(signal.SIGKILL)
    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": processes,
        "worker_class": "gthread",
        "threads": threads,
        "graceful_timeout": GRACEFUL_TIMEOUT_SECONDS,
        "loglevel": os.environ.get("PIPEBEAT_LOG_LEVEL", "warning"),
        "logger_class": InOurFormat,
        # It would be one path for every installation of the account.
        "control_socket_disable": True,
        "post_fork": lambda server, worker: end_with_parent(),
    }
    application = get_wsgi_application()
    # Loaded before the fork, so that the processes share the views and no visitor waits for them.
    get_resolver().url_patterns  # noqa: B018
    connections.close_all()

    class Server(BaseApplication):
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return application

    Server().run()
