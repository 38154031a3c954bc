"""pytest may load this file before Django is set up, so Django-dependent imports are inside the fixtures."""

import shutil

import pytest

from pipelines.access import Actor
from tests.support.templates import undefined_template_variables  # noqa: F401


@pytest.fixture
def administrator(django_user_model):
    return Actor(django_user_model.objects.create_superuser("admin"), "admin")


@pytest.fixture
def owner(django_user_model):
    return Actor(django_user_model.objects.create_user("owner", is_staff=True), "admin")


@pytest.fixture
def non_member(django_user_model):
    return Actor(django_user_model.objects.create_user("non_member", is_staff=True), "admin")


@pytest.fixture
def project(owner, settings):
    from pipelines.services.projects import create_project

    sales_project = create_project(owner, "sales")
    sales_project.directory.mkdir(parents=True, exist_ok=True)
    yield sales_project
    shutil.rmtree(settings.PIPEBEAT_HOME / "files", ignore_errors=True)
