"""Gives each staged state value of a checkpoint its step and its read time, in place of the checkpoint's digest."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from django.db import migrations
from django.utils import timezone

BEFORE_ALL_STATE = "1970-01-01T00:00:00.000000+00:00"


def format_time(value: datetime) -> str:
    return value.astimezone(UTC).isoformat(timespec="microseconds")


def find_step_id(key: str, steps: list[dict[str, Any]]) -> Any:
    """Return the id of the step that most probably staged `key`."""
    prefix, _, name = key.partition(":")
    option = "only_new" if prefix == "file" else "watermark"
    candidates = [step for step in steps if step.get(option)] or steps
    for step in candidates:
        table = str(step.get("table")).casefold()
        if step["name"] == name if step.get("name") else name.casefold().endswith(f".{table}"):
            return step.get("step_id") or step["id"]
    return candidates[0].get("step_id") or candidates[0]["id"]


def convert_checkpoint(checkpoint: dict[str, Any], run: Any, state_model: Any) -> None:
    values, digest = checkpoint.pop("staged_state", {}), checkpoint.pop("state_digest", "")
    if not values:
        return
    rows = {row.key: row for row in state_model.objects.filter(pipeline=run.pipeline_id, key__in=list(values))}
    stored_json = json.dumps({key: row.value for key, row in rows.items()}, sort_keys=True)
    is_current = hashlib.sha256(stored_json.encode()).hexdigest() == digest
    steps = json.loads(run.version.definition)["steps"]
    checkpoint["staged_entries"] = {
        key: {
            "value": value,
            "step_id": find_step_id(key, steps),
            "read_at": format_time(timezone.now()) if is_current else BEFORE_ALL_STATE,
            "base_read_at": (format_time(rows[key].updated_at) if key in rows else "")
            if is_current
            else BEFORE_ALL_STATE,
        }
        for key, value in values.items()
    }


def convert_checkpoints(apps: Any, schema_editor: Any) -> None:
    run_model, attempt_model = apps.get_model("executions", "Run"), apps.get_model("executions", "Attempt")
    state_model = apps.get_model("pipelines", "PipelineState")
    runs = run_model.objects.filter(progress__isnull=False, version__isnull=False).select_related("version")
    for run in runs.iterator():
        checkpoints = [run.progress.get(name) or {} for name in ("resume_checkpoint", "committed_checkpoint")]
        if any(checkpoint.get("staged_state") for checkpoint in checkpoints):
            for checkpoint in checkpoints:
                convert_checkpoint(checkpoint, run, state_model)
            run.save(update_fields=["progress"])
    attempts = attempt_model.objects.filter(committed_checkpoint__isnull=False, run__status__in=("queued", "running"))
    for attempt in attempts.select_related("run__version").iterator():
        convert_checkpoint(attempt.committed_checkpoint, attempt.run, state_model)
        attempt.save(update_fields=["committed_checkpoint"])


class Migration(migrations.Migration):
    dependencies = [("executions", "0007_index_created_at"), ("pipelines", "0004_installation_identifier")]

    operations = [migrations.RunPython(convert_checkpoints, migrations.RunPython.noop)]
