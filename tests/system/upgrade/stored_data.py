"""The values that `generate_data` stores and the upgrade tests rely on. All secrets are for these tests only."""

import contextlib
import sqlite3
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parent / "data"
SECRET_KEY = "test-only-secret-key-for-the-upgrade-test-0123456789abcdef"
USER_PASSWORD = "test-only-passphrase-4711"
CRM_TOKEN = "test-only-crm-token"
DATABASE_NAMES = ("shop", "warehouse")
HIDDEN_UPSTREAM = "finance/confidential-rates"
IDEMPOTENCY_KEY = "delivery-4711"
PENDING_ARRIVAL_SLOT = "2026-12-10T06:00:00Z"


def execute_sqlite(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def query_sqlite(path, query):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()
