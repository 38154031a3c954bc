"""Exports a table to a local file."""

import codecs
import gzip
import json
import shutil
import tempfile
from pathlib import Path

from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.engine.tables import Tables
from pipelines.errors import StepError
from pipelines.formats.options import SEPARATORS, WriteOptions, is_utf8
from pipelines.formats.writers.formulas import escape_formulas

GZIP_LEVEL = 3  # higher levels are much slower and barely smaller


def export_table(
    tables: Tables,
    table_sql_name: str,
    local_path: Path,
    format: str,
    options: WriteOptions,
    *,
    scratch_directory: Path,
) -> None:
    """Write `local_path`, which is inside `scratch_directory`. A name that ends in `.gz` is compressed."""
    with tempfile.TemporaryDirectory(dir=scratch_directory) as directory, tables.translate_errors():
        output_path = Path(directory, "table")
        if format == "xlsx":
            from pipelines.formats.writers import workbook

            workbook.write_workbook(tables, table_sql_name, output_path, options)
        else:
            values, copy_options = _build_copy_clauses(tables.get_column_types(table_sql_name), format, options)
            tables.db.execute(
                f"COPY (SELECT {values} FROM {table_sql_name}) TO {quote_text(str(output_path))} ({copy_options})"
            )
        if format in ("csv", "tsv") and _should_escape_formulas(options):
            output_path = _escape_file(output_path, _get_separator(format, options))
        if format in ("csv", "tsv") and not is_utf8(options.encoding):
            output_path = _transcode_file(output_path, options.encoding)
        if local_path.suffix.lower() == ".gz":
            # Omit the file name and mtime from the gzip header, so that equal tables produce equal bytes.
            with (
                output_path.open("rb") as uncompressed,
                local_path.open("wb") as target,
                gzip.GzipFile("", "wb", GZIP_LEVEL, target, mtime=0) as compressed,
            ):
                shutil.copyfileobj(uncompressed, compressed, 1 << 20)
        else:
            output_path.replace(local_path)


def _build_copy_clauses(columns: dict[str, str], format: str, options: WriteOptions) -> tuple[str, str]:
    """Return the select list and the options of the COPY statement."""
    values = {name: _build_value_sql(quote_name(name), sql_type, format, options) for name, sql_type in columns.items()}
    if format not in ("json", "jsonl") or "JSON" not in columns.values():
        return ", ".join(f"{value} AS {quote_name(name)}" for name, value in values.items()), _build_copy_options(
            format, options
        )
    # DuckDB would reparse nested values and round their numbers to floats, so each record is concatenated as text.
    members = []
    for name, value in values.items():
        is_nested = columns[name] == "JSON"
        text = f"translate({value}::VARCHAR, chr(10) || chr(13), '')" if is_nested else f"to_json({value})::VARCHAR"
        members.append(f"{quote_text(json.dumps(name, ensure_ascii=False) + ':')} || coalesce({text}, 'null')")
    array_options = ", PREFIX '[\n', NEW_LINE ',\n', SUFFIX '\n]\n'" if format == "json" else ""
    return (
        f"'{{' || concat_ws(',', {', '.join(members)}) || '}}'",
        f"FORMAT csv, HEADER false, QUOTE '', ESCAPE ''{array_options}",
    )


def _build_copy_options(format: str, options: WriteOptions) -> str:
    if format == "parquet":
        return "FORMAT parquet"
    if format in ("json", "jsonl"):
        return f"FORMAT json, ARRAY {format == 'json'}"
    return f"FORMAT csv, HEADER {options.header}, DELIMITER {quote_text(_get_separator(format, options))}"


def _get_separator(format: str, options: WriteOptions) -> str:
    separator = options.separator or ("tab" if format == "tsv" else ";" if options.decimal == "comma" else ",")
    return SEPARATORS.get(separator, separator)


def _build_value_sql(column: str, sql_type: str, format: str, options: WriteOptions) -> str:
    """Return SQL for `column`, converted where DuckDB's default output would lose digits or not suit `format`."""
    is_float = sql_type in ("FLOAT", "DOUBLE")
    if format == "parquet":
        return f"{column}::DECIMAL(38, 0)" if sql_type in ("HUGEINT", "UHUGEINT") else column
    is_json = format in ("json", "jsonl")
    if sql_type == "TIMESTAMP WITH TIME ZONE":
        return f"replace({column}::TIMESTAMP::VARCHAR, ' ', 'T') || if(isfinite({column}), 'Z', '')"
    if is_json and sql_type.startswith("TIMESTAMP") and not sql_type.endswith("]"):
        return f"replace({column}::VARCHAR, ' ', 'T')"
    if is_json:
        return f"CASE WHEN isfinite({column}) THEN {column} END" if is_float else column
    if options.decimal == "comma" and (is_float or (sql_type.startswith("DECIMAL") and not sql_type.endswith("]"))):
        return f"replace({column}::VARCHAR, '.', ',')"
    return column


def _should_escape_formulas(options: WriteOptions) -> bool:
    if options.escape_formulas is None:
        return codecs.lookup(options.encoding).name == "utf-8-sig"  # the byte order mark is there for Excel
    return options.escape_formulas


def _escape_file(source: Path, separator: str) -> Path:
    target = source.with_suffix(".escaped")
    with source.open(encoding="utf-8", newline="") as text, target.open("w", encoding="utf-8", newline="") as escaped:
        escaped.writelines(escape_formulas(text, separator))
    return target


def _transcode_file(source: Path, encoding: str) -> Path:
    target = source.with_suffix(".encoded")
    with source.open(encoding="utf-8", newline="") as text, target.open("w", encoding=encoding, newline="") as encoded:
        for line_number, line in enumerate(text, 1):
            try:
                encoded.write(line)
            except UnicodeEncodeError as error:
                raise StepError(
                    f"Cannot encode {line[error.start]!r} in line {line_number:,} as {encoding}: {line[:200]!r}."
                ) from error
    return target
