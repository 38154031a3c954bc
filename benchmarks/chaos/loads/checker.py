"""Compares each destination with its source. Pipebeat's tables supply only the outcomes of runs and the counts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

Row = Sequence[Any]  # id, note, amount and optionally a timestamp, as values or as text

MAX_LISTED_IDS = 8
# For each recovery path, a phrase that it writes to the attempt's log.
PATH_PHRASES = {
    "own load record found": "An earlier attempt of this run has completed this step",
    "catch-up of an earlier run": "so they are delivered first",
    "replay of the missing rows": "so only the others are read again",
    "rows already delivered by a later run": "A later run has delivered these rows",
    "stale input read again": "has been loaded since, so it reads again",
    "wait for a file that is being written": "which may still be written",
}
# Likewise, for the error messages of attempts.
ERROR_PHRASES = {
    "checkpoint not saved": "cannot be saved in",
    "lost commit found to be rolled back": "the changes were rolled back",
}


class LoadChecker:
    def __init__(self) -> None:
        self.violations: list[str] = []
        self.counts: Counter[str] = Counter()

    def check_rows(
        self, label: str, source_rows: Iterable[Row], rows: Iterable[Row], repeatable_rows: Iterable[Row] = ()
    ) -> None:
        """`rows` has each of `source_rows` once, and at most once more for each time it is in `repeatable_rows`."""
        expected, actual, repeatable = (Counter(map(_normalize_row, x)) for x in (source_rows, rows, repeatable_rows))
        self.counts["rows compared"] += expected.total()
        if not expected:
            self.violations.append(f"untested: the source of {label} has no rows")
        surplus = actual - expected - repeatable
        changed_ids = {row[0] for row in surplus if row not in expected}
        row_ids_by_kind = {
            "lost": {row[0] for row in expected - actual} - changed_ids,
            "doubled": {row[0] for row in surplus if row in expected},
            "changed": changed_ids,
        }
        for kind, row_ids in row_ids_by_kind.items():
            self._report_ids(kind, f"rows of {label}", row_ids)

    def check_script(self, label: str, run_ids: Iterable[int], runs: Iterable[Mapping[str, Any]]) -> None:
        """`run_ids` has a run's id for each execution: at most one, and one if the run succeeded and had work."""
        executions = Counter(run_ids)
        self.counts["script executions"] += executions.total()
        expected_ids = {run["id"] for run in runs if run["status"] == "succeeded" and run["code"] != "nothing_to_do"}
        self._report_ids("lost", f"runs of {label}", expected_ids - executions.keys())
        self._report_ids("doubled", f"runs of {label}", {run_id for run_id, count in executions.items() if count > 1})

    def check_messages(
        self,
        label: str,
        source_rows: Iterable[Row],
        messages: Sequence[tuple[int, list[Row]]],
        requested_repeats: Counter[int],
    ) -> None:
        """A run sends one message, and one more for each of its `requested_repeats`. Only those may repeat rows."""
        self.counts["messages"] += len(messages)
        remaining_repeats, repeatable_rows = Counter(requested_repeats), []
        for run_id, rows in messages:
            if remaining_repeats[run_id]:
                remaining_repeats[run_id] -= 1
                repeatable_rows += rows
        repeats = Counter(run_id for run_id, _ in messages) - requested_repeats
        self._report_ids("doubled", f"runs of {label}", {run_id for run_id, count in repeats.items() if count > 1})
        self.check_rows(label, source_rows, [row for _, rows in messages for row in rows], repeatable_rows)

    def count_outcomes(self, runs: Iterable[Mapping[str, Any]], attempts: Iterable[Mapping[str, Any]]) -> None:
        """The counts of paths are lower bounds, because a killed attempt loses the end of its log."""
        self.counts.update(f"runs: {run['status']}" + f" ({run['code']})" * bool(run["code"]) for run in runs)
        self.counts.update({f"path: {path}": 0 for path in [*PATH_PHRASES, *ERROR_PHRASES, "outcome unknown"]})
        for attempt in attempts:
            self.counts[f"attempts: {attempt['status']}"] += 1
            self.counts["path: outcome unknown"] += attempt["code"] == "outcome_unknown"
            for phrases, text in ((PATH_PHRASES, attempt["log"]), (ERROR_PHRASES, attempt["reason"])):
                self.counts.update(f"path: {path}" for path, phrase in phrases.items() if phrase in text)

    def _report_ids(self, kind: str, description: str, ids: set[int]) -> None:
        if ids:
            self.violations.append(f"{kind}: {len(ids):,} {description}, with ids {sorted(ids)[:MAX_LISTED_IDS]}")


def _normalize_row(row: Row) -> tuple[Any, ...]:
    row_id, note, amount, *timestamps = row
    return int(row_id), note, str(amount), *map(_normalize_timestamp, timestamps)


def _normalize_timestamp(value: datetime | str) -> datetime:
    timestamp = datetime.fromisoformat(value) if isinstance(value, str) else value
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
