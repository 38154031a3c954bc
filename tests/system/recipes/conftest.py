from contextlib import ExitStack

import pytest

from tests.support.servers.databases import create_postgresql_database
from tests.support.servers.mail import MailServer
from tests.support.servers.storage import run_s3_server, run_sftp_server
from tests.support.servers.web import WebServer
from tests.system.recipes.samples import ORDERS
from tests.system.recipes.site import Site


@pytest.fixture
def site(installation, services):
    """An installation with a warehouse, a mail server and a web server."""
    with ExitStack() as stack:
        warehouse = stack.enter_context(create_postgresql_database(services))
        yield Site(installation, warehouse, stack.enter_context(MailServer()), stack.enter_context(WebServer()))


@pytest.fixture
def shop(services):
    with create_postgresql_database(services) as database:
        database.sql(ORDERS)
        yield database


@pytest.fixture
def supplier(tmp_path):
    with run_sftp_server(tmp_path / "sftp") as store:
        yield store


@pytest.fixture
def lake(tmp_path):
    with run_s3_server(tmp_path / "s3") as store:
        yield store
