"""pytest may load this before Django is set up, so the fixtures import what they need themselves."""

import pytest


@pytest.fixture
def clock(db, monkeypatch):
    from tests.integration.schedules.helpers import Clock

    made = Clock()
    monkeypatch.setattr("executions.database.get_database_time", lambda: made.now)
    return made


@pytest.fixture
def pipeline(project):
    from tests.support.factories import make_pipeline

    return make_pipeline(project)
