"""The JSON log formatter, and a log line per finished run. Django imports this before the models are loaded."""

import json
import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from django.db import transaction

from executions.log_context import current_run_id
from executions.signals import run_finished

if TYPE_CHECKING:
    from executions.services.run_status import FinishedRun

logger = logging.getLogger("pipebeat.runs")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
            "run_id": current_run_id.get(),
            **getattr(record, "run", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def register_run_logger() -> None:
    """Connect the receiver only if INFO is enabled, so that the hot path has no overhead otherwise."""
    if logger.isEnabledFor(logging.INFO):
        run_finished.connect(_log_finished_run)


def _log_finished_run(run: "FinishedRun", **_: object) -> None:
    claim = run.claim
    pipeline = f"{claim.project}/{claim.pipeline}"
    fields = {"run_id": claim.id, "pipeline": pipeline, "status": run.status, "source": claim.source}
    extra = {"run": fields | {"attempts": claim.number, "failed_step": run.failed_step, "reason": str(run.reason)}}
    # repr() escapes newlines, which prevents log injection through an error message.
    reason = f": {str(run.reason)!r}" if run.reason else "."
    transaction.on_commit(lambda: logger.info("Run %s of %s %s%s", claim.id, pipeline, run.status, reason, extra=extra))
