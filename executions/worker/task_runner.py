"""Executes one attempt: builds the step context, restores a checkpoint and runs the remaining steps."""

import os
import shutil

from executions.reasons import Reason, ReasonCode
from executions.retry_policy import AttemptResult
from executions.worker.attempt_observer import AttemptObserver
from executions.worker.catch_up import can_leave_rows_undelivered, catch_up
from executions.worker.checkpoints import CheckpointStore
from executions.worker.recorder import AttemptRecorder
from executions.worker.runtime import AttemptRuntime
from executions.worker.step_loop import format_error, run_steps


class TaskRunner:
    def __init__(self, recorder: AttemptRecorder) -> None:
        self.recorder = recorder
        self.claim = claim = recorder.claim
        self.runtime = AttemptRuntime(recorder, claim)
        self.ctx = self.runtime.create_context(claim.scratch_directory)

    def run_attempt(self) -> AttemptResult:
        """Raises `LeaseLostError`. Any other error becomes a failed result."""
        try:
            result = self._run_from_checkpoint()
        except Exception as error:
            message = self.recorder.sanitize_message(format_error(error))
            result = AttemptResult("failed", Reason(ReasonCode.RUN_ERROR, {"message": message}))
        finally:
            self.ctx.close()
            if os.access(self.ctx.scratch, os.F_OK):
                shutil.rmtree(self.ctx.scratch, ignore_errors=True)
        result.committed_checkpoint = self.recorder.committed_checkpoint
        return result

    def _run_from_checkpoint(self) -> AttemptResult:
        spec, ctx = self.claim.spec, self.ctx
        step_ids = [step.step_id for step in spec.steps]
        self.runtime.resolve_parameters()
        checkpoints = CheckpointStore(self.runtime.state, ctx)
        start_index = checkpoints.restore_checkpoint()
        # A deferred attempt is reopened with its records. Those of the steps that run again are discarded.
        if records := self.recorder.step_records:
            completed_ids = set(step_ids[:start_index])
            records[:] = [record for record in records if record["step_id"] in completed_ids]
        observer = AttemptObserver(self.runtime, ctx, checkpoints, start_index)
        if start_index == 0 and not ctx.is_test and can_leave_rows_undelivered(spec.steps):
            observer.commit_run_deadline()
            catch_up(self.runtime)
        run_steps(spec.steps, ctx, observer, start_index)
        return observer.get_result()
