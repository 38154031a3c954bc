"""An incremental load reads an overlap again, as rows may have been committed late. This drops the delivered rows."""

from dataclasses import replace

from pipelines.engine.sql_text import ROW_ID
from pipelines.steps.consumers import Consumers
from pipelines.steps.context import StepContext
from pipelines.steps.databases.fingerprints import Fingerprints
from pipelines.steps.databases.progress import Progress, Value, get_maximum
from pipelines.steps.databases.watermarks import Watermark


def select_new_rows(
    ctx: StepContext,
    watermark: Watermark,
    table: str,
    primary_key: list[str],
    volatile_columns: set[str],
    max_tracked_rows: int,
    consumers: Consumers,
) -> None:
    """Set the undelivered rows of `table` as the current table, and save the position that includes them.

    In a replay, those are restricted to the rows that the store's limit has delivered.
    A change in `volatile_columns` does not make a row new. If all `consumers` are upserts, delivered rows may be
    returned again: those from a range with a late row on, and those that may be newer versions of a late row.
    """
    tables, values = ctx.tables, watermark.inspect_table(table)
    columns = {column.name: column for column in watermark.columns if column.name.casefold() not in volatile_columns}
    fingerprints = Fingerprints(tables, values, columns, watermark.column.name, primary_key, consumers.duplicates_rows)
    if (grown_range := watermark.find_grown_range(values)) and not consumers.has_only_upserts:
        raise watermark.build_late_rows_error(*grown_range)

    def get_value(progress: Progress) -> Value | None:
        return watermark.parse_text(progress.text)[1] if progress.text else None

    def build_delivered_sql(progress: Progress) -> str | None:
        # Rows below `start` are returned if the source rounds it.
        floor = get_maximum(progress.floor, watermark.start)
        conditions = [] if floor is None else [values.build_condition(None, floor)]
        if ranges := [item for item in progress.ranges if floor is None or item.end > floor]:
            conditions.append(f"({values.build_range_index_sql(ranges)}) IS NOT NULL")
        if progress.fingerprints and (
            row_ids := fingerprints.find_row_ids(progress.fingerprints, progress.window_start, get_value(progress))
        ):
            conditions.append(_build_row_id_condition(row_ids))
        return f"({' OR '.join(conditions)})" if conditions else None

    delivered_sql = build_delivered_sql(watermark.progress)
    if delivered_sql and grown_range:
        delivered_sql = f"({delivered_sql} AND NOT {values.build_condition(grown_range[0].start)})"
    conditions = [f"NOT {delivered_sql}"] if delivered_sql else []
    if delivered_sql and consumers.has_only_upserts and consumers.selects_versions and values.kind:
        lowest_sql = f"SELECT min({values.sql}) FROM {tables.add_row_ids(table)} WHERE NOT {delivered_sql}"
        conditions = [f"(NOT {delivered_sql} OR {values.sql} > ({lowest_sql}))"]
    if (limit := watermark.store.load_limit()) is not None:
        position = limit
        conditions.append(build_delivered_sql(watermark.parse_position(limit)) or "false")
    else:
        progress = watermark.advance_progress(values, max_tracked_rows)
        record = fingerprints.build_record(progress.window_start, get_value(progress))
        position = replace(progress, fingerprints=record).to_position()
        if watermark.first_row and progress.text:
            position["first_row"] = watermark.first_row
    if conditions:
        tables.replace(
            f"SELECT * EXCLUDE ({ROW_ID}) FROM {tables.add_row_ids(table)} WHERE {' AND '.join(conditions)} "
            f"ORDER BY {ROW_ID}"
        )
        tables.db.execute(f"DROP TABLE {table}")
    else:
        tables.set_current(table)
    previous_value = get_value(watermark.progress)
    if consumers.has_upsert and limit is None and previous_value is not None and values.kind:
        is_late_sql = values.build_condition(None, previous_value)
        if tables.fetch_rows(f"SELECT 1 FROM {tables.current} WHERE {is_late_sql} LIMIT 1"):
            position["late_rows"] = {"below": watermark.progress.text, "primary_key": primary_key}  # for `LateRead`
    watermark.store.save_position(position)


def _build_row_id_condition(row_ids: list[int]) -> str:
    if max(row_ids) - min(row_ids) + 1 == len(row_ids):
        return f"{ROW_ID} BETWEEN {min(row_ids)} AND {max(row_ids)}"
    # DuckDB parses one text much faster than a list of literals or parameters.
    return f"{ROW_ID} IN (SELECT unnest('{row_ids}'::BIGINT[]))"
