"""The downloads of one preview, which runs a step once for each candidate reading of an ambiguous input."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4


@dataclass
class DownloadCache:
    directory: Path  # on the file system of the scratch directory; the cache's owner removes it
    entries: dict[Hashable, Any] = field(default_factory=dict)

    def create_path(self) -> Path:
        self.directory.mkdir(parents=True, exist_ok=True)
        return self.directory / uuid4().hex

    def fetch_file(self, key: Hashable, target: Path, download: Callable[[Path], object]) -> None:
        """Hard-link the file of `key` to `target`. `download` creates it on first use."""
        if key not in self.entries:
            download(path := self.create_path())
            self.entries[key] = path
        target.unlink(missing_ok=True)
        target.hardlink_to(self.entries[key])
