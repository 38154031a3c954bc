"""Finds out whether a later run's load of a file included the rows that an earlier run has saved."""

import tempfile
from pathlib import Path

from pipelines.errors import StepError
from pipelines.steps.context import StepContext
from pipelines.steps.files.file_increments import find_replay_increment
from pipelines.steps.files.loaded_files import Record
from pipelines.steps.files.stable_files import Download
from pipelines.steps.files.storage_lookup import open_storage


def is_content_included(ctx: StepContext, connection: str | None, earlier: Record, later: Record) -> bool | None:
    """True if the `later` content starts with the `earlier`, and None if the file no longer tells."""
    if earlier["sha256"] == later["sha256"]:
        return True
    if "size" not in earlier or "size" not in later:
        return None
    if later["size"] <= earlier["size"]:
        return False
    ctx.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ctx.scratch) as directory, open_storage(ctx, connection) as storage:
        if (entry := storage.stat(later["path"])) is None:
            return None
        download = Download(entry, Path(directory, "file"), is_line_based=True)
        storage.download_file(entry.path, download.local_path)
        try:
            increment = find_replay_increment(download, later, earlier, ctx.log)
        except StepError:
            return None
        return increment is None or increment.loaded_path is not None
