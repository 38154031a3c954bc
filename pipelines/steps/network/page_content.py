"""Separates a page into its records and its metadata: the headers, and the fields outside the records."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from pipelines.errors import AmbiguousInputError, StepError
from pipelines.steps.network.page_download import BINARY_FORMATS, Page
from pipelines.steps.network.read_options import HttpReadOptions

KeyPath = tuple[str, ...]

MAX_DEPTH = 20
MAX_ERROR_DOCUMENT_BYTES = 65_536
MAX_INSPECTED_BYTES = 8_000_000  # parsing a larger list only to check it would slow down every export
MISSING = object()
ID_KEYS = ("id", "Id", "ID", "_id", "uuid")
RECORD_KEYS = {"data", "items", "results", "records", "rows", "value", "values", "nodes", "edges"}

# A list under one of these keys describes the records, unless the response has no other list.
_AUXILIARY_KEYS = {"links", "link", "errors", "warnings", "included", "includes", "facets", "meta", "extensions"}
# httpx's Link header parser drops a link whose URL contains a semicolon.
_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_FIELD_SEPARATOR = re.compile(r"[,;\t]")
_RELATIONS = re.compile(r""";\s*rel\s*=\s*(?:["']([^"']*)|([\w-]+))""", re.IGNORECASE)


class MetadataField(NamedTuple):
    path: KeyPath
    value: Any
    is_header: bool = False

    @property
    def label(self) -> str:
        return ".".join(self.path)


class PageContent:
    def __init__(self, page: Page, step: HttpReadOptions, records_path: KeyPath | None) -> None:
        """`records_path` is the step's `records`, or the path on earlier pages. If None, it is detected."""
        self.page, self.step, self.is_json = page, step, page.format == "json"
        self.has_auxiliary_lists = False
        self.records_path = records_path
        # A top-level list has no metadata, so it is parsed only if its records are needed.
        self.envelope: Any = None
        if self.is_json and (page.first_byte != b"[" or records_path):
            self.envelope = page.document
            if records_path is None:
                self.records_path = self._find_records_path()
        elif self.is_json:
            self.records_path = ()
        elif page.first_byte == b"{" and page.size < MAX_ERROR_DOCUMENT_BYTES:
            with suppress(StepError):  # an error is usually JSON, whichever format was requested
                self.envelope = page.document

    @property
    def is_single_record(self) -> bool:
        """Whether the whole JSON object is the record, rather than an envelope around records."""
        return isinstance(self.envelope, dict) and not self.records_path

    def can_inspect_records(self) -> bool:
        """Whether `records` and `record_count` are cheap. If the JSON is not one document, the file reader decides."""
        if self.envelope is not None:
            return True
        if self.page.size <= MAX_INSPECTED_BYTES and self.page.format not in BINARY_FORMATS:
            with suppress(StepError):
                return self.record_count > 0
        return False

    @cached_property
    def records_value(self) -> Any:
        """The JSON value at `records_path`, or `MISSING`."""
        return get_nested_value(self.page.document, self.records_path or ()) if self.page.size else MISSING

    @cached_property
    def records(self) -> list[Any]:
        """The JSON records. Empty for other formats."""
        if not self.is_json or (value := self.records_value) is MISSING or value is None:
            return []
        return value if isinstance(value, list) else [value]

    @cached_property
    def record_count(self) -> int:
        if self.is_json or not self.page.size:
            return len(self.records)
        if self.page.format == "parquet":
            return _count_parquet_rows(self.page)
        return _count_text_rows(self.page, 0 if self.page.format == "jsonl" else self.step.header_row)

    @cached_property
    def record_ids(self) -> list[str | int]:
        """The id of each record, or an empty list unless every record has one."""
        with suppress(LookupError, TypeError, StopIteration):
            key = next(key for key in ID_KEYS if key in self.records[0] and not self.step.is_ignored(key))
            ids = [record[key] for record in self.records]
            if set(map(type, ids)) <= {str, int} and len(set(ids)) == len(ids):
                return ids
        return []

    def list_record_keys(self) -> list[str]:
        """Identify each record by its id, else by its first value if those are unique, else by all of its values."""
        if self.record_ids or self.page.format in BINARY_FORMATS:
            return list(map(str, self.record_ids))
        if self.is_json:
            texts = [json.dumps(record) for record in self.records]
        else:
            texts = self.page.file.read_text("utf-8", "replace").splitlines()[1:]
        first_values = [_FIELD_SEPARATOR.split(text, maxsplit=1)[0] for text in texts]
        return first_values if len(set(first_values)) == len(texts) else texts

    @cached_property
    def digest(self) -> bytes:
        """Identifies the records. It omits the metadata, which may differ between two responses with one page."""
        content = json.dumps(self.record_ids or self.records).encode() if self.is_json else self.page.file.read_bytes()
        return sha256(content).digest()

    @cached_property
    def body_fields(self) -> list[MetadataField]:
        """Every value outside the records, at any depth, including the objects that contain other values."""
        return list(self._iter_fields(self.envelope, ()))

    def list_header_fields(self) -> list[MetadataField]:
        fields = []
        for name, value in self.page.headers.items():
            if self.step.is_ignored(name):
                continue
            if name == "link":
                urls = _parse_link_header(value)
                if urls.keys() & {"first", "prev", "next", "last"}:
                    fields += [MetadataField((name, f"{key}-url"), urls.get(key), True) for key in ("next", "last")]
            elif name == "content-range":
                fields.append(MetadataField((name, "total-count"), value.rpartition("/")[2], True))
            elif "pagina" in name and value.startswith("{"):
                with suppress(ValueError, RecursionError):
                    fields += [MetadataField((name, key), child, True) for key, child in json.loads(value).items()]
            else:
                fields.append(MetadataField((name,), value, True))
        return fields

    def _iter_fields(self, container: Any, path: KeyPath) -> Iterator[MetadataField]:
        if isinstance(container, list):
            # Only a list of links, or a list that contains the records, has metadata.
            contains_records = path == (self.records_path or ())[: len(path)] and bool(self.records_path)
            container = {
                str(relation or index): item
                for index, item in enumerate(container)
                if (relation := isinstance(item, dict) and (item.get("rel") or item.get("relation")))
                or contains_records
                or (path and re.search("pag|meta", path[-1].lower()))
            }
        if not isinstance(container, dict) or len(path) > MAX_DEPTH:
            return
        for key, value in container.items():
            if (child_path := (*path, key)) != self.records_path and not self.step.is_ignored(".".join(child_path)):
                yield MetadataField(child_path, value)
                yield from self._iter_fields(value, child_path)

    def _find_records_path(self) -> KeyPath | None:
        lists = dict(_iter_record_lists(self.envelope, ()))
        candidates = {
            path: items for path, items in lists.items() if _AUXILIARY_KEYS.isdisjoint(map(normalize_key, path))
        }
        self.has_auxiliary_lists = len(candidates) < len(lists)
        if not candidates:
            null_keys = [key for key in RECORD_KEYS - {"value"} if get_nested_value(self.envelope, (key,)) is None]
            if null_keys and not any(key in self.envelope for key in ID_KEYS):
                return (min(null_keys),)
            candidates = {path: items for path, items in lists.items() if items and path[-1].lower() != "errors"}
        paths = [path for path, items in candidates.items() if items] or list(candidates)[:1]
        conventional_paths = [path for path in candidates if path[-1].lower() in RECORD_KEYS]
        if len(conventional_paths) == 1:
            # A conventional key decides, unless another list is longer or its items are not objects.
            items = candidates[conventional_paths[0]]
            if len(items) == max(map(len, candidates.values())) and not (items and isinstance(items[0], list)):
                return conventional_paths[0]
            paths = list(dict.fromkeys(paths + conventional_paths))
        if len(paths) > 1:
            labels = [".".join(path) for path in paths[:20]]
            raise AmbiguousInputError(
                f"The response has several lists. Set `records` to one of: {', '.join(labels)}; "
                "or to . if the document is one record.",
                [{"records": label} for label in [*labels, "."]],
            )
        return paths[0] if paths else None


@lru_cache(maxsize=4096)
def normalize_key(key: str) -> str:
    """Return `key` in lower case, without punctuation or a namespace such as `@odata.` or `hydra:`."""
    return re.sub(r"^@?odata\.|^\w+:|[^a-z0-9]", "", key.lower())


def split_path(path: str) -> KeyPath:
    return tuple(filter(None, path.removeprefix("$").split(".")))


def get_nested_value(value: Any, keys: KeyPath) -> Any:
    """An integer key indexes a list, so `data.-1.id` is the id of the last record."""
    for key in keys:
        try:
            value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, TypeError, ValueError):
            return MISSING
    return value


def _parse_link_header(header: str) -> dict[str, str]:
    """Return the first URL of each relation. A link that declares that it has no results is empty."""
    return {
        relation: "" if 'results="false"' in parameters else url
        for url, parameters in reversed(_LINK.findall(header))
        for quoted, bare in _RELATIONS.findall(parameters)
        for relation in (quoted or bare).lower().split()
    }


def _iter_record_lists(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    if isinstance(value, dict) and len(path) < MAX_DEPTH:
        for key, child in value.items():
            yield from _iter_record_lists(child, (*path, key))
    elif isinstance(value, list) and (not value or isinstance(value[0], dict | list)):
        yield path, value


def _count_parquet_rows(page: Page) -> int:
    from pyarrow import ArrowException, parquet

    try:
        return int(parquet.read_metadata(page.file).num_rows)
    except (ArrowException, OSError) as error:
        raise StepError(f"Page {page.number} is not a complete Parquet file: {error}") from None


def _count_text_rows(page: Page, header_row: int | None) -> int:
    """Count the data rows of `page`. A line break inside quotes does not end a row."""
    row_count, in_quotes = 0, False
    with page.file.open("rb") as file:
        for line in file:
            in_quotes ^= page.format != "jsonl" and line.count(b'"') % 2 == 1
            row_count += not in_quotes and bool(line.strip())
    return max(0, row_count - (1 if header_row is None else header_row))
