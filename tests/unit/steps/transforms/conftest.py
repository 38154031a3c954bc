import pytest

from tests.support.step_harness import StepHarness


@pytest.fixture
def harness(tmp_path):
    return StepHarness(tmp_path)
