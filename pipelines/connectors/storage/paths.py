"""Paths that people give, kept inside their project's folder or their connection's root."""

import posixpath
import re
from pathlib import Path

from pipelines.errors import InvalidInputError


def resolve_confined_path(folder: Path, path: str) -> Path:
    """The real location of `path`, with symbolic links followed. Refuses what lies outside `folder`."""
    root = folder.resolve()
    try:
        if "\0" not in path and (found := (root / path).resolve()).is_relative_to(root):
            return found
    except (RuntimeError, OSError) as error:
        raise InvalidInputError(f"The path {path!r} is too long, or its links lead in a circle.", "path") from error
    raise InvalidInputError(f"The path {path!r} is outside the project's folder.", "path")


def normalize_relative_path(path: str, root: str = "the project's folder") -> str:
    """`path` in its shortest spelling. Refuses one that starts at the top or climbs out, and one that names no file."""
    # Servers on Windows take a backslash for a slash, so it means the same everywhere.
    spelled = path.replace("\\", "/")
    short = posixpath.normpath(spelled)
    if "\0" in short or short.split("/")[0] in ("", ".."):
        raise InvalidInputError(
            f"The path {path!r} is outside {root}. Give it from there, as in orders/today.csv.", "path"
        )
    if short == "." or spelled.endswith("/"):
        raise InvalidInputError(
            f"The path {path!r} names a folder. Add a file's name, or a pattern such as *.csv.", "path"
        )
    return short


def is_pattern(path: str) -> bool:
    return "*" in path or "?" in path


def check_path(path: str, connection: str | None) -> None:
    """Refuse, when a definition is saved, a path that no run could use."""
    if re.match(r"\w+://", path):
        raise InvalidInputError("A path is not an address. Name a connection, and give the path from its root.", "path")
    normalize_relative_path(
        re.sub(r"\$\{[^}]*\}", "x", path), "the connection's folder" if connection else "the project's folder"
    )
