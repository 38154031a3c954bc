"""Assigns an id to every stored step, and links each stored watermark to the id of its step.

Existing state rows are left unchanged, so the checkpoints of unfinished runs, which hold their keys and a digest of
their values, stay valid. The logic is a frozen copy that works on raw JSON and imports no application code.
"""

import json
from collections import defaultdict, deque
from collections.abc import Collection
from hashlib import sha256
from itertools import groupby
from typing import Any

from django.db import migrations

StepOptions = dict[str, Any]

BATCH_SIZE = 500
SOURCE_OPTIONS = ("connection", "schema", "table", "tables", "query", "path", "url", "function", "step", "steps")
WATERMARK_OPTIONS = ("connection", "schema", "table", "query", "watermark")
# Any other type is a plug-in, which may have an option named `id`, so its id is stored as `step_id`.
BUILT_IN_TYPE_NAMES = """
    read_file write_file read_database write_database sql_script ingest_tables read_http webhook send_email select
    drop rename cast derive filter remove_duplicates sort limit clean_text fill_nulls split hash flatten aggregate
    join union use sql check python command
"""
BUILT_IN_TYPES = frozenset(BUILT_IN_TYPE_NAMES.split())


def get_match_keys(step: StepOptions) -> tuple[Any, ...]:
    source = {key: step[key] for key in SOURCE_OPTIONS if key in step}
    source_key = (step["type"], json.dumps(source)) if source else None
    # An unnamed incremental load is named by its connection and table.
    implicit_name = source_key if step["type"] == "read_database" and step.get("watermark") else None
    return (
        step["name"].casefold() if step.get("name") else implicit_name,
        json.dumps({key: value for key, value in step.items() if key != "name"}),
        source_key,
        step["type"],
    )


def match_ids(steps: list[StepOptions], previous_steps: dict[str, StepOptions], version_number: int) -> list[str]:
    """Match by name, identical options, type and source, then type. `previous_steps` maps ids to options."""
    ids, keys = [""] * len(steps), [get_match_keys(step) for step in steps]
    unmatched = {step_id: get_match_keys(step) for step_id, step in previous_steps.items()}
    for rule in range(4):
        candidates: dict[Any, deque[str]] = defaultdict(deque)
        for step_id, previous_keys in unmatched.items():
            if previous_keys[rule] is not None:
                candidates[previous_keys[rule]].append(step_id)
        for index in range(len(steps)):
            if not ids[index] and (queue := candidates.get(keys[index][rule])):
                ids[index] = queue.popleft()
                del unmatched[ids[index]]
    for index, step in enumerate(steps):
        attempt = 0
        while not ids[index]:
            step_id = "s" + sha256(f"{version_number} {index} {attempt} {step!r}".encode()).hexdigest()[:7]
            if step_id not in ids and step_id not in previous_steps:
                ids[index] = step_id
            attempt += 1
    return ids


def add_step_id(step: StepOptions, step_id: str) -> StepOptions:
    """The value of a plug-in's own option `step_id`, which is a reserved name, moves to `step_id_option`."""
    options = {"step_id_option" if key == "step_id" else key: value for key, value in step.items()}
    return options | {"id" if step["type"] in BUILT_IN_TYPES else "step_id": step_id}


def add_step_ids(apps: Any, schema_editor: Any) -> None:
    version_model = apps.get_model("pipelines", "PipelineVersion")
    versions = version_model.objects.using(schema_editor.connection.alias)
    rows = versions.order_by("pipeline_id", "number").only("pipeline_id", "number", "definition")
    batch = []
    for _, history in groupby(rows.iterator(BATCH_SIZE), lambda version: version.pipeline_id):
        previous_steps: dict[str, StepOptions] = {}
        ids_by_content: dict[bytes, list[str]] = {}
        for version in history:
            definition = json.loads(version.definition)
            steps = definition.get("steps", [])
            # A version that repeats the steps of an earlier one is a roll-back, and gets the same ids.
            content = sha256(json.dumps(steps).encode()).digest()
            ids = ids_by_content.get(content) or match_ids(steps, previous_steps, version.number)
            ids_by_content[content], previous_steps = ids, dict(zip(ids, steps, strict=True))
            definition["steps"] = [add_step_id(step, step_id) for step_id, step in previous_steps.items()]
            batch.append((version.pk, json.dumps(definition)))
            if len(batch) == BATCH_SIZE:
                update_definitions(schema_editor, batch)
                batch = []
    update_definitions(schema_editor, batch)


def update_definitions(schema_editor: Any, batch: list[tuple[int, str]]) -> None:
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(
            "UPDATE pipelines_pipelineversion AS version SET definition = batch.definition "
            "FROM unnest(%s::bigint[], %s::text[]) AS batch (id, definition) WHERE version.id = batch.id",
            [[pk for pk, _ in batch], [definition for _, definition in batch]],
        )


def find_watermark_name(step: StepOptions, names: Collection[str]) -> str | None:
    """Return the one of `names` under which a `read_database` step stores its watermark, or None if unknown."""
    table = f"{step['schema']}.{step.get('table')}" if step.get("schema") else step.get("table") or ""
    if "${" in table:
        return None
    if step.get("name"):
        return step["name"] if step["name"] in names else None
    prefix, suffix = f"{step['connection']}.", f".{table}".casefold()
    matches = [name for name in names if name.startswith(prefix) and name.casefold().endswith(suffix)]
    matches = [name for name in matches if ":" not in name]  # those with a colon belong to `ingest_tables`
    return matches[0] if len(matches) == 1 else None


def link_watermarks(apps: Any, schema_editor: Any) -> None:
    state_model = apps.get_model("pipelines", "PipelineState")
    states = state_model.objects.using(schema_editor.connection.alias)
    boundaries = states.filter(key__startswith="boundary:")
    pipelines = apps.get_model("pipelines", "Pipeline").objects.using(schema_editor.connection.alias)
    for pipeline in pipelines.filter(pk__in=boundaries.values("pipeline_id"), published_version__isnull=False):
        rows = {row.key.removeprefix("boundary:"): row for row in boundaries.filter(pipeline=pipeline)}
        # The owner of a watermark is its step in the last version that existed when a run stored it.
        owners = {}
        for version in pipeline.versions.filter(number__lte=pipeline.published_version.number).order_by("number"):
            for step in json.loads(version.definition)["steps"]:
                if step["type"] == "read_database" and step.get("watermark"):
                    name = find_watermark_name(step, rows)
                    if name and version.created_at <= rows[name].updated_at:
                        owners[name] = step
                    elif step.get("name") in owners and version.created_at <= rows[step["name"]].updated_at:
                        # Its table has a placeholder, so it gets no record, but the name is no longer another step's.
                        del owners[step["name"]]
        entries: dict[str, Any] = {}
        for name, step in sorted(owners.items(), key=lambda item: rows[item[0]].updated_at):
            source = json.dumps([step.get(option) for option in WATERMARK_OPTIONS])
            step_key = f"step:{step['id']}:{sha256(source.encode()).hexdigest()[:16]}"
            entries[f"owner:{name}"] = step_key
            table = None if step.get("name") else name
            entries[step_key] = {"name": name, "table": table, "boundary": rows[name].value}
        states.bulk_create(state_model(pipeline=pipeline, key=key, value=value) for key, value in entries.items())
    # A restore runs all migrations in one transaction, where pending foreign key checks would block ALTER TABLE.
    schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("pipelines", "0001_initial")]

    operations = [migrations.RunPython(add_step_ids), migrations.RunPython(link_watermarks)]
