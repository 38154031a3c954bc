"""Reads Pipebeat's own records of effects, for destinations that cannot store a load record."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from executions.models import Run, Status
from executions.reasons import ReasonCode
from pipelines.connectors.databases.load_table import LoadRecord
from pipelines.models import PipelineState

JOURNAL_PREFIX = "effects:"  # of a state key; the step id and its target follow


@dataclass
class Journal:
    """The records of one step. The field names are stored JSON keys."""

    records: list[LoadRecord] = field(default_factory=list)
    # For each record whose effect is pending, by run key: what its outcome can be looked up with, if anything.
    receipts: dict[str, Any] = field(default_factory=dict)
    settled_at: str = ""  # the destination's load records until this time have only state that is final

    @classmethod
    def from_json(cls, text: str | None) -> "Journal":
        return _get_journal_adapter().validate_json(text) if text else cls()


@cache
def _get_journal_adapter() -> TypeAdapter[Journal]:
    return TypeAdapter(Journal)


def find_unfinished_run_ids(run_ids: Collection[int], later_step_ids: Collection[str]) -> set[int]:
    """Return those of `run_ids` that may get an attempt which starts before all of `later_step_ids`."""
    runs = Run.objects.filter(pk__in=run_ids).exclude(status=Status.SUCCEEDED)
    checkpoints = runs.values_list("pk", "progress__committed_checkpoint__step_id")
    return {run_id for run_id, step_id in checkpoints if step_id not in later_step_ids}


def has_unknown_outcome(run: Run) -> bool:
    """Whether `run` stopped with an effect that may or may not have happened."""
    if run.status not in (Status.FAILED, Status.CANCELLED):
        return False
    if run.reason.code == ReasonCode.OUTCOME_UNKNOWN:
        return True
    states = PipelineState.objects.filter(pipeline=run.pipeline_id, key__startswith=JOURNAL_PREFIX)
    journals = map(_get_journal_adapter().validate_python, states.values_list("value", flat=True))
    return any(
        record.run_id == run.pk and journal.receipts.get(record.run_key, "") is None
        for journal in journals
        for record in journal.records
    )
