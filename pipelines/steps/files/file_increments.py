"""Compares downloaded files with the records of `only_new`, to find the content that has not been loaded."""

import hashlib
from dataclasses import dataclass, replace
from logging import Logger
from pathlib import Path

from pipelines.errors import StepError
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.file_decoder import CHUNK_SIZE, decompress_file
from pipelines.steps.base import Step
from pipelines.steps.consumers import list_source_dependents
from pipelines.steps.context import StepContext
from pipelines.steps.files.loaded_files import LoadedFiles, Record, get_content_size
from pipelines.steps.files.stable_files import Download, copy_prefix, find_last_line_end
from pipelines.steps.option_texts import iter_placeholders


@dataclass(frozen=True)
class Increment:
    name: str
    local_path: Path
    loaded_path: Path | None = None  # the prefix of `local_path` that an earlier run has loaded
    is_partial: bool = False  # the file is still being written


def find_increment(download: Download, loaded_files: LoadedFiles, log: Logger) -> Increment | None:
    """Return None if `download` has no new content. Otherwise, add its record to `loaded_files`."""
    entry, record = download.entry, loaded_files.get_record(download.entry.path)
    if not download.is_stable:
        size = find_last_line_end(download.local_path, entry.size) if download.is_line_based else 0
        # A truncated file is being written again, and may end up with the loaded content.
        if not size or loaded_files.is_truncated(entry := replace(entry, size=size)):
            return None
    if download.is_line_based and (download.is_fresh or not download.is_stable):
        download.local_path = copy_prefix(download.local_path, entry.size)  # isolated from further appends
    path = _decompress(download, log)
    digest, size = _hash_prefix(path), path.stat().st_size
    if record and record["sha256"] == (digest if "size" in record else _hash_prefix(download.local_path)):
        loaded_files.refresh_stamp(entry)
        return None
    loaded_files.add_record(entry, digest, size)
    loaded_path = _extract_prefix(download, path, record, log) if download.is_line_based else None
    return Increment(entry.path, path, loaded_path, is_partial=not download.is_stable)


def find_replay_increment(download: Download, limit: Record, record: Record, log: Logger) -> Increment | None:
    """Return the content that `limit` covers and the destination's `record` does not, or None."""
    path = _decompress(download, log)
    if not (limit_path := _extract_prefix(download, path, limit, log)):
        raise create_replay_error(limit, "replaced")
    loaded_path = _extract_prefix(download, path, record, log) if download.is_line_based else None
    if loaded_path and loaded_path.stat().st_size >= limit["size"]:
        return None
    return Increment(download.entry.path, limit_path, loaded_path, is_partial=path.stat().st_size > limit["size"])


def expand_increments(ctx: StepContext, source: Step, increments: list[Increment]) -> list[Increment]:
    """Return whole files if a consumer of `source` would replace the loaded rows with the appended ones."""
    if not (grown_names := [increment.name for increment in increments if increment.loaded_path]):
        return increments
    dependents = list_source_dependents([step for step in ctx.steps if isinstance(step, Step)], source)
    if (replacing_step := next(filter(_replaces_earlier_rows, dependents), None)) is None:
        return increments
    target = replacing_step.target
    if appending_step := next((step for step in dependents if step.appends), None):
        raise StepError(
            f"{grown_names[0]} has grown. Replacing {target} needs all its rows, but step "
            f"{appending_step.name or appending_step.type!r} would append the loaded ones again. Set `allow_partial` "
            "on the replacing step if only the new rows belong there, or give it a `read_file` step of its own."
        )
    ctx.log.info("Files that have grown are read in full, because their rows replace %s.", target)
    return [replace(increment, loaded_path=None) for increment in increments]


def _replaces_earlier_rows(step: Step) -> bool:
    if getattr(step, "mode", "replace") != "replace" or getattr(step, "allow_partial", True):
        return False
    return all(placeholder.source != "run_id" for placeholder in iter_placeholders(step, ("path", "schema", "table")))


def create_replay_error(limit: Record, change: str) -> StepError:
    return StepError(
        f"Cannot read {limit['path']} again for a destination that lacks its rows: "
        f"the file has been {change} since this run read it. Restore the file, and resume the run."
    )


def _decompress(download: Download, log: Logger) -> Path:
    return decompress_file(SourceFile(download.local_path, download.entry.path, log)).path


def _extract_prefix(download: Download, content_path: Path, record: Record, log: Logger) -> Path | None:
    """Return a copy of the content that `record` covers, or None if `content_path` does not start with it."""
    path = content_path if "size" in record else download.local_path
    if not record or _hash_prefix(path, size := get_content_size(record)) != record["sha256"]:
        return None
    return _decompress(replace(download, local_path=copy_prefix(path, size)), log)


def _hash_prefix(path: Path, size: int | None = None) -> str:
    digest, end = hashlib.sha256(), path.stat().st_size if size is None else size
    with path.open("rb") as stream:
        while chunk := stream.read(min(CHUNK_SIZE, end - stream.tell())):
            digest.update(chunk)
    return digest.hexdigest()
