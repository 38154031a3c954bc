from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, ClassVar, Literal

from pipelines.connectors.storage.base import StorageEntry
from pipelines.connectors.storage.paths import check_path
from pipelines.fields import ConnectionName, FilePath, Options
from pipelines.formats.options import Format, WriteOptions, detect_format
from pipelines.steps.base import Step
from pipelines.steps.context import StepContext
from pipelines.steps.files.storage_lookup import open_storage
from pipelines.steps.partial_rows import create_partial_rows_error, has_partial_input
from pipelines.steps.placeholders import find_placeholders

if TYPE_CHECKING:
    from pipelines.steps.parameters import Parameter


class _DestinationOptions(Options):
    """A separate class, so that forms list these options before the format options."""

    path: FilePath
    """The file, such as `clean/orders-${date}.csv`. Missing directories are created, and `.gz` compresses it."""
    connection: ConnectionName | None = None
    """An S3 or SFTP connection. By default, the file is written to the project directory."""
    format: Format | None = None
    """Needed only when the file extension does not indicate the format."""
    allow_partial: bool = False
    """Let the rows of an incremental load replace an existing file, which then has only those of the latest run."""


class WriteFile(WriteOptions, _DestinationOptions, Step):
    """Write the table as CSV, TSV, JSON, JSON Lines, Parquet or Excel. A partly written file is never visible."""

    label: ClassVar[str] = "Write a file"
    group: ClassVar[str] = "Destinations"

    type: Literal["write_file"] = "write_file"

    @property
    def has_effects(self) -> bool:
        return True

    @property
    def replaces_target(self) -> bool:
        return self.allow_partial or all(placeholder.parameter for placeholder in find_placeholders(self.path))

    @property
    def records_effect(self) -> bool:
        return not self.replaces_target

    @property
    def target(self) -> str:
        return f"the file {self.path}" + (f" on {self.connection}" if self.connection else "")

    def check(self, declared: Mapping[str, "Parameter"]) -> None:
        check_path(self.path, self.connection)
        if self.format is None and not self.path.removesuffix(".gz").endswith("}"):
            detect_format(self.path)

    def run(self, ctx: StepContext) -> None:
        from pipelines.steps.files.table_writer import write_table

        effect, input_ctx = ctx.host.open_effect(self.step_id) if self.records_effect else None, ctx
        if effect and effect.is_incremental:
            # Another run would write the same rows to a file of another name.
            if (selected_ctx := effect.select_input(look_up=lambda receipt: self._has_changed(ctx, *receipt))) is None:
                return
            input_ctx = selected_ctx
        is_partial = not self.allow_partial and has_partial_input(ctx.steps, self)
        # An empty file would keep a later run of the same day from writing its rows.
        if is_partial and "run_id" not in self.path and not input_ctx.tables.count_rows():
            ctx.log.info("There are no new rows, so no file is written.")
            return

        def guard_upload(path: str, existing_file: StorageEntry | None) -> AbstractContextManager[None]:
            if existing_file and is_partial:
                raise create_partial_rows_error(self, path)
            return (
                effect.record_around([path, repr(existing_file)]) if effect and effect.is_incremental else nullcontext()
            )

        path, table = ctx.fill(self.path), input_ctx.tables.current
        guard = guard_upload if is_partial or (effect and effect.is_incremental) else None
        write_table(
            input_ctx, table, path, self.connection, self.format, self, protect_existing=True, guard_upload=guard
        )

    def _has_changed(self, ctx: StepContext, path: str, previous_entry: str) -> bool:
        with open_storage(ctx, self.connection) as storage:
            return (entry := storage.stat(path)) is not None and repr(entry) != previous_entry
