"""The places where files are: the project's folder, S3 and SFTP."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipelines.connectors.storage.base import Storage, StorageConnection
from pipelines.connectors.storage.local import LocalStorage
from pipelines.errors import InvalidInputError, StepError
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext


@contextmanager
def opened(ctx: StepContext, connection: str | None) -> Iterator[Storage]:
    place = get_connection(ctx, connection, StorageConnection) if connection else LocalStorage(ctx.files)
    try:
        with place.open() as storage:
            if connection:
                storage.where = f"the folder of the connection {connection}"
            yield storage
    except InvalidInputError as error:
        raise StepError(str(error)) from error
