"""Extracts the records from a JSON document of any size, preserving their source text."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from pipelines.errors import AmbiguousInputError
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.file_decoder import CHUNK_SIZE, create_decode_error

MAX_DEPTH = 100
MAX_RECORD_BYTES = 16_000_000
DEFAULT_RECORD_KEYS = {"data", "items", "results", "records", "rows", "value"}
# Lists under these keys usually describe the records.
_METADATA_KEYS = {
    *("columns", "fields", "headers", "schema", "meta", "metadata"),
    *("links", "_links", "paging", "pagination", "included", "facets", "errors", "warnings"),
}

KeyPath = tuple[str, ...]

_SPACE = re.compile(r"[ \t\r\n]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


class JsonCursor:
    """A position in streamed JSON text. `json` parses complete values; this class scans the structure around them."""

    def __init__(self, file: SourceFile, stream: TextIO) -> None:
        self.file, self.stream = file, stream
        self.text, self.offset = "", 0
        self.line = self.column = 0  # the position of `text` in the file

    def peek(self) -> str:
        """Return the next non-whitespace character, or an empty string at the end of the file."""
        while True:
            self.offset = _SPACE.match(self.text, self.offset).end()  # type: ignore[union-attr]
            if self.offset < len(self.text) or not self._read_chunk():
                return self.text[self.offset : self.offset + 1]

    def read_value(self) -> tuple[Any, str]:
        """Consume the next value, and return it with its source text."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.offset)
            except RecursionError:
                raise create_depth_error(self.file) from None
            except json.JSONDecodeError as error:
                # The error may only mean that the buffer ends inside the value.
                is_truncated = error.pos > len(self.text) - 20 or error.msg.startswith("Unterminated")
                if is_truncated and len(self.text) - self.offset > MAX_RECORD_BYTES:
                    raise self._create_syntax_error(
                        f"a record has over {MAX_RECORD_BYTES:,} bytes", self.offset
                    ) from None
                if not (is_truncated and self._read_chunk()):
                    raise self._create_syntax_error(error.msg, error.pos) from None
            else:
                if end < len(self.text) - 2 or not self._read_chunk():
                    start, self.offset = self.offset, end
                    return value, self.text[start:end]

    def iter_keys(self) -> Iterator[str]:
        """Yield the key ("" in an array) before each value of the next array or object. The caller consumes it."""
        closing_bracket = "]" if self.peek() == "[" else "}"
        self.offset += 1
        has_more = self.peek() != closing_bracket
        while has_more:
            key = ""
            if closing_bracket == "}":
                if self.peek() != '"':
                    raise self._create_syntax_error("Expecting a key in double quotes", self.offset)
                key = self.read_value()[0]
                self._expect_character(":")
            yield key
            if has_more := self.peek() != closing_bracket:
                self._expect_character(",")
        self.offset += 1

    def iter_items(self) -> Iterator[str]:
        """Yield the source text of each item of the next array."""
        for _ in self.iter_keys():
            yield self.read_value()[1]
            # Fast path within the buffer. `iter_keys` and `read_value` handle errors and the end of the buffer.
            text, safe_end = self.text, len(self.text) - 2
            with suppress(json.JSONDecodeError, RecursionError):
                while (comma := _COMMA.match(text, self.offset)) and (
                    end := _DECODER.raw_decode(text, comma.end())[1]
                ) < safe_end:
                    self.offset = end
                    yield text[comma.end() : end]

    def skip_value(self, depth: int = 0) -> None:
        """Consume a value, which need not fit in memory."""
        if self.peek() not in ("[", "{") or depth > MAX_DEPTH:
            self.read_value()
        elif self.peek() == "[":
            deque(self.iter_items(), maxlen=0)
        else:
            for _ in self.iter_keys():
                self.skip_value(depth + 1)

    def _expect_character(self, character: str) -> None:
        if self.peek() != character:
            raise self._create_syntax_error(f"Expecting {character!r}", self.offset)
        self.offset += 1

    def _read_chunk(self) -> bool:
        try:
            chunk = self.stream.read(CHUNK_SIZE)
        except UnicodeError as error:
            raise create_decode_error(self.file, error) from error
        if chunk:
            self.line, self.column = self._get_line_and_column(self.offset)
            self.text, self.offset = self.text[self.offset :] + chunk, 0
        return bool(chunk)

    def _get_line_and_column(self, offset: int) -> tuple[int, int]:
        start = self.text.rfind("\n", 0, offset) + 1
        return self.line + self.text.count("\n", 0, offset), offset - start + (0 if start else self.column)

    def _create_syntax_error(self, problem: str, offset: int) -> Exception:
        line, column = self._get_line_and_column(offset)
        return self.file.create_error(f"it is not valid JSON at line {line + 1}, column {column + 1}: {problem}.")


def create_depth_error(file: SourceFile) -> Exception:
    return file.create_error(f"it is nested more than {MAX_DEPTH} levels deep.")


def check_syntax(file: SourceFile, is_list: bool) -> None:
    """Raise a syntax error with its line and column, which DuckDB's error lacks."""
    with file.path.open(encoding="utf-8-sig") as stream:
        cursor = JsonCursor(file, stream)
        if is_list:
            cursor.skip_value()
        while cursor.peek():
            cursor.read_value()


class _ArraySummary(NamedTuple):
    keys: KeyPath
    item_count: int
    has_objects: bool
    has_only_lists: bool  # true for an empty array

    @property
    def has_record_key(self) -> bool:
        return self.keys[-1].lower() in DEFAULT_RECORD_KEYS

    @property
    def is_metadata(self) -> bool:
        return any(key.lower() in _METADATA_KEYS for key in self.keys)


def find_records(file: SourceFile) -> SourceFile | None:
    """Like `extract_records`, but detect the array. Return None if the file consists of top-level records."""
    # Parsing is much slower than copying, so the items of all arrays are spooled until one array is chosen.
    spool_path = file.path.with_suffix(".items")
    with file.path.open(encoding="utf-8-sig") as stream, spool_path.open("w", encoding="utf-8") as items:
        cursor = JsonCursor(file, stream)
        arrays = list(_scan_arrays(cursor, (), items)) if cursor.peek() == "{" else []
        if cursor.peek() or not (keys := _choose_array(file, arrays)):
            return None
    file.log_info(f"the records are in {'.'.join(keys)!r}.")
    with spool_path.open(encoding="utf-8") as lines:
        return _write_records(
            file, (line for array in arrays for line in islice(lines, array.item_count) if array.keys == keys)
        )


def _choose_array(file: SourceFile, arrays: list[_ArraySummary]) -> KeyPath:
    """Return the path of the records, or () if the document is one record. Raise if several readings are plausible."""
    if not any(
        array.has_objects or (array.has_only_lists and (array.has_record_key or array.item_count != 1))
        for array in arrays
    ):
        return ()
    candidates = list(
        {
            array.keys: array for array in arrays if array.has_objects or array.has_only_lists or array.has_record_key
        }.values()
    )
    data_arrays = [array for array in candidates if not array.is_metadata]
    named_arrays = [array for array in data_arrays if array.has_record_key]
    if len(named_arrays) == 1 and not any(
        array.item_count > named_arrays[0].item_count
        or (array.item_count and len(array.keys) < len(named_arrays[0].keys))
        for array in data_arrays
    ):
        matches = named_arrays
    else:
        non_empty_arrays = [array for array in candidates if array.item_count]
        matches = (
            non_empty_arrays + [array for array in named_arrays if not array.item_count]
            if non_empty_arrays
            else data_arrays
        )
    if len(matches) == 1 and not matches[0].is_metadata and (matches[0].has_objects or not matches[0].item_count):
        return matches[0].keys
    raise _create_ambiguity_error(file, candidates)


def _create_ambiguity_error(file: SourceFile, arrays: list[_ArraySummary]) -> Exception:
    # The option's value may start with the JSONPath root `$`, so a key that starts with `$` needs it.
    paths = {"$." * array.keys[0].startswith("$") + ".".join(array.keys): array for array in arrays}
    keyless_paths = [path for path, array in paths.items() if array.item_count and not array.has_objects]
    choices = sorted(
        (path for path in paths if path not in keyless_paths), key=lambda path: not paths[path].item_count
    )[:20]
    problem = "it is unclear which list has the records"
    if keyless_paths:
        problem += f", and the items of {keyless_paths[0]!r} are not objects"
    list_choices = f"to one of: {', '.join(choices)}; or " if choices else ""
    return AmbiguousInputError(
        f"Cannot read {file.name}: {problem}. Set `records` {list_choices}to . if the document is one record.",
        [{"records": path} for path in [*choices, "."]],
    )


def _scan_arrays(cursor: JsonCursor, keys: KeyPath, items: TextIO) -> Iterator[_ArraySummary]:
    """Yield each array that is not nested in another array, and write its items to `items`, one per line."""
    if len(keys) > MAX_DEPTH:
        raise create_depth_error(cursor.file)
    if cursor.peek() == "{":
        for key in cursor.iter_keys():
            yield from _scan_arrays(cursor, (*keys, key), items)
    elif cursor.peek() == "[":
        item_count, first_characters = 0, set()
        for text in cursor.iter_items():
            items.write(_as_line(text))
            item_count += 1
            first_characters.add(text[0])
        yield _ArraySummary(keys, item_count, "{" in first_characters, first_characters <= {"["})
    else:
        cursor.read_value()


def extract_records(file: SourceFile, keys: KeyPath) -> SourceFile:
    """Return a JSON Lines file of the records under `keys` in each document of `file`."""
    with file.path.open(encoding="utf-8-sig") as stream:
        cursor = JsonCursor(file, stream)
        documents = (_iter_records(cursor, keys, 0) for _ in iter(cursor.peek, ""))
        return _write_records(file, map(_as_line, chain.from_iterable(documents)))


def _as_line(text: str) -> str:
    return text.replace("\n", " ") + "\n"


def _write_records(file: SourceFile, lines: Iterable[str]) -> SourceFile:
    with (target := file.path.with_suffix(".records")).open("w", encoding="utf-8") as records:
        records.writelines(lines)
    return replace(file, path=target)


def _iter_records(cursor: JsonCursor, keys: KeyPath, depth: int) -> Iterator[str]:
    if depth == len(keys):
        if cursor.peek() == "[":
            yield from cursor.iter_items()
        elif (text := cursor.read_value()[1]) != "null":
            yield text
        return
    seen_keys, is_found = [], False
    for index, key in enumerate(cursor.iter_keys() if cursor.peek() in ("{", "[") else ()):
        seen_keys.append(key := key or str(index))
        segments = (key,) if key == keys[depth] else tuple(key.split("."))  # a key may contain the path separator
        if keys[depth : depth + len(segments)] == segments:
            is_found = True
            yield from _iter_records(cursor, keys, depth + len(segments))
        else:
            cursor.skip_value()
    if not is_found:
        raise cursor.file.create_error(
            f"it has nothing at {'.'.join(keys)!r}. The keys are: {', '.join(seen_keys[:50]) or 'none'}."
        )
