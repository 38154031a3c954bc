"""Loads and stores the position of an incremental load. Imports neither DuckDB nor a driver.

A pipeline's state has these keys:

    position:ID:SCOPE   The `position` of the `read_database` step ID for the bound values SCOPE, with the `source` and
                        the `database` that it describes, and its `name`. A new scope starts from the empty scope.
    accepted:ID         The `previous` sources whose positions a user chose to keep for the step's current `source`.
    watermark:NAME      A value that is stored by name: that of a table of `ingest_tables`, or one that the
                        `read_database` step with this name or table takes over.
    boundary:NAME       The position that a run stored with that value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pipelines.errors import StepError
from pipelines.steps.context import StepContext
from pipelines.steps.databases.watermark_source import Source, describe_difference

POSITION, ACCEPTED, WATERMARK, BOUNDARY = "position:", "accepted:", "watermark:", "boundary:"

# JSON. `watermark` is the text that users see. Any other key records which rows were read, and is absent if a user
# has set the text. An empty position reads all rows.
Position = dict[str, Any]


def build_position_key(step_id: str, scope: str = "") -> str:
    return f"{POSITION}{step_id}:{scope}"


def format_name(name: str, scope: str) -> str:
    return f"{name} [{scope}]" if scope else name


def load_named_position(get_state: Callable[[str], Any], name: str) -> Position:
    text = str(get_state(WATERMARK + name) or "").strip()
    boundary: Position = get_state(BOUNDARY + name) or {}
    if boundary.get("watermark", "") != text:
        return {"watermark": text}
    return {"column": None} | boundary if boundary else {}  # format version 1 has no `column`


def is_source_accepted(accepted: dict[str, Any] | None, stored: Source, current: Source) -> bool:
    return stored == current or bool(accepted and accepted["source"] == current and stored in accepted["previous"])


@dataclass
class WatermarkStore:
    """Stores the position by name."""

    ctx: StepContext
    name: str

    def load_position(self) -> Position:
        return load_named_position(self.ctx.host.get_state, self.name)

    def load_limit(self) -> Position | None:
        """Return the position at which a replay must end, or None in an ordinary read."""
        return None

    def save_position(self, position: Position, *, immediately: bool = False) -> None:
        self.ctx.host.set_state(BOUNDARY + self.name, position, immediately=immediately)
        self.ctx.host.set_state(WATERMARK + self.name, position["watermark"] or None, immediately=immediately)


@dataclass
class StepWatermarkStore(WatermarkStore):
    """Stores the position by step id and scope. `name` includes the scope."""

    step_id: str
    scope: str
    source: Source
    database: str
    base_name: str  # the step's name, or else its connection and table
    _has_named_value: bool = False
    _is_first_read: bool = False

    def load_position(self) -> Position:
        get_state = self.ctx.host.get_state
        record = get_state(self._key) or (self.scope and get_state(build_position_key(self.step_id)))
        if not record:
            position = load_named_position(get_state, self.base_name)
            self._has_named_value, self._is_first_read = bool(position), True
            return position
        position = record["position"]
        if not position:
            return {}
        if difference := self._describe_mismatch(record):
            if self.ctx.is_test and self.ctx.state_limit is None:
                return {}
            raise StepError(
                f"The watermark {self.name!r} was stored for another {difference} than this step has. If this run is "
                "older than that change, start a new run instead. Otherwise set the watermark to the value from which "
                f"to go on ({position['watermark']}), or reset it."
            )
        if record["source"]["watermark"] != self.source["watermark"]:
            return {"watermark": position["watermark"]}
        return (
            position if record["source"] == self.source or len(position) == 1 else position | {"has_new_source": True}
        )

    def load_limit(self) -> Position | None:
        record = (self.ctx.state_limit or {}).get(self._key)
        return record["position"] if record else None

    def save_position(self, position: Position, *, immediately: bool = False) -> None:
        set_state = self.ctx.host.set_state
        record = {"position": position, "source": self.source, "database": self.database, "name": self.name}
        set_state(self._key, record, immediately=immediately)
        for key in (WATERMARK + self.base_name, BOUNDARY + self.base_name):
            if self._has_named_value and not self.scope:
                set_state(key, None, immediately=immediately)
            elif self._is_first_read and not self.ctx.is_test:
                # A checkpoint of the first release has staged these keys, and is stale once they are stored again.
                # Other scopes still start from their values.
                set_state(key, self.ctx.host.get_state(key), immediately=True)

    @property
    def _key(self) -> str:
        return build_position_key(self.step_id, self.scope)

    def _describe_mismatch(self, record: dict[str, Any]) -> str:
        stored = record["source"]
        if stored == self.source:
            return "database" if record.get("database", self.database) != self.database else ""
        is_accepted = is_source_accepted(self.ctx.host.get_state(ACCEPTED + self.step_id), stored, self.source)
        return "" if is_accepted else describe_difference(stored, self.source)
