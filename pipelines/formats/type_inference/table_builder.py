"""Creates the typed table. Types are inferred from a sample, and every value is validated during conversion."""

from collections.abc import Mapping

import duckdb

from pipelines.engine.select_lists import batch_expressions, build_select_list
from pipelines.engine.sql_text import quote_name, quote_text
from pipelines.engine.tables import Tables, format_column_list
from pipelines.errors import AmbiguousInputError, StepError
from pipelines.formats.options import ReadOptions
from pipelines.formats.raw_table import RawTable
from pipelines.formats.type_inference import dates, numbers
from pipelines.formats.type_inference.converter import Converter, ValueGroup
from pipelines.formats.type_inference.converter_selection import choose_converters, is_definitely_text

DEFAULT_MISSING_MARKERS = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "None", r"\N"]
SAMPLE_CELLS = 20_000
MIN_SAMPLE_ROWS = 100
MAX_FAST_CHECK_COLUMNS = 200
PADDING = " \t\r\n\N{NO-BREAK SPACE}"

_TYPE_DESCRIPTIONS = {"integer": "a whole number", "boolean": "yes or no", "date": "a date", "timestamp": "a time"}
_MISMATCH_MESSAGE = "A value does not match the inferred type"


class TypedTableBuilder:
    def __init__(
        self, tables: Tables, raw_table: RawTable, options: ReadOptions, table: str, file_column: str | None
    ) -> None:
        self.db, self.raw_table, self.options, self.table, self.file_column = (
            tables.db,
            raw_table,
            options,
            table,
            file_column,
        )
        self.source = f"({raw_table.query})"
        self.missing_sql = ", ".join(
            map(quote_text, ["", *(DEFAULT_MISSING_MARKERS if options.missing is None else options.missing)])
        )
        self.explicit_types = self._resolve_explicit_types()
        self.groups_by_column: dict[int, list[ValueGroup]] = {
            index: []
            for index, column in enumerate(raw_table.columns)
            if column.content_type != "nested"
            and self.explicit_types.get(index, None if options.detect_types else "text") != "text"
        }
        self.converters: dict[int, Converter] = {}

    def create_table(self) -> None:
        limit = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // len(self.raw_table.columns))
        sample = self.db.execute(f"CREATE OR REPLACE TABLE read_sample AS FROM {self.source} LIMIT {limit}").fetchall()
        self._classify_values("read_sample", {index: f"c{index}" for index in self.groups_by_column})
        if sample[0][0] < limit:
            self.source = "read_sample"
            self._convert_final()
        elif not self._try_convert() and not self._try_convert(classify_mismatches=True):
            self._classify_values(
                self.source, {index: f"c{index}" for index in self._list_undecided_columns()}, reset_groups=True
            )
            self._convert_final()
        self.db.execute("DROP TABLE read_sample")
        self._log_inferred_formats()

    def _resolve_explicit_types(self) -> dict[int, str]:
        indexes = {column.name.casefold(): index for index, column in enumerate(self.raw_table.columns)}
        for name in self.options.types:
            if name.casefold() not in indexes:
                names = format_column_list(column.name for column in self.raw_table.columns)
                raise StepError(f"`types` refers to {name!r}, but there is no such column. The columns are: {names}.")
        return {indexes[name.casefold()]: column_type for name, column_type in self.options.types.items()}

    def _list_undecided_columns(self) -> list[int]:
        """Return the indexes of the columns whose type or validity depends on values not yet observed."""
        return [
            index
            for index, groups in self.groups_by_column.items()
            if index in self.explicit_types
            or not is_definitely_text(self.raw_table.columns[index], groups, self.options)
        ]

    def _classify_values(self, source: str, values: Mapping[int, str], reset_groups: bool = False) -> None:
        """Group `values` by format. They are unpivoted and deduplicated, so that one CASE sees each value once."""
        if not values:
            return
        simple_number_case, any_number_case = numbers.build_case_branches("t")
        result_rows = self.db.execute(f"""
            SELECT column_index, CASE WHEN t IN ({self.missing_sql}) THEN 'missing:'
                {simple_number_case} {dates.build_case_branches("t")} {any_number_case}
                WHEN lower(t) IN ('true', 'false') THEN 'boolean:' ELSE 'text:' END AS label,
                max(t), sum(value_count), bool_or(t <> v)
            FROM (SELECT column_index, v, trim(v, {quote_text(PADDING)}) AS t, count(*) AS value_count FROM (
                SELECT unnest({list(values)}) AS column_index, unnest([{", ".join(values.values())}]) AS v FROM {source}
            ) WHERE v IS NOT NULL GROUP BY column_index, v)
            GROUP BY column_index, label ORDER BY column_index, label""").fetchall()
        if reset_groups:
            self.groups_by_column |= {index: [] for index in values}
        for index, label, example, value_count, is_padded in result_rows:
            category, _, traits = label.partition(":")
            self.groups_by_column[index].append(ValueGroup(category, traits, example, value_count, is_padded))

    def _try_convert(self, classify_mismatches: bool = False) -> bool:
        """Convert with the types inferred so far. Return False if a value does not match or a column is ambiguous."""
        if classify_mismatches:
            self._classify_values(
                self.source, {index: self._build_mismatch_sql(index) for index in self._list_undecided_columns()}
            )
        try:
            self.converters = choose_converters(
                self.raw_table, self.groups_by_column, self.explicit_types, self.options
            )
            self._convert_table(checked_indexes=set(self._list_undecided_columns()), is_final=False)
        except AmbiguousInputError:
            self.converters = {}
            return False
        except duckdb.InvalidInputException as error:
            if _MISMATCH_MESSAGE not in str(error):
                raise
            return False
        return True

    def _convert_final(self) -> None:
        """Convert after all values have been observed, when only an explicit type can still mismatch."""
        self.converters = choose_converters(self.raw_table, self.groups_by_column, self.explicit_types, self.options)
        explicit_indexes = [index for index in self.converters if index in self.explicit_types]
        if explicit_indexes:
            self._reject_mismatches(explicit_indexes)
        self._convert_table(checked_indexes=set(), is_final=True)

    def _build_text_sql(self, index: int) -> str:
        is_padded = any(group.is_padded for group in self.groups_by_column[index])
        raw_sql = quote_name(f"c{index}")
        return f"trim({raw_sql}, {quote_text(PADDING)})" if is_padded else raw_sql

    def _build_checked_sql(self, index: int) -> str:
        return (
            self.converters[index].build_checked_sql(self._build_text_sql(index))
            if index in self.converters
            else "NULL"
        )

    def _build_mismatch_sql(self, index: int) -> str:
        """Return SQL that yields the text of a value that is neither missing nor convertible, and otherwise NULL."""
        is_present_sql = f"{self._build_text_sql(index)} NOT IN ({self.missing_sql})"
        return f"CASE WHEN {self._build_checked_sql(index)} IS NULL AND {is_present_sql} THEN c{index} END"

    def _convert_table(self, checked_indexes: set[int], is_final: bool) -> None:
        values = {
            f"c{index}": self._build_value_sql(index, index in checked_indexes, is_final)
            for index in range(len(self.raw_table.columns))
        }
        source = self.source
        # With this many columns, planning the fast check takes longer than it saves.
        if len(self.converters) > MAX_FAST_CHECK_COLUMNS:
            values, source = batch_expressions(values, dict.fromkeys(values, "VARCHAR"), source)
        elif not is_final and not self.options.missing:
            casts = ["*"]
            for index, converter in self.converters.items():
                if fast_check := converter.build_fast_check(f"c{index}", f"cast{index}"):
                    casts.append(f"{converter.convert(f'c{index}')} AS cast{index}")
                    values[f"c{index}"] = f"CASE WHEN {fast_check} THEN cast{index} ELSE {values[f'c{index}']} END"
            source = f"(SELECT {', '.join(casts)} FROM {source})"
        select_list = {
            column.name: value for column, value in zip(self.raw_table.columns, values.values(), strict=True)
        }
        if self.file_column:
            select_list[self.file_column] = self.raw_table.file_name_sql
        self.db.execute(f"CREATE TABLE {self.table} AS SELECT {build_select_list(select_list, {})} FROM {source}")

    def _build_value_sql(self, index: int, is_checked: bool, is_final: bool) -> str:
        raw_sql = quote_name(f"c{index}")
        if self.raw_table.columns[index].content_type == "nested":
            return raw_sql if index in self.explicit_types else f"{raw_sql}::JSON"
        if self.options.missing:
            raw_sql = (
                f"CASE WHEN {raw_sql} NOT IN ({', '.join(map(quote_text, self.options.missing))}) THEN {raw_sql} END"
            )
        converter = self.converters.get(index)
        if converter is None and not is_checked:
            return raw_sql
        text = self._build_text_sql(index)
        is_present_sql, raise_sql = f"{text} NOT IN ({self.missing_sql})", f"error('{_MISMATCH_MESSAGE}')"
        if converter is None:
            return f"CASE WHEN {is_present_sql} THEN {raise_sql} ELSE {raw_sql} END"
        value = self._build_checked_sql(index) if is_checked else converter.convert(text)
        if not is_final:
            value = f"coalesce({value}, CASE WHEN {is_present_sql} THEN {raise_sql} END)"
        # A missing-value marker such as -999 or NaN may also be convertible.
        may_convert_marker = self.options.missing or (
            is_final and any(group.category == "missing" for group in self.groups_by_column[index])
        )
        return f"CASE WHEN {is_present_sql} THEN {value} END" if may_convert_marker else value

    def _reject_mismatches(self, indexes: list[int]) -> None:
        result_rows = self.db.execute(f"""
            FROM (SELECT [{", ".join(map(self._build_mismatch_sql, indexes))}] AS texts,
                {self.raw_table.file_name_sql} AS file,
                row_number() OVER (PARTITION BY file ORDER BY row_index), row_index
                FROM (SELECT *, row_number() OVER () AS row_index FROM {self.source}))
            WHERE list_count(texts) > 0 ORDER BY row_index LIMIT 1""").fetchall()
        for texts, file_name, row_number, _ in result_rows:
            index, text = next((index, text) for index, text in zip(indexes, texts, strict=True) if text is not None)
            expected_type = _TYPE_DESCRIPTIONS.get(self.explicit_types[index], "a number")
            raise StepError(
                f"Row {row_number:,} of {file_name} has {text[:200]!r} in column "
                f"{self.raw_table.columns[index].name!r}, which is not {expected_type}."
            )

    def _log_inferred_formats(self) -> None:
        columns_by_message: dict[str, list[str]] = {}
        for index, groups in self.groups_by_column.items():
            name, converter = self.raw_table.columns[index].name, self.converters.get(index)
            if converter and converter.description:
                columns_by_message.setdefault(f"read with {converter.description}", []).append(name)
            missing_markers = [group.example for group in groups if group.category == "missing" and group.example]
            if converter and missing_markers:
                columns_by_message.setdefault(f"{missing_markers[0]!r} means no value", []).append(name)
            text_groups = [group for group in groups if group.category == "text"]
            typed_value_count = sum(group.value_count for group in groups if group.category not in ("text", "missing"))
            if not converter and text_groups and sum(group.value_count for group in text_groups) < typed_value_count:
                columns_by_message.setdefault(
                    f"read as text because of values such as {text_groups[0].example[:80]!r}", []
                ).append(name)
            elif (
                not converter
                and typed_value_count
                and not text_groups
                and self.raw_table.columns[index].content_type != "string"
            ):
                example = next(group.example for group in groups if group.category != "missing")
                columns_by_message.setdefault(
                    f"read as text, which `types` can change. A value is {example!r}", []
                ).append(name)
        for message, names in columns_by_message.items():
            self.raw_table.file.log_info(f"{format_column_list(names)}: {message}.")
