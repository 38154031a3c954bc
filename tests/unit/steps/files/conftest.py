import pytest

from tests.support.step_harness import StepHarness


@pytest.fixture
def harness(tmp_path):
    return StepHarness(tmp_path)


@pytest.fixture
def read_rows(harness):
    """Return a function that saves `content` as a project file and returns the rows that `read_file` loads from it."""

    def read_rows(content, name="in.csv", then=(), **options):
        (harness.files / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return harness.run({"type": "read_file", "path": name, **options}, *then)

    return read_rows
