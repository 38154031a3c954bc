"""SFTP. Credentials are sent only after the server has presented the configured `host_key`."""

import base64
import hashlib
import io
import posixpath
import re
import secrets
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from pipelines.connectors.base import reveal_secret
from pipelines.connectors.storage.base import TIMEOUT_SECONDS, Storage, StorageConnection, StorageEntry
from pipelines.errors import StepError, UnreachableError

# The host key types, each as the prefix of its signature algorithms.
HOST_KEY_TYPES = ["ssh-ed25519", "ecdsa-", "rsa-"]


def compute_fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


class Sftp(StorageConnection):
    """A directory on an SFTP server."""

    kind: ClassVar[str] = "sftp"
    label: ClassVar[str] = "SFTP"

    host: str = Field(min_length=1)
    """The server's name or address."""
    port: int = Field(22, ge=1, le=65535)
    """The server's port."""
    username: str = Field(min_length=1)
    """The account's name."""
    password: SecretStr | None = None
    """The account's password, or that of the private key."""
    private_key: SecretStr | None = Field(None, json_schema_extra={"multiline": True})
    """The text of a private key, to sign in with instead of a password."""
    host_key: str | None = None
    """The server's public key, or its fingerprint (`SHA256:...`). Leave it empty, and Test shows the fingerprint."""
    root: str = "."
    """The directory that paths are relative to, and cannot leave. By default, the account's home directory."""

    @field_validator("host_key")
    @classmethod
    def _as_fingerprint(cls, text: str | None) -> str | None:
        if not text:
            return None
        if match := re.search(r"SHA256:[A-Za-z0-9+/]{43}", text):
            return match[0]
        if match := re.search(r"\bAAAA[A-Za-z0-9+/]{40,}", text):
            return compute_fingerprint(base64.b64decode(match[0] + "=="))
        raise ValueError("Expected a fingerprint such as SHA256:Zm9v..., or a public key such as ssh-ed25519 AAAA...")

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if not reveal_secret(self.password) and not reveal_secret(self.private_key):
            raise ValueError("Set `password` or `private_key`.")
        return self

    @contextmanager
    def open(self) -> Iterator["SftpStorage"]:
        paramiko = self.import_driver("paramiko")
        try:
            with self._connect_verified(paramiko) as transport:
                if reveal_secret(self.private_key):
                    transport.auth_publickey(self.username, self._load_private_key(paramiko))
                else:
                    transport.auth_password(self.username, reveal_secret(self.password))
                with paramiko.SFTPClient.from_transport(transport) as client:
                    client.get_channel().settimeout(TIMEOUT_SECONDS)
                    yield SftpStorage(client, self.root or ".")
        except paramiko.AuthenticationException:
            raise self.create_error(
                f"{self.host} did not accept the password or key of {self.username!r}.", UnreachableError
            ) from None
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            raise self.create_error(
                f"SFTP to {self.host}:{self.port} failed: {str(error) or type(error).__name__}", UnreachableError
            ) from None

    def test(self) -> str:
        with self.open() as storage:
            storage.client.listdir(storage.root)
            return f"Signed in to {self.host} and listed {storage.root}."

    def _connect_verified(self, paramiko: Any) -> Any:
        """Return a transport whose host key matches. A handshake presents only one key, so each key type is tried."""
        presented_keys: list[str] = []
        for key_type in HOST_KEY_TYPES:
            transport = paramiko.Transport(socket.create_connection((self.host, self.port), timeout=10))
            try:
                security_options = transport.get_security_options()
                security_options.key_types = sorted(
                    security_options.key_types, key=lambda name: not name.startswith(key_type)
                )
                transport.start_client(timeout=TIMEOUT_SECONDS)
                presented_keys.append(compute_fingerprint(transport.get_remote_server_key().asbytes()))
            except BaseException:
                transport.close()
                raise
            if presented_keys[-1] == self.host_key:
                return transport
            transport.close()
            if self.host_key is None:
                raise StepError(
                    f"{self.host} presented the host key {presented_keys[0]}. Verify it with the server's operator, "
                    "and enter it as the connection's `host_key`."
                )
        raise StepError(
            f"{self.host} presented the host key {presented_keys[0]}, but the connection expects {self.host_key}. "
            "No credentials were sent. Ask the server's operator whether the key has changed."
        )

    def _load_private_key(self, paramiko: Any) -> Any:
        # A single-line form field replaces the line breaks of a pasted key with spaces.
        text = re.sub(
            r"(-----BEGIN [A-Z ]+-----)([A-Za-z0-9+/=\s]+)(-----END)",
            lambda match: "\n".join([match[1], *match[2].split(), match[3]]),
            reveal_secret(self.private_key).strip(),
        )
        for key_class in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
            with suppress(paramiko.SSHException, ValueError):
                return key_class.from_private_key(io.StringIO(text), reveal_secret(self.password) or None)
        raise StepError("The private key is not an Ed25519, ECDSA or RSA key, or its password is missing or wrong.")


class SftpStorage(Storage):
    def __init__(self, client: Any, root: str) -> None:
        self.client = client
        try:
            self.root = client.normalize(root)
            client.stat(self.root)
        except FileNotFoundError:
            raise StepError(f"The server has no directory {root!r}, which is the connection's `root`.") from None

    def _resolve_path(self, path: str) -> str:
        """Return the absolute server path, with symbolic links resolved. Reject a path outside the root."""
        resolved_path = self.root
        for name in filter(None, path.split("/")):
            resolved_path = posixpath.join(resolved_path, name)
            with suppress(FileNotFoundError):
                if stat.S_ISLNK(self.client.lstat(resolved_path).st_mode or 0):
                    link, resolved_path = resolved_path, self.client.normalize(resolved_path)
                    # If the server does not resolve the link, its target cannot be verified.
                    if resolved_path == link or not f"{resolved_path}/".startswith(self.root.rstrip("/") + "/"):
                        raise _OutsideRootError(f"The path {path!r} is outside {self.description}.")
        return resolved_path

    def stat(self, path: str) -> StorageEntry | None:
        try:
            return _build_entry(path, self.client.stat(self._resolve_path(path)))
        except FileNotFoundError:
            return None

    def list_directory(self, directory: str) -> list[StorageEntry]:
        children = []
        with suppress(FileNotFoundError):
            for child in self.client.listdir_attr(self._resolve_path(directory)):
                path = posixpath.join(directory, child.filename)
                if not stat.S_ISLNK(child.st_mode or 0):
                    children.append(_build_entry(path, child))
                    continue
                with suppress(_OutsideRootError, FileNotFoundError):
                    children.append(_build_entry(path, self.client.stat(self._resolve_path(path)), is_link=True))
        return children

    def download_file(self, path: str, local_path: Path) -> None:
        self.client.get(self._resolve_path(path), str(local_path), max_concurrent_prefetch_requests=64)

    def upload_file(self, local_path: Path, path: str, confirm: Callable[[], None]) -> None:
        target = self._resolve_path(path)
        self._create_directories(posixpath.dirname(target))
        temporary_path = posixpath.join(posixpath.dirname(target), f".{secrets.token_hex(8)}.part")
        try:
            self._upload_with_permissions(local_path, temporary_path, target)
            confirm()
            try:
                self.client.posix_rename(temporary_path, target)
            except OSError:
                # The standard SFTP rename cannot replace a file, and removing the target first is not atomic.
                if self.stat(path):
                    raise StepError(f"The server cannot replace {path!r} atomically. Write to a new name.") from None
                self.client.rename(temporary_path, target)
        except BaseException:
            with suppress(Exception):
                self.client.remove(temporary_path)
            raise

    def _upload_with_permissions(self, local_path: Path, temporary_path: str, target: str) -> None:
        """Upload to `temporary_path`, which gets the mode and group of an existing `target` before it has content."""
        try:
            attributes = self.client.stat(target)
        except FileNotFoundError:
            attributes = None
        if attributes is None or attributes.st_mode is None:
            self.client.put(str(local_path), temporary_path)
            return
        mode = stat.S_IMODE(attributes.st_mode)
        self.client.open(temporary_path, "wb").close()
        # Servers that are backed by object stores reject or ignore these requests, and give every file the same mode.
        with suppress(OSError):
            if (created := self.client.stat(temporary_path)).st_gid != attributes.st_gid:
                self.client.chown(temporary_path, created.st_uid, attributes.st_gid)
        with suppress(OSError):
            self.client.chmod(temporary_path, mode | stat.S_IWUSR)
        if (self.client.stat(temporary_path).st_mode or 0) & ~mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise StepError(
                f"The server cannot keep the mode {mode:04o} of {posixpath.basename(target)!r}, so replacing the file "
                "would give other users access to it. Write to a new name."
            )
        self.client.put(str(local_path), temporary_path)
        if not mode & stat.S_IWUSR:
            with suppress(OSError):
                self.client.chmod(temporary_path, mode)

    def _create_directories(self, directory: str) -> None:
        try:
            self.client.stat(directory)
        except FileNotFoundError:
            self._create_directories(posixpath.dirname(directory))
            self.client.mkdir(directory)


class _OutsideRootError(StepError):
    """A symbolic link resolves to a path outside the root."""


def _build_entry(path: str, attributes: Any, is_link: bool = False) -> StorageEntry:
    return StorageEntry(
        path, stat.S_ISDIR(attributes.st_mode or 0), attributes.st_size or 0, attributes.st_mtime or 0, is_link=is_link
    )
