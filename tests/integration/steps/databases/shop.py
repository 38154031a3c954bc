"""A source table with destinations, and the steps that the tests of exactly-once delivery combine."""

import os
import time

import pytest

from pipelines.services.connections import save_connection
from tests.integration.steps.databases.conftest import build_read_step, build_script_step, build_write_step
from tests.support.factories import SYSTEM
from tests.support.servers.mail import MailServer

DELTA = build_read_step(table="orders", watermark="id", name="orders")
FULL = build_read_step(table="orders")
FIRST, SECOND = build_write_step("first"), build_write_step("second")
COUNTING_SCRIPT = build_script_step("INSERT INTO calls VALUES (${run_id})")
GATE = build_script_step("DELETE FROM gate")
EMAIL = {"type": "send_email", "connection": "mail", "to": "team@example.com", "attach": "csv"}
FILE = {"type": "write_file", "path": "out/${run_id}.csv"}
STAGING = build_write_step("staging", mode="replace", allow_partial=True, allow_empty=True)
NEW_FILES = {"type": "read_file", "path": "in/*.csv", "only_new": True}
FUNCTION = {"type": "python", "function": f"{__name__}:return_table"}


def return_table(run):
    return run.table


class Shop:
    def __init__(self, database):
        self.database, self.sql, self.row_count = database, database.sql, 0

    def add_rows(self, row_count=2):
        for _ in range(row_count):
            self.row_count += 1
            self.sql(f"INSERT INTO orders VALUES ({self.row_count})")

    def read_ids(self, table):
        return sorted(int(row_id) for (row_id,) in self.sql(f"SELECT id FROM {table}"))

    @property
    def all_ids(self):
        return list(range(1, self.row_count + 1))


@pytest.fixture
def shop(project, database):
    database.sql(*(f"CREATE TABLE {table} (id int)" for table in ("orders", "first", "second", "calls")))
    save_connection(SYSTEM, "db", database.kind, database.options, [project])
    shop = Shop(database)
    shop.add_rows()
    return shop


@pytest.fixture
def mail_server(project):
    with MailServer() as server:
        save_connection(SYSTEM, "mail", "smtp", server.options, [project])
        yield server


def read_mailed_ids(mail_server):
    attachments = [next(message.iter_attachments()).get_payload(decode=True) for message in mail_server.messages]
    return sorted(int(line) for data in attachments for line in data.split()[1:])


def read_file_ids(project):
    return sorted(int(line) for path in project.directory.glob("out/*.csv") for line in path.read_text().split()[1:])


def write_input(project, name, text):
    path = project.directory / "in" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - 60,) * 2)


def require_success(run):
    assert run.status == "succeeded", run.reason
    return run
