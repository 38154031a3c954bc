"""Loads files from the run's scratch directory as the current table."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from logging import Logger
from pathlib import Path

import duckdb

from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.engine.tables import Tables, format_column_list
from pipelines.errors import AmbiguousInputError, StepError
from pipelines.formats.options import ReadOptions
from pipelines.formats.raw_table import RawColumn, RawTable, SourceFile
from pipelines.formats.readers import delimited, json_records, parquet
from pipelines.formats.readers.file_decoder import decompress_file, transcode_to_utf8
from pipelines.formats.type_inference.table_builder import TypedTableBuilder

MAX_CHECKED_ROWS = 5000
_ROW_CHECK_MESSAGE = "A row needs a check"


def load_table(
    tables: Tables,
    local_paths: list[Path],
    format: str,
    options: ReadOptions,
    *,
    scratch_directory: Path,
    logger: Logger,
    names: Sequence[str],
    file_column: str | None = None,
) -> bool:
    """Read the files, in order, as one table. Messages refer to them by `names`.

    Raise `StepError` if there are no rows, unless `options.allow_empty` is set. In that case, return False and leave
    `tables` unchanged if there are no columns either.
    """
    table = f"read_{tables.change_count + 1}"
    label = describe_files(names)
    with tempfile.TemporaryDirectory(dir=scratch_directory) as directory, tables.translate_errors():
        files = []
        for file_index, (path, name) in enumerate(zip(local_paths, names, strict=True)):
            # DuckDB interprets globs and compression suffixes in file names, so it reads a numbered hard link.
            os.link(path, link := Path(directory, str(file_index)))
            files.append(decompress_file(SourceFile(link, name, logger)))
        if format == "parquet":
            parquet.create_table(tables, table, files, file_column)
        elif raw_tables := [raw_table for file in files if (raw_table := _read_file(tables, file, format, options))]:
            raw_table = raw_tables[0]
            if len(raw_tables) > 1:
                is_json = format in ("json", "jsonl")
                raw_table = _union_tables(tables, raw_tables, label, warn_about_missing_columns=not is_json)
            if file_column and file_column.casefold() in (column.name.casefold() for column in raw_table.columns):
                raise raw_table.file.create_error(
                    f"it already has a column {file_column!r}. Choose another `file_column`."
                )
            _run_with_fallback(
                tables,
                raw_table,
                lambda raw_table: TypedTableBuilder(tables, raw_table, options, table, file_column).create_table(),
            )
            tables.db.execute("DROP TABLE IF EXISTS read_union")
            _drop_blank_columns(tables, table, raw_table.columns)
            for file in files:
                file.log_dropped_lines()
        elif options.allow_empty:
            return False
        else:
            raise _create_no_rows_error(label)
    if not options.allow_empty and not tables.count_rows(table):
        has_detected_header = format in ("csv", "tsv", "xlsx") and options.header_row is None
        raise _create_no_rows_error(label, has_detected_header)
    tables.set_current(table)
    return True


def describe_files(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names):,} files"


def _create_no_rows_error(label: str, has_detected_header: bool = False) -> StepError:
    message = f"There are no rows in {label}. If that is to be expected, set `allow_empty`."
    if has_detected_header:
        return AmbiguousInputError(
            f"{message} Its only row was read as the column names. If that row is data, set `header_row` to 0.",
            [{"header_row": 0}, {"allow_empty": True}],
        )
    return StepError(message)


def _read_file(tables: Tables, file: SourceFile, format: str, options: ReadOptions) -> RawTable | None:
    if format == "xlsx":
        from pipelines.formats.readers import workbook

        return workbook.read_workbook(file, options)
    file = transcode_to_utf8(file, options.encoding)
    if format in ("json", "jsonl"):
        return json_records.read_json(file, options, tables, is_json_lines=format == "jsonl")
    return delimited.read_csv(file, options)


def _run_with_fallback(tables: Tables, raw_table: RawTable, consume: Callable[[RawTable], object]) -> None:
    try:
        _run_with_row_check(tables, raw_table, consume)
    except duckdb.InvalidInputException:
        if raw_table.fallback is None:
            raise
        _run_with_row_check(tables, raw_table.fallback(), consume)


def _run_with_row_check(tables: Tables, raw_table: RawTable, consume: Callable[[RawTable], object]) -> None:
    """Only a file with a row that meets the condition of its `row_check` is scanned a second time."""
    if row_check := raw_table.row_check:
        guard = f"CASE WHEN {row_check.condition} THEN error('{_ROW_CHECK_MESSAGE}') ELSE true END"
        try:
            consume(replace(raw_table, query=f"FROM ({raw_table.query}) WHERE {guard}"))
            return
        except duckdb.InvalidInputException as error:
            if _ROW_CHECK_MESSAGE not in str(error):
                raise
        for row in tables.fetch_rows(f"FROM ({raw_table.query}) WHERE {row_check.condition} LIMIT {MAX_CHECKED_ROWS}"):
            row_check.check_row([cell or "" for cell in row])
    consume(raw_table)


def _union_tables(tables: Tables, raw_tables: list[RawTable], label: str, warn_about_missing_columns: bool) -> RawTable:
    """Return the rows of all files. Columns are matched by name, so types are inferred across the files."""
    columns: dict[str, RawColumn] = {}
    for raw_table in raw_tables:
        for column in raw_table.columns:
            existing_column = columns.setdefault(column.name.casefold(), column)
            columns[column.name.casefold()] = _merge_columns(existing_column, column)
    sql_names = {key: f"c{index}" for index, key in enumerate(columns)}
    tables.db.execute(f"CREATE OR REPLACE TABLE read_union (origin TEXT, {' TEXT, '.join(sql_names.values())} TEXT)")

    def insert_rows(raw_table: RawTable) -> None:
        keys = [column.name.casefold() for column in raw_table.columns]
        values = (
            f"to_json(c{index})"
            if (column.content_type, columns[key].content_type) == ("string", "nested")
            else f"c{index}"
            for index, (key, column) in enumerate(zip(keys, raw_table.columns, strict=True))
        )
        tables.db.execute(
            f"INSERT INTO read_union (origin, {', '.join(sql_names[key] for key in keys)}) "
            f"SELECT {quote_text(raw_table.file.name)}, {', '.join(values)} FROM ({raw_table.query})"
        )

    for raw_table in raw_tables:
        _run_with_fallback(tables, raw_table, insert_rows)
        file_keys = {column.name.casefold() for column in raw_table.columns}
        missing_names = [column.name for key, column in columns.items() if key not in file_keys]
        if warn_about_missing_columns and missing_names:
            raw_table.file.log.warning(
                "%s lacks columns that other files have: %s.", raw_table.file.name, format_column_list(missing_names)
            )
    prefers_decimal_point = all(raw_table.prefers_decimal_point for raw_table in raw_tables)
    return RawTable(
        replace(raw_tables[0].file, name=label),
        list(columns.values()),
        "FROM read_union",
        prefers_decimal_point,
        is_union=True,
        may_group_with_point=any(raw_table.may_group_with_point for raw_table in raw_tables),
    )


def _merge_columns(left: RawColumn, right: RawColumn) -> RawColumn:
    content_type = max(left.content_type, right.content_type, key=["null", "string", "scalar", "nested"].index)
    return replace(left, content_type=content_type, decimal_mark=left.decimal_mark or right.decimal_mark)


def _drop_blank_columns(tables: Tables, table: str, columns: list[RawColumn]) -> None:
    """Drop columns without a name and values, which result from a trailing separator or a sheet's margin."""
    if unnamed_columns := [quote_name(column.name) for column in columns if column.is_unnamed]:
        select_list = ", ".join(f"count(nullif(trim({name}::TEXT), ''))" for name in unnamed_columns)
        value_counts = tables.fetch_rows(f"SELECT {select_list} FROM {table}")[0]
        for name, value_count in zip(unnamed_columns, value_counts, strict=True):
            if not value_count:
                tables.db.execute(f"ALTER TABLE {table} DROP COLUMN {name}")
