"""Saves the tables and the staged state before a step, and restores them in a later attempt."""

import shutil
import socket
from dataclasses import replace

from executions.database import retry_on_database_error
from executions.models import Run
from executions.retry_policy import Checkpoint
from executions.selectors.stale_runs import describe_overwrite, is_staging_overwritten
from executions.services.claims import get_checkpoint_directory
from executions.worker.staged_state import StagedState
from pipelines.engine.graph import are_tables_needed
from pipelines.errors import StepError
from pipelines.steps import row_flow
from pipelines.steps.context import StepContext
from pipelines.steps.files.read_file import ReadFile

UNSAVED_DIRECTORY = "unsaved"  # never exists, so that an attempt which needs these tables fails


class CheckpointStore:
    def __init__(self, state: StagedState, ctx: StepContext) -> None:
        self._claim = state.claim
        self._state = state
        self._ctx = ctx
        self._save_count = 0
        # Of the tables that were last saved or restored. Checkpoints share a directory while the tables are unchanged.
        self._tables_revision: object = None
        self._tables_directory = ""

    def get_tables_revision(self) -> object:
        """Return a value that changes whenever the current table or the set of named tables does."""
        ctx = self._ctx
        return (
            (ctx.tables.change_count, len(ctx.tables.named_tables))
            if ctx.has_tables and ctx.tables.has_current
            else None
        )

    def save_checkpoint(self, index: int) -> Checkpoint:
        """Save the staged state as the input of step `index`, with the tables if a remaining step reads them."""
        steps, revision = self._claim.spec.steps, self.get_tables_revision()
        if revision is None or not are_tables_needed(steps, index):
            return self.build_checkpoint(index, "")
        if revision != self._tables_revision:
            self._save_tables()
            self._tables_revision = revision
        return self.build_checkpoint(index, self._tables_directory)

    def build_checkpoint(self, index: int, tables_directory: str) -> Checkpoint:
        return Checkpoint(self._claim.spec.steps[index].step_id, tables_directory, dict(self._state.entries))

    def _save_tables(self) -> None:
        self._save_count += 1
        name = f"{self._claim.fencing_token}-{self._save_count}"
        directory = get_checkpoint_directory(self._claim.id)
        try:
            self._ctx.tables.save_checkpoint(self._ctx.scratch / name)
            directory.mkdir(parents=True, exist_ok=True)
            shutil.move(self._ctx.scratch / name, directory / name)
        except (OSError, StepError) as error:
            for partial_directory in (self._ctx.scratch / name, directory / name):
                shutil.rmtree(partial_directory, ignore_errors=True)
            raise StepError(f"The tables of this run cannot be saved in {directory}: {error}") from None
        self._tables_directory = name

    def restore_checkpoint(self) -> int:
        """Load the tables and the staged state with which this attempt starts, and return its first step's index."""
        if not self._claim.progress_json and not self._claim.committed_checkpoint_json:
            return 0
        ctx, checkpoint = self._ctx, self._select_checkpoint()
        if message := retry_on_database_error(
            lambda: describe_overwrite(self._claim.id, checkpoint, self._claim.progress.forced_at)
        ):
            raise StepError(f"{message} To do that anyway, resume it with `force`.")
        load_checkpoint(checkpoint, self._state, ctx)
        self._state.stale_keys = self._state.find_stale_keys(checkpoint.staged_entries)
        if checkpoint.tables_directory:
            self._tables_revision, self._tables_directory = self.get_tables_revision(), checkpoint.tables_directory
        return self._get_index(checkpoint)

    def _select_checkpoint(self) -> Checkpoint:
        """Return a checkpoint from which no row is written twice and no old row replaces a newer one."""
        progress = self._claim.progress
        checkpoint, committed = progress.resume_checkpoint, progress.committed_checkpoint
        name = checkpoint.tables_directory
        if name and not (get_checkpoint_directory(self._claim.id) / name).exists():
            checkpoint = committed  # the tables are on another host, or were deleted
        if self._is_staging_overwritten(checkpoint) and self._is_staging_overwritten(checkpoint := committed):
            raise StepError("A later run has replaced the rows that this run had staged. Run the pipeline again.")
        if not (stale_keys := self._state.find_stale_keys(checkpoint.staged_entries)):
            return checkpoint
        steps = self._claim.spec.steps
        source_ids = {entry.step_id for entry in checkpoint.staged_entries.values()}
        consumer_ids = {id for source_id in source_ids for id in row_flow.list_consumer_ids(steps, source_id)}
        if not (consumers := [step for step in steps[self._get_index(checkpoint) :] if step.step_id in consumer_ids]):
            return checkpoint
        if self._has_only_replaced_files(checkpoint, stale_keys):
            self._ctx.log.info("A later run has loaded other content of the same files, so the saved rows are written.")
            return replace(checkpoint, staged_entries={})
        if not self._state.find_stale_keys(committed.staged_entries):
            self._ctx.log.info("What this run had read has been loaded since, so it reads again.")
            return committed
        # A step that records its effects leaves out the rows that its destination has.
        if any(step.stores_rows and not step.records_effect for step in consumers):
            raise StepError("A later run has loaded the rows that this run read, so they are not written again.")
        return checkpoint

    def _is_staging_overwritten(self, checkpoint: Checkpoint) -> bool:
        runs = Run.objects.select_related("version")
        return bool(checkpoint.staged_entries) and retry_on_database_error(
            lambda: is_staging_overwritten(runs.get(pk=self._claim.id), checkpoint)
        )

    def _has_only_replaced_files(self, checkpoint: Checkpoint, stale_keys: list[str]) -> bool:
        """Whether no later run had any of the saved rows, because their files were overwritten. Raises if unclear."""
        steps, entries = self._claim.spec.steps, checkpoint.staged_entries
        times, answers = self._state.load_read_times(stale_keys), set()
        for key, entry in entries.items():
            step = steps[row_flow.get_index(steps, entry.step_id)]
            is_newer = times.get(key, "") > entry.read_at
            if isinstance(step, ReadFile) and is_newer and (stored := self._state.load_value(key)):
                from pipelines.steps.files.coverage import is_content_included

                answers.add(is_content_included(self._ctx, step.connection, entry.value, stored))
            else:
                answers.add(True)
        if answers not in ({True}, {False}):
            raise StepError(
                "A file has changed since this run read it, and a later run has loaded it. Whether that included the "
                "rows of this run is unknown, so check the destination, and supply missing rows in a new file."
            )
        return answers == {False}

    def _get_index(self, checkpoint: Checkpoint) -> int:
        return checkpoint.get_step_index([step.step_id for step in self._claim.spec.steps])


def load_checkpoint(checkpoint: Checkpoint, state: StagedState, ctx: StepContext) -> None:
    """Load the tables and the staged state of `checkpoint`, which belongs to the run of `ctx`."""
    if checkpoint.tables_directory:
        if not (directory := get_checkpoint_directory(ctx.run_id) / checkpoint.tables_directory).exists():
            raise StepError(
                f"Checkpoint directory {directory} of run {ctx.run_id} does not exist on "
                f"{socket.gethostname()}. Run the pipeline again instead of resuming."
            )
        ctx.tables.load_checkpoint(shutil.copytree(directory, ctx.scratch / "restored"))
    state.entries.update(checkpoint.staged_entries)
