"""Keeps the values that a pipeline hashes or drops out of the errors and log lines of the steps that handle them.

Built-in transformations omit such values themselves. This module redacts the texts of everything else.
"""

import re
from collections.abc import Collection, Sequence
from functools import partial

from pipelines.connectors.http.errors import StatusError
from pipelines.engine.sql_text import quote_names
from pipelines.errors import UnreachableError
from pipelines.steps.base import Step
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.concealment import (
    HIDDEN,
    Concealment,
    can_conceal_columns,
    find_column_mentions,
    is_opaque_step,
)
from pipelines.steps.option_texts import iter_texts

MAX_INDEXED_BYTES = 20_000_000  # of the hidden values whose words are loaded to redact the log of a code step
WITHHELD = "The text is not shown, because it may contain values that this pipeline hashes or drops."

_WORD = re.compile(r"[^\W_]+")
_ESCAPE_OR_WORD = re.compile(rf"\\[nrt]|{_WORD.pattern}")
# An apostrophe inside a word does not end the quotation. A truncated one extends to the end of the text.
_QUOTATION = re.compile(r"""(?:(?<!\w)|(?<=\bb))(['"])((?:\\.|.)*?)(?:\1(?![\w'"])|\Z)""", re.DOTALL)
_OBJECT_KIND = re.compile(r"\b(column|table|relation|constraint|schema|sheet|connection|database|server at) $", re.I)
_COLUMN_NAME = re.compile(r"""\bcolumn (['"])(.+?)\1""", re.IGNORECASE)
# These DuckDB errors are raised before any row is read.
_STATIC_SQL_ERRORS = ("BinderException", "CatalogException", "ParserException", "OutOfMemoryException")
# In these, each value is a number or is quoted. A nested value contains quotation marks that are not escaped.
_CONVERSION_SQL_ERRORS = ("ConversionException", "OutOfRangeException")
_SQL_VALUE = re.compile(r"""(?<!\w)['"](?:.*['"]|.*)|(?<![\w(,])\d[\w.:+-]*""", re.DOTALL)
_PREVIEW_HINT = "A preview of the step shows the hidden text."
_WILDCARD_REFERENCE = re.compile(r"\bcolumns\s*\(|#\d|\binput\s*(::|\)|,|AS\b)", re.IGNORECASE)


class Redactor:
    def __init__(self) -> None:
        self.is_active = False  # whether the current step reads or produces a hidden column
        self._steps: Sequence[Step] = ()
        self._concealment: Concealment | None = None

    def start_step(self, ctx: StepContext, steps: Sequence[Step], index: int) -> None:
        if steps is not self._steps:
            self._steps, self._concealment = steps, Concealment(steps) if can_conceal_columns(steps) else None
        if not (concealment := self._concealment):
            return
        self._ctx, self._index, self._step = ctx, index, steps[index]
        self._input_names = self._list_current_columns()
        if self._input_names:
            concealment.observe_columns(index - 1, self._input_names)
        self._is_hidden = partial(_is_column_hidden, concealment, index)
        self.is_active = concealment.has_hidden_columns(index)
        # Loaded in advance, because the step can log while it queries the table, and after it has replaced it.
        self._hidden_words = self._load_hidden_words() if self.is_active and is_opaque_step(self._step) else set()

    def find_hidden_outputs(self, names: list[str]) -> set[str]:
        """Return the hidden ones among `names`, which are all columns of the current step's output."""
        if not self._concealment:
            return set()
        self._concealment.observe_columns(self._index, names)
        return {name for name in names if self._concealment.is_output_hidden(self._index, name)}

    def redact_log_message(self, text: str) -> str:
        if self._hidden_words is None:
            return WITHHELD
        return text if self._is_transformation() else self._mask_words(self._mask_quotations(text), self._hidden_words)

    def redact_stop_message(self, text: str) -> str:
        """Only code can put a row value into the message of a `NothingToDo` or `Deferred`."""
        return self.redact_log_message(text) if is_opaque_step(self._step) else text

    def redact_error(self, message: str, error: Exception) -> str:
        redacted = self._redact_message(message, error)
        if redacted == message or self._step.has_effects:  # a preview skips a step with effects
            return redacted
        return f"{redacted.removesuffix('.')}. {_PREVIEW_HINT}"

    def _redact_message(self, message: str, error: Exception) -> str:
        if isinstance(error, UnreachableError) or (isinstance(error, StatusError) and self._step.is_source):
            return message
        error_type = type(error.__cause__ or error)
        if not self._is_transformation():
            message = self._mask_quotations(message)
        elif error_type.__module__.startswith("pipelines.") or error_type.__name__ in _STATIC_SQL_ERRORS:
            return message
        elif self._reads_hidden_column():
            if error_type.__name__ not in _CONVERSION_SQL_ERRORS:
                return f"{error_type.__name__}. {WITHHELD}"
            message = _SQL_VALUE.sub(HIDDEN, message)
        # SQL can also read a column without naming it, through a table's alias or a natural join.
        words = self._hidden_words or set()
        if self._step.reads_current_table:
            try:
                words = words | self._query_hidden_words({word.lower() for word in _ESCAPE_OR_WORD.findall(message)})
            except Exception:
                return f"{type(error).__name__}. {WITHHELD}"
        return self._mask_words(message, words)

    def _is_transformation(self) -> bool:
        return self._step.sql_reads_step_tables and not is_opaque_step(self._step)

    def _reads_hidden_column(self) -> bool:
        """A step with SQL is taken to read the columns that it names, and any other step all columns."""
        sql = " ".join(text for _, text, formats in iter_texts(self._step) if "sql" in formats)
        if not sql or _WILDCARD_REFERENCE.search(sql):
            return True
        return any(map(self._is_hidden, find_column_mentions(self._step)))

    def _mask_quotations(self, text: str) -> str:
        """Mask quoted text, unless it is a name, punctuation, or the value of a column that is not hidden."""
        columns = [name for _, name in _COLUMN_NAME.findall(text)]
        # Readers name the column of a value that they quote. The messages of servers and code can quote whole rows.
        if self._step.is_source and len(columns) == 1 and "\n" not in text:
            if not self._is_hidden(columns[0]):
                return text
            text = re.sub(r"(?<= )-?\d{4,}\b", HIDDEN, text)  # an unquoted reading of the value
        public_texts = {*self._input_names, *(option for _, option, _ in iter_texts(self._step))}

        def mask_quotation(match: re.Match[str]) -> str:
            is_name = _OBJECT_KIND.search(text[max(match.start() - 12, 0) : match.start()]) or match[2] in public_texts
            return match[0] if is_name or not _WORD.search(match[2]) else HIDDEN

        return _QUOTATION.sub(mask_quotation, text)

    def _mask_words(self, text: str, words: Collection[str]) -> str:
        """Matching words instead of values also finds a value that was truncated, escaped or split."""
        if not words:
            return text
        public_words = {"hidden", *_WORD.findall(" ".join(self._input_names).lower())}
        return _ESCAPE_OR_WORD.sub(
            lambda match: HIDDEN if (word := match[0].lower()) in words and word not in public_words else match[0], text
        )

    def _list_current_columns(self) -> list[str]:
        ctx = self._ctx
        return list(ctx.tables.get_column_types()) if ctx.has_tables and ctx.tables.has_current else []

    def _build_hidden_text_query(self) -> str:
        """Return a query for the hidden values of each row of the step's inputs as `text`, or "" if they have none."""
        if not (self._concealment and self._list_current_columns()):
            return ""
        tables, queries = self._ctx.tables, []
        for table in (tables.current, *map(tables.get_named_table, self._concealment.list_references(self._index))):
            if names := list(filter(self._is_hidden, tables.get_column_types(table))):
                queries.append(f"SELECT concat_ws(' ', {quote_names(names)}) AS text FROM {table}")
        return " UNION ALL ".join(queries)

    def _load_hidden_words(self) -> set[str] | None:
        """Return None if the hidden values exceed `MAX_INDEXED_BYTES`."""
        if not (query := self._build_hidden_text_query()):
            return set()
        [(byte_count,)] = self._ctx.tables.fetch_rows(f"SELECT coalesce(sum(strlen(text)), 0) FROM ({query})")
        return self._query_hidden_words() if byte_count <= MAX_INDEXED_BYTES else None

    def _query_hidden_words(self, candidates: set[str] | None = None) -> set[str]:
        """Return the lower-case words of the hidden values, or only those among `candidates`."""
        if not (query := self._build_hidden_text_query()):
            return set()
        words = rf"SELECT unnest(regexp_extract_all(lower(text), '[\pL\pN]+')) AS word FROM ({query})"
        condition = "true" if candidates is None else "word IN (SELECT unnest($candidates::VARCHAR[]))"
        values = None if candidates is None else {"candidates": list(candidates)}
        rows = self._ctx.tables.fetch_rows(f"SELECT DISTINCT word FROM ({words}) WHERE {condition}", values)
        return {word for (word,) in rows}


def _is_column_hidden(concealment: Concealment, index: int, name: str) -> bool:
    return concealment.is_input_hidden(index, name) or concealment.is_output_hidden(index, name)
