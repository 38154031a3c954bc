import os
from pathlib import Path

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

from pipebeat.config import DATABASE_NAME
from pipebeat.django_setup import SETTINGS_MODULE
from tests.support.environment import HOME
from tests.support.services import Services

UNIT_TESTS = Path(__file__).parent / "unit"

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")
# Hypothesis also draws constants from imported modules, which would make its examples depend on earlier tests.
providers._get_local_constants = providers.Constants


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Skip Django's setup if only unit tests are selected."""
    if all((config.invocation_params.dir / path).resolve().is_relative_to(UNIT_TESTS) for path in config.args):
        return
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = SETTINGS_MODULE
    django.setup()


def pytest_make_parametrize_id(val, argname):
    """Exclude bytes from test ids: archives embed a timestamp, and xdist workers must collect identical ids."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def disable_file_quiet_period(monkeypatch):
    """Tests read files immediately after writing them, often without a final newline."""
    monkeypatch.setattr("pipelines.steps.files.stable_files.QUIET_SECONDS", 0)


@pytest.fixture(scope="session")
def services():
    """The PostgreSQL and Redis of this process's home, to which Django's settings point."""
    with Services(HOME) as started_services:
        yield started_services


@pytest.fixture(scope="session")
def django_db_modify_db_settings(services):
    """The server is private to this process, so tests use its main database, which subprocesses also connect to."""
    from django.conf import settings

    settings.DATABASES["default"].setdefault("TEST", {})["NAME"] = DATABASE_NAME


@pytest.fixture(scope="session")
def django_db_keepdb():
    return True
