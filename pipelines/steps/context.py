"""The values and services that are available to a running step."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from pipelines.steps import placeholders
from pipelines.steps.download_cache import DownloadCache

if TYPE_CHECKING:
    from pipelines.connectors.base import Connection
    from pipelines.engine.tables import Tables
    from pipelines.steps.effects import RecordedEffect


class StepRuntime(Protocol):
    """The services that the executing process provides to steps."""

    def get_connection(self, name: str) -> "Connection":
        """Return the project's connection `name`, or raise `StepError`. Its secrets are masked from then on."""

    def get_hash_key(self) -> bytes:
        """Return the project's secret key for keyed hashes."""

    def confirm_lease(self) -> None:
        """Call immediately before each side effect. Raises if the run was reassigned to another worker."""

    def get_window_start(self) -> datetime: ...

    def get_state(self, key: str) -> Any:
        """Return the JSON value of `key` in the pipeline's state, such as a watermark, or None."""

    def set_state(self, key: str, value: Any, *, immediately: bool = False) -> None:
        """Store a JSON value when the run succeeds, or `immediately`. Previews and test runs store nothing."""

    def open_effect(self, step_id: str) -> "RecordedEffect[StepContext]":
        """Return the records through which the running step `step_id` has its effect once."""


@dataclass
class StepContext:
    host: StepRuntime
    pipeline: str
    run_id: int
    scheduled_for: datetime  # in the schedule's time zone
    date: date
    params: Mapping[str, Any]
    files: Path  # the project directory
    scratch: Path  # private to this attempt and removed after it; created on first use
    log: logging.Logger
    memory_limit: str = "1GB"
    is_backfill: bool = False
    is_test: bool = False
    outputs: list[str] = field(default_factory=list)  # project files that the current step wrote, for download
    steps: Sequence[object] = ()  # all steps of the definition that runs
    # In a replay, the state that the run's own read has staged. A source then returns no row beyond that state.
    state_limit: Mapping[str, Any] | None = None
    download_cache: DownloadCache | None = None  # only in previews
    _cleanups: list[Callable[[], object]] = field(default_factory=list)

    @cached_property
    def tables(self) -> "Tables":
        # Importing and opening DuckDB takes longer than an entire run without tables.
        from pipelines.engine.tables import Tables

        tables = Tables(self.scratch, self.memory_limit)
        self.on_close(tables.close)
        return tables

    @property
    def has_tables(self) -> bool:
        return "tables" in self.__dict__

    def fill(self, text: str) -> str:
        """Replace each `${...}` by its value as text."""
        return placeholders.fill_text(text, self)

    def bind(
        self, sql: str, marker: Callable[[str], str], escape: Callable[[str], str] = str
    ) -> tuple[str, dict[str, Any]]:
        """Replace each `${...}` by `marker(name)`, a driver's named parameter, and return the values by name.

        `escape` is applied to the SQL around the markers, for a driver that needs `%` doubled.
        """
        return placeholders.bind_sql(sql, self, marker, escape)

    def on_close(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def close(self) -> None:
        while self._cleanups:
            self._cleanups.pop()()
