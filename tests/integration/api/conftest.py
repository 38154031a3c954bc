import pytest


@pytest.fixture
def api(db, owner):
    from tests.integration.api.client import ApiClient

    return ApiClient(owner)


@pytest.fixture
def admin_api(db, administrator):
    from tests.integration.api.client import ApiClient

    return ApiClient(administrator)


@pytest.fixture
def orders(db, project):
    from tests.integration.api.client import READ
    from tests.support.factories import make_pipeline

    (project.directory / "orders.csv").write_text("id\n1\n2\n")
    return make_pipeline(project, steps=[READ], params={"top": {"type": "integer", "optional": True}})
