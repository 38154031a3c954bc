from typing import Literal, Self

from pydantic import Field, model_validator

from pipelines.connectors.databases.connections import Database
from pipelines.fields import Columns
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext
from pipelines.steps.databases.options import DatabaseStep
from pipelines.steps.databases.transactions import RecordedTransaction
from pipelines.steps.partial_rows import create_partial_rows_error, has_partial_input


class WriteDatabase(DatabaseStep):
    """Write the table into a database, in one transaction. A missing table or a new column is created."""

    label = "Write to a database"
    group = "Destinations"

    type: Literal["write_database"]
    table: str = Field(min_length=1)
    """Such as `orders` or `sales.orders`."""
    mode: Literal["append", "upsert", "replace"] = "append"
    """`append` adds the rows, `upsert` updates those whose key is there and adds the rest, `replace` swaps all."""
    key: Columns = []
    """For `upsert`: the columns that identify a row. By default, the table's primary key."""
    allow_empty: bool = False
    """For `replace`: empty the table when there are no rows, instead of failing."""
    allow_partial: bool = False
    """For `replace`: accept the rows of an incremental load, so that the table has only those of the latest run."""
    allow_missing_columns: bool = False
    """Continue when the destination has a column without a default that the rows lack."""

    @model_validator(mode="after")
    def _check_key_option(self) -> Self:
        if self.key and self.mode != "upsert":
            raise ValueError("`key` requires `mode: upsert`.")
        return self

    @property
    def has_effects(self) -> bool:
        return True

    @property
    def safe_to_repeat(self) -> bool:
        return self.mode != "append"

    @property
    def appends(self) -> bool:
        return self.mode == "append"

    @property
    def records_effect(self) -> bool:
        return self.appends

    @property
    def replaces_target(self) -> bool:
        return self.mode == "replace"

    @property
    def target(self) -> str:
        return "the table " + ".".join(filter(None, [self.connection, self.schema_name, self.table]))

    def run(self, ctx: StepContext) -> None:
        from pipelines.steps.databases.destination import Destination
        from pipelines.steps.databases.rows import TableRows
        from pipelines.steps.databases.watermark_versions import list_late_reads

        row_count = ctx.tables.count_rows()
        database = get_connection(ctx, self.connection, Database)
        with database.open(write=True) as session:
            destination = Destination.lock_table(
                ctx,
                session,
                *self.resolve_table_name(ctx, self.table),
                allow_missing_columns=self.allow_missing_columns,
            )
            if destination.exists and self.mode != "replace" and not row_count:
                ctx.log.info("There are no rows to write to %s.", destination.table)
                return
            if self.mode == "append":
                transaction = RecordedTransaction(ctx, self.step_id, database, session, destination.table.schema)
                if (input_ctx := transaction.select_input()) is None:
                    return
                destination.ctx = input_ctx
                summary = destination.append_rows(TableRows(input_ctx, input_ctx.tables.current, session))
                transaction.commit()
            else:
                rows = TableRows(ctx, ctx.tables.current, session)
                if self.mode == "upsert":
                    summary = destination.upsert_rows(rows, self.key, list_late_reads(ctx, self))
                else:
                    is_partial = not self.allow_partial and has_partial_input(ctx.steps, self)
                    if is_partial and destination.exists and session.has_rows(destination.table):
                        raise create_partial_rows_error(self, str(destination.table))
                    summary = destination.replace_rows(rows, self.allow_empty)
                destination.commit_load()
        ctx.log.info("%s: %s.", destination.table, summary)
