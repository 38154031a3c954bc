"""Steps and their options in a person's words."""

import inspect
from typing import Any

from pipelines.step_ids import split_step_id
from pipelines.steps.base import Step

ICONS = {"Sources": "input", "Transformations": "tune", "Destinations": "output", "Code": "code"}
SUMMARY_LENGTH = 120


def in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} → {in_words(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(in_words, value))
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def summary(options: dict[str, Any]) -> str:
    own = (name.replace("_", " ") if value is True else in_words(value) for name, value in _own(options))
    return " · ".join(own)[:SUMMARY_LENGTH]


def purpose(kind: type[Step]) -> str:
    return inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0]


def _own(options: dict[str, Any]) -> list[tuple[str, Any]]:
    _, options = split_step_id(options)
    return [(name, value) for name, value in options.items() if name not in Step.model_fields and value is not False]
