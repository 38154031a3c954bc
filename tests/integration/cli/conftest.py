import pytest
from click.testing import CliRunner

from pipebeat.cli import main


@pytest.fixture
def pipebeat(administrator):
    """A function that runs a command in this process and asserts its `exit_code`."""

    def run_command(*arguments, exit_code=0, **options):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)
        assert result.exit_code == exit_code, result.output
        return result

    return run_command
