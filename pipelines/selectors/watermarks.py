"""Reads the watermarks of a pipeline from its state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q

from pipelines.access import Actor
from pipelines.models import Pipeline, PipelineState, PipelineVersion
from pipelines.steps.base import Step
from pipelines.steps.databases.read_database import ReadDatabase
from pipelines.steps.databases.watermark_store import (
    ACCEPTED,
    BOUNDARY,
    POSITION,
    WATERMARK,
    Position,
    format_name,
    load_named_position,
)


@dataclass(frozen=True)
class WatermarkEntry:
    position: Position
    updated_at: datetime
    state_key: str

    @property
    def value(self) -> str | None:
        return self.position.get("watermark") or None


def filter_watermark_states() -> Q:
    return Q(*(("key__startswith", prefix) for prefix in (POSITION, ACCEPTED, WATERMARK, BOUNDARY)), _connector=Q.OR)


def get_position_step_id(key: str) -> str | None:
    return key.split(":")[1] if key.startswith(POSITION) else None


def list_published_steps(pipeline: Pipeline) -> list[Step]:
    """Empty if there is no published version, or if one of its step types is not installed here."""
    published_id = Pipeline.objects.filter(pk=pipeline.pk).values("published_version")
    try:
        return [step for version in PipelineVersion.objects.filter(pk__in=published_id) for step in version.spec.steps]
    except ValueError:
        return []


def list_delta_steps(steps: Iterable[Step]) -> list[ReadDatabase]:
    return [step for step in steps if isinstance(step, ReadDatabase) and step.is_delta]


def is_named_by(step: ReadDatabase, name: str) -> bool:
    """Whether `name` is the step's name or, if it has none, its CONNECTION.SCHEMA.TABLE."""
    if step.name:
        return name == step.name
    table = ".".join(filter(None, [step.schema_name, step.table])).casefold()
    return name.startswith(f"{step.connection}.") and name.casefold().endswith(f".{table}") and ":" not in name


def list_watermark_entries(pipeline: Pipeline, steps: Sequence[Step] | None = None) -> dict[str, WatermarkEntry]:
    """Return the watermarks, including reset ones, by the names that they have in `steps`, the published version's."""
    rows: list[PipelineState] = list(pipeline.states.filter(filter_watermark_states()).order_by("updated_at"))
    values = {row.key: row.value for row in rows}
    steps_by_id = {step.step_id: step for step in list_delta_steps(steps or list_published_steps(pipeline))}
    entries, current_entries = {}, {}
    for row in rows:
        if row.key.startswith(WATERMARK):
            name = row.key.removeprefix(WATERMARK)
            if position := load_named_position(values.get, name):
                entries[name] = WatermarkEntry(position, row.updated_at, row.key)
        elif row.key.startswith(POSITION):
            _, step_id, scope = row.key.split(":", 2)
            step, entry = steps_by_id.get(step_id), WatermarkEntry(row.value["position"], row.updated_at, row.key)
            if step is None:
                entries[row.value["name"]] = entry
            else:
                current_entries[format_name(step.name, scope) if step.name else row.value["name"]] = entry
    return dict(sorted((entries | current_entries).items()))


def list_unfinished_positions(pipeline: Pipeline) -> dict[str, PipelineState]:
    """Return, as unsaved rows by key, the positions that are not final although a destination may have their rows."""
    times = dict(pipeline.states.filter(key__startswith=POSITION).values_list("key", "updated_at"))
    runs = pipeline.runs.filter(status__in=("failed", "cancelled", "queued"), is_test=False, progress__isnull=False)
    rows = {}
    for entries in runs.values_list("progress__committed_checkpoint__staged_entries", flat=True).iterator():
        for key, entry in (entries or {}).items():
            read_at = datetime.fromisoformat(entry["read_at"])
            if key.startswith(POSITION) and (key not in times or read_at > times[key]):
                rows[key], times[key] = PipelineState(key=key, value=entry["value"], updated_at=read_at), read_at
    return rows


def get_watermark_values(actor: Actor, pipeline: Pipeline) -> dict[str, str]:
    if not Pipeline.objects.filter_visible(actor).filter(pk=pipeline.pk).exists():
        return {}
    return {name: entry.value for name, entry in list_watermark_entries(pipeline).items() if entry.value is not None}
