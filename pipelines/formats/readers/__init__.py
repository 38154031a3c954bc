"""Files in the run's scratch folder become the current table."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb

from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.engine.tables import Tables, listed
from pipelines.errors import StepError
from pipelines.formats.options import ReadOptions
from pipelines.formats.readers import delimited, json_records, parquet
from pipelines.formats.readers.part import Column, File, Part
from pipelines.formats.readers.unpack import as_utf8, decompressed
from pipelines.formats.type_inference.typed import Typed
from pipelines.steps.base import NothingToDo
from pipelines.steps.context import StepContext


def load(
    ctx: StepContext,
    local_paths: list[Path],
    format: str,
    options: ReadOptions,
    *,
    names: Sequence[str] | None = None,
    file_column: str | None = None,
) -> None:
    """Read the files, in order, as one table. Messages call them by `names`, or else by their own.

    Without rows it raises `StepError`, unless `allow_empty` is set. Then it raises `NothingToDo` if there are no
    columns either.
    """
    tables = ctx.tables
    table = f"read_{tables.changes + 1}"
    names = names or [path.name for path in local_paths]
    label = names[0] if len(names) == 1 else f"{len(names):,} files"
    with tempfile.TemporaryDirectory(dir=ctx.scratch) as folder, tables.explained():
        files = []
        for number, (path, name) in enumerate(zip(local_paths, names, strict=True)):
            # DuckDB finds patterns and compression in a file's name, so it gets a plain one.
            os.link(path, link := Path(folder, str(number)))
            files.append(decompressed(File(link, name, ctx.log)))
        if format == "parquet":
            parquet.create(tables, table, files, file_column)
        elif parts := [part for file in files if (part := _part(tables, file, format, options))]:
            part = parts[0] if len(parts) == 1 else _stacked(tables, parts, label, warn=format not in ("json", "jsonl"))
            if file_column and file_column.casefold() in (column.name.casefold() for column in part.columns):
                raise part.file.error(f"it already has a column {file_column!r}. Choose another `file_column`.")
            _repairing(part, lambda part: Typed(tables, part, options, table, file_column).create())
            tables.db.execute("DROP TABLE IF EXISTS read_stack")
            _drop_spacers(tables, table, part.columns)
        elif options.allow_empty:
            raise NothingToDo(f"There are no rows in {label}.")
        else:
            raise _no_rows(label)
    if not options.allow_empty and not tables.count(table):
        raise _no_rows(label)
    tables.use(table)


def _no_rows(label: str) -> StepError:
    return StepError(f"There are no rows in {label}. If that is to be expected, set `allow_empty`.")


def _part(tables: Tables, file: File, format: str, options: ReadOptions) -> Part | None:
    if format == "xlsx":
        from pipelines.formats.readers import workbook

        return workbook.read(file, options)
    file = as_utf8(file, options.encoding)
    if format in ("json", "jsonl"):
        return json_records.read(file, options, tables, one_per_line=format == "jsonl")
    return delimited.read(file, options)


def _repairing(part: Part, use: Callable[[Part], object]) -> None:
    try:
        use(part)
    except duckdb.InvalidInputException:
        if part.repair is None:
            raise
        use(part.repair())


def _stacked(tables: Tables, parts: list[Part], label: str, warn: bool) -> Part:
    """One part with the rows of all. Columns are matched by name, and get their types from all files together."""
    columns: dict[str, Column] = {}
    for part in parts:
        for column in part.columns:
            known = columns.setdefault(column.name.casefold(), column)
            columns[column.name.casefold()] = _merged(known, column)
    places = {key: f"c{place}" for place, key in enumerate(columns)}
    tables.db.execute(f"CREATE OR REPLACE TABLE read_stack (origin TEXT, {' TEXT, '.join(places.values())} TEXT)")

    def insert(part: Part) -> None:
        keys = [column.name.casefold() for column in part.columns]
        values = (
            f"to_json(c{place})" if (column.holds, columns[key].holds) == ("strings", "nested") else f"c{place}"
            for place, (key, column) in enumerate(zip(keys, part.columns, strict=True))
        )
        tables.db.execute(
            f"INSERT INTO read_stack (origin, {', '.join(places[key] for key in keys)}) "
            f"SELECT {quote_text(part.file.name)}, {', '.join(values)} FROM ({part.query})"
        )

    for part in parts:
        _repairing(part, insert)
        own = {column.name.casefold() for column in part.columns}
        if warn and (lacking := [column.name for key, column in columns.items() if key not in own]):
            part.file.log.warning("%s lacks columns that other files have: %s.", part.file.name, listed(lacking))
    usual = all(part.point_is_usual for part in parts)
    return Part(replace(parts[0].file, name=label), list(columns.values()), "FROM read_stack", usual, several=True)


def _merged(first: Column, second: Column) -> Column:
    holds = max(first.holds, second.holds, key=["nothing", "strings", "anything", "nested"].index)
    return replace(first, holds=holds, mark=first.mark or second.mark)


def _drop_spacers(tables: Tables, table: str, columns: list[Column]) -> None:
    """A column with neither a name nor a value is left by a trailing separator or a sheet's margin."""
    if unnamed := [quote_name(column.name) for column in columns if column.unnamed]:
        counters = ", ".join(f"count(nullif(trim({name}::TEXT), ''))" for name in unnamed)
        counts = tables.fetch(f"SELECT {counters} FROM {table}")[0]
        for name, count in zip(unnamed, counts, strict=True):
            if not count:
                tables.db.execute(f"ALTER TABLE {table} DROP COLUMN {name}")
