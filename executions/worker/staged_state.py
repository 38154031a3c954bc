"""The pipeline state that an attempt reads, and the values that it stages until their rows are delivered."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from executions import sql
from executions.database import as_json, execute_query, format_time, retry_on_database_error
from executions.retry_policy import Checkpoint, StateEntry
from executions.services.claims import Claim
from executions.worker.recorder import AttemptRecorder, LeaseLostError


class StagedState:
    def __init__(self, recorder: AttemptRecorder, claim: Claim) -> None:
        self._recorder, self.claim = recorder, claim
        # Another run has changed these since they were read, so this run does not know what every destination has.
        self.stale_keys: Collection[str] = ()
        self.entries: dict[str, StateEntry] = {}
        self.current_step_id = ""
        self._read_times: dict[str, tuple[str, str]] = {}  # `read_at` and `base_read_at` of the keys that were read

    def get_value(self, key: str) -> Any:
        return self.entries[key].value if key in self.entries else self.load_value(key)

    def load_value(self, key: str) -> Any:
        """Return the stored value of `key`, ignoring a staged one."""
        [row] = self.execute(sql.GET_STATE, {"key": key})
        self._read_times[key] = format_time(row.now), format_time(row.updated_at)
        return row.value and json.loads(row.value)

    def stage_value(self, key: str, value: Any) -> None:
        self.entries[key] = self._build_entry(key, value)

    def store_value(self, key: str, value: Any) -> None:
        self.store_entries({key: self._build_entry(key, value)})

    def store_entries(self, entries: Mapping[str, StateEntry], checkpoint: Checkpoint | None = None) -> None:
        """Store `entries` and commit `checkpoint` atomically. Raises `LeaseLostError`."""
        claim = self._recorder.claim
        self._recorder.confirm_lease()
        values: dict[str, Any] = {"id": claim.id, "number": claim.number, "fencing_token": claim.fencing_token}
        values |= {"entries": as_json(entries), "committed_checkpoint": checkpoint and as_json(checkpoint)}
        if not self.execute(sql.STORE_STATE_IN_ATTEMPT, values):
            raise LeaseLostError
        for key in entries:
            self.entries.pop(key, None)
            self._read_times.pop(key, None)

    def load_read_times(self, keys: Collection[str]) -> dict[str, str]:
        """Return the `read_at` of each key's stored value. It is empty for a key that has none."""
        rows = self.execute(sql.LIST_STATE_TIMES, {"keys": as_json(list(keys))}) if keys else []
        return dict.fromkeys(keys, "") | {key: format_time(time) for key, time in rows}

    def find_stale_keys(self, entries: Mapping[str, StateEntry]) -> list[str]:
        """Return the keys whose stored value another run or a user has changed since `entries` were read."""
        return [key for key, time in self.load_read_times(entries).items() if time != entries[key].base_read_at]

    def _build_entry(self, key: str, value: Any) -> StateEntry:
        if previous := self.entries.get(key):
            return StateEntry(value, previous.step_id, previous.read_at, previous.base_read_at)
        if key not in self._read_times:
            self.load_value(key)
        return StateEntry(value, self.current_step_id, *self._read_times[key])

    def execute(self, statement: str, values: Mapping[str, Any]) -> list[Any]:
        return retry_on_database_error(
            lambda: execute_query(statement, {"pipeline_id": self.claim.pipeline_id, **values})
        )
