from pathlib import Path
from typing import Literal

from pipelines.connectors.databases.connections import Database
from pipelines.steps.base import Step
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext
from pipelines.steps.databases.options import ReadingOptions
from pipelines.steps.databases.watermark_source import describe_source, format_scope
from pipelines.steps.databases.watermark_store import StepWatermarkStore, format_name


class ReadDatabase(ReadingOptions):
    """Read a table or the result of a query, in full or, with a watermark, as an incremental load."""

    label = "Read a database"
    group = "Sources"
    is_source = True
    reads_current_table = False

    type: Literal["read_database"]

    @property
    def is_delta(self) -> bool:
        return self.watermark is not None

    def run(self, ctx: StepContext) -> None:
        from pipelines.steps.databases.reading import read_rows

        read_rows(ctx, self, lambda table_name: self._open_store(ctx, table_name))

    def _open_store(self, ctx: StepContext, table_name: str | None) -> StepWatermarkStore:
        steps = [step for step in ctx.steps if isinstance(step, Step)] or [self]
        base_name, scope = str(self.name or table_name), format_scope(steps, self, ctx)
        return StepWatermarkStore(
            ctx,
            format_name(base_name, scope if self.name else format_scope(steps, self, ctx, has_table=False)),
            self.step_id or base_name,
            scope,
            describe_source(steps, self),
            # Without the host or the directory, which change when a database is moved.
            Path(str(get_connection(ctx, self.connection, Database).address[-1])).name,
            base_name,
        )
