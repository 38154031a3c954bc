"""The file: a manifest, `tables/NAME` in PostgreSQL's COPY format, and the folders of the home that hold data."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from pipelines.errors import ConflictError, InvalidInputError

MANIFEST_NAME = "pipebeat-backup.json"
CHUNK_BYTES = 1 << 20
# Project files, and the tables from which failed runs resume.
DataDirectory = Literal["files", "saved"]
DATA_DIRECTORIES: tuple[DataDirectory, ...] = get_args(DataDirectory)
SECRET_KEY_HINT = (
    "Give its key with --key-file or PIPEBEAT_SECRET_KEY. "
    "If the key is lost, --new-key restores everything but the passwords of connections."
)
# What zipfile raises, depending on which bytes are wrong.
CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, RuntimeError, UnicodeDecodeError)


def _inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts or "\0" in path:
        raise ValueError("leaves the folder that it belongs to")
    return path


RelativePath = Annotated[str, AfterValidator(_inside)]


class SavedFile(BaseModel):
    path: RelativePath
    mode: int
    # Steps that take only new files go by this.
    modified_ns: int


class SavedDirectory(BaseModel):
    folders: list[RelativePath] = []
    files: list[SavedFile] = []


class SavedDatabase(BaseModel):
    migrations: list[tuple[str, str]]
    tables: dict[str, list[str]]
    sequences: dict[str, int]


class Manifest(BaseModel):
    format: Literal[1] = 1
    made_at: datetime
    database: SavedDatabase
    home: dict[DataDirectory, SavedDirectory] = Field(min_length=len(DATA_DIRECTORIES))


@contextmanager
def create_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """The file appears only once it is whole, and only its owner can read it."""
    if path.exists():
        raise ConflictError(f"{path} exists already. Choose another name.")
    handle, unfinished = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                yield archive
            file.flush()
            os.fsync(file.fileno())
        Path(unfinished).rename(path)
    finally:
        Path(unfinished).unlink(missing_ok=True)


def verify_archive(path: Path) -> Manifest:
    """Reads the whole file, so that damage is found before anything is changed."""
    try:
        with zipfile.ZipFile(path) as archive:
            if MANIFEST_NAME not in archive.namelist():
                raise InvalidInputError(f"{path} is not a Pipebeat backup.")
            manifest = Manifest.model_validate_json(archive.read(MANIFEST_NAME))
            for name in manifest.database.tables:
                archive.getinfo(f"tables/{name}")
            for name, folder in manifest.home.items():
                for file in folder.files:
                    archive.getinfo(f"{name}/{file.path}")
            if member := archive.testzip():
                raise InvalidInputError(f"{path} is damaged: {member} does not match its checksum.")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InvalidInputError(
            f"{path} is not a backup that this release can read ({place}: {first['msg']})."
        ) from None
    except CORRUPTION_ERRORS as error:
        raise InvalidInputError(f"{path} is damaged, or is not a Pipebeat backup: {error}") from None
    return manifest
