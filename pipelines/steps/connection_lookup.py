from typing import TypeVar

from pipelines.connectors.base import Connection
from pipelines.errors import StepError
from pipelines.steps.context import StepContext

ConnectionT = TypeVar("ConnectionT", bound=Connection)


def get_connection(ctx: StepContext, name: str, expected_class: type[ConnectionT]) -> ConnectionT:
    """Return the project's connection `name`. Raise `StepError` unless it is an instance of `expected_class`."""
    connection = ctx.host.get_connection(name)
    if not isinstance(connection, expected_class):
        raise StepError(
            f"This step needs a connection of the kind {expected_class.label}, but {name!r} is {connection.label}."
        )
    return connection
