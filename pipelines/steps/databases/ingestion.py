"""Copies tables between databases. Each table is one transaction, and its watermark advances after the commit."""

import re

from pipelines.connectors.databases.base import DatabaseSession
from pipelines.connectors.databases.columns import match_name
from pipelines.connectors.databases.connections import Database, Postgresql
from pipelines.errors import StepError
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext
from pipelines.steps.databases.destination import Destination
from pipelines.steps.databases.options import DEFAULT_MAX_TRACKED_ROWS, IngestionOptions
from pipelines.steps.databases.rows import RowSource, StreamedRows, TableRows
from pipelines.steps.databases.watermark_store import WatermarkStore
from pipelines.steps.databases.watermark_values import WatermarkValues
from pipelines.steps.databases.watermarks import Watermark

INTERMEDIATE_TABLE = "ingested"


def ingest_tables(ctx: StepContext, step: IngestionOptions) -> None:
    """Copy each of `step.tables`. A failed table does not stop the others, but a failed connection does."""
    source = get_connection(ctx, step.connection, Database)
    destination = get_connection(ctx, step.destination, Database)
    failures = []
    for name in step.tables:
        is_connected = False
        try:
            with destination.open(write=True) as target_session, source.open() as source_session:
                is_connected = True
                _copy_table(ctx, step, name, (source, source_session), (destination, target_session))
        except StepError as error:
            failures.append(f"{name}: {error}")
            if not is_connected:
                raise StepError("\n".join(failures)) from None
    if failures:
        heading = f"{len(failures)} of {len(step.tables)} tables could not be copied.\n" if step.tables[1:] else ""
        raise StepError(heading + "\n".join(failures))


def _copy_table(
    ctx: StepContext,
    step: IngestionOptions,
    name: str,
    source_pair: tuple[Database, DatabaseSession],
    target_pair: tuple[Database, DatabaseSession],
) -> None:
    (source, source_session), (target, target_session) = source_pair, target_pair
    table = source_session.require_table(*step.resolve_table_name(ctx, name))
    destination = Destination.lock_table(
        ctx,
        target_session,
        step.destination_schema and ctx.fill(step.destination_schema),
        ctx.fill(step.prefix) + table.name,
        allow_missing_columns=step.allow_missing_columns,
        mirrors_source=True,
    )
    if source.address == target.address and table == destination.table:
        raise StepError("The table would be copied onto itself. Set `destination_schema` or `prefix`.")
    query, watermark = source_session.build_table_query(table), None
    columns = query.columns or []
    has_rows = destination.exists and target_session.has_rows(destination.table)
    if name in step.watermarks:
        # The watermark describes the destination table's contents, so it is valid for whichever step copies it.
        store = WatermarkStore(ctx, f"{step.connection}.{table}:{step.destination}.{destination.table}")
        watermark = Watermark(
            ctx, store, source_session, source.kind, query, step.watermarks[name], step.look_back, is_idempotent=True
        )
        key = _resolve_key_columns(step.keys.get(name), source_session.get_primary_key(table), watermark)
        position = store.load_position()
        group_column = match_name(position.get("column") or watermark.column.name, (column.name for column in columns))
        if group_column != watermark.column.name:
            ctx.log.info("The watermark column of %s was %s, so all rows are read again.", table, position["column"])
            position = {}
        elif not has_rows and set(position) != {"watermark"}:
            position = {}  # the destination was dropped or emptied, so it needs all rows again
        query = watermark.build_query(position)

    rows: RowSource
    if isinstance(source, Postgresql) and isinstance(target, Postgresql):
        rows = StreamedRows(source_session, query, target_session, columns)
        values = WatermarkValues.inspect_query(source_session, query, watermark.column) if watermark else None
    else:
        ctx.tables.db.execute(f"DROP TABLE IF EXISTS {INTERMEDIATE_TABLE}")
        source_session.read_query(ctx, query, INTERMEDIATE_TABLE)
        source_session.commit()  # an open read transaction blocks writers of the same SQLite file
        rows = TableRows(ctx, INTERMEDIATE_TABLE, target_session)
        values = watermark.inspect_table(INTERMEDIATE_TABLE) if watermark else None

    if watermark is None or values is None:
        summary = destination.replace_rows(rows, step.allow_empty)
    else:
        progress = watermark.advance_progress(values, DEFAULT_MAX_TRACKED_ROWS)
        if key:
            summary = destination.upsert_rows(rows, key)
        elif group_column:
            # After a change of the watermark column this is the previous one: the destination may lack the new one.
            summary = destination.replace_groups(rows, group_column)
        else:
            summary = destination.replace_rows(rows, step.allow_empty)
    destination.commit_load()
    if watermark:
        store.save_position(progress.to_position(), immediately=True)
    ctx.log.info("%s to %s: %s.", table, destination.table, summary)


def _resolve_key_columns(key_option: str | None, primary_key: list[str], watermark: Watermark) -> list[str]:
    if key_option is not None:
        return [] if key_option.strip().lower() in ("", "none") else [part.strip() for part in key_option.split(",")]
    if not primary_key and re.search("updat|modif|chang|edit|version", watermark.column.name, re.IGNORECASE):
        raise StepError(
            f"The table has no primary key, so a row would be duplicated whenever its {watermark.column.name} changes. "
            "Name its key in `keys`, or write `none` there if its rows never change."
        )
    return primary_key
