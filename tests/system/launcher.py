"""Starts `pipebeat` commands quickly, by forking a process that has already imported the libraries.

Each command is a real process, with its own environment, settings and session.
"""

import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from pipebeat.local.processes import create_parent_death_hook

ROOT = Path(__file__).parents[2]
# Only modules that read no settings and start no threads when they are imported.
PRELOADED_MODULES = """
    celery.app.base celery.apps.beat celery.apps.worker celery.concurrency.prefork celery.worker.consumer click croniter
    django.contrib.admin django.contrib.postgres.fields django.core.handlers.wsgi django.core.management
    django.db.backends.postgresql.base django.db.migrations gunicorn.app.base kombu.transport.redis psycopg
    pydantic.main redis rich.table yaml pipelines.definition pipelines.steps.registry
"""


class ForkedProcess:
    """The subset of subprocess.Popen that the tests use."""

    def __init__(self, arguments, environment, stdin, stdout, stderr):
        self.returncode = None
        self.pid = _send_request(start=[arguments, environment, [str(path) for path in (stdin, stdout, stderr)]])

    def poll(self):
        if self.returncode is None:
            self.returncode = _send_request(poll=self.pid)
        return self.returncode


def spawn_command(arguments, environment, stdin, stdout, stderr):
    """Start the command in a new interpreter, without preloaded modules."""
    with Path(stdin).open() as source, Path(stdout).open("a") as output, Path(stderr).open("a") as errors:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "pipebeat", *arguments],
            env=environment,
            cwd=ROOT,
            stdin=source,
            stdout=output,
            stderr=errors,
            start_new_session=True,
            preexec_fn=create_parent_death_hook(signal.SIGKILL),
        )


_request_lock = threading.Lock()


@functools.cache
def _get_launcher():
    command = [sys.executable, "-u", "-m", __name__]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _send_request(**request):
    with _request_lock:
        print(json.dumps(request), file=_get_launcher().stdin, flush=True)
        return json.loads(_get_launcher().stdout.readline())


def _serve_requests():
    """Serve start and poll requests from stdin. Returns only in a forked child, with its start request."""
    for module in PRELOADED_MODULES.split():
        importlib.import_module(module)
    gc.freeze()
    set_parent_death_signal = create_parent_death_hook(signal.SIGKILL)
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            exited_pid, status = os.waitpid(request["poll"], os.WNOHANG)
            print(json.dumps(os.waitstatus_to_exitcode(status) if exited_pid else None))
        elif pid := os.fork():
            print(pid)
        else:
            set_parent_death_signal()
            return request["start"]
    os._exit(0)


def _run_command(arguments, environment, streams):
    from pipebeat.cli import main

    os.setsid()
    # A shell starts a background job with SIGINT ignored, which this process would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, path in enumerate(streams):
        opened = os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.environ.clear()
    os.environ.update(environment)
    sys.dont_write_bytecode = "PYTHONDONTWRITEBYTECODE" in environment
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    sys.argv = ["pipebeat", *arguments]
    main(prog_name="pipebeat")


if __name__ == "__main__":
    _run_command(*_serve_requests())
