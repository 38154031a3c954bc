"""Loads downloaded files as a step's table. This module imports DuckDB, so step classes import it lazily."""

from collections.abc import Sequence
from pathlib import Path

from pipelines.engine.sql_text import ROW_ID, quote_name, quote_text
from pipelines.engine.tables import Tables
from pipelines.errors import StepError
from pipelines.formats.options import ReadOptions
from pipelines.formats.readers.loader import describe_files, load_table
from pipelines.steps.base import NothingToDo
from pipelines.steps.context import StepContext
from pipelines.steps.files.file_increments import Increment
from pipelines.steps.files.partitions import add_partition_columns, parse_partitions
from pipelines.steps.files.stable_files import LINE_TERMINATORS, has_final_terminator

_FILE_COLUMN = "__pipebeat_file"


def load_files(
    ctx: StepContext,
    local_paths: list[Path],
    format: str,
    options: ReadOptions,
    *,
    names: Sequence[str] | None = None,
    file_column: str | None = None,
) -> None:
    """Read the files as the current table. Messages refer to them by `names`, by default their file names.

    Raise `NothingToDo` if `options.allow_empty` is set and the files have neither rows nor columns.
    """
    names = names or [path.name for path in local_paths]
    has_table = load_table(
        ctx.tables,
        local_paths,
        format,
        options,
        scratch_directory=ctx.scratch,
        logger=ctx.log,
        names=names,
        file_column=file_column,
    )
    if not has_table:
        raise NothingToDo(f"There are no rows in {describe_files(names)}.")


def load_increments(
    ctx: StepContext,
    increments: list[Increment],
    format: str,
    options: ReadOptions,
    file_column: str | None,
    *,
    has_partitions: bool,
) -> None:
    """Like `load_files`, but omit the rows that earlier runs have loaded. Raise `NothingToDo` if none remain.

    A file that has grown is parsed whole, so that its header, layout and types are detected as for any other file.
    With `has_partitions`, Hive directories in the files' paths add columns.
    """
    names, paths = [increment.name for increment in increments], [increment.local_path for increment in increments]
    partitions = parse_partitions(names) if has_partitions else {}
    loaded_row_counts = {}
    if any(increment.loaded_path or increment.is_partial for increment in increments):
        loaded_row_counts = {
            increment.name: _count_loaded_rows(ctx, increment, format, options) for increment in increments
        }
        options = options.model_copy(update={"allow_empty": True})
    column = file_column or _FILE_COLUMN
    load_files(
        ctx, paths, format, options, names=names, file_column=column if partitions or loaded_row_counts else file_column
    )
    if loaded_row_counts:
        _remove_loaded_rows(ctx.tables, loaded_row_counts, column)
        if not ctx.tables.count_rows():
            raise NothingToDo(f"There are no new rows in {describe_files(names)}.")
    if partitions:
        add_partition_columns(ctx.tables, partitions, column, options)
    if (partitions or loaded_row_counts) and not file_column:
        ctx.tables.alter_current(f"ALTER TABLE {ctx.tables.current} DROP COLUMN {_FILE_COLUMN}")


def _remove_loaded_rows(tables: Tables, loaded_row_counts: dict[str, int], column: str) -> None:
    counts_sql = ", ".join(f"({quote_text(name)}, {row_count})" for name, row_count in loaded_row_counts.items())
    tables.replace(f"""
        SELECT file_rows.* EXCLUDE ({ROW_ID}) FROM {tables.add_row_ids()} AS file_rows JOIN (
            SELECT {quote_name(column)} AS name, min({ROW_ID}) AS first_row_id FROM {tables.add_row_ids()} GROUP BY 1
        ) AS files ON file_rows.{quote_name(column)} = files.name
        JOIN (VALUES {counts_sql}) AS loaded(name, row_count) ON loaded.name = files.name
        WHERE file_rows.{ROW_ID} >= files.first_row_id + loaded.row_count ORDER BY file_rows.{ROW_ID}""")


def _count_loaded_rows(ctx: StepContext, increment: Increment, format: str, options: ReadOptions) -> int:
    if increment.loaded_path is None:
        return 0
    text_options = options.model_copy(update={"allow_empty": True, "detect_types": False, "types": {}})
    try:
        load_files(ctx, [increment.loaded_path], format, text_options, names=[increment.name])
    except NothingToDo:
        return 0
    row_count = ctx.tables.count_rows()
    remedy = f"move the rows after row {row_count:,} to a file with another name, and remove {increment.name}."
    if row_count and format != "jsonl":  # a JSON record that was cut would not have been loaded
        if _is_last_line_cut(increment.loaded_path, increment.local_path):
            raise StepError(
                f"Row {row_count:,} of {increment.name} was cut off when an earlier run loaded it: its line has been "
                f"continued since. Correct that row in the destination, {remedy}"
            )
        if options.footer_rows:
            raise StepError(
                f"{increment.name} has grown after the lines that `footer_rows` skipped in an earlier run, so they "
                f"may be data. Check those lines, {remedy}"
            )
    if row_count:
        ctx.log.info("%s has grown. Its first %s rows were loaded before.", increment.name, f"{row_count:,}")
    return row_count


def _is_last_line_cut(prefix_path: Path, path: Path) -> bool:
    with path.open("rb") as stream:
        stream.seek(prefix_path.stat().st_size)
        return not has_final_terminator(prefix_path) and not stream.read(4).lstrip(b"\0").startswith(LINE_TERMINATORS)
