import json
import tarfile

import psycopg
import pytest

from tests.system.public_surface.deployment import create_deployment
from tests.system.upgrade.stored_data import DATA_DIRECTORY, DATABASE_NAMES, SECRET_KEY


def extract_archive(name, directory):
    with tarfile.open(DATA_DIRECTORY / name) as archive:
        archive.extractall(directory, filter="data")


def migrate_home(deployment):
    extract_archive("home.tar.gz", deployment.directory)
    with psycopg.connect(deployment.environment["PIPEBEAT_DATABASE_URL"]) as connection:
        connection.execute((deployment.directory / "database.sql").read_bytes())
    deployment.run_command("migrate")


def restore_backup(deployment):
    key_path = deployment.directory / "secret-key"
    key_path.write_text(SECRET_KEY)
    deployment.run_command("restore", DATA_DIRECTORY / "backup.zip", "--key-file", key_path)


@pytest.fixture(scope="module")
def expected():
    """The tokens' secrets, the output of `alerts --json`, and the release's API responses by path."""
    return json.loads((DATA_DIRECTORY / "expected.json").read_text())


@pytest.fixture(scope="module", params=[migrate_home, restore_backup], ids=["home", "backup"])
def upgraded(request, expected):
    """The upgraded deployment, and the counterpart of `expected` that was read before anything changed it.

    No Beat runs and retention is off, so that the results do not depend on the current date.
    """
    with create_deployment() as deployment:
        deployment.environment["PIPEBEAT_RETENTION_DAYS"] = "0"
        request.param(deployment)
        deployment.token = expected["tokens"]["admin"]
        deployment.start_web_server()
        actual = {path: deployment.call_api("GET", path) for path in expected if path.startswith("/")}
        actual["alerts"] = deployment.run_json_command("alerts")

        extract_archive("databases.tar.gz", deployment.directory)
        for name in DATABASE_NAMES:
            options = {"path": str(deployment.directory / f"{name}.sqlite")}
            deployment.call_api("PUT", f"/connections/{name}", {"kind": "sqlite", "options": options})
        deployment.call_api("PUT", "/maintenance", {"maintenance": False})
        deployment.start_process("worker", "--concurrency", "1", environment={"UPGRADE_TEST_PRECONDITION": "met"})
        yield deployment, actual


@pytest.fixture
def deployment(upgraded):
    return upgraded[0]


@pytest.fixture
def actual(upgraded):
    return upgraded[1]
