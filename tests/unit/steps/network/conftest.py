import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest

from pipelines.connectors.http import client
from pipelines.connectors.http.connection import Http
from tests.support.servers.web import WebServer
from tests.support.step_harness import StepHarness

TOKEN = "s3cret/t0ken+value"


@pytest.fixture
def web_server():
    with WebServer() as server:
        yield server


@pytest.fixture
def harness(tmp_path, web_server):
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / "orders.csv").write_text("id,note\n1,=1+1\n2,b\n")
    return StepHarness(tmp_path, api=Http(base_url=f"{web_server.url}/v2", authentication="bearer", token=TOKEN))


@pytest.fixture
def sleep_durations(monkeypatch):
    """Replace the client's clock, and record each sleep in whole seconds."""
    durations = []

    class FakeTime:
        @staticmethod
        def monotonic():
            return sum(durations)

        @staticmethod
        def sleep(seconds):
            if seconds:
                durations.append(round(seconds))

    monkeypatch.setattr(client, "time", FakeTime)
    return durations


@pytest.fixture
def certificate(tmp_path):
    """A server-side SSL context, and the path of the CA file that trusts it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=t"), datetime.now(UTC)
    signed_certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    file = tmp_path / "server.pem"
    file.write_bytes(
        signed_certificate.public_bytes(Encoding.PEM)
        + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context, str(file)


READ_ORDERS_STEP = {"type": "read_file", "path": "orders.csv"}


def build_read_step(path="deals", **options):
    return {"type": "read_http", "connection": "api", "path": path, **options}


def build_webhook_step(path="done", **options):
    return {"type": "webhook", "connection": "api", "path": path, **options}
