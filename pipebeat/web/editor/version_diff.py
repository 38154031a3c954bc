"""What changed between two versions, step by step and option by option."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from pipebeat.web.editor.formatters import in_words
from pipebeat.web.options import label_of
from pipelines.errors import InvalidInputError
from pipelines.models import PipelineVersion
from pipelines.step_ids import split_step_id
from pipelines.steps.registry import get_step_class

Values = dict[str, Any]


@dataclass
class Change:
    kind: str  # added, removed, changed or moved
    subject: str
    options: list[tuple[str, str, str]]  # each one's label, and its value before and after

    @property
    def tone(self) -> str:
        return {"added": "good", "removed": "bad"}.get(self.kind, "busy")


def changes(before: PipelineVersion | None, after: PipelineVersion) -> list[Change]:
    old, new = json.loads(before.definition if before else "{}"), json.loads(after.definition)
    found = list(_step_changes(old.pop("steps", []), new.pop("steps", [])))
    old_params, new_params = old.pop("params", {}), new.pop("params", {})
    for name in old_params | new_params:
        if old_params.get(name) != new_params.get(name):
            found.append(_change(f"Parameter {name}", old_params.get(name), new_params.get(name)))
    return found + ([_change("Settings", old, new)] if old != new else [])


def _step_changes(old: list[Values], new: list[Values]) -> Iterator[Change]:
    old_ids, new_ids = ([(split_step_id(step)[0], step["type"]) for step in steps] for steps in (old, new))
    old, new = ([split_step_id(step)[1] for step in steps] for steps in (old, new))
    old_texts, new_texts = list(map(json.dumps, old)), list(map(json.dumps, new))
    gone: list[int] = []
    come: list[int] = []
    in_place_of: dict[int, range] = {}
    for tag, i, i_end, j, j_end in SequenceMatcher(None, old_texts, new_texts, autojunk=False).get_opcodes():
        if tag != "equal":
            gone += range(i, i_end)
            come += range(j, j_end)
            in_place_of |= dict.fromkeys(range(j, j_end), range(i, i_end))
    # A new step is paired with the nearest old step that has the same options, or else with the one that has its id.
    origins: dict[int, int] = {}
    for old_keys, new_keys in (old_texts, new_texts), (old_ids, new_ids):
        for j in come:
            if j not in origins and (alike := [(abs(i - j), i) for i in gone if old_keys[i] == new_keys[j]]):
                origins[j] = min(alike)[1]
                gone.remove(origins[j])
    for j in come:
        title, origin = _title(j, new[j]), origins.get(j)
        if origin is None:
            yield _change(title, None, _options(new[j]))
        elif old_texts[origin] == new_texts[j]:
            yield Change("moved", f"{title}, from place {origin + 1}", [])
        else:
            moved = "" if origin in in_place_of[j] else f", moved from place {origin + 1}"
            yield _change(title + moved, _options(old[origin]), _options(new[j]))
    for i in gone:
        yield _change(_title(i, old[i]), _options(old[i]), None)


def _options(step: Values) -> Values:
    return {name: value for name, value in step.items() if name != "type"}


def _title(index: int, step: Values) -> str:
    try:
        label = get_step_class(step["type"]).label
    except InvalidInputError:  # its package has been removed
        label = step["type"]
    return f"Step {index + 1}: {label}"


def _change(subject: str, old: Values | None, new: Values | None) -> Change:
    kind = "added" if old is None else "removed" if new is None else "changed"
    old, new = old or {}, new or {}
    differing = [name for name in old | new if json.dumps(old.get(name)) != json.dumps(new.get(name))]
    rows = [(label_of(name), in_words(old.get(name, "")), in_words(new.get(name, ""))) for name in differing]
    return Change(kind, subject, rows)
