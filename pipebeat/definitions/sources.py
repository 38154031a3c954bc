"""Definition files as text, and pointing at the line of a mistake in one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self

import yaml

from pipebeat.definitions.yaml_parser import MAX_BYTES
from pipelines.errors import ForbiddenError, InvalidInputError

SUFFIXES = (".yaml", ".yml")
_ITEMS = {"pipelines": "pipeline", "steps": "step", "schedules": "schedule", "calendars": "calendar"}


@dataclass
class SourceFile:
    name: str
    content: bytes

    @classmethod
    def from_stream(cls, name: str, stream: BinaryIO) -> Self:
        """Reads just enough to tell that it is too large."""
        return cls(name, stream.read(MAX_BYTES + 1))

    @cached_property
    def nodes(self) -> list[yaml.Node]:
        """Only a mistake needs positions, so only then is the text read a second time."""
        return list(yaml.compose_all(self.content, yaml.CSafeLoader))


def read_paths(paths: Sequence[Path]) -> list[SourceFile]:
    """A folder stands for the YAML files anywhere under it, hidden ones aside. A file named twice counts once."""
    try:
        files = {file.resolve(): file for path in paths for file in (_files_in(path) if path.is_dir() else [path])}
        return [_source(file) for file in files.values()]
    except OSError as error:
        raise InvalidInputError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _source(file: Path) -> SourceFile:
    with file.open("rb") as stream:
        return SourceFile.from_stream(str(file), stream)


def _files_in(folder: Path) -> list[Path]:
    # Passing over a folder that cannot be read would let --prune archive its pipelines.
    def refuse(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
    if not found:
        raise InvalidInputError(f"There is no .yaml or .yml file in {folder}.")
    return sorted(found)


@dataclass(frozen=True, slots=True)
class Place:
    source: SourceFile
    document: int
    path: str = ""  # dotted, like the field of an Invalid

    def inside(self, *parts: object) -> "Place":
        return Place(self.source, self.document, ".".join(filter(None, (self.path, *map(str, parts)))))

    def __str__(self) -> str:
        return f"{self.source.name}:{self._find()[0]}"

    def mistake(self, error: Exception | str) -> InvalidInputError:
        """`FILE:LINE: pipeline orders, step 2, by: CAUSE`."""
        place = self.inside(getattr(error, "field", ""))
        line, words, is_stray = place._find()
        hint = " Inside { }, text that holds a comma needs quotes." if is_stray else ""
        parts = f"{self.source.name}:{line}", ", ".join(words), f"{error}{hint}"
        return InvalidInputError(": ".join(filter(None, parts)), place.path)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InvalidInputError as error:
            raise self.mistake(error) from None
        except ForbiddenError as error:
            raise ForbiddenError(str(self.mistake(error))) from None

    def _find(self) -> tuple[int, list[str], bool]:
        """As far along the path as the file goes: the line, the way in words, and whether a key stands alone there."""
        node = self.source.nodes[self.document]
        line, words, is_stray = node.start_mark.line, list[str](), False
        for part in filter(None, self.path.split(".")):
            if isinstance(node, yaml.SequenceNode) and part.isdecimal() and int(part) < len(node.value):
                node = node.value[int(part)]
                line = node.start_mark.line
                noun = _ITEMS[words.pop()] if words and words[-1] in _ITEMS else "item"
                name = _entry(node, "name") if noun != "step" else None
                words.append(f"{noun} {name[1].value[:100] if name and name[1].id == 'scalar' else int(part) + 1}")
            elif entry := _entry(node, part):
                is_stray = bool(getattr(node, "flow_style", False)) and entry[1].value == ""
                line, node = entry[0].start_mark.line, entry[1]
                words.append(part[:100])
            else:
                break
        return line + 1, words, is_stray


def _entry(node: yaml.Node, key: str) -> tuple[yaml.ScalarNode, yaml.ScalarNode] | None:
    entries = node.value if isinstance(node, yaml.MappingNode) else []
    return next((entry for entry in entries if entry[0].value == key), None)
