"""Decides from the records of a step's earlier effects which rows its destination lacks, and records the new effect."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any
from uuid import UUID

from executions import sql
from executions.database import format_time, retry_on_database_error
from executions.retry_policy import StateEntry
from executions.selectors.effects import JOURNAL_PREFIX, Journal, find_unfinished_run_ids
from executions.worker.replay import replay_input
from executions.worker.staged_state import StagedState
from executions.worker.state_commit import filter_consumed_entries
from pipelines.connectors.databases.load_table import LoadOwner, LoadRecord, LoadTable
from pipelines.errors import OutcomeUnknownError, StepError
from pipelines.models import Installation
from pipelines.steps import row_flow
from pipelines.steps.context import StepContext
from pipelines.steps.effects import LookUpEffect

# For this long, the load records let an installation that was restored from a backup catch up with its destinations.
STATE_RETENTION = timedelta(days=35)
KEPT_RECORD_COUNT = 50
PRUNE_BATCH_SIZE = 20


class StepEffect:
    """Implements `RecordedEffect`."""

    def __init__(self, state: StagedState, ctx: StepContext, index: int) -> None:
        self._state, self._ctx, self._index, self._claim = state, ctx, index, state.claim
        self._steps = self._claim.spec.steps
        self._step_id = self._steps[index].step_id
        target = self._steps[index].target.casefold()
        other_ids = tuple(
            step.step_id for step in self._steps if step.target.casefold() == target and step.step_id != self._step_id
        )
        digest = target and sha256(target.encode()).hexdigest()[:16]
        self._journal_key = f"{JOURNAL_PREFIX}{self._step_id}:{digest}"
        [row] = state.execute(sql.GET_EFFECT_CONTEXT, {"id": self._claim.id, "key": self._journal_key})
        installation = row.installation or retry_on_database_error(_create_installation)
        self.owner = LoadOwner(installation.hex, self._claim.pipeline_id, self._step_id, digest, other_ids)
        self._run_key = f"{format_time(row.created_at)[:26]} {self._claim.id}"
        self._now: datetime = row.now
        self._journal = Journal.from_json(row.journal)
        self._entries = filter_consumed_entries(state.entries, self._steps, self._step_id)
        self._table_records: list[LoadRecord] = []
        self._stored_times: dict[str, str] = {}
        self.may_have_happened = False

    @property
    def is_incremental(self) -> bool:
        return bool(self._entries)

    def select_input(
        self, load_table: LoadTable | None = None, look_up: LookUpEffect | None = None
    ) -> StepContext | None:
        self._resolve_pending_records(look_up)
        if load_table:
            self._table_records = self._list_table_records(load_table)
        records = [*self._table_records, *self._journal.records]
        self._stored_times = self._state.load_read_times({key for r in records for key in r.state} | set(self._entries))
        if own_record := next((record for record in records if record.run_key == self._run_key), None):
            self._adopt_state(own_record)
            self.may_have_happened = True
            self._ctx.log.info("An earlier attempt of this run has completed this step, so it is not repeated.")
            return None

        # The state that this destination has reached, where it differs from the state that the run read from.
        position: dict[str, tuple[str, Any]] = {}
        for record in records:
            for key, (read_at, value) in record.state.items():
                if key in self._entries and read_at > position.get(key, (self._stored_times[key],))[0]:
                    position[key] = read_at, value
        times = self._stored_times | {key: read_at for key, (read_at, _) in position.items()}
        if all(times[key] == entry.base_read_at for key, entry in self._entries.items()):
            return self._ctx
        if all(times[key] > entry.read_at for key, entry in self._entries.items()):
            self._ctx.log.info("A later run has delivered these rows, so this step does nothing.")
            return None
        run_id = max(records, key=lambda record: record.loaded_at).run_id if position else None
        return self._replay(position, run_id)

    def _replay(self, position: Mapping[str, tuple[str, Any]], run_id: int | None) -> StepContext | None:
        earlier_run = f"run {run_id}" if run_id else "another run"
        if (blocker := row_flow.find_unreplayable_step(self._steps, self._index)) is None:
            self._ctx.log.info(
                "Some of these rows were delivered by %s, so only the others are read again.", earlier_run
            )
            values = {key: value for key, (_, value) in position.items()}
            return replay_input(self._state, self._ctx, self._index, values, self._entries)
        advice = f"Correct the step at which {earlier_run} stopped, or resume that run."
        # If this is the last destination, the earlier run had delivered its rows to all of them.
        if all(row_flow.is_complete(self._steps, entry.step_id, self._index + 1) for entry in self._entries.values()):
            entries = {key: StateEntry(value, "", read_at, "") for key, (read_at, value) in position.items()}
            self._state.store_entries(entries)
            advice = "That is recorded now. Run the pipeline again to load the others."
        raise StepError(
            f"Some of these rows were delivered by {earlier_run}, and they cannot be told from the others after "
            f"step {blocker.name or blocker.type!r}. {advice}"
        )

    def _resolve_pending_records(self, look_up: LookUpEffect | None) -> None:
        """Settle this run's interrupted effect, and those of other runs with rows of the same source."""
        journal, progress = self._journal, self._claim.progress
        for record in [record for record in journal.records if record.run_key in journal.receipts]:
            is_own = record.run_key == self._run_key
            if not is_own and not record.state.keys() & self._entries.keys():
                continue
            is_done = look_up(journal.receipts[record.run_key]) if look_up else None
            # Resuming is a request to send its own message again. Anything else needs an explicit answer.
            if (
                is_done is None
                and progress.resumed_at > record.loaded_at
                and (progress.assume or (is_own and not look_up))
            ):
                is_done = progress.assume == "done"
            if is_done is None:
                self.may_have_happened = is_own
                raise OutcomeUnknownError(
                    f"This step was interrupted in run {record.run_id}, and may or may not have had its effect."
                )
            del journal.receipts[record.run_key]
            if not is_done:
                journal.records.remove(record)
            self._store_journal()

    def _adopt_state(self, record: LoadRecord) -> None:
        """Discard the state that this attempt read after `record` was written: its rows were not delivered."""
        for key, entry in self._entries.items():
            if entry.read_at > record.loaded_at:
                del self._state.entries[key]
                if key in record.state:
                    read_at, value = record.state[key]
                    self._state.entries[key] = replace(entry, value=value, read_at=read_at)

    def is_recorded_in(self, load_table: LoadTable) -> bool:
        self.may_have_happened = any(record.run_key == self._run_key for record in self._list_table_records(load_table))
        return self.may_have_happened

    def record_in(self, load_table: LoadTable) -> bool:
        if not load_table.add_record(self._build_record()):
            return False
        self.may_have_happened = True
        records = sorted(self._table_records, key=lambda record: record.loaded_at)
        expired_at = format_time(self._now - STATE_RETENTION)
        stateless = [record for record in records if not record.state]
        expired = [r for r in records if r.state and r.loaded_at < expired_at and not self._is_ahead(r)]
        superseded_keys = [record.run_key for record in records if self._is_superseded(record)]
        load_table.prune_records(superseded_keys, self._select_obsolete_keys(expired + stateless[:-KEPT_RECORD_COUNT]))
        self._advance_settled_time([record for record in records if record.state])
        return True

    @contextmanager
    def record_around(self, receipt: Any = None) -> Iterator[None]:
        journal, record = self._journal, self._build_record()
        journal.records.append(record)
        journal.receipts[record.run_key] = receipt
        self._store_journal()
        self.may_have_happened = True
        try:
            yield
        except StepError as error:
            if not isinstance(error, OutcomeUnknownError):
                journal.records.remove(record)
                del journal.receipts[record.run_key]
                self._store_journal()
                self.may_have_happened = False
            raise
        del journal.receipts[record.run_key]
        earlier = [
            r if self._is_ahead(r) and not self._is_superseded(r) else replace(r, state={})
            for r in journal.records[:-1]
        ]
        obsolete_keys = self._select_obsolete_keys([r for r in earlier if not r.state])
        journal.records = [r for r in earlier if r.run_key not in obsolete_keys] + [record]
        journal.receipts = {key: value for key, value in journal.receipts.items() if key not in obsolete_keys}
        self._store_journal()

    def _build_record(self) -> LoadRecord:
        state = {key: (entry.read_at, entry.value) for key, entry in self._entries.items()}
        return LoadRecord(self._run_key, self._claim.id, format_time(self._now), state)

    def _list_table_records(self, load_table: LoadTable) -> list[LoadRecord]:
        return load_table.list_records(
            self._run_key, self._journal.settled_at, format_time(self._now - STATE_RETENTION)
        )

    def _is_ahead(self, record: LoadRecord) -> bool:
        """Whether it has state that is not final, because another destination lacks those rows."""
        return any(read_at > self._stored_times[key] for key, (read_at, _) in record.state.items())

    def _is_superseded(self, record: LoadRecord) -> bool:
        entries = self._entries
        return bool(record.state) and all(
            key in entries and entries[key].read_at >= read_at for key, (read_at, _) in record.state.items()
        )

    def _select_obsolete_keys(self, records: list[LoadRecord]) -> set[str]:
        """Return the keys of those of `records` that no attempt can consult, once there are enough for a batch."""
        if len(records) < PRUNE_BATCH_SIZE:
            return set()
        later_step_ids = [step.step_id for step in self._steps[self._index + 1 :]]
        run_ids = [record.run_id for record in records]
        unfinished_ids = retry_on_database_error(lambda: find_unfinished_run_ids(run_ids, later_step_ids))
        return {record.run_key for record in records if record.run_id not in unfinished_ids}

    def _advance_settled_time(self, records: list[LoadRecord]) -> None:
        """Spare later loads from reading the leading `records` whose state is final."""
        settled_count = next((index for index, record in enumerate(records) if self._is_ahead(record)), len(records))
        if settled_count > PRUNE_BATCH_SIZE and records[settled_count - 2].loaded_at > self._journal.settled_at:
            self._journal.settled_at = records[settled_count - 2].loaded_at
            self._store_journal()

    def _store_journal(self) -> None:
        self._state.store_value(self._journal_key, self._journal)


def _create_installation() -> UUID:
    return Installation.objects.get_or_create(pk=1)[0].identifier
