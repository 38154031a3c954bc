"""A temporary installation with private PostgreSQL and Redis servers, driven through real `pipebeat` processes."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import textwrap

import psutil
import psycopg
import yaml
from psycopg.rows import dict_row

from pipebeat.local.home import prepare_home
from pipebeat.local.processes import kill_process_tree
from pipebeat.local.servers import Postgres, Redis
from pipebeat.local.web import is_web_server_ready
from tests.support.polling import wait_until
from tests.support.services import create_temporary_directory, remove_directory
from tests.system import launcher, servers

DEFAULT_TIMEOUT_SECONDS = 60


class Process:
    """One `pipebeat` command, in a separate process session."""

    def __init__(self, handle, arguments, log_path):
        self.arguments = arguments
        self.log_path = log_path
        self.pid = handle.pid
        self.poll = handle.poll

    @property
    def is_running(self):
        return self.poll() is None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def list_descendants(self):
        """Return a `psutil.Process` for each descendant."""
        return psutil.Process(self.pid).children(recursive=True)

    def send_signal(self, signal_number, children=False):
        for pid in [self.pid, *(child.pid for child in (self.list_descendants() if children else []))]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal_number)

    def wait(self, timeout=DEFAULT_TIMEOUT_SECONDS):
        """Returns the exit status."""
        wait_until(lambda: not self.is_running, timeout)
        return self.poll()

    def wait_until(self, condition, timeout=DEFAULT_TIMEOUT_SECONDS):
        """Fails immediately if the process exits before `condition` is true."""
        wait_until(lambda: not self.is_running or condition(), timeout)
        assert self.is_running, f"pipebeat {self.arguments[0]} ended with status {self.poll()}:\n{self.log}"

    def stop(self):
        self.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """SIGKILL the process tree. `send_signal(SIGKILL)` kills only this process."""
        if self.is_running:
            kill_process_tree(self.pid)
        self.wait()


class Installation:
    """Use it in a `with` block, or through the `installation` and `new_installation` fixtures.

    `postgres` and `redis` can be killed, stopped and started. `tcp` binds each to a loopback `port`.
    `durable` enables fsync. `spawn_interpreter` starts each command in a new interpreter instead of a fork.
    `env` is added to the environment of every command.
    """

    admin_password = servers.ADMIN_PASSWORD

    def __init__(self, env=None, lease_seconds=None, tcp=False, durable=False, spawn_interpreter=False):
        self.directory = create_temporary_directory()
        self.home = self.directory / "home"
        self.modules_directory = self.directory / "modules"
        self.modules_directory.mkdir()
        # The processes are killed, so they cannot remove their temporary files.
        self.temporary_directory = self.directory / "tmp"
        self.temporary_directory.mkdir()
        self.postgres = (servers.LoopbackPostgres if tcp else Postgres)(self.home, durable)
        self.redis = (servers.LoopbackRedis if tcp else Redis)(self.home)
        self.database_url, self.redis_url = self.postgres.url, self.redis.url
        self.port = servers.find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes = []
        self.env = {
            **servers.get_clean_environment(),
            "PIPEBEAT_HOME": str(self.home),
            "PIPEBEAT_DATABASE_URL": self.database_url,
            "PIPEBEAT_REDIS_URL": self.redis_url,
            "PIPEBEAT_SECRET_KEY": servers.SECRET_KEY,
            "PIPEBEAT_URL": self.url,
            "PYTHONPATH": os.pathsep.join([str(self.modules_directory), str(launcher.ROOT)]),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(self.temporary_directory),
            **({"PIPEBEAT_LEASE_SECONDS": str(lease_seconds)} if lease_seconds else {}),
            **(env or {}),
        }
        self._launch = launcher.spawn_command if spawn_interpreter else launcher.ForkedProcess
        self._file_counter = itertools.count(1)
        self._connection = None

    def __enter__(self):
        try:
            prepare_home(self.home)
            servers.copy_migrated_database(self.home)
            self.restart_server(self.redis)
            self.restart_server(self.postgres)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
        self.close_connection()
        self.redis.kill()
        if self.postgres.is_running:
            # Immediate shutdown, which releases the shared memory that SIGKILL would leak.
            self.postgres.stop_signal = signal.SIGQUIT
        self.postgres.stop(timeout=10)
        remove_directory(self.directory)

    def restart_server(self, server):
        """Kills `postgres` or `redis` if it still runs, starts it, and waits until it accepts connections."""
        self.close_connection()
        server.kill()
        server.start()
        server.wait_until_ready()

    def start_command(self, *arguments, env=None):
        """Starts a command in the background. In `env`, None removes a variable."""
        log = self._create_file(f"{arguments[0]}.log")
        return self._start_process(arguments, env, os.devnull, log, log)

    def run_cli(self, *arguments, check=True, env=None, input="", timeout=DEFAULT_TIMEOUT_SECONDS):
        """Runs a command to completion. Returns a subprocess.CompletedProcess, with text."""
        stdin, stdout, stderr = (
            self._create_file("stdin", input),
            self._create_file("stdout"),
            self._create_file("stderr"),
        )
        process = self._start_process(arguments, env, stdin, stdout, stderr)
        result = subprocess.CompletedProcess(arguments, process.wait(timeout), stdout.read_text(), process.log)
        assert not check or result.returncode == 0, (
            f"{arguments} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
        return result

    def start_beat(self, env=None):
        return self.start_command("beat", env=env)

    def start_worker(self, concurrency=1, queues=("default",), env=None, name=None):
        queues = queues if isinstance(queues, str) else ",".join(queues)
        name_arguments = ["--name", name] if name else []
        return self.start_command("worker", "--concurrency", concurrency, "--queues", queues, *name_arguments, env=env)

    def start_web(self, env=None):
        """Returns the URL once the server responds. The process is stored as `web`."""
        self.web = self.start_command("web", "--port", self.port, env=env)
        self.web.wait_until(lambda: is_web_server_ready(f"127.0.0.1:{self.port}"))
        return self.url

    def apply_definition(self, definition, *options, check=True):
        """`definition` is YAML text or a dict."""
        text = (
            textwrap.dedent(definition) if isinstance(definition, str) else yaml.safe_dump(definition, sort_keys=False)
        )
        return self.run_cli("apply", self._create_file("definition.yaml", text), *options, check=check)

    def list_runs(self, pipeline=None, limit=1000):
        """Returns `pipebeat runs --json`, newest first. It starts a process, so poll with `execute_sql` instead."""
        return json.loads(self.run_cli("runs", *([pipeline] if pipeline else []), "--limit", limit, "--json").stdout)

    def run_python(self, code):
        """Runs code in a process that has Django set up, and returns its stdout."""
        return self.run_cli("manage", "shell", "--no-imports", "--command", textwrap.dedent(code)).stdout

    def execute_sql(self, query, params=None):
        """Runs in autocommit mode. Returns the rows as dicts."""
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(self.database_url, autocommit=True, row_factory=dict_row)
        cursor = self._connection.execute(query, params)
        return cursor.fetchall() if cursor.description else []

    def query_value(self, query, params=None):
        """The first column of the first row, or None."""
        return next((value for row in self.execute_sql(query, params) for value in row.values()), None)

    def write_module(self, name, source):
        """Makes `name:function` available to python steps, as everything under `tests` already is."""
        (self.modules_directory / f"{name}.py").write_text(textwrap.dedent(source))

    def get_project_directory(self, project):
        directory = self.home / "files" / project
        directory.mkdir(exist_ok=True)
        return directory

    def read_logs(self):
        """Returns the tail of each process's and server's log."""
        sources = [(f"pipebeat {' '.join(process.arguments)}", process.log_path) for process in self.processes]
        sources += [(server.name, server.log_path) for server in (self.postgres, self.redis)]
        texts = [(title, path.read_text(errors="replace")[-6000:]) for title, path in sources if path.exists()]
        return "\n".join(f"--- {title}\n{text}" for title, text in texts if text)

    def _start_process(self, arguments, env, stdin, stdout, stderr):
        arguments = [str(argument) for argument in arguments]
        environment = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        process = Process(self._launch(arguments, environment, stdin, stdout, stderr), arguments, stderr)
        self.processes.append(process)
        return process

    def _create_file(self, name, text=""):
        path = self.directory / f"{next(self._file_counter)}-{name}"
        path.write_text(text)
        return path

    def close_connection(self):
        if self._connection is not None:
            self._connection.close()
