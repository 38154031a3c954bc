"""Projections that replace, rename or drop some columns of a table and preserve the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from pipelines.engine.sql_text import quote_name, quote_names
from pipelines.errors import StepError

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables

MIN_BATCH_COLUMNS = 50
MAX_ALTER_STATEMENTS = 20  # the cost of each ALTER TABLE is proportional to the column count
_LAMBDA_PARAMETER = '"#value"'
_QUOTED_TOKEN = re.compile(r"""(?:"[^"]*")+|'[^']*'""")  # a quoted identifier or a string literal


def build_select_list(expressions: dict[str, str], columns: dict[str, str]) -> str:
    """Build a select list of `columns`. Each of `expressions` replaces the column of its name, or is appended."""
    return ", ".join(
        f"{expressions[name]} AS {quote_name(name)}" if name in expressions else quote_name(name)
        for name in columns | expressions
    )


def select_columns(tables: "Tables", names: dict[str, str]) -> None:
    """Reduce the current table to the keys of `names`, in that order, and rename each column to its value."""
    columns = tables.get_column_types()
    existing_names = set(map(str.casefold, columns))
    renamed = {old_name: new_name for old_name, new_name in names.items() if old_name != new_name}
    changes = [f"DROP COLUMN {quote_name(name)}" for name in columns if name not in names]
    changes += [
        f"RENAME COLUMN {quote_name(old_name)} TO {quote_name(new_name)}" for old_name, new_name in renamed.items()
    ]
    # ALTER TABLE works in place and copies no rows.
    if (
        0 < len(changes) <= MAX_ALTER_STATEMENTS
        and not tables.is_shared
        and list(names) == [name for name in columns if name in names]
        and existing_names.isdisjoint(map(str.casefold, renamed.values()))
    ):
        tables.alter_current("; ".join(f"ALTER TABLE {tables.current} {change}" for change in changes))
    else:
        selected = {new_name: quote_name(old_name) for old_name, new_name in names.items()}
        tables.replace(f"SELECT {build_select_list(selected, {})} FROM {tables.current}")


def replace_columns(tables: "Tables", expressions: dict[str, str]) -> None:
    """Replace columns of the current table. Each of `expressions` may reference only the column that it replaces."""
    types = tables.get_column_types()
    expressions, source = batch_expressions(expressions, types, tables.current)
    tables.replace(f"SELECT {build_select_list(expressions, types)} FROM {source}")


def batch_expressions(expressions: dict[str, str], types: Mapping[str, str], source: str) -> tuple[dict[str, str], str]:
    """Return equivalent expressions and the source to select them from.

    Each expression may reference only the column that it replaces, by its quoted name. DuckDB takes seconds to plan a
    thousand long expressions, so columns with the same type and expression share one `list_transform`.
    """
    expressions = dict(expressions)
    columns_by_expression: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, sql in expressions.items():
        if sql != quote_name(name):
            columns_by_expression[types[name], _parameterize_column(sql, name)].append(name)
    batches: dict[str, str] = {}
    for (_, sql), names in columns_by_expression.items():
        if len(names) >= MIN_BATCH_COLUMNS:
            batch_column = f"#results {len(batches)}"
            batches[batch_column] = f"list_transform([{quote_names(names)}], lambda {_LAMBDA_PARAMETER}: {sql})"
            expressions |= {name: f"{quote_name(batch_column)}[{index}]" for index, name in enumerate(names, 1)}
    return expressions, f"(SELECT *, {build_select_list(batches, {})} FROM {source})" if batches else source


def _parameterize_column(sql: str, name: str) -> str:
    quoted_name = quote_name(name)
    return _QUOTED_TOKEN.sub(lambda match: _LAMBDA_PARAMETER if match[0] == quoted_name else match[0], sql)


def reject_duplicate_columns(names: Iterable[str], hint: str = "") -> None:
    """Raise `StepError` on a duplicate name, to which DuckDB would silently add a numeric suffix."""
    names = list(names)
    counts = Counter(name.lower() for name in names)
    if duplicates := [name for name in names if counts[name.lower()] > 1]:
        raise StepError(f"Two columns would be called {duplicates[-1]!r}. {hint}".strip())
