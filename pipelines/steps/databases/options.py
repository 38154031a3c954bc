"""Options of the database steps."""

from typing import Self

from pydantic import ConfigDict, Field, model_validator

from pipelines.fields import Column, ConnectionName, Duration, Sql, Texts
from pipelines.steps.base import Step
from pipelines.steps.context import StepContext

DEFAULT_MAX_TRACKED_ROWS = 250_000


class DatabaseStep(Step):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    connection: ConnectionName
    """A PostgreSQL, MySQL or SQLite connection."""
    # pydantic's models have a method called `schema`.
    schema_name: str | None = Field(None, alias="schema", title="Schema", min_length=1)
    """By default, the connection's own."""

    def resolve_table_name(self, ctx: StepContext, table: str) -> tuple[str | None, str]:
        """Return the schema and name of `orders` or `sales.orders`. If `schema` is set, a dot is part of the name."""
        if self.schema_name:
            return ctx.fill(self.schema_name), ctx.fill(table)
        schema, dot, name = table.partition(".")
        # Split before filling placeholders, so that a parameter value cannot select the schema.
        if not dot or schema.count("${") > schema.count("}"):
            return None, ctx.fill(table)
        return ctx.fill(schema), ctx.fill(name)


class ReadingOptions(DatabaseStep):
    table: str | None = Field(None, min_length=1)
    """A table or view, such as `orders` or `sales.orders`."""
    query: Sql | None = None
    """One SELECT in the database's own SQL, instead of `table`. Placeholders are bound as values."""
    watermark: Column | None = None
    """A column that grows when a row is added or changed. Each run then reads on from the last one that succeeded."""
    look_back: Duration | None = None
    """Extends the overlap in which late commits are read: by default 10 minutes on PostgreSQL, otherwise 1 hour."""
    max_tracked_rows: int = Field(DEFAULT_MAX_TRACKED_ROWS, ge=1, le=5_000_000)
    """The maximum number of rows in the overlap whose fingerprints are stored with the watermark."""
    allow_empty: bool = False
    """Let later steps replace a file or a table although there are no rows. By default, they fail instead."""

    @model_validator(mode="after")
    def _check_source_options(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("Set either `table` or `query`.")
        if self.query and self.schema_name:
            raise ValueError("`schema` requires `table`. In a query, write it before the table's name.")
        if self.look_back and not self.watermark:
            raise ValueError("`look_back` needs a `watermark` column.")
        if self.watermark and self.query and not self.name:
            raise ValueError("A query with a watermark needs a `name`, under which the watermark is stored.")
        return self


class IngestionOptions(DatabaseStep):
    tables: Texts = Field(min_length=1)
    """The tables or views to copy. Each is a snapshot, unless `watermarks` names it."""
    destination: ConnectionName
    """The database to copy them into."""
    destination_schema: str | None = Field(None, min_length=1)
    """By default, the destination connection's own."""
    prefix: str = ""
    """Put before each table's name in the destination, such as `shop_`."""
    watermarks: dict[str, str] = {}
    """For each incremental load, a column that grows when a row is added or changed, as in `orders: updated_at`."""
    keys: dict[str, str] = {}
    """For an incremental load without a primary key: the key columns, as in `lines: order_id, nr`, or `none`."""
    look_back: Duration | None = None
    """Extends the overlap in which late commits are read: by default 10 minutes on PostgreSQL, otherwise 1 hour."""
    allow_empty: bool = False
    """Let an empty snapshot replace the destination's rows."""
    allow_missing_columns: bool = False
    """Continue when the destination has a column that the source lacks."""

    @model_validator(mode="after")
    def _check_table_names(self) -> Self:
        if duplicates := [table for table in self.tables if self.tables.count(table) > 1]:
            raise ValueError(f"`tables` names {duplicates[0]!r} twice.")
        if unknown := [table for table in self.watermarks if table not in self.tables]:
            raise ValueError(f"`watermarks` names {unknown[0]!r}, which is not in `tables`.")
        if unknown := [table for table in self.keys if table not in self.watermarks]:
            raise ValueError(f"`keys` names {unknown[0]!r}, which is not in `watermarks`. A snapshot needs no key.")
        if self.look_back and not self.watermarks:
            raise ValueError("`look_back` needs at least one table in `watermarks`.")
        return self
