"""A connection that breaks just at the commit."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from pipelines.errors import StepError
from tests.integration.steps.databases.conftest import build_script_step, build_write_step, limit_to_kinds, write_rows
from tests.support.step_harness import StepHarness


@contextmanager
def cut_at_commit(database, delivered, then=lambda: None):
    """A connection that loses the COMMIT itself or, if that is `delivered`, the answer to it."""
    direct = database.connection
    path = Path(direct.host, f".s.PGSQL.{direct.port}") if database.kind == "postgresql" else direct.host

    class Relay(BaseRequestHandler):
        def handle(self):
            client = self.request
            with socket.socket(socket.AF_UNIX) as server, suppress(ConnectionError):
                server.connect(str(path))
                while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                    if source is client and data.rstrip(b"\0").endswith(b"COMMIT"):
                        if delivered:
                            server.sendall(data)
                            server.recv(65536)
                        then()
                        return
                    (server if source is client else client).sendall(data)

    database.sql("CREATE TABLE orders (id int)")
    direct.test()  # MySQL takes a password without TLS only once it has seen it
    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        try:
            yield direct.model_copy(update={"host": "127.0.0.1", "port": relay.server_address[1], "tls": "disable"})
        finally:
            relay.shutdown()


def append(tmp_path, connection):
    write_rows(StepHarness(tmp_path, db=connection), "SELECT 1 AS id", build_write_step())


@limit_to_kinds("postgresql")
def test_an_append_whose_answer_is_lost_succeeds(tmp_path, database):
    with cut_at_commit(database, delivered=True) as connection:
        append(tmp_path, connection)
    assert database.sql("SELECT id FROM orders") == [(1,)]


@limit_to_kinds("postgresql")
def test_an_append_whose_commit_is_lost_fails(tmp_path, database):
    with cut_at_commit(database, delivered=False) as connection, pytest.raises(StepError, match=r"^PostgreSQL: "):
        append(tmp_path, connection)
    assert database.sql("SELECT id FROM orders") == []


@limit_to_kinds("postgresql")
def test_a_server_that_may_have_crashed_is_not_believed(tmp_path, database):
    def as_after_a_crash():
        database.sql("SELECT pg_stat_reset_shared('bgwriter')")

    with (
        cut_at_commit(database, delivered=True, then=as_after_a_crash) as connection,
        pytest.raises(StepError, match="may or may not"),
    ):
        append(tmp_path, connection)


@limit_to_kinds("mysql")
def test_mysql_cannot_tell_so_the_error_says_so(tmp_path, database):
    with cut_at_commit(database, delivered=True) as connection, pytest.raises(StepError, match="may or may not"):
        append(tmp_path, connection)
    assert database.sql("SELECT id FROM orders") == [(1,)]


@limit_to_kinds("postgresql")
def test_a_commit_that_is_refused_names_the_cause(harness, database):
    database.sql("CREATE TABLE orders (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    with pytest.raises(StepError, match="duplicate key"):
        write_rows(harness, "SELECT unnest([1, 1]) AS id", build_write_step())


@limit_to_kinds("postgresql")
def test_an_account_that_may_not_read_the_statistics_still_commits(harness, database):
    database.sql("CREATE TABLE orders (id int)", "GRANT ALL ON orders TO public")
    database.sql("REVOKE SELECT ON pg_stat_bgwriter FROM public")
    harness.run(build_script_step("SET LOCAL ROLE pg_checkpoint; INSERT INTO orders VALUES (1)"))
    assert database.sql("SELECT id FROM orders") == [(1,)]
