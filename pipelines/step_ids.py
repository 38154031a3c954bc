"""Stable step ids: pure functions that extract them from definitions and match new steps to stored ones."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from hashlib import sha256
from itertools import count
from typing import Any

StepOptions = Mapping[str, Any]
IdentifiedStep = tuple[str, StepOptions]  # a step's id, which may be empty, and its options without the id

_ID_PATTERN = re.compile(r"[\w-]{1,40}", re.ASCII)
_SOURCE_OPTIONS = ("connection", "schema", "table", "tables", "query", "path", "url", "function", "step", "steps")


def split_step_id(step: StepOptions) -> tuple[str, dict[str, Any]]:
    """Return the id and the other options of a stored step.

    The key is `id`, or `step_id` for a plug-in step type, which may have an option named `id`.
    """
    options = dict(step)
    return options.pop("step_id" if "step_id" in options else "id", ""), options


def parse_steps(definition_json: str) -> list[IdentifiedStep]:
    return [split_step_id(step) for step in json.loads(definition_json).get("steps", ())]


def remove_step_ids(definition: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored definition without its step ids, for comparison and display."""
    if "steps" not in definition:
        return dict(definition)
    return {**definition, "steps": [split_step_id(step)[1] for step in definition["steps"]]}


def match_step_ids(
    steps: Sequence[IdentifiedStep],
    stored_steps: Sequence[IdentifiedStep],
    version_number: int,
    historical_ids: Collection[str] = (),
    *,
    has_all_ids: bool = False,
) -> list[str]:
    """Return a unique id for each of `steps`, which will be stored as version `version_number`.

    A step takes the id of a stored step by the first rule that applies:

    1. It has that id, or one of `historical_ids`, which are those of the pipeline's other versions. Of several steps
       with one id, the one most similar to the stored step keeps it.
    2. They have the same name, ignoring case. An unnamed incremental load is named by its connection and table.
    3. They have identical options, apart from the name.
    4. They have the same type and the same source, such as connection and table.
    5. They have the same type.

    With `has_all_ids`, every stored step came with its id, so rules 3 to 5, which detect renames, do not apply.
    Within a rule, steps pair up in order. `stored_steps` may concatenate several versions, the preferred one first.
    An unmatched step keeps the id that it came with, if that is well-formed and unused, and otherwise gets a new one.
    """
    ids: dict[int, str] = {}
    used_ids: set[str] = set()

    def assign_id(index: int, step_id: str) -> None:
        if index not in ids and step_id not in used_ids:
            ids[index] = step_id
            used_ids.add(step_id)

    stored_by_id = dict(reversed(stored_steps))
    claims = [index for index, (step_id, _) in enumerate(steps) if step_id in stored_by_id or step_id in historical_ids]
    if len({steps[index][0] for index in claims}) < len(claims):
        claims.sort(key=lambda index: _rank_difference(steps[index][1], stored_by_id.get(steps[index][0], {})))
    for index in claims:
        assign_id(index, steps[index][0])

    for get_key in (_get_name_key,) if has_all_ids else _MATCH_KEYS:
        if len(ids) == len(steps) or used_ids.issuperset(stored_by_id):
            break
        candidates: dict[Hashable, deque[str]] = defaultdict(deque)
        for step_id, options in stored_steps:
            if step_id not in used_ids and (key := get_key(options)) is not None:
                candidates[key].append(step_id)
        for index, (_, options) in enumerate(steps):
            queue = None if index in ids else candidates.get(get_key(options))
            while queue and index not in ids:
                assign_id(index, queue.popleft())

    for index, (step_id, _) in enumerate(steps):
        if _ID_PATTERN.fullmatch(step_id):
            assign_id(index, step_id)
    for index, (_, options) in enumerate(steps):
        attempts = count()
        while index not in ids:
            step_id = _generate_id(f"{version_number} {index} {next(attempts)} {options!r}")
            if step_id not in stored_by_id:
                assign_id(index, step_id)
    return [ids[index] for index in range(len(steps))]


def is_incremental_read(options: StepOptions) -> bool:
    return options["type"] == "read_database" and bool(options.get("watermark"))


def find_removed_read_id(options: StepOptions, history: Sequence[IdentifiedStep], used_ids: Collection[str]) -> str:
    """Return the id of a removed incremental load with the source or the name of `options`."""
    removed = [(step_id, old) for step_id, old in history if step_id not in used_ids and is_incremental_read(old)]
    matches = (
        id for get_key in (_get_source_key, _get_name_key) for id, old in removed if get_key(old) == get_key(options)
    )
    return next(matches, "")


def _generate_id(seed: str) -> str:
    # The leading letter prevents YAML parsers from reading the id as a number.
    return "s" + sha256(seed.encode()).hexdigest()[:7]


def _get_name_key(options: StepOptions) -> Hashable:
    if options.get("name"):
        return str(options["name"]).casefold()
    return _get_source_key(options) if is_incremental_read(options) else None


def _get_options_key(options: StepOptions) -> Hashable:
    return json.dumps({key: value for key, value in options.items() if key != "name"})


def _get_source_key(options: StepOptions) -> Hashable:
    source = {key: options[key] for key in _SOURCE_OPTIONS if key in options}
    return (options["type"], json.dumps(source)) if source else None


def _get_type_key(options: StepOptions) -> Hashable:
    return str(options.get("type"))


_MATCH_KEYS: tuple[Callable[[StepOptions], Hashable], ...] = (
    _get_name_key,
    _get_options_key,
    _get_source_key,
    _get_type_key,
)


def _rank_difference(options: StepOptions, stored_options: StepOptions) -> list[bool]:
    return [get_key(options) != get_key(stored_options) for get_key in _MATCH_KEYS]
