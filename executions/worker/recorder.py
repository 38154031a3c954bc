"""Buffers the step records and the log of an attempt, and writes them under its fencing token."""

import logging
import threading
import time
import traceback
from typing import Any

from executions import sql
from executions.database import as_json, execute_query, retry_on_database_error
from executions.retry_policy import Checkpoint
from executions.services.claims import Claim, get_max_heartbeat_age
from executions.worker.redactor import Redactor
from executions.worker.step_loop import format_error
from pipelines.connectors.base import mask_secrets

MAX_LOG_LENGTH = 1_000_000
MAX_MESSAGE_LENGTH = 20_000
MAX_STEP_WARNINGS, MAX_WARNING_LENGTH = 10, 2000
# For this long after a claim or a flush, `confirm_lease` needs no query.
LEASE_CONFIRMATION_SECONDS = 0.05


class LeaseLostError(BaseException):
    """Another process finished the attempt. A `BaseException`, so that a step's `except Exception` cannot catch it."""


def sanitize_text(text: str, secrets: set[str]) -> str:
    """Mask `secrets`, and escape NUL and surrogates, which PostgreSQL cannot store."""
    return mask_secrets(text, secrets).replace("\0", "\\0").encode(errors="backslashreplace").decode()


class AttemptRecorder:
    def __init__(self, claim: Claim, claimed_at: float) -> None:
        self.claim = claim
        self.step_records = claim.step_records
        self.secrets: set[str] = set()
        self.redactor = Redactor()
        self.committed_checkpoint: Checkpoint | None = None
        self.deadline: float | None = None  # on the monotonic clock
        self.lock = threading.RLock()  # a background thread also flushes
        self.is_waiting_for_database = False
        self._log_lines: list[str] = []
        self._log_offset = self._log_length = claim.log_length
        self._flushed_steps_json = ""
        self._lease_confirmed_at = claimed_at

    def sanitize_message(self, text: str) -> str:
        """Sanitize `text`, and truncate its middle if it exceeds `MAX_MESSAGE_LENGTH`."""
        text, half = sanitize_text(text, self.secrets), MAX_MESSAGE_LENGTH // 2
        return text if len(text) <= MAX_MESSAGE_LENGTH else f"{text[:half]}\n…\n{text[-half:]}"

    def describe_stop(self, signal: Exception) -> str:
        """Return the message of a `NothingToDo` or `Deferred`, without secrets or hidden values."""
        message = sanitize_text(str(signal), self.secrets)
        return self.sanitize_message(self.redactor.redact_stop_message(message) if self.redactor.is_active else message)

    def describe_error(self, error: Exception) -> tuple[str, str]:
        """Return the message and the traceback of the current step's `error`, without secrets or hidden values."""
        message = sanitize_text(format_error(error), self.secrets)
        if self.redactor.is_active:
            # The messages of chained exceptions are left out, because they quote values in unknown ways.
            message = self.redactor.redact_error(message, error)
            trace = ["Traceback (most recent call last):\n", *traceback.format_tb(error.__traceback__), message]
        else:
            trace = traceback.format_exception(error)
        return self.sanitize_message(message), self.sanitize_message("".join(trace))

    @property
    def is_log_full(self) -> bool:
        return self._log_length > MAX_LOG_LENGTH

    def add_log_line(self, line: str) -> None:
        line = sanitize_text(line, self.secrets)[: MAX_LOG_LENGTH - self._log_length] + "\n"
        self._log_length += len(line)
        self._log_lines.append(line)
        if self.is_log_full:
            self._log_lines.append(f"The log stops here: it may hold {MAX_LOG_LENGTH:,} characters.\n")

    def add_step_warning(self, text: str) -> None:
        """Count a warning in the current step's record, which keeps the text of the first `MAX_STEP_WARNINGS`."""
        if not self.step_records:
            return
        record = self.step_records[-1]
        warnings = [*record.get("warnings", ()), sanitize_text(text, self.secrets)[:MAX_WARNING_LENGTH]]
        record.update(warnings=warnings[:MAX_STEP_WARNINGS], warning_count=record.get("warning_count", 0) + 1)

    def get_unflushed_records(self, line_count: int | None = None) -> dict[str, Any]:
        """Return SQL parameters for the changed step records, and for the first `line_count` buffered log lines."""
        steps_json = as_json(self.step_records)
        changed = steps_json if steps_json != self._flushed_steps_json else None
        return {"steps": changed, "log": "".join(self._log_lines[:line_count]), "log_offset": self._log_offset}

    def flush_records(self) -> bool:
        """Write the buffered records, and return whether the worker's heartbeat is recent. Raises `LeaseLostError`."""
        with self.lock:
            requested_at, line_count, claim = time.monotonic(), len(self._log_lines), self.claim
            values = self.get_unflushed_records(line_count)
            values.update(
                id=claim.id,
                number=claim.number,
                fencing_token=claim.fencing_token,
                max_heartbeat_age=get_max_heartbeat_age(),
                committed_checkpoint=self.committed_checkpoint and as_json(self.committed_checkpoint),
                seconds_left=self.deadline and self.deadline - requested_at,
            )
            if not (rows := execute_query(sql.RECORD_PROGRESS, values)):
                raise LeaseLostError
            del self._log_lines[:line_count]
            self._log_offset += len(values["log"])
            self._flushed_steps_json = values["steps"] or self._flushed_steps_json
            if has_lease := bool(rows[0][0]):
                self._lease_confirmed_at = requested_at
            return has_lease

    def commit_records(self) -> None:
        """Block until the records are flushed and the worker's heartbeat is recent, through any database outage."""
        self.is_waiting_for_database = True
        while not retry_on_database_error(self.flush_records):
            time.sleep(0.2)
        self.is_waiting_for_database = False

    def confirm_lease(self) -> None:
        if time.monotonic() - self._lease_confirmed_at > LEASE_CONFIRMATION_SECONDS:
            self.commit_records()


class _RecorderLogHandler(logging.Handler):
    recorder: AttemptRecorder | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        """Redact `record` in place, before any of it is stored."""
        if (recorder := self.recorder) and recorder.redactor.is_active:
            text = sanitize_text(logging.Formatter().format(record), recorder.secrets)
            record.msg, record.args = recorder.redactor.redact_log_message(text), ()
            record.exc_info = record.exc_text = record.stack_info = None
        return True

    def emit(self, record: logging.LogRecord) -> None:
        if self.recorder and not self.recorder.is_log_full:
            self.recorder.add_log_line(self.format(record))
        if self.recorder and record.levelno >= logging.WARNING:
            self.recorder.add_step_warning(record.getMessage())


_formatter = logging.Formatter("%(asctime)sZ %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
_formatter.converter = time.gmtime
_handler = _RecorderLogHandler()
_handler.setFormatter(_formatter)
# Outside the logger hierarchy, so that no unmasked secret propagates to the process log.
_run_logger = logging.Logger("pipebeat.run", logging.INFO)
_run_logger.addHandler(_handler)


def bind_run_logger(recorder: AttemptRecorder) -> logging.Logger:
    """Return this process's logger for steps, which from then on writes to `recorder`."""
    _handler.recorder = recorder
    return _run_logger
