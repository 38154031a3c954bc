"""DuckDB's many types, in the few kinds that the transformations tell apart."""

from pipelines.engine.sql_text import quote_name

# Includes the no-break spaces and zero-width marks that spreadsheets and web pages leave behind.
SPACES = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
NULL_TYPE = '"NULL"'  # the type of a column made of a bare NULL
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"

_MISSING = {"VARCHAR": "''", "DOUBLE": "'NaN'", "FLOAT": "'NaN'"}


def kind_of(type: str) -> str:
    """One of list, text, integer, decimal, float and moment, or else the type's own name in lower case."""
    if type.endswith("]"):
        return "list"
    name = type.partition("(")[0]
    if name in ("VARCHAR", "ENUM", NULL_TYPE):
        return "text"
    if name.endswith(("INT", "INTEGER")) and name != "VARINT":
        return "integer"
    if name in ("DOUBLE", "FLOAT"):
        return "float"
    return "moment" if name == "DATE" or name.startswith("TIMESTAMP") else name.lower()


def get_type_family(type: str) -> str:
    """As `kind_of`, but all numbers are alike."""
    kind = kind_of(type)
    return "number" if kind in ("integer", "decimal", "float") else kind


def present(column: str, type: str) -> str:
    """SQL for a column's value, which is null where a person would call it missing: empty text and NaN too."""
    return f"nullif({quote_name(column)}, {_MISSING[type]})" if type in _MISSING else quote_name(column)


def is_present(column: str, type: str) -> str:
    """SQL that is true where `present` has a value. Totals of a thousand columns are planned far sooner with it."""
    return f"{quote_name(column)} <> {_MISSING[type]}" if type in _MISSING else f"{quote_name(column)} IS NOT NULL"
