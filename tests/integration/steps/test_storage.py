import os
import socket
import sys
from datetime import UTC, datetime

import pytest

from pipelines.connectors.storage.local import LocalStorage
from pipelines.connectors.storage.s3 import S3
from pipelines.connectors.storage.sftp import SftpStorage
from pipelines.errors import StepError
from pipelines.steps.base import Deferred, NothingToDo
from tests.support.servers.storage import SECRET, open_openssh_client, run_s3_server, run_sftp_server
from tests.support.step_harness import StepHarness


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with run_s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def sftp(tmp_path_factory):
    """One for each test, because rclone's SFTP server can stay busy after a client has left."""
    with run_sftp_server(tmp_path_factory.mktemp("sftp")) as server:
        yield server


@pytest.fixture(params=["s3", "sftp"])
def store(request, tmp_path):
    return request.getfixturevalue(request.param).create_substore(tmp_path.name)


@pytest.fixture
def harness(tmp_path, store):
    harness = StepHarness(tmp_path, remote=store.connection)
    (harness.files / "in.csv").write_text("id,zip\n1,01067\n2,90210\n")
    return harness


READ_LOCAL_FILE = {"type": "read_file", "path": "in.csv"}
ROWS = [{"id": 1, "zip": "01067"}, {"id": 2, "zip": "90210"}]


def build_read_step(path, **options):
    return {"type": "read_file", "connection": "remote", "path": path, **options}


def build_write_step(path):
    return {"type": "write_file", "connection": "remote", "path": path}


def list_file_paths(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def test_a_dated_file_is_written_replaced_and_read_again(harness, store):
    path = "day=${date}/deals [new].parquet"
    harness.run(READ_LOCAL_FILE, {"type": "limit", "rows": 1}, build_write_step(path))
    harness.run(READ_LOCAL_FILE, build_write_step(path))
    assert list_file_paths(store.directory) == ["day=2027-03-15/deals [new].parquet"]
    assert harness.run(build_read_step(path)) == ROWS


def test_a_pattern_loads_each_new_file_once(harness, store):
    (store.directory / "2027").mkdir()
    (store.directory / "2027" / "a.csv").write_text("id\n1\n")
    (store.directory / "notes.txt").write_text("id\n9\n")
    step = build_read_step("**/*.csv", only_new=True, file_column="file")
    assert harness.run(step) == [{"id": 1, "file": "2027/a.csv"}]
    os.utime(store.directory / "2027" / "a.csv", (0, 1_000_000))
    with pytest.raises(NothingToDo):
        harness.run(step)
    (store.directory / "b.csv").write_text("id\n2\n")
    assert harness.run(step) == [{"id": 2, "file": "b.csv"}]


def test_a_late_file_is_waited_for(harness, store):
    step, now = build_read_step("in/prices.csv", wait_until="90 minutes"), datetime.now(UTC)
    with pytest.raises(Deferred):
        harness.run(step, scheduled_for=now)
    (store.directory / "in").mkdir()
    (store.directory / "in" / "prices.csv").write_bytes("Artikel;Preis\r\nKäse;1.234,50\r\n".encode())
    assert harness.run(step, scheduled_for=now) == [{"Artikel": "Käse", "Preis": 1234.5}]


@pytest.mark.parametrize(
    "path", ["../outside.csv", "a/../../outside.csv", "..\\outside.csv", "/outside.csv", "../*.csv"]
)
def test_paths_cannot_leave_the_root(harness, store, path):
    (outside_file := store.directory.parent / "outside.csv").write_text("id\n7\n")
    for steps in ([build_read_step(path)], [READ_LOCAL_FILE, build_write_step(path)]):
        with pytest.raises(StepError, match="outside the directory of the connection "):
            harness.run(*steps)
    assert outside_file.read_text() == "id\n7\n"


def test_a_worker_that_lost_its_lease_changes_nothing(harness, store):
    def raise_lease_lost():
        raise RuntimeError("lease")

    (store.directory / "out.csv").write_text("good")
    harness.confirm_lease = raise_lease_lost
    with pytest.raises(RuntimeError, match="lease"):
        harness.run(READ_LOCAL_FILE, build_write_step("out.csv"))
    assert list_file_paths(store.directory) == ["out.csv"]
    assert (store.directory / "out.csv").read_text() == "good"


def test_the_connection_test_rejects_an_invalid_secret(store):
    assert store.options["root"] in store.connection.test()
    invalid_connection = store.build_connection(**{"secret_key" if store.kind == "s3" else "password": SECRET + "x"})
    with pytest.raises(StepError, match=r"signature|did not accept") as failure:
        invalid_connection.test()
    assert SECRET not in str(failure.value)


def test_a_missing_driver_names_its_extra(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs" if store.kind == "s3" else "paramiko", None)
    with pytest.raises(StepError, match=rf"pipebeat\[{store.kind}\]"):
        store.connection.test()


def test_a_missing_bucket_or_root_fails_instead_of_reporting_no_new_file(store, tmp_path):
    invalid_connection = store.build_connection(**{"bucket" if store.kind == "s3" else "root": "nowhere"})
    for path in ("*.csv", "a.csv"):
        with pytest.raises(StepError, match="nowhere"):
            StepHarness(tmp_path, remote=invalid_connection).run(build_read_step(path, only_new=True))


def test_the_workers_aws_credentials_are_not_used_by_default(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    with pytest.raises(StepError):
        s3.build_connection(access_key=None, secret_key=None).test()
    with pytest.raises(ValueError, match="both"):
        S3(bucket="lake", access_key="reader")


def test_sftp_authenticates_only_if_the_host_key_matches(sftp, monkeypatch):
    fingerprint = sftp.connection.host_key
    assert sftp.build_connection(host_key=f"256 {fingerprint} supplier (ED25519)").test()
    monkeypatch.setattr("paramiko.Transport.auth_password", lambda *_: pytest.fail("The password was sent."))
    for host_key, expected_message in ((None, "enter it as"), ("SHA256:" + "A" * 43, "No credentials were sent")):
        with pytest.raises(StepError, match=expected_message) as failure:
            sftp.build_connection(host_key=host_key).test()
        assert fingerprint in str(failure.value)


def test_sftp_accepts_a_private_key_pasted_as_one_line(sftp):
    key = (sftp.directory.parents[1] / "client_key").read_text()
    assert sftp.build_connection(password=None, private_key=key.replace("\n", " ")).test()
    with pytest.raises(StepError, match="private key"):
        sftp.build_connection(password=None, private_key="nonsense").test()


def test_an_unreachable_sftp_server_is_reported_with_its_address(sftp):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        with pytest.raises(StepError, match=r"SFTP to 127\.0\.0\.1:\d+ failed"):
            sftp.build_connection(port=closed_socket.getsockname()[1]).test()


def test_links_on_an_sftp_server_cannot_leave_the_root(tmp_path):
    root = tmp_path / "root"
    (root / "2027").mkdir(parents=True)
    (root / "2027" / "inside.csv").write_text("own")
    (tmp_path / "outside.csv").write_text("outside")
    for name, target in {"latest": root / "2027", "up": tmp_path, "link.csv": tmp_path / "outside.csv"}.items():
        (root / name).symlink_to(target)
    with open_openssh_client() as client:
        server = SftpStorage(client, str(root))
        assert [entry.path for entry in server.find_files("**/*.csv")] == ["2027/inside.csv"]
        assert server.stat("latest/inside.csv").size == 3
        for path in ("link.csv", "up/outside.csv", "up/new/a.csv"):
            with pytest.raises(StepError, match="outside"):
                server.download_file(path, tmp_path / "copy")
            with pytest.raises(StepError, match="outside"):
                server.upload_file(root / "2027" / "inside.csv", path, lambda: None)
    assert (tmp_path / "outside.csv").read_text() == "outside"


def test_a_name_that_exists_literally_is_not_a_pattern(harness, store):
    for directory in (store.directory, harness.files):
        (directory / "what?.csv").write_text("id\n1\n")
        (directory / "whats.csv").write_text("id\n2\n")
    for options in ({}, {"connection": None}):
        assert harness.run(build_read_step("what?.csv", **options)) == [{"id": 1}]
        assert harness.run(build_read_step("wha??.csv", **options)) == [{"id": 1}, {"id": 2}]


def test_a_remote_file_that_grows_delivers_only_its_new_rows(harness, store):
    for text, expected_id in [("id\n1\n", 1), ("id\n1\n2\n", 2)]:
        (store.directory / "a.csv").write_text(text)
        assert harness.run(build_read_step("a.csv", only_new=True)) == [{"id": expected_id}]


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664], ids=oct)
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    (target := tmp_path / "a.csv").touch()
    target.chmod(mode)
    with open_openssh_client() as client:
        for storage in (SftpStorage(client, str(tmp_path)), LocalStorage(tmp_path)):
            (source := tmp_path / "source").write_text(text := type(storage).__name__)
            storage.upload_file(source, "a.csv", lambda: None)
            assert (target.read_text(), target.stat().st_mode & 0o777) == (text, mode)
