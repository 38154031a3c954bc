"""A table becomes a file."""

import gzip
import json
import shutil
import tempfile
from pathlib import Path

from pipelines.connectors import storage
from pipelines.connectors.storage.paths import is_pattern, normalize_relative_path
from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.errors import StepError
from pipelines.formats.options import SEPARATORS, WriteOptions, format_of, is_utf8
from pipelines.steps.context import StepContext

DEFAULTS = WriteOptions()
GZIP_LEVEL = 3  # higher levels cost much time and save little


def write_table(
    ctx: StepContext,
    table_sql_name: str,
    path: str,
    connection: str | None = None,
    format: str | None = None,
    options: WriteOptions = DEFAULTS,
    *,
    guarded: bool = False,
) -> None:
    """Write a file into the project's folder or through a connection, atomically. `path` has no placeholders left.

    If it is `guarded`, what stems from an empty source replaces no file.
    """
    with tempfile.TemporaryDirectory(dir=ctx.scratch) as folder, storage.opened(ctx, connection) as place:
        path = normalize_relative_path(path, place.where)
        if is_pattern(path):
            raise StepError(f"The name of a file to write cannot hold * or ?, as {path!r} does.")
        local = Path(folder, "table.gz" if path.lower().endswith(".gz") else "table")
        dump(ctx, table_sql_name, local, format or format_of(path), options)
        size = local.stat().st_size
        if guarded and ctx.tables.empty_sources and (old := place.stat(path)):
            has_rows = ctx.tables.count(table_sql_name)
            # Without rows and of the same size, it is what an earlier try wrote.
            if has_rows or old.size != size:
                ctx.tables.require_full_sources(path)
            if not has_rows:
                ctx.log.info("There are no new rows, so %s stays as it is.", path)
                return
        place.put(local, path, ctx.host.confirm_lease)
    ctx.log.info("Wrote %s (%s bytes) in %s.", path, f"{size:,}", place.where)
    if connection is None:
        ctx.outputs.append(path)


def dump(
    ctx: StepContext, table_sql_name: str, local_path: Path, format: str, options: WriteOptions = DEFAULTS
) -> None:
    """Write a file inside scratch, compressed if its name ends in `.gz`."""
    with tempfile.TemporaryDirectory(dir=ctx.scratch) as folder, ctx.tables.explained():
        made = Path(folder, "table")
        if format == "xlsx":
            from pipelines.formats.writers import workbook

            workbook.write(ctx.tables, table_sql_name, made, options)
        else:
            values, settings = _copying(ctx.tables.columns(table_sql_name), format, options)
            ctx.tables.db.execute(
                f"COPY (SELECT {values} FROM {table_sql_name}) TO {quote_text(str(made))} ({settings})"
            )
        if format in ("csv", "tsv") and not is_utf8(options.encoding):
            made = _encoded(made, options.encoding)
        if local_path.suffix.lower() == ".gz":
            # Without a name or a time inside, equal tables give equal bytes.
            with (
                made.open("rb") as plain,
                local_path.open("wb") as target,
                gzip.GzipFile("", "wb", GZIP_LEVEL, target, mtime=0) as packed,
            ):
                shutil.copyfileobj(plain, packed, 1 << 20)
        else:
            made.replace(local_path)


def _copying(columns: dict[str, str], format: str, options: WriteOptions) -> tuple[str, str]:
    """The select list and the settings of the COPY statement."""
    values = {name: _value(quote_name(name), kind, format, options) for name, kind in columns.items()}
    if format not in ("json", "jsonl") or "JSON" not in columns.values():
        return ", ".join(f"{value} AS {quote_name(name)}" for name, value in values.items()), _settings(format, options)
    # DuckDB would parse nested values again, and round their numbers to floats. So each record is put together as text.
    members = []
    for name, value in values.items():
        is_nested = columns[name] == "JSON"
        text = f"translate({value}::VARCHAR, chr(10) || chr(13), '')" if is_nested else f"to_json({value})::VARCHAR"
        members.append(f"{quote_text(json.dumps(name, ensure_ascii=False) + ':')} || coalesce({text}, 'null')")
    array = ", PREFIX '[\n', NEW_LINE ',\n', SUFFIX '\n]\n'" if format == "json" else ""
    return (
        f"'{{' || concat_ws(',', {', '.join(members)}) || '}}'",
        f"FORMAT csv, HEADER false, QUOTE '', ESCAPE ''{array}",
    )


def _settings(format: str, options: WriteOptions) -> str:
    if format == "parquet":
        return "FORMAT parquet"
    if format in ("json", "jsonl"):
        return f"FORMAT json, ARRAY {format == 'json'}"
    separator = options.separator or ("tab" if format == "tsv" else ";" if options.decimal == "comma" else ",")
    return f"FORMAT csv, HEADER {options.header}, DELIMITER {quote_text(SEPARATORS.get(separator, separator))}"


def _value(column: str, kind: str, format: str, options: WriteOptions) -> str:
    """SQL for a column, where DuckDB's own way to write it would lose digits or not suit the format."""
    is_float = kind in ("FLOAT", "DOUBLE")
    if format == "parquet":
        return f"{column}::DECIMAL(38, 0)" if kind in ("HUGEINT", "UHUGEINT") else column
    is_json = format in ("json", "jsonl")
    if kind == "TIMESTAMP WITH TIME ZONE":
        return f"replace({column}::TIMESTAMP::VARCHAR, ' ', 'T') || if(isfinite({column}), 'Z', '')"
    if is_json and kind.startswith("TIMESTAMP") and not kind.endswith("]"):
        return f"replace({column}::VARCHAR, ' ', 'T')"
    if is_json:
        return f"CASE WHEN isfinite({column}) THEN {column} END" if is_float else column
    if options.decimal == "comma" and (is_float or (kind.startswith("DECIMAL") and not kind.endswith("]"))):
        return f"replace({column}::VARCHAR, '.', ',')"
    return column


def _encoded(source: Path, encoding: str) -> Path:
    target = source.with_suffix(".encoded")
    with source.open(encoding="utf-8", newline="") as text, target.open("w", encoding=encoding, newline="") as encoded:
        for number, line in enumerate(text, 1):
            try:
                encoded.write(line)
            except UnicodeEncodeError as error:
                raise StepError(
                    f"{encoding} has no {line[error.start]!r}, which line {number:,} needs: {line[:200]!r}."
                ) from error
    return target
