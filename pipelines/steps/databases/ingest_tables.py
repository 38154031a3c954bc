from typing import Literal

from pipelines.steps.context import StepContext
from pipelines.steps.databases.options import IngestionOptions


class IngestTables(IngestionOptions):
    """Copy tables between databases, each in full (a snapshot) or from its watermark on (an incremental load)."""

    label = "Ingest tables"
    group = "Sources"
    is_source = True
    reads_current_table = False

    type: Literal["ingest_tables"]

    @property
    def has_effects(self) -> bool:
        return True

    @property
    def is_delta(self) -> bool:
        return bool(self.watermarks)

    def run(self, ctx: StepContext) -> None:
        from pipelines.steps.databases.ingestion import ingest_tables

        ingest_tables(ctx, self)
