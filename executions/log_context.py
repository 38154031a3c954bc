"""The run that this process works on, for log records. Apart from the worker, since logging is set up before models."""

from contextvars import ContextVar

current_run_id: ContextVar[int | None] = ContextVar("current_run", default=None)
