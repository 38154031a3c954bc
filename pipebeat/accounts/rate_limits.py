"""Fixed-window rate limits, counted in Redis so that all web processes share them.

While Redis is unreachable each process counts in local memory, so the limits neither fail open nor fail closed.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.core.cache.backends.locmem import LocMemCache
from django.utils.crypto import salted_hmac
from redis import Redis, RedisError

from executions.locks import get_redis_client

RETRY_REDIS_SECONDS = 10
_INCREMENT_SCRIPT = """
local count = redis.call('incrby', KEYS[1], ARGV[1])
if count <= 0 then redis.call('del', KEYS[1]) return {0, 0} end
if redis.call('pttl', KEYS[1]) < 0 then redis.call('pexpire', KEYS[1], ARGV[2]) end
return {count, redis.call('pttl', KEYS[1])}
"""

logger = logging.getLogger(__name__)
_local_counters = LocMemCache("throttling", {"OPTIONS": {"MAX_ENTRIES": 50_000}})
_redis_retry_at = 0.0


@dataclass(frozen=True)
class RateLimit:
    """`max_attempts` per key in the `window_seconds` after the first. A rejected attempt does not extend the window."""

    name: str
    max_attempts: int
    window_seconds: float

    def record_attempt(self, key: object) -> int:
        """Count an attempt. Return 0 if it is allowed, else the seconds until the window ends."""
        attempt_count, seconds_left = self._increment_counter(key, 1)
        return max(math.ceil(seconds_left), 1) if attempt_count > self.max_attempts else 0

    def refund_attempt(self, key: object) -> None:
        """Undo `record_attempt`, for example after a successful sign-in."""
        self._increment_counter(key, -1)

    def _increment_counter(self, key: object, amount: int) -> tuple[int, float]:
        # Hashed, because `key` may be long, or may be a password typed into the username field.
        digest = salted_hmac("pipebeat.throttling", ascii(key), algorithm="sha256").hexdigest()[:32]
        name = f"pipebeat:limit:{self.name}:{digest}"
        if redis_result := _call_redis(
            lambda redis: redis.eval(_INCREMENT_SCRIPT, 1, name, amount, math.ceil(self.window_seconds * 1000))
        ):
            return redis_result[0], redis_result[1] / 1000
        _local_counters.add(name, 0, self.window_seconds)
        try:
            return _local_counters.incr(name, amount), self.window_seconds
        except ValueError:  # the counter expired between add() and incr()
            return 0, 0


def _call_redis(command: Callable[[Redis], Any]) -> Any:
    """Return None on `RedisError`. After an error, only one request per `RETRY_REDIS_SECONDS` retries Redis."""
    global _redis_retry_at
    if time.monotonic() < _redis_retry_at:
        return None
    if _redis_retry_at:
        _redis_retry_at = time.monotonic() + RETRY_REDIS_SECONDS
    try:
        response = command(get_redis_client())
    except RedisError as error:
        logger.warning("Redis is unreachable, so rate limits are counted per process: %s", error)
        _redis_retry_at = time.monotonic() + RETRY_REDIS_SECONDS
        return None
    _redis_retry_at = 0
    return response
