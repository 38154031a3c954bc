"""Decides whether a failed HTTP request is retried, and after which delay."""

from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from pipelines.errors import StepError

MAX_ATTEMPTS = 4
MAX_ATTEMPTS_WITH_RETRY_AFTER = 10
INITIAL_BACKOFF_SECONDS = 1.0

_TRANSIENT_STATUS_CODES = {500, 502, 503, 504}


@dataclass(frozen=True)
class RequestFailure:
    error: StepError
    status_code: int | None = None  # None for a transport error
    retry_after_seconds: float | None = None

    def is_retryable(self, has_effects: bool) -> bool:
        if has_effects:
            return self.status_code == 429  # the only status which guarantees that the request was not processed
        if self.status_code is None:
            return "CERTIFICATE" not in str(self.error)
        return self.status_code in {429, *_TRANSIENT_STATUS_CODES} or self.retry_after_seconds is not None

    def get_retry_delay(self, attempt_number: int, has_effects: bool) -> float | None:
        """Return the seconds to wait after attempt `attempt_number` (from 1), or None if it is the last."""
        if not self.is_retryable(has_effects):
            return None
        if self.retry_after_seconds is not None:
            return self.retry_after_seconds if attempt_number < MAX_ATTEMPTS_WITH_RETRY_AFTER else None
        return INITIAL_BACKOFF_SECONDS * 2.0 ** (attempt_number - 1) if attempt_number < MAX_ATTEMPTS else None


def parse_retry_after(header: str, now: datetime) -> float | None:
    """Return the delay in seconds of a Retry-After `header`, which is a number or an HTTP date. None if invalid."""
    if header.strip().replace(".", "", 1).isdecimal():
        return float(header)
    try:
        retry_at = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (retry_at.replace(tzinfo=retry_at.tzinfo or UTC) - now).total_seconds())
