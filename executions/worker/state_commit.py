"""Selects the staged state that is final, because every destination has the rows that it describes."""

from collections.abc import Callable, Mapping

from executions.retry_policy import StateEntry
from executions.worker.staged_state import StagedState
from executions.worker.step_loop import get_skip_reason
from pipelines.steps import row_flow
from pipelines.steps.base import Step
from pipelines.steps.context import StepContext
from pipelines.steps.parameters import parse_condition


class StateSelector:
    def __init__(self, state: StagedState, ctx: StepContext) -> None:
        self._state, self._steps, self._ctx = state, state.claim.spec.steps, ctx

    def select_before_step(self, index: int) -> dict[str, StateEntry]:
        """State is final during a run only after an effect that the next run must not repeat for the same rows."""
        effect_ids = {step.step_id for step in self._steps[:index] if step.records_effect or step.appends}
        if not effect_ids:
            return {}
        return self._select(
            lambda source_id: (
                not effect_ids.isdisjoint(row_flow.list_consumer_ids(self._steps, source_id))
                and self._is_complete(source_id, index)
            )
        )

    def select_complete(self, index: int) -> dict[str, StateEntry]:
        """Return the state whose rows no step from `index` on needs."""
        return self._select(lambda source_id: self._is_complete(source_id, index))

    def select_at_stop(self, index: int) -> dict[str, StateEntry]:
        """Step `index` had nothing to do, so no later step runs."""

        def is_final(source_id: str) -> bool:
            start_index = row_flow.get_index(self._steps, source_id)
            has_effect = any(step.has_effects for step in self._steps[start_index:index])
            return start_index == index or (has_effect and self._is_complete(source_id, index))

        return self._select(is_final)

    def _select(self, is_final: Callable[[str], bool]) -> dict[str, StateEntry]:
        entries = _filter_entries(self._state.entries, is_final)
        stale_ids = {entries[key].step_id for key in self._state.stale_keys if key in entries}
        return {key: entry for key, entry in entries.items() if entry.step_id not in stale_ids}

    def _is_complete(self, source_id: str, index: int) -> bool:
        return row_flow.is_complete(self._steps, source_id, index) and self._was_delivered(source_id, index)

    def _was_delivered(self, source_id: str, end_index: int) -> bool:
        """False if `when` switched off all of the source's destinations, or one for just this run, as in a dry run."""
        steps = self._steps[row_flow.get_index(self._steps, source_id) + 1 : end_index]
        consumer_ids = row_flow.list_consumer_ids(self._steps, source_id)
        consumers = [step for step in steps if step.step_id in consumer_ids]
        staging_readers = [step for step in consumers if not step.consumes_rows]
        stores = [step for step in consumers if step.stores_rows]
        if any(map(self._is_skipped_by_caller, stores + staging_readers)) and all(map(self._can_replay, consumers)):
            return False
        groups = staging_readers, stores or consumers or [step for step in steps if step.has_effects]
        return not any(group and all(get_skip_reason(step, self._ctx) for step in group) for group in groups)

    def _can_replay(self, step: Step) -> bool:
        """Whether a later run could give `step` only the rows that this run did not."""
        if not step.records_effect or get_skip_reason(step, self._ctx):
            return True
        return row_flow.find_unreplayable_step(self._steps, row_flow.get_index(self._steps, step.step_id)) is None

    def _is_skipped_by_caller(self, step: Step) -> bool:
        """Whether it is skipped by a parameter that neither its default nor a schedule has set."""
        claim = self._state.claim
        if not step.when or claim.schedule_id or not get_skip_reason(step, self._ctx):
            return False
        name = parse_condition(step.when)[0]
        return bool(self._ctx.params[name] != claim.spec.params[name].default)


def filter_consumed_entries(
    entries: Mapping[str, StateEntry], steps: list[Step], step_id: str
) -> dict[str, StateEntry]:
    """Return the entries of the sources whose rows step `step_id` passes to the outside."""
    return _filter_entries(entries, lambda source_id: step_id in row_flow.list_consumer_ids(steps, source_id))


def _filter_entries(entries: Mapping[str, StateEntry], is_final: Callable[[str], bool]) -> dict[str, StateEntry]:
    final_ids = set(filter(is_final, {entry.step_id for entry in entries.values()}))
    return {key: entry for key, entry in entries.items() if entry.step_id in final_ids}
