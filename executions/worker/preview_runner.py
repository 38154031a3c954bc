"""Computes a preview in this process: the table after the last step. It writes, sends and stores nothing."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import timezone

from executions.retry_policy import get_step_title
from executions.services import previews
from executions.services.previews import Candidate, PreviewResult
from executions.worker.preview_candidates import CandidateReader, find_ambiguity
from executions.worker.recorder import sanitize_text
from executions.worker.runtime import DEFAULT_WINDOW, find_last_successful_slot, open_project_connection
from executions.worker.step_loop import format_error, run_steps
from pipelines.access import Actor
from pipelines.connectors.base import Connection
from pipelines.definition import PipelineDefinition, PipelineSpec
from pipelines.errors import AmbiguousInputError, StepError
from pipelines.models import Pipeline, Project
from pipelines.services import projects, state
from pipelines.steps.base import Deferred, NothingToDo, Step
from pipelines.steps.context import StepContext
from pipelines.steps.download_cache import DownloadCache
from pipelines.steps.parameters import resolve_parameter_values

MAX_NOTES = 50
MAX_CELLS = 100_000
MAX_TEXT_LENGTH = 4000
MAX_CANDIDATE_CELL_LENGTH = 200


class _PreviewRuntime:
    """Provides the same connections, time window and state as in a run, read-only."""

    def __init__(self, project: Project, name: str, now: datetime) -> None:
        self.project, self.now = project, now
        self.pipeline_id = Pipeline.objects.filter(project=project.pk, name=name).values_list("pk", flat=True).first()
        self.secrets: set[str] = set()

    def get_connection(self, name: str) -> Connection:
        return open_project_connection(self.project.pk or 0, name, self.secrets.update)

    def get_hash_key(self) -> bytes:
        return projects.get_hash_key(self.project.pk)

    def confirm_lease(self) -> None:
        """A preview has no lease."""

    def get_window_start(self) -> datetime:
        return find_last_successful_slot(self.now, self.pipeline_id) or self.now - DEFAULT_WINDOW

    def get_state(self, key: str) -> Any:
        return state.get_state(self.pipeline_id, key) if self.pipeline_id else None

    def set_state(self, key: str, value: Any, *, immediately: bool = False) -> None:
        """A preview stores no state."""

    def open_effect(self, step_id: str) -> NoReturn:
        raise StepError("A preview has no effects.")


class _NoteLogHandler(logging.Handler):
    def __init__(self, notes: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._notes = notes

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes.append(record.getMessage())


def _create_note_log(notes: list[str]) -> logging.Logger:
    log = logging.Logger("pipebeat.preview", logging.WARNING)
    log.addHandler(_NoteLogHandler(notes))
    return log


class _PreviewObserver:
    """Writes the notes, the error and the last step's input columns into `result`."""

    def __init__(self, ctx: StepContext, result: PreviewResult, last_index: int) -> None:
        self._ctx, self._result, self._last_index = ctx, result, last_index
        self._input_change_count = 0
        self.ambiguity: AmbiguousInputError | None = None

    def create_candidate_reader(self, step: Step) -> CandidateReader:
        return CandidateReader(self._ctx, step, self._input_change_count, _create_note_log)

    def handle_skip(self, index: int, step: Step, reason: str) -> None:
        self.handle_start(index, step)
        # Skipped code could have changed the table, so later steps may get a different input than in a run.
        if index == self._last_index or step.administrators_only:
            self._result.notes.append(f"Step {index + 1} ({get_step_title(step)}) was skipped. {reason}")

    def handle_start(self, index: int, step: Step) -> None:
        self._input_change_count = self._ctx.tables.change_count if self._ctx.has_tables else 0
        if index == self._last_index:
            self._result.input_columns = _list_columns(self._ctx)

    def handle_input(self, index: int, step: Step) -> None:
        """A preview saves nothing."""

    def handle_output(self, index: int, step: Step) -> None:
        """Only the final table is sampled."""

    def handle_success(self, index: int, step: Step) -> None:
        """A preview commits nothing."""

    def handle_exception(self, index: int, step: Step, error: Exception) -> None:
        label = f"{index + 1} ({get_step_title(step)})"
        if isinstance(error, NothingToDo | Deferred):
            self._result.notes.append(f"A run would stop at step {label}: {error}")
        else:
            self._result.failed_step, self._result.error = index, f"Step {label} failed: {format_error(error)}"
            self.ambiguity = find_ambiguity(error)


def run_local_preview(
    actor: Actor,
    project: Project,
    definition: PipelineDefinition,
    step: int | str | None = None,
    params: Mapping[str, Any] | None = None,
    rows: int = previews.DEFAULT_ROW_COUNT,
) -> PreviewResult:
    """Preview for the command line, without a worker and without limits. `project` may be unsaved."""
    actor.require_administrator("preview outside a worker")
    spec, values = previews.validate_request(actor, project, definition, step, params, rows)
    now = timezone.now().astimezone(ZoneInfo(previews.get_timezone(project, definition.name)))
    with TemporaryDirectory(prefix="pipebeat-preview-") as scratch:
        return run_preview(project, definition.name, spec, values, rows, now, Path(scratch))


def run_preview(
    project: Project,
    name: str,
    spec: PipelineSpec,
    params: Mapping[str, Any],
    max_rows: int,
    now: datetime,
    scratch: Path,
    on_partial_result: Callable[[PreviewResult], None] = lambda result: None,
) -> PreviewResult:
    """The time zone of `now` determines `${date}`. The caller removes the directory `scratch`.

    While the candidates of an ambiguous input are being read, `on_partial_result` receives the result so far.
    """
    runtime, result = _PreviewRuntime(project, name, now), PreviewResult()
    log, memory_limit = _create_note_log(result.notes), settings.PIPEBEAT_TABLE_MEMORY
    ctx = StepContext(
        runtime, name, 0, now, now.date(), {}, project.directory, scratch, log, memory_limit, is_test=True
    )
    try:
        ctx.params = resolve_parameter_values(spec.params, params, ctx)
        ctx.steps, ctx.download_cache = spec.steps, DownloadCache(scratch / "downloads")
        observer = _PreviewObserver(ctx, result, len(spec.steps) - 1)
        if run_steps(spec.steps, ctx, observer) and (columns := _list_columns(ctx)):
            summary = ctx.tables.get_summary(min(max_rows, MAX_CELLS // len(columns) or 1)) or {}
            result.rows, result.columns, result.sample = summary["rows"], summary["columns"], summary["sample"]
        elif observer.ambiguity and result.failed_step is not None:
            reader = observer.create_candidate_reader(spec.steps[result.failed_step])
            for candidates in reader.iter_results(observer.ambiguity):
                result.candidates = candidates
                on_partial_result(_sanitize_result(result, runtime.secrets))
    except Exception as error:
        result.error = result.error or format_error(error)
    finally:
        ctx.close()
    return _sanitize_result(result, runtime.secrets)


def _sanitize_result(result: PreviewResult, secrets: set[str]) -> PreviewResult:
    def sanitize_value(text: str) -> str:
        return sanitize_text(text, secrets)[:MAX_TEXT_LENGTH]

    return PreviewResult(
        rows=result.rows,
        columns=[[sanitize_value(text) for text in column] for column in result.columns],
        sample=[[cell and sanitize_value(cell) for cell in row] for row in result.sample],
        input_columns=[sanitize_value(column) for column in result.input_columns],
        notes=[sanitize_value(note) for note in result.notes],
        error=sanitize_value(result.error),
        failed_step=result.failed_step,
        candidates=[_sanitize_candidate(candidate, secrets) for candidate in result.candidates],
    )


def _sanitize_candidate(candidate: Candidate, secrets: set[str]) -> Candidate:
    def sanitize_json(value: Any) -> Any:
        if isinstance(value, dict):
            return {sanitize_json(key): sanitize_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [sanitize_json(item) for item in value]
        return sanitize_text(value, secrets)[:MAX_TEXT_LENGTH] if isinstance(value, str) else value

    def truncate_cell(cell: str | None) -> str | None:
        return f"{cell[:MAX_CANDIDATE_CELL_LENGTH]}…" if cell and len(cell) > MAX_CANDIDATE_CELL_LENGTH else cell

    sanitized = Candidate(**{name: sanitize_json(value) for name, value in vars(candidate).items()})
    sanitized.sample = [[truncate_cell(cell) for cell in row] for row in sanitized.sample]
    return sanitized


def _list_columns(ctx: StepContext) -> list[str]:
    return list(ctx.tables.get_column_types()) if ctx.has_tables and ctx.tables.has_current else []
