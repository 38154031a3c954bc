"""Finds unfinished runs, and detects that a newer run has written what one of them needs or would replace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

from django.db.models import Q, QuerySet

from executions.models import Run, Status
from executions.retry_policy import Checkpoint
from pipelines.engine.graph import list_dependents
from pipelines.steps import placeholders, row_flow
from pipelines.steps.base import Step
from pipelines.steps.option_texts import iter_placeholders
from pipelines.steps.parameters import is_condition_met, resolve_parameter_values

MAX_COMPARED_RUNS = 1000


@dataclass
class _RunValues:
    """Implements `PlaceholderContext`."""

    run_id: int
    scheduled_for: datetime
    date: date
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def host(self) -> Self:
        return self

    def get_window_start(self) -> datetime:
        return self.scheduled_for

    def fill(self, text: str) -> str:
        return placeholders.fill_text(text, self)


def describe_stale_resume(run: Run) -> str:
    """Return why `run` can be resumed only by force, or an empty string."""
    stored = (run.progress or {}).get("resume_checkpoint", {})
    try:
        return describe_overwrite(run.pk, Checkpoint(stored.get("step_id"), stored.get("tables_directory", "")))
    except ValueError:
        return ""  # a step type is not installed here, so the worker checks


def describe_overwrite(run_id: int, checkpoint: Checkpoint, forced_at: str = "") -> str:
    """Return why run `run_id` must not continue from `checkpoint`, or an empty string.

    Runs that had finished at `forced_at` may be overwritten.
    """
    run = Run.objects.select_related("version").get(pk=run_id)
    if run.version is None or run.is_test:
        return ""
    steps = run.version.spec.steps
    index = checkpoint.get_step_index([step.step_id for step in steps])
    if not (overwriting_steps := _list_overwriting_steps(steps, index, checkpoint)):
        return ""
    is_newer = Q(scheduled_for__gt=run.scheduled_for) | Q(scheduled_for=run.scheduled_for, pk__gt=run.pk)
    newer_runs = _filter_other_runs(run, forced_at or run.started_at or run.created_at).filter(
        is_newer, date__gte=run.date
    )
    targets = set(_resolve_targets(run, overwriting_steps).values())
    for newer_run in newer_runs.select_related("version").order_by("date")[:MAX_COMPARED_RUNS]:
        for step_id, target in _resolve_targets(
            newer_run, newer_run.version.spec.steps if newer_run.version else []
        ).items():
            if (
                target in targets
                and newer_run.attempts.filter(steps__contains=[{"step_id": step_id, "status": "succeeded"}]).exists()
            ):
                return (
                    f"Run {newer_run.pk} is newer and has written {target[0]}, which run {run.pk} would "
                    "overwrite or repeat with older data."
                )
    return ""


def is_staging_overwritten(run: Run, checkpoint: Checkpoint) -> bool:
    """Whether another run has written to the table or file from which `run` still has to take incremental rows."""
    assert run.version
    steps = run.version.spec.steps
    index = checkpoint.get_step_index([step.step_id for step in steps])
    for source_id, read_at in {entry.step_id: entry.read_at for entry in checkpoint.staged_entries.values()}.items():
        consumer_ids = row_flow.list_consumer_ids(steps, source_id)
        if any(step.step_id in consumer_ids and not step.consumes_rows for step in steps[index:]):
            for step in steps[:index]:
                writers = _filter_other_runs(run, read_at).filter(attempts__steps__contains=[{"step_id": step.step_id}])
                if step.step_id in consumer_ids and row_flow.is_staging_step(steps, step) and writers.exists():
                    return True
    return False


def list_unfinished_run_ids(pipeline_id: int, params: Mapping[str, Any], excluded_id: int) -> list[int]:
    """Return the runs with `params` after their last success that have state in a committed checkpoint."""
    runs = Run.objects.filter(pipeline=pipeline_id, params=params, is_test=False).order_by("pk")
    last_success_id = runs.filter(status=Status.SUCCEEDED).values_list("pk", flat=True).last() or 0
    runs = runs.filter(pk__gt=last_success_id, status__in=(Status.FAILED, Status.CANCELLED, Status.QUEUED))
    runs = runs.filter(progress__committed_checkpoint__has_key="staged_entries").exclude(pk=excluded_id)
    return list(runs.exclude(progress__committed_checkpoint__staged_entries={}).values_list("pk", flat=True))


def _filter_other_runs(run: Run, finished_after: datetime | str) -> QuerySet[Run]:
    runs = Run.objects.filter(Q(finished_at__gt=finished_after) | Q(status=Status.QUEUED, attempt_count__gt=0))
    return runs.filter(pipeline=run.pipeline_id, is_test=False).exclude(pk=run.pk)


def _list_overwriting_steps(steps: list[Step], index: int, checkpoint: Checkpoint) -> list[Step]:
    """Return the steps from `index` on that replace data with rows that were saved, or that depend on the slot."""
    old_ids: set[str] = set()
    for source_index, step in enumerate(steps):
        # An incremental source has its own rule, in which its state decides.
        if step.is_delta or (not step.is_source and not step.administrators_only):
            continue
        is_saved = source_index < index and checkpoint.tables_directory
        if is_saved or any(placeholder.source != "run_id" for placeholder in iter_placeholders(step)):
            old_ids.update(dependent.step_id for dependent in list_dependents(steps, source_index))
    return [step for step in steps[index:] if step.step_id in old_ids and _describe_target(steps, step)]


def _describe_target(steps: list[Step], step: Step) -> tuple[str, ...]:
    """Return what `step` overwrites, if anything. An append does so together with the script that deletes before it."""
    if step.target and not step.appends:
        return (step.target,)
    script = row_flow.find_clearing_script(steps, step)
    return (step.target, script) if script else ()


def _resolve_targets(run: Run, steps: Iterable[Step]) -> dict[str, tuple[str, ...]]:
    """Return the targets of those of `steps` that overwrite and are not skipped, by step id."""
    if run.version is None:
        return {}
    values = _RunValues(run.pk, run.scheduled_for.astimezone(ZoneInfo(run.timezone)), run.date)
    values.params = resolve_parameter_values(run.version.spec.params, run.params, values)
    return {
        step.step_id: tuple(map(values.fill, target))
        for step in steps
        if (target := _describe_target(run.version.spec.steps, step))
        and (not step.when or is_condition_met(step.when, values.params))
    }
