"""Writes a step's table to a file. This module imports DuckDB, so step classes import it lazily."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from pipelines.connectors.storage.base import StorageEntry
from pipelines.connectors.storage.paths import is_pattern, normalize_relative_path
from pipelines.errors import StepError
from pipelines.formats.options import WriteOptions, detect_format
from pipelines.formats.writers.exporter import export_table
from pipelines.steps.context import StepContext
from pipelines.steps.files.storage_lookup import open_storage

DEFAULT_OPTIONS = WriteOptions()


def write_table(
    ctx: StepContext,
    table_sql_name: str,
    path: str,
    connection: str | None = None,
    format: str | None = None,
    options: WriteOptions = DEFAULT_OPTIONS,
    *,
    protect_existing: bool = False,
    guard_upload: Callable[[str, StorageEntry | None], AbstractContextManager[None]] | None = None,
) -> None:
    """Write a file atomically to the project directory or to `connection`. Placeholders in `path` are already filled.

    With `protect_existing`, a table derived from an empty source does not replace an existing file. The upload runs in
    the context that `guard_upload` returns for the path and the existing file.
    """
    with tempfile.TemporaryDirectory(dir=ctx.scratch) as directory, open_storage(ctx, connection) as storage:
        path = normalize_relative_path(path, storage.description)
        if is_pattern(path):
            raise StepError(f"The output path {path!r} cannot contain * or ?.")
        local_path = Path(directory, "table.gz" if path.lower().endswith(".gz") else "table")
        dump_table(ctx, table_sql_name, local_path, format or detect_format(path), options)
        size = local_path.stat().st_size
        existing_file = storage.stat(path) if guard_upload or (protect_existing and ctx.tables.empty_sources) else None
        if existing_file and ctx.tables.empty_sources:
            has_rows = ctx.tables.count_rows(table_sql_name)
            # If the output has no rows and the existing file has the same size, an earlier attempt wrote that file.
            if has_rows or existing_file.size != size:
                ctx.tables.require_nonempty_sources(path)
            if not has_rows:
                ctx.log.info("There are no new rows, so %s stays as it is.", path)
                return
        with guard_upload(path, existing_file) if guard_upload else nullcontext():
            storage.upload_file(local_path, path, ctx.host.confirm_lease)
    ctx.log.info("Wrote %s (%s bytes) in %s.", path, f"{size:,}", storage.description)
    if connection is None:
        ctx.outputs.append(path)


def dump_table(
    ctx: StepContext, table_sql_name: str, local_path: Path, format: str, options: WriteOptions = DEFAULT_OPTIONS
) -> None:
    """Write `local_path`, which is inside `ctx.scratch`. A name that ends in `.gz` is compressed."""
    export_table(ctx.tables, table_sql_name, local_path, format, options, scratch_directory=ctx.scratch)
