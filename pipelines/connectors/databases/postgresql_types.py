"""Type and value mapping between PostgreSQL and DuckDB."""

import re

from pipelines.connectors.databases.columns import (
    MICROSECOND_DIGITS,
    TIMESTAMPTZ,
    UNSUPPORTED_TYPE,
    DatabaseColumn,
    ValueLimits,
    parse_decimal_type,
    parse_type_modifiers,
)
from pipelines.connectors.databases.transfer import build_conversion_sql
from pipelines.engine.sql_text import quote_name

# Keyed by `pg_type.typname`, which is also valid in DDL.
_DUCKDB_TYPES = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": TIMESTAMPTZ,
    "interval": "INTERVAL",
    "bytea": "BLOB",
    "uuid": "UUID",
    "varchar": "VARCHAR",
    "bpchar": "VARCHAR",
    "text": "VARCHAR",
    "json": "JSON",
    "jsonb": "JSON",
}
_DDL_TYPES = {column_type: name for name, column_type in _DUCKDB_TYPES.items()} | {
    "TINYINT": "int2",
    "UTINYINT": "int2",
    "USMALLINT": "int4",
    "UINTEGER": "int8",
    "TIME WITH TIME ZONE": "timetz",
}
# Keyed by the result of `format_type`.
_FIXED_LIMITS = {
    "smallint": ValueLimits.for_integer(16),
    "integer": ValueLimits.for_integer(32),
    "bigint": ValueLimits.for_integer(64),
    "oid": ValueLimits.for_integer(32, is_unsigned=True),
    "real": ValueLimits(float_type="FLOAT"),
    "double precision": ValueLimits(float_type="DOUBLE"),
    "money": ValueLimits(scale=2),
    "name": ValueLimits(max_bytes=63),
    '"char"': ValueLimits(max_bytes=1),
}


def parse_limits(declared_type: str) -> ValueLimits:
    modifiers = parse_type_modifiers(declared_type)
    if declared_type.endswith("[]"):
        return ValueLimits()
    if re.match(r"time(stamp)?[ (]", declared_type):
        return ValueLimits(second_digits=modifiers[0] if modifiers else MICROSECOND_DIGITS)
    if declared_type.startswith("numeric("):
        return ValueLimits.for_decimal(*modifiers)
    if declared_type.startswith(("character(", "character varying(")):
        return ValueLimits(max_length=modifiers[0], is_padded=declared_type.startswith("character("))
    return _FIXED_LIMITS.get(declared_type, ValueLimits())


def parse_column(name: str, short_type: str, declared_type: str, **attributes: bool) -> DatabaseColumn:
    column_type = (
        parse_decimal_type(declared_type)
        if short_type == "numeric"
        else _DUCKDB_TYPES.get(short_type, UNSUPPORTED_TYPE)
    )
    return DatabaseColumn(name, column_type, declared_type, limits=parse_limits(declared_type), **attributes)


def build_csv_field_sql(source_column: DatabaseColumn, target_column: DatabaseColumn) -> str:
    """Build one CSV field as arguments of DuckDB's `concat`, which omits nulls, as COPY's CSV format requires."""
    if source_column.type == "BLOB":
        return rf"'\x' || hex({quote_name(source_column.name)})"
    value = f"{build_conversion_sql(source_column, target_column)}::VARCHAR"
    if source_column.family != "text":
        return value
    quote_sql = f"CASE WHEN {quote_name(source_column.name)} IS NOT NULL THEN '\"' END"
    return f"""{quote_sql}, replace({value}, '"', '""'), {quote_sql}"""


def get_ddl_type(column: DatabaseColumn) -> str:
    if column.type in _DDL_TYPES:
        return _DDL_TYPES[column.type]
    # Unconstrained, because a later load may need a higher precision.
    types_by_family = {"number": "numeric", "timestamp": "timestamp"}
    return "jsonb" if column.is_nested else types_by_family.get(column.family, "text")
