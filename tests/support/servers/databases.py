"""Empty test databases of each kind, with direct SQL access that bypasses the steps."""

import os
import signal
import sqlite3
import subprocess
import uuid
from contextlib import closing, contextmanager

import psycopg
import pymysql
from psycopg.conninfo import conninfo_to_dict

from pipebeat.local.processes import create_parent_death_hook
from pipelines.connectors.registry import get_connection_class
from tests.support.polling import wait_until
from tests.support.programs import install_program
from tests.support.services import create_temporary_directory, remove_directory

PASSWORD = "pä55/wörd&secret"


class DatabaseFixture:
    """`kind` and `options` are the values of the connection form, and `connection` is the object that steps use."""

    def __init__(self, kind, connect, **options):
        self.kind, self.connect, self.options = kind, connect, options
        self.connection = get_connection_class(kind).model_validate(options)

    def sql(self, *statements):
        """Execute and commit each of `statements`, and return the rows of the last."""
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else None


@contextmanager
def create_postgresql_database(services):
    url = services.create_database()
    parts = conninfo_to_dict(url)
    yield DatabaseFixture(
        "postgresql",
        lambda: psycopg.connect(url, autocommit=True),
        host=parts["host"],
        database=parts["dbname"],
        username=parts["user"],
    )
    services.drop_database(url)


def create_sqlite_database(path):
    return DatabaseFixture("sqlite", lambda: sqlite3.connect(path, isolation_level=None), path=str(path))


class MysqlServer:
    """By default it listens only on a Unix socket. It allows LOCAL INFILE, so that only the client can reject it."""

    def __init__(self, network_arguments=("--skip-networking",)):
        self.network_arguments = network_arguments

    def __enter__(self):
        self.directory = create_temporary_directory()
        self.socket = str(self.directory / "mysql.sock")
        command = [
            install_program("mysql-server 9.*", "mysqld"),
            "--no-defaults",
            f"--datadir={self.directory / 'data'}",
            f"--log-error={self.directory / 'log'}",
            *(["--user=root"] if os.geteuid() == 0 else []),
            *("--innodb-redo-log-capacity=32M", "--innodb-doublewrite=OFF", "--innodb-flush-method=nosync"),
            *("--innodb-flush-log-at-trx-commit=0", "--skip-log-bin", "--performance-schema=OFF"),
        ]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        self.process = subprocess.Popen(
            [*command, f"--socket={self.socket}", *self.network_arguments, "--mysqlx=OFF", "--local-infile=ON"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=create_parent_death_hook(signal.SIGKILL),
        )
        wait_until(self._is_ready, timeout=90)
        self._execute_as_root(f"CREATE USER pipelines IDENTIFIED BY '{PASSWORD}'")
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        remove_directory(self.directory)

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self._execute_as_root(f"CREATE DATABASE {name}", f"GRANT ALL ON {name}.* TO pipelines")
        return DatabaseFixture(
            "mysql",
            lambda: self._connect(database=name),
            host=self.socket,
            database=name,
            username="pipelines",
            password=PASSWORD,
        )

    def _connect(self, **options):
        return pymysql.connect(unix_socket=self.socket, user="root", autocommit=True, ssl_disabled=True, **options)

    def _execute_as_root(self, *statements):
        with closing(self._connect()) as connection:
            for statement in statements:
                connection.cursor().execute(statement)

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            self._execute_as_root()
        except pymysql.OperationalError:
            return False
        return True
