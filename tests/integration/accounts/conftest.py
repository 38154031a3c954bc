import pytest

from tests.integration.cli.conftest import pipebeat  # noqa: F401


@pytest.fixture(autouse=True)
def reset_rate_limits_and_use_fast_hasher(db, settings):
    from executions.locks import get_redis_client

    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    for key in get_redis_client().keys("pipebeat:limit:*"):
        get_redis_client().delete(key)
