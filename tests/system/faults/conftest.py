import pytest

from tests.system.faults.fleet import LEASE_SECONDS, Fleet


@pytest.fixture
def fleet(new_installation):
    return Fleet(new_installation(lease_seconds=LEASE_SECONDS))
