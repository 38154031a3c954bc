"""Type and value mapping between MySQL and DuckDB."""

import re
from datetime import UTC, datetime
from typing import Any

from pymysql.constants import FIELD_TYPE, FLAG

from pipelines.connectors.databases.base import UNTYPED_COLUMN_COMMENT
from pipelines.connectors.databases.columns import (
    DECIMAL,
    INTEGER_TYPES,
    MAX_PRECISION,
    TIMESTAMPTZ,
    UNSUPPORTED_TYPE,
    DatabaseColumn,
    ValueLimits,
    parse_decimal_type,
    parse_type_modifiers,
)

BINARY_CHARSET = 63
# TIMESTAMP, the only zone-aware type, ends in 2038, so instants are stored as DATETIME with this comment.
UTC_COMMENT = "UTC"
# The first pattern that matches the start of the declared type applies.
_DUCKDB_TYPES = {
    r"tinyint\(1\)": "BOOLEAN",
    "bigint.*unsigned": "UBIGINT",
    "bigint|int.*unsigned": "BIGINT",
    "tinyint|smallint|mediumint|int|year": "INTEGER",
    "float|double": "DOUBLE",
    "datetime": "TIMESTAMP",
    "timestamp": TIMESTAMPTZ,
    "date": "DATE",
    "time": "TIME",
    "json": "JSON",
    r"\w*(char|text)": "VARCHAR",
    r"bit|\w*(binary|blob|point|polygon|linestring)|geom|vector": "BLOB",
}
_DECLARED_TYPES = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "timestamp",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.NULL: "text",
}
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_DDL_TYPES = {
    "BOOLEAN": "BOOLEAN",
    "UBIGINT": "BIGINT UNSIGNED",
    "HUGEINT": "DECIMAL(39,0)",
    "UHUGEINT": "DECIMAL(39,0)",
    "FLOAT": "DOUBLE",
    "DOUBLE": "DOUBLE",
    "DATE": "DATE",
    "TIME": "TIME(6)",
    TIMESTAMPTZ: f"DATETIME(6) COMMENT '{UTC_COMMENT}'",
    "JSON": "JSON",
}


def convert_to_naive_utc(value: Any) -> Any:
    """PyMySQL discards the time zone of a datetime without converting it."""
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) and value.tzinfo else value


def convert_to_text(values: list[Any], column: DatabaseColumn) -> Any:
    if is_single_precision(column):
        import pyarrow

        # The values were selected as doubles. The shortest text that identifies the float 0.1 is 0.1.
        doubles = pyarrow.array(values, pyarrow.string()).cast(pyarrow.float64())
        return doubles.cast(pyarrow.float32()).cast(pyarrow.large_string())
    if column.type not in ("BLOB", UNSUPPORTED_TYPE):
        return values
    return [value.hex() if isinstance(value, bytes) else value for value in values]


def is_single_precision(column: DatabaseColumn) -> bool:
    return column.declared_type.startswith("float")


def _parse_limits(declared_type: str) -> ValueLimits:
    name, modifiers = re.split(r"\W", declared_type)[0], parse_type_modifiers(declared_type)
    if name in _INTEGER_BITS:
        return ValueLimits.for_integer(_INTEGER_BITS[name], "unsigned" in declared_type)
    if name == "decimal":
        return ValueLimits.for_decimal(*modifiers)
    if name in ("float", "double"):
        return ValueLimits(scale=modifiers[1] if modifiers[1:] else None, float_type=name.upper())
    if name in ("datetime", "timestamp", "time"):
        return ValueLimits(second_digits=modifiers[0] if modifiers else 0)
    if name in ("char", "varchar"):
        return ValueLimits(max_length=modifiers[0], is_padded=name == "char")
    return ValueLimits(scale=0 if name == "year" else None)


def parse_column(name: str, declared_type: str, comment: str = "", **attributes: bool) -> DatabaseColumn:
    column_type = next(
        (column_type for pattern, column_type in _DUCKDB_TYPES.items() if re.match(pattern, declared_type)),
        UNSUPPORTED_TYPE,
    )
    if declared_type.startswith(DECIMAL.lower()):
        column_type = parse_decimal_type(declared_type)
    elif column_type == "TIMESTAMP" and comment == UTC_COMMENT:
        column_type = TIMESTAMPTZ
    return DatabaseColumn(
        name,
        column_type,
        declared_type,
        is_loosely_typed=column_type in ("BOOLEAN", "TIME"),
        is_untyped=comment == UNTYPED_COLUMN_COMMENT,
        limits=_parse_limits(declared_type),
        **attributes,
    )


def list_result_columns(cursor: Any) -> list[DatabaseColumn]:
    # `cursor.description` distinguishes neither text from binary nor signed from unsigned.
    return [
        parse_column(field.name, _get_declared_type(field))
        for field in (cursor._result.fields if cursor.description else [])
    ]


def _get_declared_type(field: Any) -> str:
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.type_code == FIELD_TYPE.NEWDECIMAL:
        # `length` includes the decimal point and the sign.
        return f"decimal({field.length - bool(field.scale) - (not is_unsigned)},{field.scale})"
    if field.type_code == FIELD_TYPE.TINY and field.length == 1:
        return "tinyint(1)"
    if field.type_code in _DECLARED_TYPES:
        return _DECLARED_TYPES[field.type_code] + (" unsigned" if is_unsigned else "")
    return "blob" if field.charsetnr == BINARY_CHARSET else "text"


def get_ddl_type(column: DatabaseColumn, is_key: bool, key_collation: str) -> str:
    if column.type in _DDL_TYPES:
        return _DDL_TYPES[column.type]
    if column.is_nested:
        return "JSON"
    if column.type in INTEGER_TYPES:
        return "BIGINT"
    if column.decimal_size:
        return f"DECIMAL({MAX_PRECISION},{min(column.decimal_size[1], 30)})"
    if column.family == "timestamp":
        return "DATETIME(6)"
    if column.family == "binary":
        return "VARBINARY(255)" if is_key else "LONGBLOB"
    # The default collation compares the keys a, A and á as equal.
    key_type = f"VARCHAR({column.limits.max_length or 255}) COLLATE {key_collation}"
    text_type = key_type if is_key else "LONGTEXT CHARACTER SET utf8mb4"
    return f"{text_type} COMMENT '{UNTYPED_COLUMN_COMMENT}'" if column.is_untyped else text_type
