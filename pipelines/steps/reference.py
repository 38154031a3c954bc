"""The reference page of all step types. `python -m pipelines.steps.reference > docs/steps.md` writes it."""

import inspect
import json
import sys
from collections.abc import Iterator
from typing import Any

from pipelines.steps.base import Step
from pipelines.steps.registry import BUILT_IN_STEP_TYPES, get_step_class

GROUPS = ("Sources", "Transformations", "Destinations", "Code")

_INTRODUCTION = """\
# Step reference

<!-- Generated from the step types. To update it: python -m pipelines.steps.reference > docs/steps.md -->

A step is a `type` and that type's options. Where a list of text is expected, one text will do.
[Transformations](transformations.md) has examples, and explains placeholders such as `${date}`."""

_KINDS = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "yes/no",
    "column": "column",
    "connection": "connection",
    "file": "path",
    "length-of-time": "length of time",
    "sql": "SQL",
    "step": "step name",
}


def render_page() -> str:
    types = {name: get_step_class(name) for name in BUILT_IN_STEP_TYPES}
    groups = {group: [name for name in types if types[name].group == group] for group in GROUPS}
    index = [f"| {group} | {', '.join(f'[`{name}`](#{name})' for name in names)} |" for group, names in groups.items()]
    parts = [_INTRODUCTION, "\n".join(["| Group | Types |", "|---|---|", *index])]
    parts += ["## Options of every step", _options(Step, hidden={"type"})]
    for group, names in groups.items():
        parts.append(f"## {group}")
        for name in names:
            step = types[name]
            parts += [f"### {name}", inspect.cleandoc(step.__doc__ or step.label)]
            parts += ["Only Administrators may add or change this step."] if step.administrators_only else []
            parts.append(_options(step, hidden=set(Step.model_fields)))
    return "\n\n".join(parts) + "\n"


def _options(step: type[Step], hidden: set[str]) -> str:
    schema = step.model_json_schema()
    rows = _rows(schema, schema.get("$defs", {}), hidden)
    return "\n".join(["| Option | Value | Default | Meaning |", "|---|---|---|---|", *rows])


def _rows(schema: dict[str, Any], shared: dict[str, Any], hidden: set[str]) -> Iterator[str]:
    required = schema.get("required", ())
    for name, field in sorted(schema["properties"].items(), key=lambda item: item[0] not in required):
        if name not in hidden:
            default = "required" if name in required else _default(field.get("default"))
            cells = f"`{name}`", _kind(field, shared), default, " ".join(field.get("description", "").split())
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _kind(field: dict[str, Any], shared: dict[str, Any]) -> str:
    if "$ref" in field:
        return _kind(shared[field["$ref"].rpartition("/")[2]], shared)
    if "anyOf" in field:
        return " or ".join(dict.fromkeys(_kind(one, shared) for one in field["anyOf"] if one.get("type") != "null"))
    if choices := field.get("enum") or ([field["const"]] if "const" in field else []):
        return ", ".join(f"`{choice}`" for choice in choices)
    if field.get("type") == "array":
        return f"list: {_kind(field.get('items', {}), shared)}"
    if "properties" in field:
        return "{" + ", ".join(f"`{name}`" for name in field["properties"]) + "}"
    if field.get("type") == "object":
        values = field.get("additionalProperties")
        keys = _kind({"type": "string", **field.get("propertyNames", {})}, shared)
        return f"mapping: {keys} to {_kind(values if isinstance(values, dict) else {}, shared)}"
    return _KINDS.get(field.get("format", "")) or _KINDS.get(field.get("type", ""), "any value")


def _default(value: object) -> str:
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"`{value if isinstance(value, str) and value.strip() else json.dumps(value)}`"


if __name__ == "__main__":
    sys.stdout.buffer.write(render_page().encode())
