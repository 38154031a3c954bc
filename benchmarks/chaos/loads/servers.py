"""The source and destination servers, with direct access that bypasses the steps and the proxies."""

import csv
import io
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.chaos.loads.commits import CommitGate, CommitProxy, GatedMailServer
from benchmarks.chaos.loads.definitions import MAIL, RESTRICTED_DATABASES, Destination, LoadPipeline
from pipebeat import config
from tests.support.servers.databases import DatabaseFixture, MysqlServer, create_sqlite_database
from tests.system.installation import Installation

ACCOUNT_COUNT = 200
RESTRICTED_USER = "loader"
COLUMN_NAMES = ("id", "note", "amount", "changed_at")
SOURCE_COLUMNS = {
    "postgresql": "id serial PRIMARY KEY, note varchar(60), amount int, changed_at timestamptz DEFAULT now()",
    "mysql": "id int AUTO_INCREMENT PRIMARY KEY, note varchar(60), amount int, changed_at datetime(6) DEFAULT now(6)",
}
TIMESTAMP_TYPES = {"postgresql": "timestamp", "mysql": "datetime(6)"}


class DataServers:
    """The PostgreSQL databases are in the installation's server, so its crashes interrupt the loads too."""

    def __init__(self, stack: ExitStack, installation: Installation, pipelines: list[LoadPipeline]) -> None:
        """`stack` stops the servers."""
        self._stack, self._installation = stack, installation
        self.gate = CommitGate()
        mysql = stack.enter_context(MysqlServer())
        self.databases = {
            "postgresql": self._create_postgresql_database("shop"),
            "postgresql-restricted": self._create_postgresql_database("restricted"),
            "mysql": mysql.create_database(),
            "mysql-restricted": mysql.create_database(),
            "sqlite": create_sqlite_database(installation.directory / "shop.db"),
        }
        self.connections: dict[str, dict[str, Any]] = {}  # by name, the request body that creates it
        for name, columns in SOURCE_COLUMNS.items():
            self.databases[name].sql(f"CREATE TABLE events ({columns})", f"CREATE USER {RESTRICTED_USER}")
            self.connections[name] = {"kind": name, "options": self.databases[name].options}
        self.databases["postgresql"].sql(
            f"CREATE TABLE accounts ({SOURCE_COLUMNS['postgresql']})",
            f"INSERT INTO accounts (note, amount) SELECT 'new', 0 FROM generate_series(1, {ACCOUNT_COUNT})",
        )
        for pipeline in pipelines:
            for destination in pipeline.destinations:
                self.connections[pipeline.get_connection_name(destination)] = (
                    self._start_mail_server(pipeline, destination)
                    if destination.server == MAIL
                    else self._prepare_database(pipeline, destination)
                )

    def read_rows(self, database_name: str, table: str, columns: tuple[str, ...]) -> list[tuple[Any, ...]]:
        """A table that no run has created has no rows."""
        database = self.databases[database_name]
        if table not in database.connection.list_tables():
            return []
        return database.sql(f"SELECT {', '.join(columns)} FROM {table}")

    def read_messages(self) -> list[tuple[int, list[tuple[str, ...]]]]:
        """Return the run id and the attached rows of each message."""
        messages = []
        for message in self._mail_server.messages:
            text = next(message.iter_attachments()).get_payload(decode=True).decode("utf-8-sig")
            rows = [tuple(row[name] for name in COLUMN_NAMES) for row in csv.DictReader(io.StringIO(text))]
            messages.append((int(message["Subject"]), rows))
        return messages

    def has_effect(self, pipeline: LoadPipeline, destination: Destination, run_id: int) -> bool:
        """Whether `destination` has a row or a message from run `run_id`."""
        if destination.server == MAIL:
            return any(int(message["Subject"]) == run_id for message in self._mail_server.messages)
        table = pipeline.get_table_name(destination)
        return bool(self.databases[destination.server].sql(f"SELECT 1 FROM {table} WHERE run_id = {run_id} LIMIT 1"))

    def _create_postgresql_database(self, name: str) -> DatabaseFixture:
        server = self._installation.postgres
        url = server.create_database(name)
        return DatabaseFixture(
            "postgresql",
            lambda: psycopg.connect(url, autocommit=True),
            host=str(server.socket_directory),
            port=server.port,
            database=name,
            username=config.DATABASE_USER,
        )

    def _start_mail_server(self, pipeline: LoadPipeline, destination: Destination) -> dict[str, Any]:
        self._mail_server = self._stack.enter_context(GatedMailServer(self.gate, pipeline.name, destination))
        return {"kind": "smtp", "options": self._mail_server.options}

    def _prepare_database(self, pipeline: LoadPipeline, destination: Destination) -> dict[str, Any]:
        """Create the table unless the step can, start a proxy, and return the connection."""
        database, table = self.databases[destination.server], pipeline.get_table_name(destination)
        options = dict(database.options)
        if destination.kind == "script":
            database.sql(f"CREATE TABLE {table} (run_id bigint)")
        if destination.server in RESTRICTED_DATABASES:
            timestamp_type = TIMESTAMP_TYPES[database.kind]
            database.sql(
                f"CREATE TABLE {table} (id int, note text, amount int, changed_at {timestamp_type}, run_id bigint)",
                f"GRANT SELECT, INSERT ON {table} TO {RESTRICTED_USER}",
            )
            options |= {"username": RESTRICTED_USER, "password": None}
        if database.kind != "sqlite":
            # PostgreSQL's `host` is the directory of the socket, and MySQL's is the socket.
            socket_name = f".s.PGSQL.{options['port']}" if database.kind == "postgresql" else ""
            host = self._installation.directory / f"proxy-{len(self.connections)}"
            (host / socket_name).parent.mkdir(exist_ok=True)
            target_path = Path(options["host"], socket_name)
            self._stack.enter_context(
                CommitProxy(host / socket_name, target_path, self.gate, pipeline.name, destination)
            )
            options |= {"host": str(host), "tls": "disable"}
        return {"kind": database.kind, "options": options}
