"""Amazon S3 and S3-compatible object stores."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, SecretStr, model_validator

from pipelines.connectors.base import reveal_secret
from pipelines.connectors.storage.base import TIMEOUT_SECONDS, Storage, StorageConnection, StorageEntry
from pipelines.errors import UnreachableError


class S3(StorageConnection):
    """A bucket, or a directory in one, on Amazon S3 or a compatible store."""

    kind: ClassVar[str] = "s3"
    label: ClassVar[str] = "S3"

    bucket: str = Field(pattern=r"^[\w.-]+$")
    """The bucket's name, without `s3://`."""
    root: str = ""
    """The directory in the bucket that paths are relative to, and cannot leave."""
    endpoint: str | None = Field(None, pattern=r"^https?://[^@\s]+$")
    """The URL of a store other than Amazon's, such as `https://minio.example.com:9000`."""
    region: str = "us-east-1"
    """The bucket's region."""
    access_key: str | None = None
    """The access key's ID. Without one, the bucket is used anonymously."""
    secret_key: SecretStr | None = None
    """The secret that belongs to the access key."""
    use_worker_role: bool = False
    """Sign in with the AWS role or profile of the worker's machine instead of a key."""

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if bool(self.access_key) != bool(reveal_secret(self.secret_key)):
            raise ValueError("Set both `access_key` and `secret_key`, or neither.")
        if self.access_key and self.use_worker_role:
            raise ValueError("Set `access_key` or `use_worker_role`, not both.")
        return self

    @contextmanager
    def open(self) -> Iterator["S3Storage"]:
        s3fs, errors = self.import_driver("s3fs"), self.import_driver("botocore.exceptions")
        try:
            filesystem = s3fs.S3FileSystem(
                anon=not (self.access_key or self.use_worker_role),
                key=self.access_key,
                secret=reveal_secret(self.secret_key) or None,
                endpoint_url=self.endpoint,
                client_kwargs={"region_name": self.region},
                config_kwargs={
                    "connect_timeout": 10,
                    "read_timeout": TIMEOUT_SECONDS,
                    "retries": {"total_max_attempts": 1},
                },
                use_listings_cache=False,
            )
            filesystem.retries = 3
            yield S3Storage(filesystem, f"{self.bucket}/{self.root.strip('/')}".rstrip("/"))
        except (OSError, errors.BotoCoreError, errors.ClientError) as error:
            raise self.create_error(f"Cannot use the bucket {self.bucket!r}: {error}", UnreachableError) from None

    def test(self) -> str:
        with self.open() as bucket:
            prefix = f"{self.root.strip('/')}/".lstrip("/")
            bucket.filesystem.call_s3("list_objects_v2", Bucket=self.bucket, Prefix=prefix, MaxKeys=1)
            return f"Listed {bucket.root}."


class S3Storage(Storage):
    def __init__(self, filesystem: Any, root: str) -> None:
        self.filesystem, self.root = filesystem, root

    def stat(self, path: str) -> StorageEntry | None:
        try:
            return _build_entry(path, self.filesystem.info(f"{self.root}/{path}"))
        except FileNotFoundError as error:
            _raise_if_no_bucket(error)
            return None

    def list_directory(self, directory: str) -> list[StorageEntry]:
        full_path = f"{self.root}/{directory}".rstrip("/")
        try:
            listing = self.filesystem.ls(full_path, detail=True)
        except FileNotFoundError as error:
            _raise_if_no_bucket(error)
            return []
        # Skip the empty object that some clients create as a directory marker.
        names = ((info["name"][len(full_path) + 1 :], info) for info in listing)
        return [_build_entry(posixpath.join(directory, name), info) for name, info in names if name]

    def download_file(self, path: str, local_path: Path) -> None:
        self.filesystem.get_file(f"{self.root}/{path}", str(local_path))

    def is_complete(self, path: str) -> bool:
        return True

    def upload_file(self, local_path: Path, path: str, confirm: Callable[[], None]) -> None:
        # An object becomes visible only when its upload is complete, so no rename is needed.
        confirm()
        self.filesystem.put_file(str(local_path), f"{self.root}/{path}")


def _build_entry(path: str, info: dict[str, Any]) -> StorageEntry:
    if info["type"] == "directory":
        return StorageEntry(path, is_directory=True)
    # Truncate to seconds: a listing has milliseconds, but a HEAD response does not.
    return StorageEntry(path, False, info["size"], int(info["LastModified"].timestamp()), info.get("ETag") or "")


def _raise_if_no_bucket(error: FileNotFoundError) -> None:
    if "NoSuchBucket" in str(error.__cause__):
        raise error
