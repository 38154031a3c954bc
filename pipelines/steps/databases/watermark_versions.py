"""Prevents a late row of an incremental load from overwriting a newer version of its key in an upsert."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.connectors.databases.base import DatabaseSession, WatermarkValue
from pipelines.connectors.databases.columns import DatabaseColumn
from pipelines.steps.base import Step
from pipelines.steps.consumers import Consumers, list_source_dependents
from pipelines.steps.context import StepContext
from pipelines.steps.databases.read_database import ReadDatabase
from pipelines.steps.databases.watermark_source import format_scope
from pipelines.steps.databases.watermark_store import build_position_key
from pipelines.steps.databases.watermarks import parse_watermark


@dataclass(frozen=True)
class LateRead:
    """A read that has returned rows below `previous_watermark`."""

    column: str
    previous_watermark: WatermarkValue
    primary_key: list[str]  # of the source
    selects_versions: bool

    def build_superseded_condition(
        self, session: DatabaseSession, columns: Sequence[DatabaseColumn], key: Sequence[str]
    ) -> str | None:
        """Build the condition that the target row `t` is a newer version than the staged row `s`."""
        # A source with one row per key has only the current version, even if an update has lowered its value.
        primary_key = {name.casefold() for name in self.primary_key}
        if primary_key and primary_key <= {name.casefold() for name in key}:
            return None
        has_other_key = any(column.name.casefold() in primary_key for column in columns)
        has_versions = self.selects_versions or has_other_key
        for column in columns:
            is_ordered = column.family in ("number", "date", "timestamp") or column.is_loosely_typed
            if has_versions and is_ordered and column.name.casefold() == self.column.casefold():
                name = session.quote_name(column.name)
                # A value above the watermark is a future time, which a later version may correct.
                is_past = session.build_watermark_condition(f"t.{name}", "<=", self.previous_watermark)
                return f"(s.{name} < t.{name} AND {is_past})"
        return None


def list_late_reads(ctx: StepContext, upsert: Step) -> list[LateRead]:
    steps, reads = [step for step in ctx.steps if isinstance(step, Step)], []
    for source in steps:
        if not isinstance(source, ReadDatabase) or not source.is_delta:
            continue
        if any(step is upsert for step in list_source_dependents(steps, source)):
            record = ctx.host.get_state(build_position_key(source.step_id, format_scope(steps, source, ctx)))
            late_rows = record and record["position"].get("late_rows")
            if late_rows and (watermark := parse_watermark(late_rows["below"])) is not None:
                selects_versions = Consumers.from_steps(steps, source).selects_versions
                reads.append(LateRead(str(source.watermark), watermark, late_rows["primary_key"], selects_versions))
    return reads
