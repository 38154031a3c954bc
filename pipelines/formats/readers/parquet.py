"""Parquet files. Their schema has the column types, so type inference does not apply."""

import os
from itertools import groupby

import duckdb

from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.engine.tables import Tables
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.parquet_types import MAX_PRECISION, Part, build_cast_sql, unify_columns


def create_table(tables: Tables, table: str, files: list[SourceFile], file_column: str | None) -> None:
    for file in files:
        _check_magic_bytes(file)
    try:
        _insert_parts(tables, table, _split_by_schema(tables, files, file_column))
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise
    except duckdb.Error:
        for file in files:
            _check_readable(tables, file)
        raise


def _check_magic_bytes(file: SourceFile) -> None:
    with file.path.open("rb") as stream:
        first_bytes = stream.read(4)
        stream.seek(max(stream.seek(0, os.SEEK_END) - 4, 0))
        last_bytes = stream.read(4)
    if first_bytes == b"PARE":
        raise file.create_error("it is encrypted Parquet, which is not supported.")
    if first_bytes != b"PAR1":
        raise file.create_error("it is not a Parquet file.")
    if last_bytes != b"PAR1":
        raise file.create_error("it is corrupt or truncated: it does not end with a Parquet footer.")


def _check_readable(tables: Tables, file: SourceFile) -> None:
    """Raise if DuckDB cannot read `file`. Its errors do not distinguish corrupt from unsupported, so Arrow decides."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        tables.db.execute(f"SELECT max(hash(COLUMNS(*))) FROM {_build_scan_sql([file])}").fetchall()
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise
    except duckdb.Error as error:
        problem = "it is valid Parquet, but uses a feature that is not supported"
        try:
            with ParquetFile(file.path) as parquet_file:
                for batch in parquet_file.iter_batches():
                    batch.validate(full=True)
        except pyarrow.ArrowNotImplementedError:
            problem = "it uses a Parquet feature that is not supported"
        except (pyarrow.ArrowException, OSError):
            problem = "it is corrupt, or uses a Parquet feature that is not supported"
        detail = str(error).splitlines()[0].replace(str(file.path), file.name)
        raise file.create_error(f"{problem} ({detail}).") from error


def _build_path_list(files: list[SourceFile]) -> str:
    return f"[{', '.join(quote_text(str(file.path)) for file in files)}]"


def _build_scan_sql(files: list[SourceFile]) -> str:
    return f"read_parquet({_build_path_list(files)}, hive_partitioning = false)"


def _split_by_schema(tables: Tables, files: list[SourceFile], file_column: str | None) -> list[Part]:
    """Return a part for each sequence of files that have the same schema, and for each file with wide decimals."""
    schema_rows = tables.db.execute(f"""
        SELECT file_name, CASE WHEN max(precision) > {MAX_PRECISION} THEN file_name
            ELSE md5(list((name, duckdb_type, num_children, repetition_type) ORDER BY column_id)::VARCHAR) END
        FROM parquet_schema({_build_path_list(files)}) GROUP BY file_name""").fetchall()
    schema_keys, parts = dict(schema_rows), []
    for schema_key, group in groupby(files, key=lambda file: schema_keys[str(file.path)]):
        part_files = list(group)
        query = f"FROM {_build_scan_sql(part_files)}"
        if schema_key in schema_keys:
            from pipelines.formats.readers.parquet_decimals import build_exact_query

            query = build_exact_query(part_files[0], query, tables.db.sql(query).columns)
        relation = tables.db.sql(query)
        column_types = dict(zip(relation.columns, map(str, relation.types), strict=True))
        if file_column:
            column_keys = {name.casefold() for name in column_types}
            if file_column.casefold() in column_keys:
                raise part_files[0].create_error(
                    f"it already has a column {file_column!r}. Choose another `file_column`."
                )
            if len(part_files) == 1 or "file_index" in column_keys:  # which shadows DuckDB's virtual column
                for file in part_files:
                    source = f"({query})" if len(part_files) == 1 else _build_scan_sql([file])
                    name_sql = f"{quote_text(file.name)} AS {quote_name(file_column)}"
                    parts.append(Part(file, f"SELECT *, {name_sql} FROM {source}", column_types, file_column))
                continue
            names = ", ".join(quote_text(file.name) for file in part_files)
            query = f"SELECT *, [{names}][file_index::BIGINT + 1] AS {quote_name(file_column)} {query}"
        parts.append(Part(part_files[0], query, column_types, file_column))
    return parts


def _insert_parts(tables: Tables, table: str, parts: list[Part]) -> None:
    if len(parts) == 1:
        tables.db.execute(f"CREATE TABLE {table} AS {parts[0].query}")
        return
    column_types = unify_columns(tables, parts)
    file_columns = [quote_name(parts[0].file_column)] if parts[0].file_column else []
    definitions = [f"NULL::{column_type} AS {quote_name(name)}" for name, column_type in column_types.items()]
    definitions += [f"'' AS {name}" for name in file_columns]
    tables.db.execute(f"CREATE TABLE {table} AS SELECT {', '.join(definitions)} LIMIT 0")
    types_by_key = {name.casefold(): column_type for name, column_type in column_types.items()}
    for part in parts:
        values = [
            f"{build_cast_sql(name, column_type, types_by_key[name.casefold()])} AS {quote_name(name)}"
            for name, column_type in part.column_types.items()
        ]
        tables.db.execute(f"INSERT INTO {table} BY NAME SELECT {', '.join(values + file_columns)} FROM ({part.query})")
