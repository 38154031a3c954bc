"""Runs a step that raised `AmbiguousInputError` again with each candidate's options, for a preview."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from executions.services.previews import CANDIDATE_TIMEOUT_SECONDS, Candidate, merge_options
from executions.worker.candidate_samples import TableExcerpt, fetch_excerpt, fill_samples
from pipelines.definition import dump_step_options
from pipelines.errors import AmbiguousInputError
from pipelines.steps.base import NothingToDo, Step
from pipelines.steps.context import StepContext
from pipelines.steps.registry import parse_step

MAX_CANDIDATES = 100
MAX_NESTING_DEPTH = 5  # of further ambiguities within one candidate
TIMEOUT_NOTE = "Not read within the preview's time limit. It can still be chosen."
LOST_INPUT_NOTE = "Not read, because the step changed its input before it failed."


def find_ambiguity(error: BaseException | None) -> AmbiguousInputError | None:
    """Search the exception chain, because connectors re-raise a `StepError` as a new one with secrets masked."""
    while error and not isinstance(error, AmbiguousInputError):
        error = error.__cause__ or error.__context__
    return error if isinstance(error, AmbiguousInputError) else None


def _find_added_options(options: dict[str, Any], candidate_options: dict[str, Any]) -> dict[str, Any]:
    """Return those of `candidate_options` that add to `options`, or none if one of them contradicts `options`."""
    if merge_options(candidate_options, options) != merge_options(options, candidate_options):
        return {}
    merged_options = merge_options(options, candidate_options)
    return {name: value for name, value in candidate_options.items() if merged_options[name] != options.get(name)}


class CandidateReader:
    def __init__(
        self, ctx: StepContext, step: Step, input_change_count: int, create_log: Callable[[list[str]], logging.Logger]
    ) -> None:
        """`step` has failed in `ctx`, whose tables had `input_change_count` changes when it started.

        `create_log` returns a logger that appends its warnings to the given list.
        """
        self._ctx, self._step, self._create_log = ctx, step, create_log
        self._input_change_count = input_change_count
        self._checkpoint_directory: Path | None = None
        self._deadline = time.monotonic() + CANDIDATE_TIMEOUT_SECONDS
        self._longest_read_seconds = 0.0  # of successful reads; the estimate for the next one

    def iter_results(self, ambiguity: AmbiguousInputError) -> Iterator[list[Candidate]]:
        """Yield the list of candidates before the first read and after each one, so that a timeout leaves a result."""
        needs_input = self._input_change_count > 0 and (self._step.reads_current_table or not self._step.is_source)
        has_lost_input = needs_input and self._ctx.tables.change_count != self._input_change_count
        notes = [LOST_INPUT_NOTE if has_lost_input else TIMEOUT_NOTE]
        pending = [Candidate(options, notes=notes) for options in ambiguity.candidates[:MAX_CANDIDATES]]
        yield list(pending)
        if has_lost_input:
            return
        if needs_input:
            self._checkpoint_directory = self._ctx.scratch / "candidate-input"
            self._ctx.tables.save_checkpoint(self._checkpoint_directory)
        self._ctx.close()  # releases the memory of its tables
        finished: list[tuple[Candidate, TableExcerpt | None]] = []
        while pending:
            options, outcome = pending.pop(0).options, None
            # Encodings share their further ambiguities, so the previous assumptions save the reads that would fail.
            if finished and finished[-1][0].assumed_options and options.keys() == {"encoding"}:
                outcome = self._read_candidate(options, finished[-1][0].assumed_options, 0)
            if outcome := outcome or self._read_candidate(options, {}, 0):
                finished.append(outcome)
            fill_samples([(candidate, excerpt) for candidate, excerpt in finished if excerpt])
            yield [candidate for candidate, _ in finished] + pending

    def _read_candidate(
        self, options: dict[str, Any], assumed_options: dict[str, Any], depth: int
    ) -> tuple[Candidate, TableExcerpt | None] | None:
        """Return None if the step fails with these options. A further ambiguity assumes its first valid candidate."""
        if time.monotonic() + self._longest_read_seconds > self._deadline:
            return Candidate(options, notes=[TIMEOUT_NOTE]), None
        candidate, all_options = Candidate(options, assumed_options), merge_options(options, assumed_options)
        try:
            return candidate, self._run_step(all_options, candidate.notes)
        except NothingToDo as error:
            return replace(candidate, notes=[str(error)]), None
        except Exception as error:
            if not (ambiguity := find_ambiguity(error)):
                return None
            message, nested_candidates = str(ambiguity), ambiguity.candidates
        additions = [added for nested in nested_candidates if (added := _find_added_options(all_options, nested))]
        if nested_candidates and not additions:
            return None  # the step rejected these options and proposed others, as for a wrong encoding
        for added_options in additions if depth < MAX_NESTING_DEPTH else ():
            if outcome := self._read_candidate(options, merge_options(assumed_options, added_options), depth + 1):
                return outcome
        return Candidate(options, notes=[message]), None

    def _run_step(self, options: dict[str, Any], notes: list[str]) -> TableExcerpt | None:
        """Each read has its own context, so that it sees nothing that a failed read left in the tables."""
        step = parse_step(merge_options(dump_step_options(self._step), options))
        step = step.model_copy(update={"step_id": self._step.step_id})
        steps = [step if item is self._step else item for item in self._ctx.steps]
        scratch, started_at = self._ctx.scratch / "candidate", time.monotonic()
        ctx = replace(self._ctx, scratch=scratch, log=self._create_log(notes), steps=steps, outputs=[], _cleanups=[])
        try:
            with closing(ctx):
                if self._checkpoint_directory:
                    shutil.copytree(self._checkpoint_directory, scratch / "input", copy_function=os.link)
                    ctx.tables.load_checkpoint(scratch / "input")
                step.run(ctx)
                if not (ctx.has_tables and ctx.tables.has_current):
                    return None
                excerpt = fetch_excerpt(ctx.tables, find_non_ascii="encoding" in options)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        self._longest_read_seconds = max(self._longest_read_seconds, time.monotonic() - started_at)
        return excerpt
