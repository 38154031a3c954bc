"""The table in a destination that records each load, inside the transaction that writes the data."""

import json
from collections.abc import Collection, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from pipelines.connectors.databases.base import LOAD_TABLE, DatabaseSession, TableName

# SQLSTATE codes of PostgreSQL, and error numbers of MySQL.
_MISSING_TABLE_CODES = {"42P01", "3F000", 1146, 1049}
_DENIED_CODES = {"42501", "25006", 1044, 1142, 1143, 1227}


@dataclass(frozen=True)
class LoadOwner:
    installation: str
    pipeline_id: int
    step_id: str
    # A digest of the table's name, or empty for a script. It continues the records of a removed step.
    target: str = ""
    other_step_ids: tuple[str, ...] = ()  # of the pipeline's steps that have the same target


@dataclass(frozen=True)
class LoadRecord:
    """One effect of one step. Times are ISO text in UTC from Pipebeat's database, and compare as text."""

    run_key: str  # unlike `run_id`, not reused after a restore
    run_id: int
    loaded_at: str
    # The source state that the destination has the rows of: for each state key, its read time and its value.
    state: dict[str, tuple[str, Any]] = field(default_factory=dict)


class _MissingTableError(Exception):
    pass


class _DeniedError(Exception):
    pass


class LoadTable:
    """The records of one step. The caller holds a lock that excludes the step's other transactions."""

    def __init__(self, session: DatabaseSession, dialect: str, schema: str, owner: LoadOwner) -> None:
        self._session, self._dialect, self._schema = session, dialect, schema
        self._connection = session.connection  # type: ignore[attr-defined]
        self._owner = owner
        step_ids = owner.other_step_ids if owner.target else ()
        self._condition = "installation = ? AND pipeline_id = ? AND target = ?" + " AND step_id <> ?" * len(step_ids)
        self._owner_values = [owner.installation, owner.pipeline_id, owner.target or owner.step_id, *step_ids]
        self._is_denied = False

    def list_records(self, run_key: str, settled_at: str, expired_at: str) -> list[LoadRecord]:
        """Omit other runs' records that have state and were loaded between `expired_at` and `settled_at`."""
        try:
            try:
                rows = self._execute(
                    f"SELECT run_key, run_id, loaded_at, state FROM {{table}} WHERE {self._condition} "
                    "AND (run_key = ? OR state IS NULL OR loaded_at > ? OR loaded_at < ?)",
                    [*self._owner_values, run_key, settled_at, expired_at],
                )
            except _MissingTableError:
                rows = []
                if self._dialect == "mysql":  # it commits DDL statements, so they must precede the data
                    self._create_table()
        except _DeniedError:
            self._is_denied, rows = True, []
        return [LoadRecord(key, int(run_id), time, json.loads(state or "{}")) for key, run_id, time, state in rows]

    def add_record(self, record: LoadRecord) -> bool:
        """Return False if the account may not create or use the table."""
        if self._is_denied:
            return False
        sql = "INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        state = json.dumps(record.state, separators=(",", ":")) if record.state else None
        values = [*self._owner_values[:3], self._owner.step_id, record.run_key, record.run_id, record.loaded_at, state]
        try:
            try:
                self._execute(sql, values)
            except _MissingTableError:
                if self._dialect == "mysql":
                    return False
                self._create_table()
                self._execute(sql, values)
        except _DeniedError:
            return False
        return True

    def prune_records(self, superseded_keys: Collection[str], obsolete_keys: Collection[str]) -> None:
        """Remove the state of the records `superseded_keys`, and delete the records `obsolete_keys`."""
        statements = {"UPDATE {table} SET state = NULL": superseded_keys, "DELETE FROM {table}": obsolete_keys}
        with suppress(_DeniedError):
            for statement, run_keys in statements.items():
                # One row at a time, because MySQL locks the gaps of a range, where other pipelines insert.
                for run_key in run_keys:
                    self._execute(
                        f"{statement} WHERE {self._condition} AND run_key = ?", [*self._owner_values, run_key]
                    )

    def _create_table(self) -> None:
        state_type, options = "TEXT", ""
        if self._dialect == "mysql":
            state_type, options = "LONGTEXT", " ENGINE = InnoDB CHARACTER SET ascii COLLATE ascii_bin"
            if self._schema not in self._session.list_schemas():
                self._execute("CREATE SCHEMA IF NOT EXISTS {schema}")
        else:
            self._session.acquire_lock(f"{self._schema}.{LOAD_TABLE}")
        self._execute(
            "CREATE TABLE IF NOT EXISTS {table} (installation VARCHAR(32) NOT NULL, pipeline_id BIGINT NOT NULL, "
            "target VARCHAR(40) NOT NULL, step_id VARCHAR(40) NOT NULL, run_key VARCHAR(60) NOT NULL, "
            f"run_id BIGINT NOT NULL, loaded_at VARCHAR(32) NOT NULL, state {state_type}, "
            f"PRIMARY KEY (installation, pipeline_id, target, run_key, step_id)){options}"
        )

    def _execute(self, template: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        names = {
            "schema": self._session.quote_name(self._schema),
            "table": self._session.quote_table(TableName(self._schema, LOAD_TABLE)),
        }
        if self._dialect != "sqlite":
            template, names = template.replace("?", "%s"), {key: name.replace("%", "%%") for key, name in names.items()}
        # A failed statement aborts a PostgreSQL transaction, unless it has a savepoint.
        savepoint = self._connection.transaction() if self._dialect == "postgresql" else nullcontext()
        try:
            with savepoint, closing(self._connection.cursor()) as cursor:
                cursor.execute(template.format_map(names), values)
                return list(cursor.fetchall()) if cursor.description else []
        except Exception as error:
            code = getattr(error, "sqlstate", None) if self._dialect == "postgresql" else next(iter(error.args), None)
            if code in _MISSING_TABLE_CODES or str(code).startswith("no such table"):
                raise _MissingTableError from error
            if code in _DENIED_CODES:
                raise _DeniedError from error
            raise
