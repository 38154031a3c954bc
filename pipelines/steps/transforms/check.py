import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pipelines.connectors.storage.paths import normalize_relative_path
from pipelines.engine.select_lists import build_select_list
from pipelines.engine.sql_text import ROW_ID, quote_name, quote_names, quote_text
from pipelines.errors import StepError
from pipelines.fields import Column, Columns, Expressions, FilePath
from pipelines.steps.consumers import has_incremental_input
from pipelines.steps.context import StepContext
from pipelines.steps.lineage.concealment import HIDDEN
from pipelines.steps.option_texts import iter_placeholders
from pipelines.steps.transforms.base import Transformation
from pipelines.steps.transforms.conversion import ColumnConversion, ConversionOptions, TypeConverter, TypeName
from pipelines.steps.transforms.type_categories import build_has_value, build_null_if_missing
from pipelines.steps.transforms.user_sql import INPUT, UserSql

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

MAX_EXAMPLE_ROWS = 5
_VIOLATIONS = "pipebeat_bad_rows"
_REJECTED_ROWS = "pipebeat_rejected_rows"

Percent = Annotated[float, BeforeValidator(lambda value: value.rstrip("% ") if isinstance(value, str) else value)]


@dataclass(frozen=True)
class _Constraint:
    violation_sql: str  # true for a row that violates the constraint
    reason_sql: str  # the message for that row


class _CheckOptions(Transformation):
    not_null: Columns = []
    """Columns that must have a value in every row. Empty text is no value."""
    unique: Columns = []
    """Columns whose values, taken together, may appear in only one row. Each row after the first is bad."""
    expressions: Expressions = []
    """SQL conditions that must be true for every row, such as `price > 0`. A missing value makes it a bad row too."""
    types: dict[Column, TypeName] = {}
    """Columns to convert as `cast` does, before the other rules. A value that does not convert makes its row bad."""
    columns: Columns = []
    """Columns that the table must have."""
    no_other_columns: bool = False
    """The table may have no columns but those."""
    min_rows: int | None = Field(None, ge=0)
    """The fewest rows allowed, not counting those set aside."""
    max_rows: int | None = Field(None, ge=0)
    """The most rows allowed."""
    on_failure: Literal["fail", "warn", "set_aside"] = "fail"
    """Fail the run, log a warning and continue, or continue without the bad rows. With `set_aside`, wrong columns or a
    wrong number of rows still fail."""
    bad_rows_path: FilePath | None = None
    """The project file for the bad rows, with their row numbers and reasons, such as `rejected/prices-${date}.csv`.
    `set_aside` needs it. Previews and test runs do not write it."""
    max_bad_percent: Percent | None = Field(None, ge=0, le=100)
    """With `warn` or `set_aside`, still fail when more than this percentage of the rows is bad. By default,
    `set_aside` fails only when every row is."""


class Check(ConversionOptions, _CheckOptions):
    """Test the table before anything is written: fail, warn, or set bad rows aside with their reasons."""

    label: ClassVar[str] = "Check"

    type: Literal["check"] = "check"

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        has_row_limit = self.min_rows is not None or self.max_rows is not None
        if not (self.not_null or self.unique or self.expressions or self.types or self.columns or has_row_limit):
            raise ValueError(
                "Set at least one of: not_null, unique, expressions, types, columns, min_rows or max_rows."
            )
        if self.on_failure == "set_aside" and not self.bad_rows_path:
            raise ValueError("`set_aside` needs `bad_rows_path`, the file for the bad rows.")
        if self.on_failure == "warn" and self.types:
            raise ValueError("`types` cannot be used with `warn`: a value that does not convert would be lost.")
        if self.on_failure == "fail" and self.max_bad_percent is not None:
            raise ValueError("`max_bad_percent` needs `on_failure` to be `warn` or `set_aside`.")
        if self.no_other_columns and not self.columns:
            raise ValueError("`no_other_columns` needs `columns`.")
        if self.max_rows is not None and (self.min_rows or 0) > self.max_rows:
            raise ValueError(f"`min_rows` ({self.min_rows}) is greater than `max_rows` ({self.max_rows}).")
        return self

    def run(self, ctx: StepContext) -> None:
        tables = ctx.tables
        self._report_problem(ctx, self._describe_column_mismatch(tables))
        total_count = tables.count_rows()
        if not (self.not_null or self.unique or self.expressions or self.types):
            self._report_problem(ctx, self._describe_row_count_mismatch(total_count))
            return
        conversions = TypeConverter(tables, self).plan(self.types)
        self._find_bad_rows(ctx, conversions)
        try:
            bad_count = tables.count_rows(_VIOLATIONS)
            # Write the file even without bad rows, so that no stale file of an earlier run remains.
            if self.bad_rows_path and not ctx.is_test:
                _write_bad_rows(ctx, self, ctx.fill(self.bad_rows_path))
            if bad_count:
                # The file has the complete reasons. Those in the message are rebuilt without hidden values.
                quoted_columns = tables.resolve_column_names([*self.types, *self.unique])
                if hidden_columns := self.find_hidden_columns(ctx, quoted_columns):
                    self._find_bad_rows(ctx, conversions, hidden_columns)
                self._report_bad_rows(ctx, bad_count, total_count)
            removed_count = bad_count if self.on_failure == "set_aside" else 0
            self._report_problem(ctx, self._describe_row_count_mismatch(total_count - removed_count))
            if removed_count or conversions:
                columns = build_select_list(
                    {conversion.column: conversion.value_sql for conversion in conversions}, tables.get_column_types()
                )
                row_filter = (
                    f"WHERE {ROW_ID} NOT IN (SELECT {ROW_ID} FROM {_VIOLATIONS}) ORDER BY {ROW_ID}"
                    if removed_count
                    else ""
                )
                tables.replace(f"SELECT {columns} FROM {tables.add_row_ids()} {row_filter}")
        finally:
            tables.db.execute(f"DROP TABLE {_VIOLATIONS}; DROP TABLE IF EXISTS {_REJECTED_ROWS}")

    def _report_problem(self, ctx: StepContext, problem: str) -> None:
        if problem and self.on_failure != "warn":
            raise StepError(problem)
        if problem:
            ctx.log.warning("%s", problem)

    def _describe_column_mismatch(self, tables: "Tables") -> str:
        from pipelines.engine.tables import format_column_list

        actual = {name.casefold(): name for name in tables.get_column_types()}
        expected = {name.casefold(): name for name in self.columns}
        if missing := [name for key, name in expected.items() if key not in actual]:
            return (
                f"These columns are missing: {format_column_list(missing)}. "
                f"The columns are: {format_column_list(actual.values())}."
            )
        if self.no_other_columns and (unexpected := [name for key, name in actual.items() if key not in expected]):
            return f"These columns are not expected: {format_column_list(unexpected)}."
        return ""

    def _describe_row_count_mismatch(self, row_count: int) -> str:
        if self.min_rows is not None and row_count < self.min_rows:
            return f"The number of rows is {row_count:,}, but must be at least {self.min_rows:,}."
        if self.max_rows is not None and row_count > self.max_rows:
            return f"The number of rows is {row_count:,}, but may be at most {self.max_rows:,}."
        return ""

    def _find_bad_rows(
        self, ctx: StepContext, conversions: list[ColumnConversion], hidden_columns: Collection[str] = ()
    ) -> None:
        tables, sql = ctx.tables, UserSql(ctx)
        types = tables.get_column_types()
        converted = {conversion.column: conversion.value_sql for conversion in conversions}
        cast_errors = _build_reasons_sql(
            [_build_conversion_constraint(conversion, hidden_columns) for conversion in conversions]
        )
        source = tables.add_row_ids(sql.source)
        rows = f'SELECT {build_select_list(converted, types)}, {ROW_ID}, {cast_errors} AS "#cast_error" FROM {source}'
        # Verifying a constraint is much faster than locating its violations, but a conversion can introduce new ones.
        required, keys = tables.resolve_column_names(self.not_null), tables.resolve_column_names(self.unique)
        if keys and converted.keys().isdisjoint(keys) and _is_unique(tables, keys):
            keys = []
        nullable_columns = _find_columns_with_missing_values(tables, required) | converted.keys()
        constraints = []
        for name in filter(nullable_columns.__contains__, required):
            value = (
                f"nullif({quote_name(name)}::VARCHAR, '')"
                if name in converted
                else build_null_if_missing(name, types[name])
            )
            constraints.append(_Constraint(f"{value} IS NULL", quote_text(f"{name} is missing")))
        for text, condition in zip(self.expressions, sql.prepare_expressions(self.expressions), strict=True):
            constraints.append(_Constraint(f"{condition} IS NOT TRUE", quote_text(f"not true: {text}")))
        # A value that failed to convert is NULL here, so the other constraints would only duplicate that error.
        reasons = _build_reasons_sql(constraints)
        evaluated = f'SELECT *, coalesce("#cast_error", {reasons}) AS "#reason" FROM ({rows}) AS {INPUT}'
        reason = '"#reason"'
        if keys:
            # A row that violates another constraint does not count as the first occurrence of its key.
            first_row = f'min(CASE WHEN "#reason" IS NULL THEN {ROW_ID} END) OVER (PARTITION BY {quote_names(keys)})'
            has_key = " AND ".join(f"{quote_name(key)} IS NOT NULL" for key in keys)
            key_values = ", ".join(_build_value_sql(key, hidden_columns) for key in keys)
            duplicate_reason = f"{quote_text(', '.join(keys) + ' is repeated: ')} || concat_ws(', ', {key_values})"
            reason = _build_reasons_sql(
                [_Constraint("true", reason), _Constraint(f"{has_key} AND {ROW_ID} > {first_row}", duplicate_reason)]
            )
        sql.create_table(
            _VIOLATIONS, f"FROM (SELECT {ROW_ID}, {reason} AS reason FROM ({evaluated})) WHERE reason IS NOT NULL"
        )

    def _report_bad_rows(self, ctx: StepContext, bad_count: int, total_count: int) -> None:
        example_rows = ctx.tables.fetch_rows(
            f"SELECT {ROW_ID}, reason FROM {_VIOLATIONS} ORDER BY 1 LIMIT {MAX_EXAMPLE_ROWS}"
        )
        examples = "".join(f"\nRow {ctx.tables.get_row_number(row):,}: {reason[:500]}" for row, reason in example_rows)
        percent = 100 * bad_count / total_count
        summary = f"{bad_count:,} of {total_count:,} rows ({percent:.3g}%) {'is' if bad_count == 1 else 'are'} bad"
        max_percent = self.max_bad_percent
        if max_percent is not None and bad_count * 100 > Decimal(repr(max_percent)) * total_count:
            raise StepError(f"{summary}, which is more than the {max_percent:g}% allowed.{examples}")
        if self.on_failure == "set_aside" and (bad_count < total_count or max_percent is not None):
            ctx.log.warning("%s and set aside.%s", summary, examples)
        else:
            self._report_problem(ctx, f"{summary}.{examples}")


def _is_unique(tables: "Tables", keys: list[str]) -> bool:
    """Equal keys have equal hashes, so a hash collision can cause only a false negative."""
    [(is_unique,)] = tables.fetch_rows(
        f"SELECT count(DISTINCT hash({quote_names(keys)})) = count(*) FROM {tables.current}"
    )
    return bool(is_unique)


def _find_columns_with_missing_values(tables: "Tables", names: list[str]) -> set[str]:
    if not names:
        return set()
    types = tables.get_column_types()
    counters = ", ".join(f"sum({build_has_value(name, types[name])})" for name in names)
    [(total_count, *counts)] = tables.fetch_rows(f"SELECT count(*), {counters} FROM {tables.current}")
    return {name for name, value_count in zip(names, counts, strict=True) if value_count != total_count}


def _build_value_sql(column: str, hidden_columns: Collection[str]) -> str:
    return quote_text(HIDDEN) if column in hidden_columns else f"{quote_name(column)}::VARCHAR"


def _build_conversion_constraint(conversion: ColumnConversion, hidden_columns: Collection[str]) -> _Constraint:
    prefix = quote_text(f"{conversion.column} cannot become {conversion.type_name}: ")
    return _Constraint(conversion.failure_sql, f"{prefix} || {_build_value_sql(conversion.column, hidden_columns)}")


def _build_reasons_sql(constraints: list[_Constraint]) -> str:
    """Return SQL for the reasons of all `constraints` that a row violates, or NULL if it violates none."""
    cases = [f"CASE WHEN {constraint.violation_sql} THEN {constraint.reason_sql} END" for constraint in constraints]
    return f"nullif(concat_ws('; ', {', '.join(cases)}), '')" if cases else "NULL::VARCHAR"


def _write_bad_rows(ctx: StepContext, step: Check, path: str) -> None:
    from pipelines.steps.files.storage_lookup import open_storage
    from pipelines.steps.files.table_writer import write_table

    tables = ctx.tables
    # An incremental load does not read an earlier run's bad rows again, unless they failed that run.
    has_run_id = any(item.source == "run_id" for item in iter_placeholders(step, ("bad_rows_path",)))
    if step.on_failure != "fail" and not has_run_id and has_incremental_input(ctx.steps, step):
        with open_storage(ctx, None) as storage:
            existing_file = storage.stat(normalize_relative_path(path, storage.description))
        if existing_file:
            if not tables.count_rows(_VIOLATIONS):
                return
            existing_path, path = path, re.sub(r"(?i)(\.\w+)?(\.gz)?\Z", rf"-{ctx.run_id}\g<0>", path, count=1)
            ctx.log.info("%s is from an earlier run, so this run's bad rows are in %s.", existing_path, path)
    positions = f"SELECT {ROW_ID}, row_number() OVER () AS row_position FROM {tables.add_row_ids()}"
    tables.fetch_rows(
        f"CREATE TABLE {_REJECTED_ROWS} AS "
        f"SELECT a.* EXCLUDE ({ROW_ID}), p.row_position AS bad_row, b.reason AS bad_reason "
        f"FROM {tables.add_row_ids()} a JOIN {_VIOLATIONS} b USING ({ROW_ID}) "
        f"JOIN ({positions}) p USING ({ROW_ID}) ORDER BY a.{ROW_ID}"
    )
    write_table(ctx, _REJECTED_ROWS, path)
