"""Computes a step's input again, from only those source rows that its destination lacks."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

from executions.retry_policy import StateEntry, get_step_title
from executions.worker.redactor import WITHHELD
from executions.worker.staged_state import StagedState
from executions.worker.step_loop import format_error, get_skip_reason, register_output
from pipelines.connectors.base import Connection
from pipelines.engine.graph import list_dependents
from pipelines.errors import StepError
from pipelines.steps.base import NothingToDo
from pipelines.steps.context import StepContext, StepRuntime
from pipelines.steps.lineage.concealment import can_conceal_columns

_silent_logger = logging.Logger("pipebeat.replay", logging.CRITICAL)


class _ReplayRuntime:
    """Shows the steps the state that the destination has reached, and stores nothing."""

    def __init__(self, host: StepRuntime, state: StagedState, position: Mapping[str, Any]) -> None:
        self._host, self._state, self._position = host, state, position
        self.staged_values: dict[str, Any] = {}
        self.confirm_lease = host.confirm_lease

    def get_connection(self, name: str) -> Connection:
        return self._host.get_connection(name)

    def get_hash_key(self) -> bytes:
        return self._host.get_hash_key()

    def get_window_start(self) -> datetime:
        return self._host.get_window_start()

    def get_state(self, key: str) -> Any:
        values = self.staged_values if key in self.staged_values else self._position
        return values[key] if key in values else self._state.load_value(key)

    def set_state(self, key: str, value: Any, *, immediately: bool = False) -> None:
        if not immediately:
            self.staged_values[key] = value

    def open_effect(self, step_id: str) -> NoReturn:
        raise StepError("A replay has no effects.")


def replay_input(
    state: StagedState,
    ctx: StepContext,
    index: int,
    position: Mapping[str, Any],
    entries: Mapping[str, StateEntry],
) -> StepContext | None:
    """Compute the input of step `index` from the rows between `position` and `entries`. None if there are none."""
    runtime = _ReplayRuntime(ctx.host, state, position)
    limit = {key: entry.value for key, entry in entries.items()}
    steps = state.claim.spec.steps
    scratch = ctx.scratch / "replay"
    shutil.rmtree(scratch, ignore_errors=True)
    replay_ctx = replace(
        ctx, host=runtime, scratch=scratch, log=_silent_logger, is_test=True, state_limit=limit, _cleanups=[]
    )
    ctx.on_close(replay_ctx.close)
    try:
        for earlier_index, step in enumerate(steps[:index]):
            is_ancestor = any(dependent is steps[index] for dependent in list_dependents(steps, earlier_index))
            if is_ancestor and not get_skip_reason(step, ctx):
                if not step.has_effects:
                    step.run(replay_ctx)
                register_output(step, replay_ctx)
    except NothingToDo:
        has_one_source = len({entry.step_id for entry in entries.values()}) == 1
        if has_one_source or all(position.get(key) == value for key, value in limit.items()):
            return None
        raise StepError(
            "An earlier run delivered all rows of one source to this step, but not those of another. "
            "Resume that run first."
        ) from None
    except Exception as error:
        # The redactor knows only the columns of the step that the run is at.
        message = WITHHELD if can_conceal_columns(steps) else format_error(error)
        raise StepError(
            f"Step {get_step_title(step)!r} failed on the rows that an earlier run did not deliver: {message}"
        ) from None
    if any(limit[key] != value for key, value in runtime.staged_values.items() if key in limit):
        raise StepError(
            "An earlier run delivered some of these rows, and the source cannot read only the others. "
            "Resume that run first."
        )
    replay_ctx.log, replay_ctx.is_test = ctx.log, False
    return replay_ctx
