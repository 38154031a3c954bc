"""A steady delay for each rule, which spreads the rules that share a slot."""

from datetime import timedelta
from hashlib import blake2b

_MILLISECOND = timedelta(milliseconds=1)


def compute_offset(key: int | str, jitter: timedelta) -> timedelta:
    """From zero up to, but not including, `jitter`. A key gets the same offset in every process."""
    steps = jitter // _MILLISECOND
    if steps <= 0:
        return timedelta()
    return int.from_bytes(blake2b(str(key).encode(), digest_size=8).digest()) % steps * _MILLISECOND
