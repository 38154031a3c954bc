"""Shorthand for tests of transformations, whose tables start as SQL."""

import pytest

from pipelines.errors import StepError


def build_table_step(columns, *rows, name=None):
    """A step that makes a table. Each row is SQL, such as `1, 'a'`."""
    values = ", ".join(f"({row})" for row in rows)
    return {"type": "sql", "query": f"FROM (VALUES {values}) t({columns})", "name": name}


def build_sql_step(sql, name=None):
    return {"type": "sql", "query": sql, "name": name}


def get_column(rows, name):
    return [row[name] for row in rows]


def get_step_error(harness, *steps, **fields):
    with pytest.raises(StepError) as caught:
        harness.run(*steps, **fields)
    return str(caught.value)
