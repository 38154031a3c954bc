"""Forwards the output of code steps to the run's log."""

import logging
from collections import deque
from collections.abc import Iterable

from pipelines.connectors.base import mask_secrets

MAX_LINE_LENGTH = 16_384
MAX_RECENT_LINES = 10


class LineLogger:
    """Logs text line by line as it arrives, in bounded memory."""

    def __init__(self, log: logging.Logger, secrets: Iterable[str] = ()) -> None:
        self._secrets = list(secrets)
        self.recent_lines: deque[str] = deque(maxlen=MAX_RECENT_LINES)
        self._log = log
        self._buffer = ""

    def write(self, text: str) -> None:
        *lines, self._buffer = (self._buffer + text).replace("\r", "\n").split("\n")
        for line in lines:
            self._log_line(line)
        if len(self._buffer) > MAX_LINE_LENGTH:
            self.flush()

    def flush(self) -> None:
        line, self._buffer = self._buffer, ""
        self._log_line(line)

    def _log_line(self, line: str) -> None:
        if line.strip():
            line = mask_secrets(line, self._secrets).replace("\0", "\N{REPLACEMENT CHARACTER}")
            self.recent_lines.append(line)
            self._log.info("%s", line)
