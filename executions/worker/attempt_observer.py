"""The step loop's observer in runs and test runs. It records each step, saves checkpoints and commits state."""

import time
from datetime import timedelta
from typing import Any

from executions.reasons import Reason, ReasonCode
from executions.retry_policy import AttemptResult, Checkpoint, StateEntry, get_step_title
from executions.worker.checkpoints import UNSAVED_DIRECTORY, CheckpointStore
from executions.worker.runtime import AttemptRuntime
from executions.worker.samples import build_table_sample
from executions.worker.state_commit import StateSelector, filter_consumed_entries
from pipelines.engine.graph import are_tables_needed, list_dependents
from pipelines.errors import OutcomeUnknownError, StepError, UnreachableError
from pipelines.steps.base import Deferred, NothingToDo, Step
from pipelines.steps.context import StepContext


class AttemptObserver:
    def __init__(
        self, runtime: AttemptRuntime, ctx: StepContext, checkpoints: CheckpointStore, start_index: int
    ) -> None:
        """`checkpoints` has restored the input of the step at `start_index`."""
        spec = runtime.claim.spec
        self._runtime, self._recorder, self._ctx, self._checkpoints = runtime, runtime.recorder, ctx, checkpoints
        self._steps, self._start_index = spec.steps, start_index
        self._run_deadline = _compute_deadline(spec.timeout)
        self._table_summary = ctx.tables.get_summary() if ctx.has_tables else None
        self._needs_checkpoint = False  # the previous step is not safe to repeat
        self._state, self._state_selector = runtime.state, StateSelector(runtime.state, ctx)
        self._early_result: AttemptResult | None = None

    def get_result(self) -> AttemptResult:
        """Call after the step loop has returned."""
        if self._early_result:
            return self._early_result
        return AttemptResult(
            "succeeded", state=self._state.entries and self._state_selector.select_complete(len(self._steps))
        )

    def commit_run_deadline(self) -> None:
        """Call before work that precedes the first step."""
        if self._run_deadline:
            self._recorder.deadline = self._run_deadline
            self._recorder.commit_records()

    def handle_skip(self, index: int, step: Step, reason: str) -> None:
        self._recorder.step_records.append({"step_id": step.step_id, "status": "skipped", "message": reason})

    def handle_start(self, index: int, step: Step) -> None:
        recorder, state = self._recorder, self._state
        final_entries = state.entries and self._state_selector.select_before_step(index)
        if self._needs_checkpoint or final_entries:
            self._commit_completed_steps(index, final_entries)
        recorder.step_records.append({"step_id": step.step_id, "status": "running", "started": time.time()})
        deadline = min(filter(None, (self._run_deadline, _compute_deadline(step.timeout))), default=None)
        # A step that is not safe to repeat may hold the GIL, so that the background thread cannot flush its record.
        may_block_flush = index > self._start_index and not step.safe_to_repeat
        if self._needs_checkpoint or may_block_flush or deadline != recorder.deadline:
            recorder.deadline = deadline
            recorder.commit_records()
        self._input_revision = self._checkpoints.get_tables_revision()
        self._input_entries = dict(state.entries)
        self._input_summary = self._table_summary
        self._previous_checkpoint = recorder.committed_checkpoint
        self._step_started_at = time.monotonic()
        self._ctx.outputs, self._runtime.effect, state.current_step_id = [], None, step.step_id
        recorder.redactor.start_step(self._ctx, self._steps, index)

    def handle_input(self, index: int, step: Step) -> None:
        """Save the input of an effect first, if a later attempt needs these very rows once the effect has happened."""
        if not step.records_effect or self._input_revision is None:
            return
        is_incremental = bool(filter_consumed_entries(self._state.entries, self._steps, step.step_id))
        if step.safe_to_repeat and not is_incremental:
            return
        # A message may have to be sent again, a script reads a staging table, and later effects must still happen
        # although the source may have nothing new for another attempt.
        needs_state = is_incremental and (
            not step.stores_rows or any(later.has_effects for later in self._steps[index + 1 :])
        )
        if needs_state or are_tables_needed(self._steps, index + 1):
            self._recorder.committed_checkpoint = self._checkpoints.save_checkpoint(index)
            self._recorder.commit_records()

    def _commit_completed_steps(self, index: int, final_entries: dict[str, StateEntry]) -> None:
        """Ensure that no later attempt starts before step `index`, and store `final_entries`."""
        for key in final_entries:
            del self._state.entries[key]
        try:
            checkpoint = self._checkpoints.save_checkpoint(index)
        except StepError as error:
            self._ctx.log.warning("%s The run goes on, but it cannot be resumed from here.", error)
            checkpoint = self._checkpoints.build_checkpoint(index, UNSAVED_DIRECTORY)
        if final_entries:
            self._state.store_entries(final_entries, checkpoint)
        self._recorder.committed_checkpoint = checkpoint

    def handle_output(self, index: int, step: Step) -> None:
        summary = self._table_summary = self._ctx.tables.get_summary() if self._ctx.has_tables else None
        values = {"rows_out": summary["rows"]} if summary else {}
        if summary and summary is not self._input_summary:
            values |= build_table_sample(summary, self._recorder)
        self._finish_record("succeeded", values)

    def handle_success(self, index: int, step: Step) -> None:
        self._needs_checkpoint = not step.safe_to_repeat or bool(
            (effect := self._runtime.effect) and effect.is_incremental
        )

    def handle_exception(self, index: int, step: Step, error: Exception) -> None:
        if isinstance(error, NothingToDo):
            message = self._recorder.describe_stop(error)
            self._finish_record("succeeded", {"message": message})
            reason = Reason(ReasonCode.NOTHING_TO_DO, {"message": message})
            final_entries = self._state_selector.select_at_stop(index)
            self._early_result = AttemptResult("succeeded", reason, state=final_entries)
        elif isinstance(error, Deferred):
            message = self._recorder.describe_stop(error)
            self._finish_record("deferred", {"message": message})
            reason = Reason(ReasonCode.STEP_DEFERRED, {"message": message})
            delay = max(error.until.timestamp() - time.time(), 0.1)
            self._early_result = AttemptResult("deferred", reason, step.step_id, self._save_input(index), delay=delay)
        else:
            message, trace = self._recorder.describe_error(error)
            self._finish_record("failed", {"message": message, "traceback": trace})
            arguments = {"step_number": index + 1, "step_title": get_step_title(step), "message": message[:1000]}
            if self._is_free_of_rows(index, error):
                arguments["is_free_of_rows"] = True
            is_unknown = isinstance(error, OutcomeUnknownError) and not step.safe_to_repeat
            reason = Reason(ReasonCode.OUTCOME_UNKNOWN if is_unknown else ReasonCode.STEP_FAILED, arguments)
            if not (self._runtime.effect and self._runtime.effect.may_have_happened):
                self._recorder.committed_checkpoint = self._previous_checkpoint  # so that a retry reads again
            self._early_result = AttemptResult("failed", reason, step.step_id, self._save_input(index))

    def _is_free_of_rows(self, index: int, error: Exception) -> bool:
        """Whether `error` cannot quote a row of the pipeline, so that an outgoing alert may include it."""
        has_rows = self._ctx.has_tables or any(step.is_source for step in self._steps[:index])
        step = self._steps[index]
        is_source = step.reads_current_table and any(
            not other.administrators_only for other in list_dependents(self._steps, index)
        )
        return isinstance(error, UnreachableError) or (step.administrators_only and not has_rows and not is_source)

    def _finish_record(self, status: str, values: dict[str, Any]) -> None:
        if self._input_summary:
            values["rows_in"] = self._input_summary["rows"]
        if self._ctx.outputs:
            values["outputs"] = self._ctx.outputs
        seconds = round(time.monotonic() - self._step_started_at, 6)
        # One update, so that the background thread never flushes a partial record.
        self._recorder.step_records[-1].update(values, status=status, seconds=seconds)

    def _save_input(self, index: int) -> Checkpoint | None:
        """Return None if step `index` has already changed the tables, or if they cannot be saved."""
        if self._checkpoints.get_tables_revision() != self._input_revision:
            return None
        self._state.entries = self._input_entries
        try:
            return self._checkpoints.save_checkpoint(index)
        except Exception as error:
            self._ctx.log.warning("This step's input could not be saved, so it will be made again: %s", error)
            return None


def _compute_deadline(timeout: timedelta | None) -> float | None:
    return time.monotonic() + timeout.total_seconds() if timeout else None
