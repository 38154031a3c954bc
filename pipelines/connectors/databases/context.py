"""The part of a step's context that database sessions use."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pipelines.engine.tables import Tables


class TransferContext(Protocol):
    """Satisfied by `StepContext`, which connectors must not import."""

    scratch: Path
    log: logging.Logger

    @property
    def tables(self) -> "Tables": ...

    def bind(
        self, sql: str, marker: Callable[[str], str], escape: Callable[[str], str] = ...
    ) -> tuple[str, dict[str, Any]]:
        """Replace each placeholder in `sql` with `marker(name)`, and return the SQL and the values by name."""
