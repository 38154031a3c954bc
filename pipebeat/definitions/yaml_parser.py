"""YAML as the person typed it: a value stays text until the option that holds it says what it is."""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

MAX_BYTES = 20_000_000
MAX_VALUES = 2_000_000
MAX_DEPTH = 40

_NULLS = ("", "~", "null")
_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_MERGE = object()
_NO_KEY = object()
_TOO_DEEP = f"Lists and mappings may be nested {MAX_DEPTH} deep at most."
_QUOTE = 'Text that starts with *, @ or %, or holds ": " or braces, needs quotes: cron: "*/5 * * * *".'


class MalformedYamlError(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Bare(str):
    """Unquoted text that JSON would read as a number, a truth value or null."""


@dataclass(slots=True)
class _Open:
    """A list or mapping that is being read."""

    value: Any
    anchor: str | None
    values_before: int
    characters_before: int
    height: int = 1
    key: Any = _NO_KEY
    merged: dict[str, Any] = field(default_factory=dict)


def parse_yaml(content: bytes) -> list[Any]:
    """Each document of a file."""
    if len(content) > MAX_BYTES:
        raise MalformedYamlError(
            f"A definition file may be {MAX_BYTES // 1_000_000} MB at most. Split it into several."
        )
    try:
        return _Builder().read(content)
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(error, content) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise MalformedYamlError(
            f"This is not plain UTF-8 text ({error.reason}). Save the file as UTF-8.", line
        ) from None


def _not_yaml(error: yaml.MarkedYAMLError, content: bytes) -> MalformedYamlError:
    line = error.problem_mark.line if error.problem_mark else 0
    problem, context = error.problem or "", error.context or ""
    if "nesting depth" in problem:  # The parser looks ahead, and may meet its own limit first.
        return MalformedYamlError(_TOO_DEEP, line + 1)
    began = error.context_mark.line if error.context_mark else line
    near = b"".join(content.splitlines()[max(line - 1, 0) : line + 1])
    if b"\t" in near:
        hint = "Indent with spaces, not tabs."
    elif "\N{NO-BREAK SPACE}".encode() in near:
        hint = "There is a no-break space here or just above, as in text copied from a web page. Retype the spaces."
    elif b"```" in near:
        hint = "Remove the lines of backticks."
    elif began != line and "block" not in context:
        hint = f"Check the quotes, brackets and colons from line {began + 1} on."
    else:
        hint = "Check the indentation." if "block" in context else f"Check the indentation. {_QUOTE}"
    return MalformedYamlError(f"This is not valid YAML: {problem}. {hint}", line + 1)


class _Builder:
    """Works from the parser's events, so that a limit stops the reading at once."""

    def __init__(self) -> None:
        self.stack = [_Open([], None, 0, 0)]
        self.anchors: dict[str, tuple[Any, int, int, int]] = {}  # the value, its values, characters and height
        self.values = self.characters = 0

    def read(self, content: bytes) -> list[Any]:
        event: Any
        for event in yaml.parse(content, yaml.CSafeLoader):
            try:
                self._take(event)
            except MalformedYamlError as error:
                raise MalformedYamlError(str(error), event.start_mark.line + 1) from None
        documents: list[Any] = self.stack[0].value
        return documents

    def _take(self, event: Any) -> None:
        kind = type(event)
        if (tag := getattr(event, "tag", None)) and tag != "tag:yaml.org,2002:str":
            raise MalformedYamlError(
                f"Tags such as {tag[:60]} mean nothing here. Put text that starts with ! in quotes."
            )
        if kind is yaml.ScalarEvent:
            self._count(1, len(event.value), 0)
            value = self._scalar(event.value) if event.implicit[0] else event.value
            if event.anchor:
                self.anchors[event.anchor] = value, 1, len(event.value), 0
            self._add(value, 0)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            empty: object = {} if kind is yaml.MappingStartEvent else []
            self.stack.append(_Open(empty, event.anchor, self.values, self.characters))
            self._count(1, 0, 0)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = self.stack.pop()
            value = done.merged | done.value if done.merged else done.value
            if done.anchor:
                size = self.values - done.values_before, self.characters - done.characters_before
                self.anchors[done.anchor] = value, *size, done.height
            self._add(value, done.height)
        elif kind is yaml.AliasEvent:
            if event.anchor not in self.anchors:
                raise MalformedYamlError(f"No earlier value is marked &{event.anchor[:60]}. {_QUOTE}")
            value, values, characters, height = self.anchors[event.anchor]
            self._count(values, characters, height)
            self._add(value, height)

    def _scalar(self, text: str) -> Any:
        parent = self.stack[-1]
        in_mapping = type(parent.value) is dict
        if in_mapping and parent.key is _NO_KEY:
            return _MERGE if text == "<<" else text
        # In a list, such as the spellings of a missing value, `null` is a word like any other.
        if text in _NULLS and (in_mapping or not text):
            return None
        return Bare(text) if _LITERAL.fullmatch(text) else text

    def _count(self, values: int, characters: int, height: int) -> None:
        self.values += values
        self.characters += characters
        if len(self.stack) + height > MAX_DEPTH + 1:
            raise MalformedYamlError(_TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values and {MAX_BYTES // 1_000_000} MB of text"
            raise MalformedYamlError(f"With its aliases written out, a file may hold {limits} at most.")

    def _add(self, value: Any, height: int) -> None:
        parent = self.stack[-1]
        if height >= parent.height:
            parent.height = height + 1
        if type(parent.value) is list:
            parent.value.append(value)
        elif parent.key is _NO_KEY:
            if not isinstance(value, str) and value is not _MERGE:
                raise MalformedYamlError(f"A key must be plain text. {_QUOTE}")
            if value in parent.value:
                raise MalformedYamlError(f"{str(value)[:60]!r} is given twice. Is a dash missing before a new item?")
            parent.key = value
        elif parent.key is _MERGE:
            for mapping in value if isinstance(value, list) else [value]:
                if not isinstance(mapping, dict):
                    raise MalformedYamlError("<< takes a mapping, such as <<: *defaults.")
                parent.merged.update({key: item for key, item in mapping.items() if key not in parent.merged})
            parent.key = _NO_KEY
        else:
            parent.value[parent.key] = value
            parent.key = _NO_KEY
