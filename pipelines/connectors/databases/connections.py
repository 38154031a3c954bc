"""Database connection kinds. A driver module is imported only when a connection is opened."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, SecretStr, field_validator

from pipelines.connectors.base import Connection
from pipelines.connectors.tls import create_ssl_context, find_system_ca_file, is_local_host
from pipelines.errors import StepError, UnreachableError
from pipelines.fields import Duration

if TYPE_CHECKING:
    from pipelines.connectors.databases.base import DatabaseSession

# The messages of libpq and PyMySQL for a certificate that is not trusted, and for a server without TLS.
_TLS_FAILURE = re.compile(
    r"certificate verify failed|does not match host name|root certificate|server does not support SSL|SSL is required"
)
_TLS_HINT = (
    "This connection verifies the server's TLS certificate. To trust a private one, set `ca_file` to the certificate "
    "of its issuer, and `host` to a name that it lists. To opt out, set `tls` to `require` (encrypted, but not "
    "verified) or `disable` (not encrypted)."
)


class Database(Connection):
    label = "Database"
    session_class_path: ClassVar[str]

    @property
    def address(self) -> tuple[object, ...]:
        """Compares equal for connections that identify the same database with the same options."""
        raise NotImplementedError

    @contextmanager
    def open(self, *, write: bool = False) -> Iterator["DatabaseSession"]:
        """Begin a transaction, which is rolled back on exit unless it was committed."""
        session_class: type[DatabaseSession] = resolve_name(f"pipelines.connectors.databases.{self.session_class_path}")
        with ExitStack() as stack:
            try:
                session = stack.enter_context(session_class.open(self, write))
            except StepError as error:
                raise UnreachableError(str(error)) from None
            yield session

    def list_schemas(self) -> list[str]:
        with self.open() as session:
            return session.list_schemas()

    def list_tables(self, schema: str | None = None) -> list[str]:
        """List the tables and views of `schema`."""
        with self.open() as session:
            return session.list_data_tables(schema or session.get_default_schema())

    def get_column_types(self, schema: str | None, table: str) -> dict[str, str]:
        """Return the declared type of each column of `table`, by column name."""
        with self.open() as session:
            return {
                column.name: column.declared_type
                for column in session.list_columns(session.require_table(schema, table))
            }

    def test(self) -> str:
        with self.open() as session:
            return f"{session.get_version()} responded."


class DatabaseServer(Database):
    host: str = Field(min_length=1)
    """The server's name or address, or the path of its Unix socket."""
    port: int
    database: str = Field(min_length=1)
    """The database's name."""
    username: str = Field(min_length=1)
    """Pipelines can do all that this account may, so grant it only the privileges that they need."""
    password: SecretStr | None = None
    """The account's password."""
    tls: Literal["prefer", "require", "verify", "disable"] = "prefer"
    """`verify` encrypts and checks the server's certificate, and `require` only encrypts. `prefer` is `verify` for
    another host. For localhost and Unix sockets it encrypts if the server can."""
    ca_file: str | None = None
    """A file on the workers with the certificates to trust, instead of the system's."""
    timeout: Duration = timedelta(seconds=10)
    """How long to wait for the server when connecting."""
    statement_timeout: Duration | None = None
    """Cancel a statement that takes longer than this."""
    lock_timeout: Duration = timedelta(minutes=30)
    """How long a write waits for a table that another transaction has locked."""

    @property
    def address(self) -> tuple[object, ...]:
        return self.host, self.port, self.database

    @property
    def verifies_certificate(self) -> bool:
        return self.tls == "verify" or (self.tls == "prefer" and not is_local_host(self.host))

    def create_error(self, message: str, error_class: type[StepError] = StepError) -> StepError:
        needs_hint = self.verifies_certificate and _TLS_FAILURE.search(message)
        return super().create_error(f"{message}\n{_TLS_HINT}" if needs_hint else message, error_class)


class Postgresql(DatabaseServer):
    """A PostgreSQL database."""

    kind = "postgresql"
    label = "PostgreSQL"
    session_class_path = "postgresql:PostgresqlSession"

    port: int = Field(5432, ge=1, le=65535)
    """The server's port."""

    def build_tls_options(self) -> dict[str, Any]:
        if self.verifies_certificate:
            return {"sslmode": "verify-full", "sslrootcert": self.ca_file or find_system_ca_file() or "system"}
        return {"sslmode": self.tls}


class Mysql(DatabaseServer):
    """A MySQL or MariaDB database. Needs the `mysql` extra."""

    kind = "mysql"
    label = "MySQL or MariaDB"
    session_class_path = "mysql:MysqlSession"

    port: int = Field(3306, ge=1, le=65535)
    """The server's port."""

    def build_tls_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"ssl_disabled": self.tls == "disable"}
        if self.verifies_certificate:
            options["ssl"] = create_ssl_context(self.ca_file)
        elif self.tls == "require":
            options["ssl"] = {"verify_mode": "none"}
        return options


class Sqlite(Database):
    """One SQLite file."""

    kind = "sqlite"
    label = "SQLite"
    session_class_path = "sqlite:SqliteSession"

    path: str
    """The file's full path on the workers. The first write creates it."""
    timeout: Duration = timedelta(seconds=30)
    """How long to wait while another program has the file locked."""

    @property
    def address(self) -> tuple[object, ...]:
        return (Path(self.path).resolve(),)

    @field_validator("path")
    @classmethod
    def _validate_path(cls, path: str) -> str:
        if not Path(path).is_absolute() or "\0" in path:
            raise ValueError("`path` must be the file's full path, such as /srv/data/shop.db.")
        return path

    def test(self) -> str:
        path = Path(self.path)
        if path.exists():
            return super().test()
        if not path.parent.is_dir():
            raise StepError(f"The directory {path.parent} does not exist.")
        return f"{path} does not exist yet. The first write will create it."
