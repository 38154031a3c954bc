"""The state behind `only_new`: the files that earlier runs have loaded.

A file has one record for each step that reads it, under the keys `file:CONNECTION:PATH`, `file#2:CONNECTION:PATH` and
so on. A step without a record of its own takes over one whose step is no longer in the pipeline. A record contains:

- `sha256` and `size`: of the loaded content, after decompression
- `stamp`: the file's size, mtime and version, by which an unchanged file is skipped without a download
- `slot`, `step`, `path` and `section`: the run's slot, the step's id, and the file and its sheet or JSON path

If parameters select the step's rows, each scope has its own records, whose PATH ends with ` [SCOPE]`. The key
`file-scopes` lists the scopes, so that the records are still found after those parameters were renamed or removed.

Records from Pipebeat's first release have only `sha256` (before decompression), `stamp` and `slot`, and the section is
a suffix of their key.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from pipelines.connectors.storage.base import StorageEntry
from pipelines.steps.context import StepContext
from pipelines.steps.selecting_placeholders import format_scope_values

SCOPES_KEY = "file-scopes"

Record = dict[str, Any]
Scope = dict[str, str]


class Reader(NamedTuple):
    """A step with `only_new`."""

    step_id: str
    connection: str | None
    path: str
    section: str | None


class LoadedFiles:
    """The files that `reader` has loaded. `other_readers` are the pipeline's other steps with `only_new`."""

    def __init__(self, ctx: StepContext, reader: Reader, other_readers: Sequence[Reader], scope: Scope) -> None:
        self.ctx, self.reader, self.other_readers, self.scope = ctx, reader, other_readers, scope
        self.latest_slot: datetime | None = None  # among the runs that loaded the unchanged files
        self._pending_records: dict[str, Record] = {}
        self._records_by_path: dict[str, tuple[str, Record]] = {}

    def get_record(self, path: str) -> Record:
        """Return an empty record if `path` has not been loaded."""
        return self._get_key_and_record(path)[1]

    def is_unchanged(self, entry: StorageEntry) -> bool:
        """Return whether `entry` has the size, mtime and version that it had when it was loaded."""
        if (record := self.get_record(entry.path)).get("stamp") != _format_stamp(entry):
            return False
        self._update_latest_slot(record)
        return True

    def is_truncated(self, entry: StorageEntry) -> bool:
        record = self.get_record(entry.path)
        return bool(record) and entry.size < _get_file_size(record)

    def refresh_stamp(self, entry: StorageEntry) -> None:
        """Record that `entry` has the loaded content, so that the next run does not download it."""
        key, record = self._get_key_and_record(entry.path)
        self._update_latest_slot(record)
        self.ctx.host.set_state(key, record | {"stamp": _format_stamp(entry)}, immediately=True)

    def add_record(self, entry: StorageEntry, digest: str, size: int) -> None:
        self._pending_records[self._get_key_and_record(entry.path)[0]] = {
            "path": entry.path,
            "section": self.reader.section,
            "sha256": digest,
            "size": size,
            "slot": self.ctx.scheduled_for.isoformat(),
            "stamp": _format_stamp(entry),
            "step": self.reader.step_id,
        }

    def add_limit_records(self) -> list[tuple[Record, Record]]:
        """Add this step's records in `ctx.state_limit`. Return each with the destination's record, sorted by path."""
        self._pending_records = {
            key: record
            for key, record in (self.ctx.state_limit or {}).items()
            if key.startswith(("file:", "file#")) and record and record.get("step") == self.reader.step_id
        }
        pairs = [
            (record, self._select_record(record["path"], self.ctx.host.get_state(key) or {}))
            for key, record in self._pending_records.items()
        ]
        return sorted(pairs, key=lambda pair: pair[0]["path"])

    def save_records(self) -> None:
        """Call after reading the files. They count as loaded once the run has succeeded."""
        for key, record in self._pending_records.items():
            self.ctx.host.set_state(key, record)
        if self.scope and self.scope not in self._stored_scopes:
            scopes = self.ctx.host.get_state(SCOPES_KEY) or []  # a concurrent run may have added one
            self.ctx.host.set_state(SCOPES_KEY, [*scopes, self.scope], immediately=True)

    @cached_property
    def _stored_scopes(self) -> list[Scope]:
        return self.ctx.host.get_state(SCOPES_KEY) or []

    @cached_property
    def _inherited_scopes(self) -> list[Scope]:
        """The scopes of other versions of the pipeline whose loaded files count as loaded in this one."""
        return [scope for scope in [{}, *self._stored_scopes] if _is_inherited(scope, self.scope)]

    def _select_record(self, path: str, own_record: Record) -> Record:
        records = [own_record, *(self._find_record(path, scope)[1] for scope in self._inherited_scopes)]
        return max(filter(None, records), key=_rank_by_recency, default={})

    def _update_latest_slot(self, record: Record) -> None:
        slot = datetime.fromisoformat(record["slot"])
        self.latest_slot = max(slot, self.latest_slot or slot)

    def _get_key_and_record(self, path: str) -> tuple[str, Record]:
        if path not in self._records_by_path:
            key, record = self._find_record(path, self.scope)
            self._records_by_path[path] = key, self._select_record(path, record)
        return self._records_by_path[path]

    def _find_record(self, path: str, scope: Scope) -> tuple[str, Record]:
        reader, get_state = self.reader, self.ctx.host.get_state
        location = f"{reader.connection or ''}:{path}" + (f" [{format_scope_values(scope)}]" if scope else "")
        other_ids = {other_reader.step_id for other_reader in self.other_readers}
        section_key = f"file:{location}:{reader.section}"
        if reader.section and (record := get_state(section_key)) and record.get("step") not in other_ids:
            return section_key, record
        unused_keys, orphans = [], []
        for number in count(1):
            key = f"file:{location}" if number == 1 else f"file#{number}:{location}"
            if not (record := get_state(key)):
                unused_keys.append(key)
                # Another step's staged record may have been discarded, which leaves a gap in the numbers.
                if len(unused_keys) > len(other_ids):
                    break
            elif record.get("step") not in other_ids and self._has_same_section(record):
                if record.get("step") == reader.step_id:
                    return key, record
                orphans.append((key, record))
        return max(orphans, key=lambda orphan: _rank_by_recency(orphan[1]), default=(unused_keys[0], {}))

    def _has_same_section(self, record: Record) -> bool:
        """A detected section counts as equal to an explicit one, unless the record may be another step's."""
        reader = self.reader
        if reader.section and "step" not in record:
            return (reader.connection, reader.path, None) not in (other[1:] for other in self.other_readers)
        return not reader.section or record.get("section") in (None, reader.section)


def _is_inherited(stored: Scope, current: Scope) -> bool:
    """Whether `current` is `stored` after parameters were added, removed or renamed."""
    if stored.keys() == current.keys() or any(stored[name] != current[name] for name in stored.keys() & current.keys()):
        return False
    return len(stored) != len(current) or sorted(stored.values()) == sorted(current.values())


def get_content_size(record: Record) -> int:
    """Return the number of bytes that the record's `sha256` covers."""
    return int(record["size"]) if "size" in record else _get_file_size(record)


def _get_file_size(record: Record) -> int:
    return int(record["stamp"].split()[0])


def _rank_by_recency(record: Record) -> tuple[datetime, int]:
    return datetime.fromisoformat(record["slot"]), get_content_size(record)


def _format_stamp(entry: StorageEntry) -> str:
    return f"{entry.size} {entry.modified} {entry.version}"
