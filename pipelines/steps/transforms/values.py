"""Steps that clean, fill, split and hash column values."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from pipelines.engine.select_lists import (
    batch_expressions,
    build_select_list,
    reject_duplicate_columns,
    replace_columns,
)
from pipelines.engine.sql_text import ROW_ID, quote_name, quote_names, quote_text
from pipelines.errors import InvalidInputError, StepError
from pipelines.fields import Column, Columns, Text
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.concealment import HIDDEN
from pipelines.steps.lineage.graph import (
    LineageGraph,
    TableLineage,
    get_nodes,
)
from pipelines.steps.parameters import Parameter
from pipelines.steps.transforms.base import Transformation
from pipelines.steps.transforms.conversion import ConversionOptions, TypeConverter
from pipelines.steps.transforms.type_categories import WHITESPACE, build_null_if_missing, get_type_category

HASH_BLOCK_BYTES = 64  # of SHA-256, SHA-1 and MD5


def _build_trim_sql(text: str) -> str:
    # Most values start and end with a visible ASCII character, and testing that is much faster than `trim`.
    is_trimmed = f"ascii({text}) BETWEEN 33 AND 126 AND ascii(right({text}, 1)) BETWEEN 33 AND 126"
    return f"CASE WHEN {is_trimmed} THEN {text} ELSE trim({text}, '{WHITESPACE}') END"


class CleanText(Transformation):
    """Clean up text. The options are applied in the order in which they are listed here."""

    label: ClassVar[str] = "Clean text"

    type: Literal["clean_text"] = "clean_text"
    columns: Columns = []
    """The columns to clean. By default, all text columns."""
    trim: bool = True
    """Remove spaces, tabs and line breaks from both ends."""
    collapse_spaces: bool = False
    """Turn each run of spaces, tabs and line breaks into one space."""
    replace: dict[str, Text] = {}
    """Texts to find, each with what to put in its place."""
    regex: bool = False
    """The texts to find are regular expressions, and `\\1` in a replacement is the first group."""
    remove_accents: bool = False
    """Turn é into e, and so on."""
    case: Literal["lower", "upper", "title"] | None = None
    """Change the letter case."""
    empty_as_null: bool = False
    """Treat text that ends up empty as having no value."""

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        types = tables.get_column_types()
        names = tables.resolve_column_names(self.columns) or [
            name for name in types if get_type_category(types[name]) == "text"
        ]
        for name in names:
            if get_type_category(types[name]) != "text" and tables.has_values(name):
                raise StepError(f"Column {name!r} has type {types[name]}, not text. Convert it with `cast` first.")
        expressions = {
            name: self._build_clean_sql(quote_name(name), ctx)
            for name in names
            if get_type_category(types[name]) == "text"
        }
        replace_columns(tables, expressions)

    def _build_clean_sql(self, column: str, ctx: StepContext) -> str:
        text = f"{column}::VARCHAR"
        if self.trim:
            text = _build_trim_sql(text)
        if self.collapse_spaces:
            text = f"regexp_replace({text}, '[{WHITESPACE}]+', ' ', 'g')"
        for search, replacement in self.replace.items():
            arguments = f"{quote_text(search)}, {quote_text(ctx.fill(replacement))}"
            text = f"regexp_replace({text}, {arguments}, 'g')" if self.regex else f"replace({text}, {arguments})"
        if self.remove_accents:
            text = f"strip_accents({text})"
        if self.case == "title":
            words = rf"regexp_extract_all({text}, '[\pL\pM\pN]+|[^\pL\pM\pN]+')"
            text = f"array_to_string(list_transform({words}, lambda w: upper(w[1]) || lower(w[2:])), '')"
        elif self.case:
            text = f"{self.case}({text})"
        return f"nullif({text}, '')" if self.empty_as_null else text


class FillNulls(Transformation):
    """Fill in missing values: nulls, empty text and NaN."""

    label: ClassVar[str] = "Fill missing values"

    type: Literal["fill_nulls"] = "fill_nulls"
    values: dict[Column, Text] = {}
    """Each column, with the value to fill in. It must fit the column's type."""
    from_above: Columns = []
    """Columns in which a missing value is taken from the nearest row above that has one. This is done first."""

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if not (self.values or self.from_above):
            raise ValueError("Set `values` or `from_above`.")
        return self

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        types = tables.get_column_types()
        filled = {
            name: f"last_value({build_null_if_missing(name, types[name])} IGNORE NULLS) OVER "
            f"(ORDER BY {ROW_ID} ROWS UNBOUNDED PRECEDING)"
            for name in tables.resolve_column_names(self.from_above)
        }
        converter = TypeConverter(tables, ConversionOptions())
        for name, text in zip(
            tables.resolve_column_names(self.values), map(ctx.fill, self.values.values()), strict=True
        ):
            value, current_value = quote_text(text), filled.get(name, build_null_if_missing(name, types[name]))
            if get_type_category(types[name]) == "text":
                current_value += "::VARCHAR"
            else:
                value = converter.build_text_cast(f"{value}::VARCHAR", types[name])
                if tables.fetch_rows(f"SELECT ({value}) IS NULL")[0][0]:
                    raise StepError(f"{text!r} does not fit column {name!r}, which has type {types[name]}.")
            filled[name] = f"coalesce({current_value}, {value})"
        if self.from_above:
            tables.replace(f"SELECT {build_select_list(filled, types)} FROM {tables.add_row_ids()} ORDER BY {ROW_ID}")
        else:
            replace_columns(tables, filled)


class Split(Transformation):
    """Split a column's text into new columns, which follow it.

    The last new column takes all that is left, so nothing is lost. Where there are too few parts, the rest are null.
    """

    label: ClassVar[str] = "Split a column"

    type: Literal["split"] = "split"
    column: Column
    """The column to split."""
    separator: str = Field(min_length=1)
    """The text between the parts."""
    into: Columns = Field(min_length=2)
    """The names of the new columns."""
    keep_original: bool = False
    """Keep the column that was split."""

    def trace_columns(self, graph: LineageGraph, table: TableLineage) -> TableLineage:
        nodes = get_nodes(table, self.column)
        others = {name: nodes for name, nodes in table.items() if self.keep_original or name != self.column.casefold()}
        return others | {name.casefold(): graph.add_part(nodes) for name in self.into}

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        column, separator = tables.resolve_column_name(self.column), quote_text(ctx.fill(self.separator))
        names = list(tables.get_column_types())
        column_index = names.index(column)
        names[column_index + self.keep_original : column_index + 1] = self.into
        reject_duplicate_columns(names)
        part_count = len(self.into)
        parts = [f'"#parts"[{part_number}]' for part_number in range(1, part_count)]
        parts.append(
            f'CASE WHEN len("#parts") > {part_count} THEN array_to_string("#parts"[{part_count}:], {separator}) '
            f'ELSE "#parts"[{part_count}] END'
        )
        expressions = dict(zip(self.into, parts, strict=True))
        tables.replace(
            f"SELECT {build_select_list(expressions, dict.fromkeys(names, ''))} "
            f"FROM (SELECT {quote_names(tables.get_column_types())}, "
            f'string_split({quote_name(column)}::VARCHAR, {separator}) AS "#parts" FROM {tables.current})'
        )


class Hash(Transformation):
    """Replace values by their hashes, in hexadecimal. Equal values get equal hashes, and missing ones stay missing."""

    label: ClassVar[str] = "Hash columns"

    type: Literal["hash"] = "hash"
    columns: Columns = Field(min_length=1)
    """The columns to hash."""
    keyed: bool = False
    """Compute an HMAC with the project's secret key, so that nobody outside the project can confirm a guessed value."""
    algorithm: Literal["sha256", "sha1", "md5"] = "sha256"
    """The hash function."""
    normalize: bool = False
    """Trim each value and put it in lower case first, as suits e-mail addresses."""
    salt: str = ""
    """Text to put before each value. Editors of the project can read it, so prefer `keyed`."""

    @property
    def concealed(self) -> list[str]:
        return self.columns

    def check(self, declared: Mapping[str, Parameter]) -> None:
        if self.salt == HIDDEN:
            raise InvalidInputError(f"`salt` is {HIDDEN!r}, as in a Viewer's export. Export as an Editor.", "salt")

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        # Bound values appear neither in the statement's text nor in its errors.
        values: dict[str, str | bytes] = {"salt": ctx.fill(self.salt)}
        if self.keyed:
            key = ctx.host.get_hash_key().ljust(HASH_BLOCK_BYTES, b"\0")
            values |= {"inner_key": bytes(byte ^ 0x36 for byte in key), "outer_key": bytes(byte ^ 0x5C for byte in key)}
        hashed = {}
        for name in tables.resolve_column_names(self.columns):
            text = f"{quote_name(name)}::VARCHAR"
            text = f"lower({_build_trim_sql(text)})" if self.normalize else text
            hashed[name] = f"CASE WHEN {text} = '' THEN '' ELSE {self._build_digest_sql(f'$salt || {text}')} END"
        types = tables.get_column_types()
        hashed, source = batch_expressions(hashed, types, tables.current)
        tables.replace(f"SELECT {build_select_list(hashed, types)} FROM {source}", values)

    def _build_digest_sql(self, text: str) -> str:
        if not self.keyed:
            return f"{self.algorithm}({text})"
        # DuckDB has no HMAC function, so this is the construction of RFC 2104.
        return f"{self.algorithm}($outer_key || unhex({self.algorithm}($inner_key || encode({text}))))"
