"""Other directories import these fixtures: `from tests.system.conftest import installation, new_installation`."""

import contextlib

import pytest

from tests.system.installation import Installation


@pytest.fixture
def new_installation():
    """A factory that takes the arguments of `Installation`."""
    with contextlib.ExitStack() as stack:

        def create_installation(**options):
            installation = stack.enter_context(Installation(**options))
            # pytest displays captured output only for a failed test.
            stack.callback(lambda: print(installation.read_logs()))
            return installation

        yield create_installation


@pytest.fixture
def installation(new_installation):
    return new_installation()
