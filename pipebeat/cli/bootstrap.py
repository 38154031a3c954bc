"""The initialization that precedes every command that uses the database."""

from typing import TYPE_CHECKING

from pipebeat.cli.errors import DatabaseUnavailableError
from pipebeat.django_setup import set_up_django

if TYPE_CHECKING:
    from pipelines.access import Actor


def connect_to_database(*, wait: bool = False) -> "Actor":
    """Set up Django, verify the secret key, and return the Administrator actor that commands use.

    With `wait`, retry until PostgreSQL is reachable.
    """
    set_up_django()
    from django.db import OperationalError, connection

    from executions.database import retry_on_database_error
    from pipelines.access import Actor
    from pipelines.services.secret_key import check_secret_key

    if wait:
        retry_on_database_error(check_secret_key)
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise DatabaseUnavailableError(error) from None
    check_secret_key()
    return Actor.system("cli")
