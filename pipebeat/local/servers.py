"""The private PostgreSQL and Redis of one home. They listen only on Unix sockets in a folder closed to others."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipebeat import config
from pipebeat.local import programs
from pipebeat.local.home import HomeLockedError, lock_home
from pipebeat.local.processes import ChildProcess, ProcessHandle, create_parent_death_hook
from pipebeat.operations.wait import wait_for_condition
from pipelines.errors import UnavailableError

# Recovery after a power cut replays the log, which can take minutes on a slow disk.
START_TIMEOUT_SECONDS = 600
POSTGRES_SETTINGS = {
    "listen_addresses": "",
    "max_connections": "300",
    "shared_buffers": "256MB",
    # Each run leaves dead rows at the head of the queue's indexes, where every claim has to step over them.
    "autovacuum_naptime": "10s",
    "random_page_cost": "1.1",
    # Compiling takes longer than any of Pipebeat's queries.
    "jit": "off",
    "log_checkpoints": "off",
}


class Server(ChildProcess):
    """Runs as the caller, or as `nobody` when the caller is root."""

    def __init__(self, name: str, home: Path) -> None:
        super().__init__(name, home)
        self.sockets = config.get_socket_directory(home)
        self.log = home / "logs" / f"{name.lower()}.log"
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def command(self) -> list[str | Path]:
        """Prepares whatever the server needs, and returns its command line."""
        raise NotImplementedError

    def answers(self) -> bool:
        raise NotImplementedError

    def launch(self) -> ProcessHandle:
        self._let_account_into_home()
        self._make_own_folder(self.sockets)
        command = self.command()
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                # Out of reach of the terminal's Ctrl-C: the servers must be the last to stop.
                start_new_session=True,
                preexec_fn=create_parent_death_hook(self.stop_signal),
                **self._as_account(),
            )

    def wait_until_ready(self) -> None:
        if (
            not wait_for_condition(lambda: not self.running or self.answers(), START_TIMEOUT_SECONDS)
            or not self.running
        ):
            last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
            raise UnavailableError(f"{self.name} did not start. The end of {self.log} says:\n{last_lines}")

    def kill(self) -> None:
        super().kill()
        # Succeeds only for the last server to leave it.
        with contextlib.suppress(OSError):
            self.sockets.rmdir()

    def program(self, name: str) -> Path:
        path = programs.find_server_program(self.home, name)
        self._require_reach(path, "Set PIPEBEAT_PROGRAMS to a folder that it can reach")
        return path

    def _as_account(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "cwd": "/",
            "stdin": subprocess.DEVNULL,
            # No secrets, and no PGPORT or PGDATA meant for another server. On macOS PostgreSQL needs a locale.
            "env": {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"},
        }
        if self._account:
            options |= {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        return options

    def _let_account_into_home(self) -> None:
        if self._account:
            self._require_reach(self.home.parent, f"Set PIPEBEAT_HOME to a folder such as {config.ROOT_HOME}")
            self.home.chmod(self.home.stat().st_mode | stat.S_IXOTH)

    def _require_reach(self, path: Path, advice: str) -> None:
        if self._account and subprocess.run(["test", "-x", path], **self._as_account()).returncode:
            raise UnavailableError(
                f"PostgreSQL refuses to run as root, so the private servers run as 'nobody', and that account cannot "
                f"reach {path}. {advice}, or run Pipebeat from an ordinary account."
            )

    def _make_own_folder(self, path: Path) -> None:
        path.mkdir(mode=0o700, exist_ok=True)
        found = path.lstat()
        owners = {os.geteuid(), self._account.pw_uid} if self._account else {os.geteuid()}
        if not stat.S_ISDIR(found.st_mode) or found.st_uid not in owners:
            raise UnavailableError(
                f"{path} must be a folder of this account's own, and is not. Remove it and start again."
            )
        path.chmod(0o700)
        if self._account:
            os.chown(path, self._account.pw_uid, self._account.pw_gid, follow_symlinks=False)


class Postgres(Server):
    # SIGTERM would wait for every client to leave.
    stop_signal = signal.SIGINT

    def __init__(self, home: Path, durable: bool = True) -> None:
        """Only a database that will be thrown away should give up `durable`, which is fsync."""
        super().__init__("PostgreSQL", home)
        self.data = home / "postgresql"
        self.durable = durable

    @property
    def url(self) -> str:
        return self.url_of(config.DATABASE_NAME)

    def url_of(self, database: str) -> str:
        return config.get_private_database_url(self.home, database)

    def command(self) -> list[str | Path]:
        if not self.data.exists():
            self._create_cluster()
        # After a reboot these may name a live process that is no server. PostgreSQL still refuses to start beside
        # a real one, which it finds by its shared memory.
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        for lock in self.sockets.glob(".s.PGSQL.*.lock"):
            lock.unlink()
        settings = {
            **POSTGRES_SETTINGS,
            "unix_socket_directories": str(self.sockets),
            "fsync": "on" if self.durable else "off",
        }
        return [self.program("postgres"), "-D", self.data, *(f"--{name}={value}" for name, value in settings.items())]

    def answers(self) -> bool:
        from psycopg import pq

        return pq.PGconn.ping(self.url_of("postgres").encode()) == pq.Ping.OK

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        self.create_database(config.DATABASE_NAME)

    def create_database(self, name: str, template: str = "template0") -> str:
        """Does nothing if it exists. Returns its URL."""
        import psycopg
        from psycopg.sql import SQL, Identifier

        with psycopg.connect(self.url_of("postgres"), autocommit=True) as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone():
                connection.execute(SQL("CREATE DATABASE {} TEMPLATE {}").format(Identifier(name), Identifier(template)))
        return self.url_of(name)

    def _create_cluster(self) -> None:
        # Built aside and renamed, so that an interrupted first start leaves no half-made database.
        unfinished = self.home / "postgresql.new"
        shutil.rmtree(unfinished, ignore_errors=True)
        self._make_own_folder(unfinished)
        result = subprocess.run(
            [
                self.program("initdb"),
                f"--pgdata={unfinished}",
                f"--username={config.DATABASE_USER}",
                "--auth-local=trust",
                "--auth-host=reject",
                "--encoding=UTF8",
                f"--locale={'C.UTF-8' if sys.platform == 'linux' else 'en_US.UTF-8'}",
                *([] if self.durable else ["--no-sync"]),
            ],
            capture_output=True,
            text=True,
            preexec_fn=create_parent_death_hook(signal.SIGKILL),
            **self._as_account(),
        )
        if result.returncode:
            raise UnavailableError(f"PostgreSQL could not create its database in {self.home}:\n{result.stderr.strip()}")
        unfinished.rename(self.data)


class Redis(Server):
    """Keeps nothing on disk: PostgreSQL is the only record."""

    def __init__(self, home: Path) -> None:
        super().__init__("Redis", home)
        self.socket = self.sockets / config.REDIS_SOCKET
        self.url = config.get_private_redis_url(home)

    def command(self) -> list[str | Path]:
        return [
            self.program("redis-server"),
            *("--port", "0", "--unixsocket", self.socket, "--unixsocketperm", "700"),
            *("--save", "", "--appendonly", "no", "--dir", self.sockets),
        ]

    def answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0


def list_private_servers(home: Path) -> list[Server]:
    """Those of the two that the environment does not name."""
    wanted = {"PIPEBEAT_DATABASE_URL": Postgres(home), "PIPEBEAT_REDIS_URL": Redis(home)}
    return [server for variable, server in wanted.items() if not os.environ.get(variable)]


@contextlib.contextmanager
def run_servers(servers: list[Server]) -> Iterator[None]:
    """Does not wait for them to answer, so that the caller can load Django meanwhile. Needs the home's lock."""
    if servers and programs.is_download_needed(servers[0].home):
        print("Installing PostgreSQL and Redis from conda-forge. This happens once.", file=sys.stderr)
    with contextlib.ExitStack() as stack:
        for server in servers:
            # A checkpoint cut short costs the next start a recovery.
            stack.callback(server.stop, START_TIMEOUT_SECONDS)
            server.start()
        yield


@contextlib.contextmanager
def ensure_database_running(home: Path, holder: str) -> Iterator[None]:
    """For a single command: starts the private PostgreSQL, unless it is running or another server is named."""
    postgres = Postgres(home)
    if os.environ.get("PIPEBEAT_DATABASE_URL"):
        yield
        return
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock_home(home, holder))
        except HomeLockedError:
            if not postgres.answers():
                raise
        else:
            stack.enter_context(run_servers([postgres]))
            postgres.wait_until_ready()
        yield
