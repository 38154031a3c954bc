"""Finds the placeholders that decide which rows of an incremental load reach which destination. Pure.

Each set of their values is a scope, which has its own watermark or its own records of loaded files.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from hashlib import sha256

from pipelines.connectors.databases.statements import split_select_list
from pipelines.steps.base import Step
from pipelines.steps.consumers import list_source_dependents
from pipelines.steps.option_texts import iter_placeholders
from pipelines.steps.placeholders import Placeholder, PlaceholderContext, as_text, find_placeholders

MAX_SCOPE_LENGTH = 200

# Each placeholder, with whether it selects by equality. Only then is a time part of the scope.
Selection = dict[Placeholder, bool]

_TABLE_OPTIONS = ("schema", "table")
_SCOPE_PART = re.compile(r'(.+?)=("(?:[^"\\]|\\.)*"|[^,"]*)(?:, |\Z)')


def find_selecting_placeholders(steps: Sequence[Step], source: Step) -> Selection:
    """Return them in the order in which they occur. A file's path is left out, because each file has its own record."""
    dependents = list_source_dependents(steps, source)
    condition_words = {word for step in dependents for word in re.findall(r"\w+", _split_sql(step)[0].casefold())}
    pairs = list(_iter_sql_placeholders(source, condition_words))
    if source.type == "read_database":
        pairs = [(placeholder, True) for placeholder in iter_placeholders(source, _TABLE_OPTIONS)] + pairs
    pairs = [(item, is_equal) for item, is_equal in pairs if item.parameter or (is_equal and item.source != "run_id")]
    other_pairs = [pair for step in dependents for pair in _iter_sql_placeholders(step, condition_words)]
    other_pairs += [(placeholder, False) for placeholder in _iter_destination_placeholders(dependents)]
    for step in _list_joined_steps(steps, source, dependents):
        other_pairs += [(placeholder, False) for placeholder, _ in _iter_sql_placeholders(step, condition_words)]
        if step.is_source:
            options = _TABLE_OPTIONS if step.type == "read_database" else None
            other_pairs += [(placeholder, False) for placeholder in iter_placeholders(step, options)]
    selection: Selection = {}
    for placeholder, is_equality in pairs + [pair for pair in other_pairs if pair[0].parameter]:
        selection[placeholder] = is_equality or selection.get(placeholder, False)
    return selection


def resolve_scope(selection: Selection, ctx: PlaceholderContext) -> dict[str, str]:
    """Return the text of each value by its placeholder's name."""
    values = {}
    for placeholder, is_equality in selection.items():
        value = placeholder.resolve(ctx)
        # A time that is not compared for equality is a moving bound, and selects the same rows again.
        if is_equality or not (isinstance(value, date) or placeholder.format is not None):
            text = as_text(value)
            is_plain = value is None or re.fullmatch(r"[\w.:+@/-]+", text)
            values[get_scope_name(placeholder)] = text if is_plain else json.dumps(text)
    return values


def format_scope_values(values: Mapping[str, str]) -> str:
    """Return a text such as `region=north`, which is empty without `values`."""
    scope = ", ".join(sorted(f"{name}={text}" for name, text in values.items()))
    if len(scope) > MAX_SCOPE_LENGTH:
        return f"{scope[:MAX_SCOPE_LENGTH]}…{sha256(scope.encode()).hexdigest()[:16]}"
    return scope


def parse_scope(scope: str) -> dict[str, str] | None:
    """The inverse of `format_scope_values`. Return None if `scope` was truncated."""
    return None if len(scope) > MAX_SCOPE_LENGTH else dict(_SCOPE_PART.findall(scope))


def get_expression(placeholder: Placeholder) -> str:
    return " ".join(placeholder.text[2:-1].split())


def get_scope_name(placeholder: Placeholder) -> str:
    return get_expression(placeholder).removeprefix("params.")


def _split_sql(step: Step) -> tuple[str, list[tuple[str, str]]]:
    """Return the SQL by which `step` selects rows, and the name and the expression of each column that it computes."""
    options = vars(step)
    if step.type == "filter":
        return options["where"], []
    if step.type == "derive":
        return "", list(options["columns"].items())
    if step.type in ("sql", "read_database") and options["query"]:
        condition, items = split_select_list(options["query"])
        return condition, [("".join(re.findall(r"\w+", item)[-1:]), item) for item in items]
    return "", []


def _iter_sql_placeholders(step: Step, condition_words: set[str]) -> Iterator[tuple[Placeholder, bool]]:
    """A computed column only labels the rows, unless its name is among `condition_words`."""
    condition, columns = _split_sql(step)
    for sql in [*(expression for name, expression in columns if name.casefold() in condition_words), condition]:
        for placeholder in find_placeholders(sql, sql=True):
            yield placeholder, _is_equality(placeholder, sql)


def _iter_destination_placeholders(dependents: list[Step]) -> Iterator[Placeholder]:
    """Leave out those that would give an append with a fixed name its rows again."""
    append_placeholders = [set(iter_placeholders(step, _TABLE_OPTIONS)) for step in dependents if step.appends]
    for step in dependents:
        if step.target:
            placeholders = iter_placeholders(step, (*_TABLE_OPTIONS, "path"))
            yield from (item for item in placeholders if all(item in used for used in append_placeholders))


def _list_joined_steps(steps: Sequence[Step], source: Step, dependents: list[Step]) -> list[Step]:
    """Return the steps that compute a table which is joined to the rows of `source`, and can remove some of them."""
    own_ids, joined_steps = set(map(id, [source, *dependents])), []
    for step in steps:
        if id(step) in own_ids or not (step.is_source or step.type in ("filter", "sql", "derive")):
            continue
        readers = list_source_dependents(steps, step)
        if (merge := next((reader for reader in readers if id(reader) in own_ids), None)) is None:
            continue
        if merge.type == "join":
            is_lookup = merge.find_references({(other.name or "").casefold() for other in [step, *readers]})
            keeps_rows = vars(merge)["how"] in ("full", "left" if is_lookup else "right")
            has_later_filter = any(reader.type in ("filter", "sql") and id(reader) in own_ids for reader in readers)
            if not keeps_rows or has_later_filter:
                joined_steps.append(step)
        elif merge.type == "sql":
            joined_steps.append(step)
    return joined_steps


def _is_equality(placeholder: Placeholder, sql: str) -> bool:
    text = re.escape(placeholder.text)
    operator = r"(?<![<>!])="
    return bool(re.search(rf"(?i)({operator}|(?<!not )\bin)\s*(\w*\s*\()*\s*'?{text}|{text}'?\s*=", sql))
