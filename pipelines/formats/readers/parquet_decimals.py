"""Reads Parquet decimals of over 38 digits through Arrow, because DuckDB converts them to floats."""

import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.parquet_types import MAX_PRECISION

# The order is fixed, so that a column's type rarely depends on its values.
_SCALES = sorted(range(MAX_PRECISION + 1), key=lambda scale: abs(scale - 18))


def build_exact_query(file: SourceFile, query: str, column_names: list[str]) -> str:
    """Return `query` with each wide decimal as a decimal of 38 digits if all its values fit, and otherwise as text."""
    try:
        with ParquetFile(file.path) as parquet_file:
            fields = {
                name: field
                for name, field in zip(column_names, parquet_file.schema_arrow, strict=True)
                if _narrow_type(field.type, None) != field.type
            }
            if not fields:
                return query
            schema = pa.schema({name: _choose_type(file, parquet_file, field) for name, field in fields.items()})
            with ParquetWriter(path := file.path.with_suffix(".decimals"), schema) as writer:
                for batch in parquet_file.iter_batches(columns=[field.name for field in fields.values()]):
                    writer.write_batch(pa.record_batch(list(map(_cast_array, batch.columns, schema.types)), schema))
    except (pa.ArrowException, OSError) as error:
        raise file.create_error(f"its decimals of over {MAX_PRECISION} digits cannot be read ({error}).") from error
    replacements = ", ".join(f"exact.{quote_name(name)} AS {quote_name(name)}" for name in fields)
    return (
        f"SELECT original.* REPLACE ({replacements}) FROM ({query}) AS original "
        f"POSITIONAL JOIN read_parquet({quote_text(str(path))}, hive_partitioning = false) AS exact"
    )


def _choose_type(file: SourceFile, parquet_file: ParquetFile, field: pa.Field) -> pa.DataType:
    for narrow_type in dict.fromkeys(_narrow_type(field.type, scale) for scale in _SCALES):
        try:
            for batch in parquet_file.iter_batches(columns=[field.name]):
                batch.column(0).cast(narrow_type)  # raises rather than rounds
        except pa.ArrowInvalid:
            continue
        return narrow_type
    file.log_info(f"{field.name!r} is read as text, because its values need over {MAX_PRECISION} digits.")
    return _narrow_type(field.type, None)


def _narrow_type(data_type: pa.DataType, max_scale: int | None) -> pa.DataType:
    """Replace each wide decimal in `data_type` by a decimal of 38 digits, or by text if `max_scale` is None."""
    if pa.types.is_decimal(data_type) and data_type.precision > MAX_PRECISION:
        return pa.string() if max_scale is None else pa.decimal128(MAX_PRECISION, min(max_scale, data_type.scale))
    fields = [data_type.field(index) for index in range(data_type.num_fields)]
    narrow_fields = [field.with_type(_narrow_type(field.type, max_scale)) for field in fields]
    if narrow_fields == fields:
        return data_type
    if pa.types.is_map(data_type):
        return pa.map_(*narrow_fields[0].type)
    return pa.struct(narrow_fields) if pa.types.is_struct(data_type) else pa.list_(narrow_fields[0])


def _cast_array(array: pa.Array, data_type: pa.DataType) -> pa.Array:
    if data_type == pa.string():  # Arrow would format 0 as 0E-30
        return pa.array([None if value is None else format(value, "f") for value in array.to_pylist()], data_type)
    return array.cast(data_type)
