"""TLS against servers on the loopback address. Tests of another host make the connection treat that address as one."""

import os
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pipebeat.local.home import prepare_home
from pipebeat.local.servers import Postgres
from pipelines.connectors import tls
from pipelines.connectors.databases import connections
from pipelines.connectors.registry import get_connection_class
from pipelines.errors import StepError
from tests.support.servers.databases import MysqlServer
from tests.support.services import create_temporary_directory, remove_directory


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write_certificate(path):
    """Write a self-signed certificate for 127.0.0.1, and its key."""
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=t"), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    path.write_bytes(
        certificate.public_bytes(Encoding.PEM) + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    path.chmod(0o600)
    return str(path)


class TcpPostgres(Postgres):
    def __init__(self, home, has_tls):
        prepare_home(home)
        super().__init__(home, durable=False)
        self.port, self.has_tls, self.ca_file = find_free_port(), has_tls, str(home / "server.pem")

    def get_url(self, database):
        return super().get_url(database).replace(":5432/", f":{self.port}/")

    def prepare_command(self):
        command, owner_uid = super().prepare_command(), self.data_directory.stat().st_uid
        os.chown(write_certificate(self.home / "server.pem"), owner_uid, -1)
        (self.data_directory / "pg_hba.conf").write_text("local all all trust\nhost all all 127.0.0.1/32 trust\n")
        tls_options = ["--ssl=on", f"--ssl_cert_file={self.ca_file}", f"--ssl_key_file={self.ca_file}"]
        return [*command, "--listen_addresses=127.0.0.1", f"--port={self.port}", *tls_options * self.has_tls]


def start_postgres(has_tls):
    server = TcpPostgres(create_temporary_directory(), has_tls)
    server.start()
    try:
        server.wait_until_ready()
        options = {"host": "127.0.0.1", "port": server.port, "database": "pipebeat", "username": "pipebeat"}
        yield SimpleNamespace(kind="postgresql", options=options, ca_file=server.ca_file)
    finally:
        server.stop()
        remove_directory(server.home)


@pytest.fixture(scope="module")
def postgresql():
    yield from start_postgres(has_tls=True)


@pytest.fixture
def postgresql_without_tls():
    yield from start_postgres(has_tls=False)


@pytest.fixture(scope="module")
def mysql(tmp_path_factory):
    ca_file, port = write_certificate(tmp_path_factory.mktemp("tls") / "server.pem"), find_free_port()
    arguments = ["--bind-address=127.0.0.1", f"--port={port}", f"--ssl-cert={ca_file}", f"--ssl-key={ca_file}"]
    with MysqlServer(arguments) as server:
        options = server.create_database().options | {"host": "127.0.0.1", "port": port}
        yield SimpleNamespace(kind="mysql", options=options, ca_file=ca_file)


@pytest.fixture(params=["postgresql", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def remote_host(monkeypatch):
    monkeypatch.setattr(connections, "is_local_host", lambda host: False)


def is_encrypted(server, **options):
    query = {
        "postgresql": "SELECT max(cipher) FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "mysql": "SHOW SESSION STATUS LIKE 'Ssl_cipher'",
    }[server.kind]
    with get_connection_class(server.kind).model_validate(server.options | options).open() as session:
        return bool(session.fetch_rows(query)[0][-1])


def test_loopback_accepts_any_certificate_by_default(server):
    assert is_encrypted(server)


def test_another_host_needs_a_trusted_certificate_and_each_hint_works(server, remote_host):
    with pytest.raises(StepError, match=r"(?s)certificate verify failed.*`ca_file`.*`require`.*`disable`"):
        is_encrypted(server)
    assert is_encrypted(server, ca_file=server.ca_file)
    assert is_encrypted(server, tls="require")
    assert not is_encrypted(server, tls="disable")


def test_the_certificate_must_name_the_host(server, remote_host):
    with pytest.raises(StepError, match=r"(?s)(not match|mismatch).*`host`"):
        is_encrypted(server, host="localhost", ca_file=server.ca_file)


def test_another_host_without_tls_is_rejected(postgresql_without_tls, request):
    assert not is_encrypted(postgresql_without_tls)
    request.getfixturevalue("remote_host")
    with pytest.raises(StepError, match=r"(?s)does not support SSL.*`disable`"):
        is_encrypted(postgresql_without_tls)


def test_verify_trusts_the_systems_certificates(server, monkeypatch):
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(variable, "/nonexistent")
    monkeypatch.setattr(tls, "_SYSTEM_CA_FILES", ("/nonexistent", server.ca_file))
    assert is_encrypted(server, tls="verify")


@pytest.mark.parametrize("is_trusted", [True, False])
def test_pipebeats_own_database_supports_verify_full(postgresql, tmp_path, is_trusted):
    environment = os.environ | {
        "PIPEBEAT_DATABASE_URL": f"postgresql://pipebeat@127.0.0.1:{postgresql.options['port']}/pipebeat?sslmode=verify-full",
        "DJANGO_SETTINGS_MODULE": "scheduler_project.settings",
        "SSL_CERT_FILE": postgresql.ca_file if is_trusted else write_certificate(tmp_path / "other.pem"),
        "HOME": str(tmp_path),
    }
    script = "from django.db import connection; connection.ensure_connection()"
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.returncode == 0, "certificate verify failed" in result.stderr) == (is_trusted, not is_trusted)


def test_only_sockets_and_loopback_addresses_are_local():
    assert all(map(tls.is_local_host, ["/run/postgresql", "LOCALHOST", "127.0.0.2", "::1", "/tmp,localhost"]))
    assert not any(map(tls.is_local_host, ["db", "192.0.2.1", "localhost.example.com", "127.0.0.1.example", "/tmp,db"]))
