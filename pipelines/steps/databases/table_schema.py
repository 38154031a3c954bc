"""Creates, extends and widens a destination table, and verifies that its columns store every value unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pipelines.connectors.databases.base import DatabaseSession, TableName
from pipelines.connectors.databases.columns import DatabaseColumn, get_column, match_name
from pipelines.connectors.databases.value_checks import build_family_check
from pipelines.connectors.databases.widening import choose_wider_column
from pipelines.errors import StepError
from pipelines.steps.context import StepContext
from pipelines.steps.databases.rows import RowSource, build_value_sql

MAX_QUOTED_LENGTH = 100


@dataclass
class TableSchema:
    ctx: StepContext
    session: DatabaseSession
    table: TableName
    rows: RowSource
    mirrors_source: bool  # if true, no value converts from or to text

    def create_table(self, key: Sequence[str]) -> None:
        session, key_names = self.session, [get_column(name, self.rows.columns).name for name in key]
        columns = [self._mark_if_untyped(column) for column in self.rows.columns]
        definitions = [self._build_column_definition(column, column.name in key_names) for column in columns]
        if key_names:
            definitions.append(f"PRIMARY KEY ({', '.join(map(session.quote_name, key_names))})")
        self._check_name(self.table.name)
        self.ctx.host.confirm_lease()  # MySQL commits DDL statements implicitly
        if self.table.schema not in session.list_schemas():
            session.create_schema(self.table.schema)
        session.create_table(self.table, ", ".join(definitions))
        session.mark_untyped_columns(self.table, columns)
        self.ctx.log.info("Creating %s.", self.table)

    def match_columns(self, allow_missing_columns: bool) -> list[tuple[DatabaseColumn, DatabaseColumn]]:
        """Extend and widen the table as needed, and return each source column with its target column."""
        targets = self._list_columns()
        names = {source.name: match_name(source.name, targets) for source in self.rows.columns}
        missing = [name for name, target in targets.items() if name not in names.values() and not target.has_default]
        if missing and not allow_missing_columns:
            raise StepError(
                f"{self.table} has the column {', '.join(map(repr, missing))}, which the source does not. If it was "
                "removed or renamed there, do the same in the destination, or set `allow_missing_columns`."
            )
        # All columns are checked before the first change, which MySQL could not roll back.
        changes = [
            (source, targets[name], new_column)
            for source in self.rows.columns
            if (name := names[source.name]) and (new_column := self._plan_type_change(source, targets[name]))
        ]
        added_columns = [source for source in self.rows.columns if names[source.name] is None]
        if changes or added_columns:
            self.ctx.host.confirm_lease()
            for _, target, new_column in changes:
                self._change_type(target, new_column)
            for source in added_columns:
                self._add_column(source)
            targets = self._list_columns()
            for source in [*(source for source, _, _ in changes), *added_columns]:
                if problem := self._describe_mismatch(source, targets[names[source.name] or source.name]):
                    raise StepError(problem)
        return [(source, targets[names[source.name] or source.name]) for source in self.rows.columns]

    @cached_property
    def _is_managed(self) -> bool:
        return self.session.is_managed_table(self.table)

    def _list_columns(self) -> dict[str, DatabaseColumn]:
        return {column.name: column for column in self.session.list_columns(self.table)}

    def _plan_type_change(self, source: DatabaseColumn, target: DatabaseColumn) -> DatabaseColumn | None:
        """Return the column whose type `target` needs, or None if it stores `source` as it is. Raise if neither."""
        if target.is_generated:
            return None
        if target.is_untyped and self.rows.has_values(source) and self._is_managed and not self._has_values(target):
            return source
        if (problem := self._describe_mismatch(source, target)) is None:
            return None
        if self._is_managed:
            if wider_column := choose_wider_column(self.session, self.table, source, target):
                return wider_column
            if not self._has_values(target) and self.session.has_rows(self.table):
                return source
        raise StepError(problem)

    def _describe_mismatch(self, source: DatabaseColumn, target: DatabaseColumn) -> str | None:
        if source.declared_type and (source.declared_type, source.limits) == (target.declared_type, target.limits):
            return None  # streamed between identical declarations
        value = build_value_sql(source)
        family_condition = build_family_check(value, source, target, self.mirrors_source)
        if family_condition and self.rows.find_value(self.ctx, source, [family_condition]):
            return (
                f"The column {source.name!r} is {source.display_type} in the source, "
                f"but {target.display_type} in {self.table}. "
                "If its type has changed, change the destination's too; otherwise cast it first."
            )
        if family_condition and source.type != "VARCHAR":
            return None  # every value is null
        checks = list(self.session.build_value_checks(value, source, target))
        if checks and (found := self.rows.find_value(self.ctx, source, [check.condition for check in checks])):
            index, text = found
            text = text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "…"
            return (
                f"The column {target.name!r} of {self.table} is {target.display_type}, which cannot store the value "
                f"{repr(text) if source.family == 'text' else text} exactly: {checks[index].reason}. "
                "Change the source's values, or the type of the destination's column."
            )
        return None

    def _has_values(self, target: DatabaseColumn) -> bool:
        table_sql, name = self.session.quote_table(self.table), self.session.quote_name(target.name)
        return bool(self.session.fetch_rows(f"SELECT 1 FROM {table_sql} WHERE {name} IS NOT NULL LIMIT 1"))

    def _change_type(self, target: DatabaseColumn, new_column: DatabaseColumn) -> None:
        ddl_type = self.session.get_column_type(new_column, target.name in self.session.get_primary_key(self.table))
        if ddl_type.casefold() != target.declared_type.casefold() or target.is_untyped:
            self.session.change_column_type(self.table, target, ddl_type)
            self.ctx.log.info("The column %r of %s becomes %s.", target.name, self.table, ddl_type)

    def _add_column(self, source: DatabaseColumn) -> None:
        column = self._mark_if_untyped(source) if self._is_managed else source
        table_sql = self.session.quote_table(self.table)
        self.session.execute(f"ALTER TABLE {table_sql} ADD COLUMN {self._build_column_definition(column)}")
        self.session.mark_untyped_columns(self.table, [column])
        self.ctx.log.info("%s gains the column %r.", self.table, column.name)

    def _mark_if_untyped(self, column: DatabaseColumn) -> DatabaseColumn:
        """Readers make a column without values text, whatever later files put into it."""
        if column.declared_type:
            return column  # streamed, with the source's own declaration
        return replace(column, is_untyped=column.type == "VARCHAR" and not self.rows.has_values(column))

    def _build_column_definition(self, column: DatabaseColumn, is_key: bool = False) -> str:
        self._check_name(column.name)
        # Without NOT NULL, SQLite accepts null in a primary key.
        type = self.session.get_column_type(column, is_key)
        return f"{self.session.quote_name(column.name)} {type}{' NOT NULL' if is_key else ''}"

    def _check_name(self, name: str) -> None:
        if not 0 < len(name.encode()) <= self.session.max_name_bytes or "\0" in name:
            raise StepError(
                f"{name!r} is not a valid identifier: it must have 1 to {self.session.max_name_bytes} bytes of text."
            )
