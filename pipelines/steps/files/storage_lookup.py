"""Opens the storage that a step's `connection` option refers to."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pipelines.connectors.storage.base import Storage, StorageConnection
from pipelines.connectors.storage.local import LocalStorage
from pipelines.errors import InvalidInputError, StepError
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext
from pipelines.steps.download_cache import DownloadCache


@contextmanager
def open_storage(ctx: StepContext, connection: str | None) -> Iterator[Storage]:
    """Open the storage of `connection`, by default the project directory. An invalid path raises `StepError`."""
    backend = get_connection(ctx, connection, StorageConnection) if connection else LocalStorage(ctx.files)
    try:
        with backend.open() as storage:
            if connection:
                storage.description = f"the directory of the connection {connection}"
            if connection and ctx.download_cache:
                _cache_downloads(storage, connection, ctx.download_cache)
            yield storage
    except InvalidInputError as error:
        raise StepError(str(error)) from error


def _cache_downloads(storage: Storage, connection: str, cache: DownloadCache) -> None:
    download_file, requested_paths = storage.download_file, set[str]()

    def fetch_cached_file(path: str, local_path: Path) -> None:
        # A step requests a file again because it has changed.
        if path in requested_paths:
            cache.entries.pop((connection, path), None)
        requested_paths.add(path)
        cache.fetch_file((connection, path), local_path, partial(download_file, path))

    storage.download_file = fetch_cached_file  # type: ignore[method-assign]
