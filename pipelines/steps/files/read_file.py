import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NoReturn

from pydantic import Field, field_validator

from pipelines.connectors.storage.base import Storage, StorageEntry
from pipelines.connectors.storage.paths import check_path, normalize_relative_path
from pipelines.errors import StepError, UnreachableError
from pipelines.fields import ConnectionName, Duration, FilePath, Options
from pipelines.formats.options import Format, ReadOptions, detect_format
from pipelines.steps.base import Deferred, NothingToDo, Step
from pipelines.steps.context import StepContext
from pipelines.steps.files import stable_files
from pipelines.steps.files.file_increments import (
    Increment,
    create_replay_error,
    expand_increments,
    find_increment,
    find_replay_increment,
)
from pipelines.steps.files.loaded_files import LoadedFiles, Reader
from pipelines.steps.files.stable_files import Download
from pipelines.steps.files.storage_lookup import open_storage
from pipelines.steps.files.wait_deadline import compute_deadline, parse_wait
from pipelines.steps.selecting_placeholders import find_selecting_placeholders, resolve_scope

if TYPE_CHECKING:
    from pipelines.steps.parameters import Parameter

MAX_FILES = 10_000
LINE_BASED_FORMATS = ("csv", "tsv", "jsonl")


class _SourceOptions(Options):
    """A separate class, so that forms list these options before the format options."""

    path: FilePath
    """A file, a dated name such as `orders-${date}.csv`, or a pattern such as `inbox/*.csv`."""
    connection: ConnectionName | None = None
    """An S3 or SFTP connection. By default, the file is in the project directory."""
    format: Format | None = None
    """Needed only when the file extension does not indicate the format."""
    wait_until: str | None = None
    """Wait for the file, without blocking a worker, until a time such as `07:00` or for a duration like `2 hours`."""
    check_every: Duration = Field(timedelta(minutes=1), ge=timedelta(seconds=1))
    """How often to check for the file while waiting."""
    min_age: Duration | None = None
    """Ignore a file until it has not changed for this long, in case its upload pauses for over 10 seconds."""
    only_new: bool = False
    """Read only files and appended rows that this step has not yet loaded. With none, the run has nothing to do."""
    file_column: str | None = Field(None, min_length=1)
    """Add a column of this name with the path of each row's file."""

    @field_validator("wait_until")
    @classmethod
    def _validate_wait_until(cls, text: str | None) -> str | None:
        if text is not None:
            parse_wait(text)
        return text


class ReadFile(ReadOptions, _SourceOptions, Step):
    """Read CSV, TSV, JSON, JSON Lines, Parquet or Excel, plain or gzipped. Several files become one table."""

    label: ClassVar[str] = "Read a file"
    group: ClassVar[str] = "Sources"
    is_source: ClassVar[bool] = True
    reads_current_table: ClassVar[bool] = False

    type: Literal["read_file"] = "read_file"

    def check(self, declared: Mapping[str, "Parameter"]) -> None:
        check_path(self.path, self.connection)

    def run(self, ctx: StepContext) -> None:
        from pipelines.steps.files.table_reader import load_increments

        ctx.scratch.mkdir(parents=True, exist_ok=True)
        loaded_files = self._create_loaded_files(ctx)
        with tempfile.TemporaryDirectory(dir=ctx.scratch) as directory:
            try:
                with open_storage(ctx, self.connection) as storage:
                    path = normalize_relative_path(ctx.fill(self.path), storage.description)
                    downloads: list[Download] = []
                    if self.only_new and ctx.state_limit is not None:
                        increments = self._download_for_replay(ctx, storage, Path(directory), loaded_files)
                    else:
                        downloads = self._download_files(ctx, storage, path, Path(directory), loaded_files)
                        increments = self._find_increments(ctx, downloads, loaded_files)
                    if not increments:
                        description = f"{path!r} in {storage.description}"
                        self._raise_for_missing_file(ctx, description, loaded_files.latest_slot)
                    increments = expand_increments(ctx, self, increments)
                    names = [increment.name for increment in increments]
                    formats = {self.format or detect_format(name) for name in names}
                if len({"csv" if format == "tsv" else format for format in formats}) > 1:
                    raise StepError(f"{path!r} matches files of several formats: {', '.join(sorted(formats))}.")
                suffix = f" and {len(names) - 20:,} more" * (len(names) > 20)
                ctx.log.info("Reading %s%s.", ", ".join(names[:20]), suffix)
                load_increments(ctx, increments, min(formats), self, self.file_column, has_partitions=names != [path])
            except NothingToDo:
                loaded_files.save_records()
                raise
            if self.connection is None:
                _require_unchanged(downloads)
        loaded_files.save_records()

    def _create_loaded_files(self, ctx: StepContext) -> LoadedFiles:
        steps = [step for step in ctx.steps if isinstance(step, ReadFile) and step.only_new]
        if not any(step is self for step in steps):
            steps = [step for step in steps if not self.step_id or step.step_id != self.step_id] + [self]
        # The steps of an unsaved definition have no ids.
        readers = [
            Reader(step.step_id or f"#{index}", step.connection, step.path, step.sheet or step.records)
            for index, step in enumerate(steps)
        ]
        reader = readers.pop(next(index for index, step in enumerate(steps) if step is self))
        all_steps = [step for step in ctx.steps if isinstance(step, Step)]
        scope = resolve_scope(find_selecting_placeholders(all_steps, self), ctx) if self.only_new else {}
        return LoadedFiles(ctx, reader, readers, scope)

    def _create_download(self, entry: StorageEntry, local_path: Path) -> Download:
        return Download(entry, local_path, (self.format or detect_format(entry.path)) in LINE_BASED_FORMATS)

    def _download_files(
        self, ctx: StepContext, storage: Storage, path: str, directory: Path, loaded_files: LoadedFiles
    ) -> list[Download]:
        entries = storage.find_files(path)
        if self.min_age:
            entries = [entry for entry in entries if entry.modified <= (datetime.now(UTC) - self.min_age).timestamp()]
        if self.only_new:
            entries = [entry for entry in entries if not loaded_files.is_unchanged(entry)]
        if len(entries) > MAX_FILES:
            raise StepError(f"{path!r} matches {len(entries):,} files, and the limit is {MAX_FILES:,}.")
        timeout = stable_files.TIMEOUT_SECONDS
        if self.only_new or self.wait_until:  # a later attempt or run reads the file
            timeout = 2 * stable_files.QUIET_SECONDS
        downloads = stable_files.download_stable_files(
            storage,
            [self._create_download(entry, directory / str(index)) for index, entry in enumerate(entries)],
            0 if ctx.is_test else timeout,
            ctx.log,
            lambda entry: self.only_new and loaded_files.is_truncated(entry),
        )
        for download in downloads:
            download.is_stable |= ctx.is_test  # previews and test runs write nothing, and do not wait
            if not download.is_stable:
                self._handle_unstable_file(ctx, download.entry.path)
        return downloads

    def _handle_unstable_file(self, ctx: StepContext, name: str) -> None:
        message = f"{name} is still being written."
        if self.wait_until:
            now, deadline = datetime.now(UTC), compute_deadline(parse_wait(self.wait_until), ctx.scheduled_for)
            if now < deadline:
                raise Deferred(message, min(now + self.check_every, deadline))
            raise UnreachableError(f"{message} The time in `wait_until` has passed.")
        if not self.only_new:
            raise UnreachableError(f"{message} Set `wait_until` to wait for it, or `only_new` to load it as it grows.")
        ctx.log.info("%s A later run reads what is not complete yet.", message)

    def _find_increments(
        self, ctx: StepContext, downloads: list[Download], loaded_files: LoadedFiles
    ) -> list[Increment]:
        if not self.only_new:
            return [Increment(download.entry.path, download.local_path) for download in downloads]
        # The last line of an incomplete file is not its footer.
        downloads = [download for download in downloads if download.is_stable or not self.footer_rows]
        return [increment for download in downloads if (increment := find_increment(download, loaded_files, ctx.log))]

    def _download_for_replay(
        self, ctx: StepContext, storage: Storage, directory: Path, loaded_files: LoadedFiles
    ) -> list[Increment]:
        increments = []
        for index, (limit, record) in enumerate(loaded_files.add_limit_records()):
            if record.get("sha256") == limit["sha256"]:
                continue
            if (entry := storage.stat(limit["path"])) is None or entry.is_directory:
                raise create_replay_error(limit, "removed")
            download = self._create_download(entry, directory / str(index))
            storage.download_file(entry.path, download.local_path)
            if increment := find_replay_increment(download, limit, record, ctx.log):
                increments.append(increment)
        if not increments:
            raise NothingToDo("The destination already has the rows of all files.")
        return increments

    def _raise_for_missing_file(
        self, ctx: StepContext, description: str, last_loaded_slot: datetime | None
    ) -> NoReturn:
        description = f"{'new ' * self.only_new}file {description}"
        if self.min_age:
            description += " that is older than `min_age`"
        if self.wait_until is None or ctx.is_test:
            raise (NothingToDo if self.only_new else UnreachableError)(f"There is no {description}.")
        wait, slot, now = parse_wait(self.wait_until), ctx.scheduled_for, datetime.now(UTC)
        wait_deadline = compute_deadline(wait, slot)
        if last_loaded_slot:
            last_loaded_slot = last_loaded_slot.astimezone(slot.tzinfo)
            if last_loaded_slot >= slot or (isinstance(wait, time) and last_loaded_slot.date() == slot.date()):
                raise NothingToDo(f"There is no {description}: an earlier run has loaded the expected file.")
        deadline_text = f"{wait_deadline.astimezone(slot.tzinfo):%Y-%m-%d %H:%M %Z}"
        if now >= wait_deadline:
            raise UnreachableError(f"No {description} had arrived by {deadline_text}.")
        raise Deferred(
            f"Waiting until {deadline_text} for a {description}.", min(now + self.check_every, wait_deadline)
        )


def _require_unchanged(downloads: list[Download]) -> None:
    """A project file is hard-linked rather than copied, so it can change until it has been read."""
    for download in downloads:
        entry, status = download.entry, download.local_path.stat()
        is_linked = status.st_nlink > 1
        if download.is_stable and is_linked and (status.st_size, status.st_mtime) != (entry.size, entry.modified):
            raise StepError(f"{entry.path} changed while it was being read. Set `min_age` to wait for its writer.")
