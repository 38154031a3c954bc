"""S3 and SFTP servers on folders, so that a test can look at their files without going through the steps."""

import signal
import socket
import subprocess
from contextlib import contextmanager

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from pipebeat.local.processes import create_parent_death_hook
from pipelines.connectors.registry import get_connection_class
from tests.support.polling import wait_until
from tests.support.programs import install_program

SECRET = "s3cret/pass+word"


class Store:
    """`kind` and `options` are what an Administrator would enter, and `folder` is the connection's root on disk."""

    def __init__(self, kind, folder, **options):
        self.kind, self.folder, self.options = kind, folder, options
        folder.mkdir(parents=True, exist_ok=True)

    @property
    def connection(self):
        return self.changed()

    def changed(self, **options):
        return get_connection_class(self.kind).model_validate(self.options | options)

    def below(self, name):
        """The same server, with an empty root of its own."""
        return Store(self.kind, self.folder / name, **self.options | {"root": f"{self.options['root']}/{name}"})


@contextmanager
def run_s3_server(folder):
    (folder / "served" / "lake").mkdir(parents=True)
    with _rclone(folder, "s3", "--auth-key", f"reader,{SECRET}") as port:
        yield Store(
            "s3",
            folder / "served" / "lake" / "sales",
            bucket="lake",
            root="sales",
            endpoint=f"http://127.0.0.1:{port}",
            access_key="reader",
            secret_key=SECRET,
        )


@contextmanager
def run_sftp_server(folder):
    """It takes the connection's password, and the private key in `folder / "client_key"`.

    Keep it short-lived: after a client has left, rclone may keep a core busy until it is stopped.
    """
    (folder / "served").mkdir(parents=True)
    host_key = _make_key(folder / "host_key")
    (folder / "authorized").write_text(_make_key(folder / "client_key"))
    signing_in = ["--user", "supplier", "--pass", SECRET, "--authorized-keys", folder / "authorized"]
    with _rclone(folder, "sftp", "--key", folder / "host_key", *signing_in) as port:
        yield Store(
            "sftp",
            folder / "served" / "drop",
            host="127.0.0.1",
            port=port,
            username="supplier",
            password=SECRET,
            host_key=host_key,
            root="/drop",
        )


@contextmanager
def openssh_client():
    """An SFTP session with OpenSSH's server, which unlike rclone shows symbolic links."""

    class Channel(socket.socket):
        def get_name(self):
            return "openssh"

    near, far = socket.socketpair()
    command = [install_program("openssh", "ssh").parents[1] / "libexec" / "sftp-server"]
    with far, subprocess.Popen(command, stdin=far, stdout=far), Channel(fileno=near.detach()) as channel:
        yield paramiko.SFTPClient(channel)


def _make_key(path):
    """Writes a private key and returns its public one."""
    key = ed25519.Ed25519PrivateKey.generate()
    path.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
    )
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


@contextmanager
def _rclone(folder, protocol, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [install_program("rclone", "rclone"), "serve", protocol, folder / "served", "--addr", f"127.0.0.1:{port}"]
    settings = ["--dir-cache-time", "0s", "--config", "", "--cache-dir", folder / "cache", "--log-file", folder / "log"]
    with subprocess.Popen(
        [*command, *settings, *arguments], preexec_fn=create_parent_death_hook(signal.SIGKILL)
    ) as server:
        try:
            wait_until(lambda: server.poll() is not None or _listens(port))
            assert server.poll() is None, (folder / "log").read_text()
            yield port
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
