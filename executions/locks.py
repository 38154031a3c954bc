"""Each pipeline's Redis lock.

A unique index already prevents two `running` runs of a pipeline, so runs continue while Redis is unreachable. The
lock also blocks the next run while a worker whose lease has expired is still executing.
"""

import logging
import os
from functools import cache
from typing import Protocol

from django.conf import settings
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

logger = logging.getLogger(__name__)

# Acquiring and renewing are one operation, because flushing Redis deletes locks whose holders are still running.
_EXCHANGE_SCRIPT = """
if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end
if ARGV[2] == '' then return 1 end
local holder = redis.call('get', KEYS[2])
if holder and holder ~= ARGV[2] then return 0 end
redis.call('set', KEYS[2], ARGV[2], 'px', ARGV[3])
return 1
"""


class LockHolder(Protocol):
    pipeline_id: int
    fencing_token: int


@cache
def get_redis_client() -> Redis:
    return Redis.from_url(
        settings.PIPEBEAT_REDIS_URL,
        socket_timeout=1,
        socket_connect_timeout=1,
        retry=Retry(NoBackoff(), 1),
        single_connection_client=True,
    )


os.register_at_fork(after_in_child=get_redis_client.cache_clear)


def exchange_locks(*, release: LockHolder | None = None, acquire: LockHolder | None = None) -> bool:
    """Release one lock and acquire or renew another, in one round trip. Return False if `acquire` is contended."""
    keys = [f"pipebeat:lock:{holder.pipeline_id if holder else ''}" for holder in (release, acquire)]
    tokens = [holder.fencing_token if holder else "" for holder in (release, acquire)]
    lease_milliseconds = int(settings.PIPEBEAT_LEASE_SECONDS * 1000)
    try:
        return bool(get_redis_client().eval(_EXCHANGE_SCRIPT, 2, *keys, *tokens, lease_milliseconds))
    except RedisError as error:
        logger.warning("Continuing without the Redis lock: %s", error)
        return True
