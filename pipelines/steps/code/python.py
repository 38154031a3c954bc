import logging
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pkgutil import resolve_name
from types import CoroutineType
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import field_validator

from pipelines.errors import StepError
from pipelines.steps.base import UnrepeatableStep
from pipelines.steps.code.line_logger import LineLogger
from pipelines.steps.context import StepContext

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation


class PythonStepRun:
    """The `run` argument of a `python` step's function. Its attributes are public."""

    def __init__(self, ctx: StepContext) -> None:
        self._ctx = ctx
        self.pipeline = ctx.pipeline
        self.run_id = ctx.run_id
        self.scheduled_for = ctx.scheduled_for
        self.date = ctx.date
        self.params = ctx.params
        self.files = ctx.files
        self.log = ctx.log

    @property
    def table(self) -> "DuckDBPyRelation | None":
        if not self._ctx.has_tables or not self._ctx.tables.has_current:
            return None
        return self._ctx.tables.db.table(self._ctx.tables.current)


class _OutputRedirector:
    """Replaces `sys.stdout` and `sys.stderr` while a function runs.

    There is one instance per process, because a module may retain a reference (in a log handler, for example) and write
    to it in later runs.
    """

    log: logging.Logger | None = None
    line_logger: LineLogger | None = None

    def write(self, text: str) -> int:
        # Unset `log` to prevent recursion: a log handler may write to sys.stderr.
        log, self.log = self.log, None
        if log is None:
            return sys.__stderr__.write(text) if sys.__stderr__ else 0
        try:
            self.line_logger = self.line_logger or LineLogger(log)
            self.line_logger.write(text)
        finally:
            self.log = log
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def isatty(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.__stdout__, name)


_redirector = _OutputRedirector()


@cache
def _load_function(location: str) -> Callable[[PythonStepRun], Any]:
    try:
        function: Callable[[PythonStepRun], Any] = resolve_name(location)
    except (ImportError, AttributeError) as error:
        raise StepError(f"Cannot load {location}: {error}. Its module must be on the worker's PYTHONPATH.") from error
    if not callable(function):
        raise StepError(f"{location} is not a function.")
    return function


class Python(UnrepeatableStep):
    """Call a Python function, with the worker's rights.

    The function takes one argument, with `.pipeline`, `.run_id`, `.scheduled_for`, `.date`, `.params`, `.files`,
    `.log` and `.table` (a DuckDB relation, or None). It may return the next table: a relation, an Arrow table, a
    pandas or Polars frame, or a list of dicts. What it prints goes to the run's log.
    """

    label: ClassVar[str] = "Python function"
    group: ClassVar[str] = "Code"
    administrators_only: ClassVar[bool] = True

    type: Literal["python"] = "python"
    function: str
    """Where the function is, as `module:name`. The module must be importable from the worker's `PYTHONPATH`."""

    @field_validator("function")
    @classmethod
    def _validate_function(cls, location: str) -> str:
        module, _, name = location.partition(":")
        if not all(identifier.isidentifier() for identifier in [*module.split("."), *name.split(".")]):
            raise ValueError(
                f"`function` must be module:name without placeholders, such as reports.sales:build, not {location!r}."
            )
        return location

    def run(self, ctx: StepContext) -> None:
        ctx.host.confirm_lease()
        original_streams = sys.stdout, sys.stderr
        _redirector.log = ctx.log
        sys.stdout = sys.stderr = _redirector
        try:
            result = _load_function(self.function)(PythonStepRun(ctx))
            if result is not None:
                _store_result(result, ctx)
        except SystemExit as error:
            raise StepError(f"{self.function} called sys.exit({error.code!r}). Return or raise instead.") from error
        finally:
            sys.stdout, sys.stderr = original_streams
            line_logger, _redirector.line_logger, _redirector.log = _redirector.line_logger, None, None
            if line_logger:
                line_logger.flush()


def _store_result(result: Any, ctx: StepContext) -> None:
    if isinstance(result, CoroutineType):
        import asyncio

        result = asyncio.run(result)
    if isinstance(result, Iterator) and not hasattr(result, "__arrow_c_stream__"):
        result = list(result)
    is_row_list = isinstance(result, list) and all(isinstance(row, dict) for row in result)
    if is_row_list or hasattr(result, "__arrow_c_stream__"):
        from pipelines.steps.code.results import replace_current_table

        replace_current_table(result, ctx.tables)
    elif result is not None:
        ctx.log.info("The function returned a %s, which is not a table, so it is ignored.", type(result).__name__)
