"""Reads a table or a query into the run's current table."""

from collections.abc import Callable
from hashlib import sha256

from pipelines.connectors.databases.connections import Database
from pipelines.connectors.databases.statements import find_ascending_limit, parse_query
from pipelines.connectors.databases.volatile_columns import find_volatile_columns
from pipelines.engine.tables import EmptySource
from pipelines.errors import StepError
from pipelines.steps.base import Step
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.consumers import Consumers
from pipelines.steps.context import StepContext
from pipelines.steps.databases.boundary import select_new_rows
from pipelines.steps.databases.options import ReadingOptions
from pipelines.steps.databases.source_checks import build_row_limit_error, check_id_sequence
from pipelines.steps.databases.watermark_store import WatermarkStore
from pipelines.steps.databases.watermarks import Watermark


def read_rows(ctx: StepContext, step: ReadingOptions, open_store: Callable[[str | None], WatermarkStore]) -> None:
    """`open_store` takes CONNECTION.SCHEMA.TABLE, or None for a query."""
    database = get_connection(ctx, step.connection, Database)
    result_table, watermark = f"database_{ctx.tables.change_count + 1}", None
    reached_limit = 0
    with database.open() as session:
        if step.table:
            table = session.require_table(*step.resolve_table_name(ctx, step.table))
            query, table_name = session.build_table_query(table), f"{step.connection}.{table}"
        else:
            query, table_name = session.bind_placeholders(ctx, parse_query(str(step.query), database.kind)), None
        name = str(step.name or table_name)
        if step.watermark:
            _claim_watermark(ctx, name)
            key = session.get_primary_key(table) if step.table else []
            watermark = Watermark(
                ctx, open_store(table_name), session, database.kind, query, step.watermark, step.look_back
            )
            query = watermark.build_query(position := watermark.store.load_position())
            if ctx.state_limit is None:
                if key == [watermark.column.name] and watermark.column.family == "number":
                    watermark.first_row = check_id_sequence(watermark, position)
                row_limit = find_ascending_limit(step.query or "", database.kind)
                if row_limit and watermark.queries.count_rows() >= row_limit:
                    reached_limit = row_limit
        session.read_query(ctx, query, result_table)
    if watermark is None:
        ctx.tables.set_current(result_table)
    else:
        volatile_columns = find_volatile_columns(step.query or "", database.kind)
        consumers = Consumers.from_steps([other for other in ctx.steps if isinstance(other, Step)], step)
        select_new_rows(ctx, watermark, result_table, key, volatile_columns, step.max_tracked_rows, consumers)
    row_count = ctx.tables.count_rows()
    if reached_limit and not row_count:
        raise build_row_limit_error(reached_limit)
    ctx.log.info("Read %s rows from %s.", f"{row_count:,}", step.connection)
    if not row_count and not step.allow_empty:
        source_name = name if step.table else f"the result of the query on {step.connection}"
        ctx.tables.empty_sources.append(EmptySource(name=source_name, is_delta=watermark is not None))


def _claim_watermark(ctx: StepContext, name: str) -> None:
    """Reject a second step with watermark `name`: it would start where the first one ended, and miss rows."""
    try:
        (ctx.scratch / f"watermark-{sha256(name.encode()).hexdigest()}").touch(exist_ok=False)
    except FileExistsError:
        raise StepError(f"An earlier step already reads by the watermark {name}. Give each step a `name`.") from None
