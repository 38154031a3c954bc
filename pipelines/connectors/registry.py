"""Kinds of connection by name."""

from pkgutil import resolve_name

from pipelines.connectors.base import Connection
from pipelines.errors import InvalidInputError

CONNECTION_KINDS = {
    "postgresql": "pipelines.connectors.databases.connections:Postgresql",
    "mysql": "pipelines.connectors.databases.connections:Mysql",
    "sqlite": "pipelines.connectors.databases.connections:Sqlite",
    "s3": "pipelines.connectors.storage.s3:S3",
    "sftp": "pipelines.connectors.storage.sftp:Sftp",
    "http": "pipelines.connectors.http.connection:Http",
    "smtp": "pipelines.connectors.smtp:Smtp",
    "apprise": "pipelines.connectors.notifications:Apprise",
}


def get_connection_class(name: str) -> type[Connection]:
    if name not in CONNECTION_KINDS:
        raise InvalidInputError(
            f"There is no kind of connection {name!r}. The kinds are: {', '.join(CONNECTION_KINDS)}.", "kind"
        )
    found: type[Connection] = resolve_name(CONNECTION_KINDS[name])
    return found
