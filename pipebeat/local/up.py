"""`pipebeat up`: the private servers, the web server, Beat and a worker, started and stopped in order."""

import contextlib
import gc
import importlib
import signal
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from socket import socket
from typing import TypeVar

from pipebeat import config
from pipebeat.django_setup import set_up_django
from pipebeat.garbage_collection import pause_garbage_collection
from pipebeat.local import database, servers, web
from pipebeat.local.celery_processes import run_beat, run_worker
from pipebeat.local.home import ensure_secret_key, lock_home, prepare_home
from pipebeat.local.processes import ChildProcess
from pipebeat.local.supervisor import ComponentProcess, Supervisor, handle_stop_signals, print_message
from pipelines.errors import UnavailableError

T = TypeVar("T")

WEB, BEAT, WORKER = COMPONENT_NAMES = ("Web", "Beat", "Worker")
READY_TIMEOUT_SECONDS = 120
EXAMPLE_TIMEOUT_SECONDS = 30
FAST_POLL_SECONDS = 0.05
# Imported before the fork, so that the child processes share their memory.
SHARED_MODULES = (
    "celery.apps.beat",
    "celery.apps.worker",
    "celery.concurrency.prefork",
    "celery.worker.consumer",
    "kombu.transport.redis",
)


def run_installation(host: str, port: int, concurrency: int | None, with_example: bool) -> None:
    home = config.get_home()
    prepare_home(home)
    handle_stop_signals(signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), lock_home(home, "pipebeat up"):
        for name in COMPONENT_NAMES:
            ChildProcess(name, home).terminate_orphan(signal.SIGKILL)
        private_servers = servers.list_private_servers(home)
        with web.open_listener(host, port) as listener, servers.run_servers(private_servers):
            base_url = config.export_base_url(default=f"http://{web.get_local_address(listener)}")
            (home / config.URL_FILE).write_text(base_url)
            ensure_secret_key()
            _preload_modules()
            for server in private_servers:
                server.wait_until_ready()
            database.set_up_database()
            _require_redis()
            _run_components(home, listener, concurrency, private_servers, with_example)
    print_message("Pipebeat has stopped.")


def _preload_modules() -> None:
    # Imports allocate almost only long-lived objects, so garbage collection during them is wasted time.
    with pause_garbage_collection():
        set_up_django()
        from celery import current_app
        from django.conf import settings

        for module in (*SHARED_MODULES, settings.ROOT_URLCONF, *current_app.conf.imports):
            importlib.import_module(module)
        gc.freeze()


def _require_redis() -> None:
    import redis

    try:
        with redis.Redis.from_url(config.get_redis_url(), socket_timeout=5, retry=None) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        raise UnavailableError(f"Cannot reach Redis. Check PIPEBEAT_REDIS_URL.\n{error}") from None


def _run_components(
    home: Path, listener: socket, concurrency: int | None, private_servers: list[servers.Server], with_example: bool
) -> None:
    from executions.selectors.fleet_status import is_in_maintenance

    from pipebeat.example import project as example

    example_is_new = with_example and example.create_example_project(home)
    notes = (
        [f"The example project writes to {example.get_output_directory()}"]
        if with_example and example.has_example_project()
        else []
    )
    if is_in_maintenance():
        notes.append("Scheduling is paused. Resume it with `pipebeat maintenance off`.")
    components = [
        ComponentProcess(WORKER, home, partial(run_worker, concurrency, ["default"]), parent_socket=listener),
        ComponentProcess(BEAT, home, run_beat, parent_socket=listener),
        ComponentProcess(WEB, home, partial(web.serve_http, listener)),
    ]
    supervisor = Supervisor([*private_servers, *components])
    handle_stop_signals(supervisor.request_stop)
    since = _get_database_time()
    try:
        for component in components:
            component.start()
        _wait_until_ready(supervisor, web.get_local_address(listener), since)
        if not supervisor.stop_request_count:
            print_message("\n".join([*notes, f"Pipebeat is ready at {config.read_config().base_url}"]))
        if example_is_new and (
            results := _poll_database(supervisor, example.describe_first_runs, EXAMPLE_TIMEOUT_SECONDS)
        ):
            print_message("\n".join(results))
        supervisor.supervise_children(until=lambda: supervisor.stop_request_count)
        _stop_gracefully(supervisor, components)
    finally:
        for component in components:
            component.kill()


def _get_database_time() -> datetime:
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute("SELECT now()")
        now: datetime = cursor.fetchone()[0]
    return now


def _wait_until_ready(supervisor: Supervisor, address: str, since: datetime) -> None:
    from executions.selectors.fleet_status import can_start_runs

    is_ready = _poll_database(
        supervisor, lambda: can_start_runs(since) and web.is_web_server_ready(address), READY_TIMEOUT_SECONDS
    )
    if not is_ready and not supervisor.stop_request_count:
        component_name = "Beat or the worker" if web.is_web_server_ready(address) else "The web server"
        raise UnavailableError(
            f"{component_name} did not start within {READY_TIMEOUT_SECONDS} seconds. See the messages above."
        )


def _poll_database(supervisor: Supervisor, poll: Callable[[], T], seconds: float) -> T | None:
    """Return the first truthy result of `poll`, or a falsy one after `seconds` or a stop request."""
    from django.db import InterfaceError, OperationalError, connection

    deadline = time.monotonic() + seconds
    result: T | None = None

    def is_done() -> bool:
        nonlocal result
        try:
            result = poll()
        except (InterfaceError, OperationalError):
            connection.close()
        return bool(result or supervisor.stop_request_count or time.monotonic() > deadline)

    supervisor.supervise_children(until=is_done, interval=FAST_POLL_SECONDS)
    connection.close()
    return result


def _stop_gracefully(supervisor: Supervisor, components: list[ComponentProcess]) -> None:
    """The servers stay supervised, because the worker needs them to record its last runs."""
    print_message("Stopping, as soon as the current runs have finished. Press Ctrl-C again to stop now.")
    for component in components:
        supervisor.stop_child(component)
    supervisor.supervise_children(
        until=lambda: supervisor.stop_request_count > 1 or not any(component.is_running for component in components),
        interval=FAST_POLL_SECONDS,
    )
