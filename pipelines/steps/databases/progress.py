"""What an incremental load has delivered, and its serialized form, the position.

A row was delivered if its watermark value is below `floor` or in one of `ranges`, or if it is in `fingerprints`:

    floor                        window_start                 watermark
      | ranges, and gaps between them | fingerprints, also of null and future values ...

Each run reads from `window_start` on, and counts the rows between `floor` and `window_start` to detect late commits.
"""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from pipelines.connectors.databases.source_status import SourceStatus
from pipelines.steps.databases.watermark_store import Position

Value = int | Decimal  # a number, or a time in microseconds since `EPOCH`

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1) // MICROSECOND
MIN_TIME = (datetime(1, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
MAX_TIME = (datetime(9999, 12, 30, tzinfo=UTC) - EPOCH) // MICROSECOND
DETECTION_PERIOD = DAY // 2  # how long after the overlap the rows are still counted
OBSERVATIONS_PER_OVERLAP = 8


def convert_to_microseconds(timestamp: datetime) -> int:
    return (timestamp - EPOCH) // MICROSECOND


def get_maximum(*values: Value | None) -> Value | None:
    """Return the highest of `values`. None is lower than any value."""
    return max((value for value in values if value is not None), default=None)


class ValueRange(NamedTuple):
    start: Value
    end: Value  # exclusive
    row_count: int | None  # None if each integer in the range occurred once, so that no row can be missing


class Observation(NamedTuple):
    """The watermark of an earlier read, below which rows may still be committed."""

    clock: int
    value: Value
    transactions: list[str] | None  # that may commit such rows; None while new ones may still begin


@dataclass(frozen=True)
class Progress:
    column: str
    kind: str | None = None  # "number" or "time"
    text: str = ""
    floor: Value | None = None
    window_start: Value | None = None
    ranges: list[ValueRange] = field(default_factory=list)
    fingerprints: dict[str, Any] = field(default_factory=dict)
    settled_value: Value | None = None  # of the latest observation whose transactions have all ended
    observations: list[Observation] = field(default_factory=list)
    next_floor: Observation | None = None  # of a number watermark; becomes `floor` after `DETECTION_PERIOD`

    @classmethod
    def from_position(cls, position: Position) -> "Progress":
        def parse_observation(clock: int, value: str, transactions: list[str] | None) -> Observation:
            return Observation(clock, parse_number(value), transactions)

        def parse_optional(key: str) -> Value | None:
            return None if position[key] is None else parse_number(position[key])

        return cls(
            position["column"],
            position["kind"],
            position["watermark"],
            parse_optional("floor"),
            parse_optional("window_start"),
            [ValueRange(parse_number(start), parse_number(end), count) for start, end, count in position["ranges"]],
            position["fingerprints"],
            parse_optional("settled_value"),
            [parse_observation(*item) for item in position["observations"]],
            position["next_floor"] and parse_observation(*position["next_floor"]),
        )

    def to_position(self) -> Position:
        """Values are stored as text, because JSON readers may round numbers."""

        def format_observation(observation: Observation) -> list[Any]:
            return [observation.clock, str(observation.value), observation.transactions]

        values = {"floor": self.floor, "window_start": self.window_start, "settled_value": self.settled_value}
        return {
            "watermark": self.text,
            "column": self.column,
            "kind": self.kind,
            **{key: None if value is None else str(value) for key, value in values.items()},
            "ranges": [[str(start), str(end), row_count] for start, end, row_count in self.ranges],
            "fingerprints": self.fingerprints,
            "observations": [format_observation(observation) for observation in self.observations],
            "next_floor": self.next_floor and format_observation(self.next_floor),
        }

    def get_final_value(self, overlap: int) -> Value | None:
        """Return the value below which no more commits are expected. `overlap` is in microseconds."""
        if self.kind == "number" or self.settled_value is None:
            return self.settled_value
        value = max(self.settled_value - overlap, MIN_TIME)
        is_date = self.settled_value % DAY == 0
        return value // DAY * DAY if is_date else value

    def add_observation(self, value: Value, status: SourceStatus, overlap: int) -> "Progress":
        """Record that a read has reached `value`, and raise `floor` as far as `status` allows."""
        clock = convert_to_microseconds(status.clock)
        # The overlap of a time is subtracted from its value. A number has to wait until the overlap has elapsed.
        delay = overlap if self.kind == "number" else 0
        candidates = list(self.observations)
        previous = candidates[-1] if candidates else None
        if not previous or (value != previous.value and clock - previous.clock >= delay // OBSERVATIONS_PER_OVERLAP):
            candidates.append(Observation(clock, value, None))
        settled_value, observations = self.settled_value, list[Observation]()
        for candidate in candidates:
            transactions = candidate.transactions
            if transactions is not None:
                transactions = list(filter(status.is_open, transactions))
            elif clock - candidate.clock >= delay:
                transactions = list(status.open_transactions)
            if transactions == []:
                settled_value = get_maximum(settled_value, candidate.value)
                continue
            if transactions and observations and observations[-1].transactions == transactions:
                observations.pop()  # both would settle in the same run
            observations.append(candidate._replace(transactions=transactions))
        return replace(self, settled_value=settled_value, observations=observations)._raise_floor(clock, overlap)

    def _raise_floor(self, clock: int, overlap: int) -> "Progress":
        if (final_value := self.get_final_value(overlap)) is None:
            return self
        if self.kind == "time":
            return replace(self, floor=get_maximum(self.floor, final_value - DETECTION_PERIOD, MIN_TIME))
        if self.next_floor and clock - self.next_floor.clock < DETECTION_PERIOD:
            return self
        floor = get_maximum(self.floor, self.next_floor.value if self.next_floor else None)
        return replace(self, floor=floor, next_floor=Observation(clock, final_value, []))


def parse_number(text: str) -> Value:
    return int(text) if text.lstrip("-").isdigit() else Decimal(text)
