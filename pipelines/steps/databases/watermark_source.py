"""Describes what a watermark belongs to: the source, the column, and the values that select the rows."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from pipelines.steps.base import Step
from pipelines.steps.databases.options import ReadingOptions
from pipelines.steps.option_texts import iter_placeholders
from pipelines.steps.placeholders import PlaceholderContext
from pipelines.steps.selecting_placeholders import (
    find_selecting_placeholders,
    format_scope_values,
    get_expression,
    resolve_scope,
)

# JSON with the keys `connection`, `table` or `query`, `watermark` and `placeholders`.
Source = dict[str, Any]


def describe_source(steps: Sequence[Step], step: ReadingOptions) -> Source:
    source: Source = {"connection": step.connection}
    if step.table:
        source["table"] = ".".join(filter(None, [step.schema_name, step.table])).casefold()
    else:
        source["query"] = sha256(" ".join(str(step.query).split()).rstrip("; ").encode()).hexdigest()[:16]
    placeholders = sorted(map(get_expression, find_selecting_placeholders(steps, step)))
    return source | {"watermark": str(step.watermark).casefold(), "placeholders": placeholders}


def describe_difference(stored: Source, current: Source) -> str:
    """Return the parts of `current` that differ, such as "`table` and `watermark`"."""
    names = [f"`{key}`" for key in current if key != "placeholders" and stored.get(key) != current[key]]
    return " and ".join(names) or "use of placeholders"


def format_scope(
    steps: Sequence[Step], step: ReadingOptions, ctx: PlaceholderContext, *, has_table: bool = True
) -> str:
    """Return the values that have a watermark of their own, such as `region=north`, or an empty string.

    Without `has_table`, those in the table's name are left out.
    """
    selection = find_selecting_placeholders(steps, step)
    for placeholder in () if has_table else iter_placeholders(step, ("schema", "table")):
        selection.pop(placeholder, None)
    return format_scope_values(resolve_scope(selection, ctx))
