"""Options for reading and writing files. Steps inherit these fields, so this module has no slow imports."""

import codecs
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pipelines.errors import InvalidInputError
from pipelines.fields import Options, Texts

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
ColumnType = Literal["text", "integer", "decimal", "float", "boolean", "date", "timestamp"]

FORMATS_BY_EXTENSION: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
}
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
MAX_SKIPPED_ROWS = 1000


def detect_format(name: str) -> Format:
    """Return the format that the extension of `name` indicates, ignoring a final `.gz`."""
    extension = PurePosixPath(name.lower().removesuffix(".gz")).suffix
    if extension == ".xls":
        raise InvalidInputError(f"{name!r} is in the old Excel format. Use .xlsx.", "path")
    if extension not in FORMATS_BY_EXTENSION:
        raise InvalidInputError(
            f"Cannot detect the format of {name!r}. Use an extension such as .csv, or set `format`.", "format"
        )
    return FORMATS_BY_EXTENSION[extension]


def _normalize_separator(text: str) -> str:
    character = "\t" if text == r"\t" else SEPARATORS.get(text.lower(), text)
    if len(character) != 1 or character in '"\r\n\0':
        raise ValueError(f"The separator {text!r} is not a single character or one of: {', '.join(SEPARATORS)}.")
    # Forms strip whitespace, so tab and space are stored by name.
    return {"\t": "tab", " ": "space"}.get(character, character)


def _normalize_read_separator(text: str) -> str:
    return "none" if text.lower() == "none" else _normalize_separator(text)


def _validate_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding. Examples are utf-8, utf-16 and windows-1252.") from None
    return name


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


Separator = Annotated[str, AfterValidator(_normalize_separator)]
Encoding = Annotated[str, AfterValidator(_validate_encoding)]


class ReadOptions(Options):
    records: str | None = None
    """JSON: the path to the list of records, such as `data.items`, or `.` for the document itself."""
    flatten: bool = False
    """JSON: give each field of a nested object its own column, such as `customer_name`."""
    sheet: str | None = None
    """Excel: the name of the sheet. Needed only when several sheets contain a table."""
    encoding: Encoding | None = None
    """Such as `windows-1252`. By default UTF-8. A byte order mark in the file takes precedence."""
    separator: Annotated[str, AfterValidator(_normalize_read_separator)] | None = None
    """CSV: the character between values, `tab`, or `none`. Comma, semicolon, tab and bar are detected automatically."""
    quote: Literal["double", "single", "none"] = "double"
    """CSV: the quotation mark around values."""
    escape: Literal["doubled", "backslash"] | None = None
    """CSV: how a quotation mark is written inside a quoted value. Setting it also confirms that values are quoted."""
    header_row: int | None = Field(None, ge=0, le=MAX_SKIPPED_ROWS)
    """CSV and Excel: the row with the column names, counted from 1, or 0 for none. By default it is detected."""
    data_row: int | None = Field(None, ge=1, le=MAX_SKIPPED_ROWS + 2)
    """CSV and Excel: the first row of data, counted from 1. Set it to skip units or totals below the header."""
    footer_rows: int | None = Field(None, ge=0, le=MAX_SKIPPED_ROWS)
    """CSV and Excel: how many rows at the end, such as totals, are not data."""
    group_rows: Literal["drop", "keep"] | None = None
    """CSV and Excel: what to do with subtotals and headings between the rows. By default they fail the step."""
    allow_short_rows: bool = False
    """CSV: fill a row that ends early with empty values. By default it fails the step: the file may be truncated."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark. Needed only when the values are ambiguous, as `1.234` is."""
    date_order: Literal["day_first", "month_first"] | None = None
    """How to read `01/02/2027`. Needed only when all values are ambiguous."""
    missing: Texts | None = None
    """Texts that mean "no value" in every column. By default, `NA`, `NULL` and the like do, except in text columns."""
    types: dict[str, ColumnType] = {}
    """Explicit types for columns, instead of detected ones. A value that does not match its type fails the step."""
    detect_types: bool = True
    """When off, each column that `types` does not name is text."""
    allow_empty: bool = False
    """Continue when the source has no rows. By default the step fails, so that valid output is not replaced."""


class WriteOptions(Options):
    separator: Separator | None = None
    """CSV: the character between values. By default a comma, or a semicolon with decimal commas."""
    decimal: Literal["point", "comma"] = "point"
    """CSV: the decimal mark."""
    encoding: Encoding = "utf-8"
    """CSV: `utf-8-sig` adds the byte order mark (BOM) by which Excel recognizes UTF-8."""
    escape_formulas: bool | None = None
    """CSV: put `'` before text that a spreadsheet would run as a formula. By default, only with `utf-8-sig`."""
    header: bool = True
    """CSV and Excel: whether the first row contains the column names."""
    sheet: str = Field("Sheet1", max_length=31, pattern=r"^[^\[\]:*?/\\']([^\[\]:*?/\\]*[^\[\]:*?/\\'])?$")
    """Excel: the sheet's name."""
