"""Gives the saved rows of an earlier run, which stopped between two destinations, to the remaining ones.

The source may no longer have those rows. If this fails because of the rows, the run reads them again instead.
"""

import shutil
from dataclasses import replace

from executions.database import retry_on_database_error
from executions.models import Run
from executions.retry_policy import Checkpoint, get_step_title
from executions.selectors.stale_runs import is_staging_overwritten, list_unfinished_run_ids
from executions.services.claims import Claim, parse_checkpoint
from executions.worker.checkpoints import load_checkpoint
from executions.worker.recorder import AttemptRecorder
from executions.worker.runtime import AttemptRuntime
from executions.worker.state_commit import StateSelector
from executions.worker.step_loop import get_skip_reason, register_output
from pipelines.definition import dump_step_options
from pipelines.errors import StepError
from pipelines.steps import row_flow
from pipelines.steps.base import Step


def can_leave_rows_undelivered(steps: list[Step]) -> bool:
    """A cheap test, which spares most pipelines the search for unfinished runs."""
    sources = (index for index, step in enumerate(steps) if step.is_delta or getattr(step, "only_new", False))
    return sum(step.has_effects for step in steps[next(sources, len(steps)) + 1 :]) > 1


def catch_up(runtime: AttemptRuntime) -> None:
    """Raises `StepError` if a script still fails, since this run could not get past it either."""
    claim = runtime.claim
    for run_id in retry_on_database_error(lambda: list_unfinished_run_ids(claim.pipeline_id, claim.params, claim.id)):
        run = retry_on_database_error(Run.objects.select_related("version").filter(pk=run_id).first)
        if run is None or not run.progress:
            continue
        checkpoint = parse_checkpoint(run.progress["committed_checkpoint"])
        if not runtime.state.find_stale_keys(checkpoint.staged_entries):
            batch = _Batch(runtime.recorder, run, checkpoint)
            if batch.is_deliverable() and not batch.deliver():
                return


class _Batch:
    """The saved rows of `run`, and the steps of the current version that they have not passed."""

    def __init__(self, recorder: AttemptRecorder, run: Run, checkpoint: Checkpoint) -> None:
        assert run.version
        self._recorder, self._run, self._checkpoint = recorder, run, checkpoint
        self._steps, old_steps = recorder.claim.spec.steps, run.version.spec.steps
        self._passed_steps = old_steps[: checkpoint.get_step_index([step.step_id for step in old_steps])]
        passed_ids = {step.step_id for step in self._passed_steps}
        self._start_index = 1 + max((i for i, step in enumerate(self._steps) if step.step_id in passed_ids), default=-1)
        self._source_ids = {entry.step_id for entry in checkpoint.staged_entries.values()}
        self._passed_consumers = self._list_consumers(self._passed_steps)
        self._is_partly_delivered = any(step.records_effect for step in self._passed_consumers)

    def _list_consumers(self, steps: list[Step]) -> list[Step]:
        source_ids = self._source_ids & {step.step_id for step in steps}
        consumer_ids = {id for source_id in source_ids for id in row_flow.list_consumer_ids(steps, source_id)}
        return [step for step in steps if step.step_id in consumer_ids]

    def is_deliverable(self) -> bool:
        passed_steps, consumers = self._steps[: self._start_index], self._list_consumers(self._steps)
        if not consumers or not self._source_ids <= {step.step_id for step in passed_steps}:
            return False
        self._end_index = row_flow.get_index(self._steps, consumers[-1].step_id) + 1
        # The effects of code are not recorded, so every run would repeat them until this succeeds.
        if any(
            not step.safe_to_repeat and not step.records_effect
            for step in self._steps[self._start_index : self._end_index]
        ):
            return False
        if self._is_partly_delivered:
            old_targets = [(step.step_id, step.target) for step in self._passed_consumers]
            is_unchanged = old_targets == [(step.step_id, step.target) for step in self._list_consumers(passed_steps)]
        else:
            is_unchanged = list(map(dump_step_options, self._passed_steps)) == list(
                map(dump_step_options, passed_steps)
            )
        return is_unchanged and not retry_on_database_error(lambda: is_staging_overwritten(self._run, self._checkpoint))

    def deliver(self) -> bool:
        """Run the remaining steps as the earlier run, and return whether they succeeded."""
        recorder, steps, step = self._recorder, self._steps, None
        runtime = AttemptRuntime(recorder, self._build_claim(recorder.claim))
        ctx = runtime.create_context(recorder.claim.scratch_directory / "catch-up")
        ctx.log.info("Run %s stopped before every destination had its rows, so they are delivered first.", ctx.run_id)
        try:
            runtime.resolve_parameters()
            load_checkpoint(self._checkpoint, runtime.state, ctx)
            consumer_ids = {consumer.step_id for consumer in self._list_consumers(steps)}
            for index, step in enumerate(steps[self._start_index : self._end_index], self._start_index):
                is_notification = step.records_effect and step.reads_current_table and not step.consumes_rows
                if not get_skip_reason(step, ctx) and (step.step_id in consumer_ids or not is_notification):
                    runtime.state.current_step_id = step.step_id
                    recorder.redactor.start_step(ctx, steps, index)
                    step.run(ctx)
                    register_output(step, ctx)
            final_entries = StateSelector(runtime.state, ctx).select_complete(self._end_index)
            runtime.state.store_entries(final_entries)
        except Exception as error:
            title = f"step {get_step_title(step)!r}" if step else "its checkpoint"
            message = f"The rows of run {ctx.run_id} could not get past {title}: {recorder.describe_error(error)[0]}"
            if step and step.type == "sql_script" and self._is_partly_delivered:
                raise StepError(message) from None
            ctx.log.warning("%s They are read again from the source.", message)
            return False
        finally:
            ctx.close()
            shutil.rmtree(ctx.scratch, ignore_errors=True)
        return True

    def _build_claim(self, claim: Claim) -> Claim:
        run = self._run
        slot = {
            name: getattr(run, name) for name in ("scheduled_for", "timezone", "date", "window_start", "schedule_id")
        }
        return replace(claim, id=run.pk, progress_json=None, committed_checkpoint_json=None, **slot)
