"""A run's tables, in one DuckDB connection that can reach nothing but the run's scratch folder."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
from pydantic import ByteSize, TypeAdapter, ValidationError

from pipelines.engine.sql_text import ROW_ID, quote_name, quote_text
from pipelines.errors import StepError
from pipelines.fields import Options

SAMPLE_ROWS = 10
SAMPLE_CELLS = 2000
CELL_LENGTH = 200
LISTED_COLUMNS = 100
BYTES_PER_THREAD = 125_000_000  # the least that DuckDB's manual asks for

_SIZE = TypeAdapter(ByteSize)

_SETTINGS = {
    "python_enable_replacements": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
}


def format_column_list(columns: Iterable[str]) -> str:
    names = list(columns)
    more = f" and {len(names) - LISTED_COLUMNS} more" if len(names) > LISTED_COLUMNS else ""
    return ", ".join(names[:LISTED_COLUMNS]) + more


class EmptySource(Options):
    """A source that gave no rows and went on, since only what follows can tell whether that does harm."""

    name: str
    is_delta: bool


class _Saved(Options):
    current: str | None
    named: dict[str, str]  # table names by step name
    step_ids: dict[str, str] = {}  # by step name; absent from older checkpoints
    empty_sources: list[EmptySource] = []


class Tables:
    def __init__(self, scratch: Path, memory_limit: str) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self.db = duckdb.connect(
            config={**_SETTINGS, "memory_limit": memory_limit, "temp_directory": str(scratch / "spill")}
        )
        [(limit, cores)] = self.fetch("SELECT current_setting('memory_limit'), current_setting('threads')")
        threads = max(1, min(cores, _SIZE.validate_python(limit) // BYTES_PER_THREAD))
        self.db.execute(
            f"SET threads = {threads};"
            f"SET allowed_directories = [{quote_text(str(scratch))}]; SET TimeZone = 'UTC';"
            "SET enable_progress_bar = false; SET enable_external_access = false; SET lock_configuration = true"
        )
        self._current: str | None = None
        self._tables_by_step_id: dict[str, str] = {}
        self._step_ids_by_name: dict[str, str] = {}
        self._memory_limit = memory_limit
        self._summary: tuple[tuple[int, int], dict[str, Any]] | None = None
        self.empty_sources: list[EmptySource] = []
        self.changes = 0  # grows whenever a step replaces the current table

    @property
    def has_current(self) -> bool:
        return self._current is not None

    @property
    def current(self) -> str:
        """The current table's name, ready for SQL."""
        if self._current is None:
            raise StepError("There is no table yet. Put a step that reads one before this step.")
        return self._current

    @property
    def kept(self) -> Mapping[str, str]:
        """The tables of named steps, by step name."""
        return {name: self._tables_by_step_id[step_id] for name, step_id in self._step_ids_by_name.items()}

    def replace(self, query: str, values: Mapping[str, Any] | None = None, others: Collection[str] = ()) -> None:
        """Make the query's result the current table. `others` is as in `explained`."""
        name = f"step_{self.changes + 1}"
        with self.explained(others):
            self.db.execute(f"CREATE TABLE {name} AS {query}", values or None)
        self.use(name)

    def use(self, table: str) -> None:
        """Make an existing table the current one."""
        self.changes += 1
        previous, self._current = self._current, table
        if previous and previous != table and previous not in self._tables_by_step_id.values():
            self.db.execute(f"DROP TABLE {previous}")

    def alter(self, change: str) -> None:
        """Run SQL that changes the current table, named `self.current`, which is faster than making a new one.

        Only for a table that `is_shared` denies.
        """
        with self.explained():
            self.db.execute(change)
        self.changes += 1

    @property
    def is_shared(self) -> bool:
        """Whether a named step keeps the current table too."""
        return self.current in self._tables_by_step_id.values()

    def fetch(self, query: str, values: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
        with self.explained():
            return self.db.execute(query, values or None).fetchall()

    def keep_as(self, name: str, step_id: str = "") -> None:
        """Keep the current table, if any, as the output of step `step_id`, which later steps reference as `name`."""
        if self._current:
            self._register_table(self._current, name, step_id)

    def _register_table(self, table: str, name: str, step_id: str) -> None:
        step_id = step_id or f"name:{name}"  # unsaved steps and older checkpoints have no ids
        self._step_ids_by_name[name] = step_id
        self._tables_by_step_id[step_id] = table

    def named(self, step: str) -> str:
        """The table that the step of this name left, ready for SQL."""
        for name, step_id in self._step_ids_by_name.items():
            if name.casefold() == step.casefold():
                return self._tables_by_step_id[step_id]
        raise StepError(f"No step named {step!r} has left a table in this run. Was it switched off?")

    def columns(self, table: str | None = None) -> dict[str, str]:
        """The column names and DuckDB types of a table, by default the current one."""
        relation = self.db.table(table or self.current)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def column(self, name: str, table: str | None = None) -> str:
        """The table's own spelling of a column that a person named."""
        return self.spell([name], table)[0]

    def spell(self, names: Collection[str], table: str | None = None) -> list[str]:
        """`column` for several names."""
        columns = self.columns(table)
        spellings = {column.casefold(): column for column in columns}
        try:
            return [name if name in columns else spellings[name.casefold()] for name in names]
        except KeyError as error:
            unknown = next(name for name in names if name.casefold() == error.args[0])
            raise StepError(
                f"There is no column {unknown!r}. The columns are: {format_column_list(columns)}."
            ) from None

    def count(self, table: str | None = None) -> int:
        return int(self.fetch(f"SELECT count(*) FROM {table or self.current}")[0][0])

    def require_full_sources(self, replaced: str) -> None:
        """Call before replacing good output. Even a table with rows, such as a total of 0, may stem from none."""
        for source in self.empty_sources:
            if not source.is_delta:
                raise StepError(
                    f"There are no rows in {source.name}, so {replaced} stays as it is. "
                    "If that is to be expected, set `allow_empty` on the step that reads them."
                )

    def has_values(self, column: str, table: str | None = None) -> bool:
        return bool(self.fetch(f"SELECT 1 FROM {table or self.current} WHERE {quote_name(column)} IS NOT NULL LIMIT 1"))

    def numbered(self, table: str | None = None) -> str:
        """A subquery of the table with one more column, `ROW`, which grows in the order of its rows, with gaps."""
        # A column called rowid hides DuckDB's own, which is the faster.
        hidden = any(name.lower() == "rowid" for name in self.columns(table))
        return (
            f"(SELECT *, {'row_number() OVER () - 1' if hidden else 'rowid'} AS {ROW_ID} FROM {table or self.current})"
        )

    def position(self, row: int) -> int:
        """The number that a person would give the current table's row with this `ROW`. The first is 1."""
        return int(self.fetch(f"SELECT count(*) FROM {self.numbered()} WHERE {ROW_ID} <= {row:d}")[0][0])

    def summary(self, sample_rows: int = SAMPLE_ROWS) -> dict[str, Any] | None:
        """For the step record: `rows` (a count), `columns` ([name, type] pairs) and `sample` (rows of text or None).

        It is the same object for as long as the table is unchanged.
        """
        if self._current is None:
            return None
        if self._summary is None or self._summary[0] != (self.changes, sample_rows):
            columns = self.columns()
            # Very wide tables get fewer rows, unless the caller asked for a number.
            limit = min(SAMPLE_ROWS, SAMPLE_CELLS // len(columns) or 1) if sample_rows == SAMPLE_ROWS else sample_rows
            sample = self.fetch(f"SELECT COLUMNS(*)::VARCHAR FROM (FROM {self._current} LIMIT {limit:d})")
            summary = {
                "rows": self.count(),
                "columns": [list(column) for column in columns.items()],
                "sample": [[_shortened(cell) for cell in row] for row in sample],
            }
            self._summary = (self.changes, sample_rows), summary
        return self._summary[1]

    def save(self, folder: Path) -> None:
        """Write the current and the kept tables into a new folder inside scratch, exactly and in order."""
        folder.mkdir(parents=True, exist_ok=True)
        with self._attached(folder, "STORAGE_VERSION 'latest'"):
            for table in {self._current, *self._tables_by_step_id.values()} - {None}:
                self.db.execute(f"CREATE TABLE saved.{table} AS FROM {table}")
        saved = _Saved(
            current=self._current,
            named=dict(self.kept),
            step_ids=self._step_ids_by_name,
            empty_sources=self.empty_sources,
        )
        (folder / "tables.json").write_text(saved.model_dump_json(), "utf-8")

    def load(self, folder: Path) -> None:
        """Take up what `save` wrote. The folder is inside scratch."""
        try:
            saved = _Saved.model_validate_json((folder / "tables.json").read_bytes())
        except (OSError, ValidationError) as error:
            raise StepError("The tables that were saved for this run are missing or damaged.") from error
        copies: dict[str | None, str] = {}
        with self._attached(folder, "READ_ONLY"):
            # Only stored rows are copied: a view or macro in the file is never evaluated.
            stored = self.fetch("SELECT table_name FROM duckdb_tables() WHERE database_name = 'saved'")
            for table in {saved.current, *saved.named.values()}:
                if table is None:
                    continue
                if (table,) not in stored:
                    raise StepError("The tables that were saved for this run are damaged.")
                self.changes += 1
                copies[table] = f"step_{self.changes}"
                self.db.execute(f"CREATE TABLE {copies[table]} AS FROM saved.main.{quote_name(table)}")
        self._tables_by_step_id, self._step_ids_by_name = {}, {}
        for name, table in saved.named.items():
            self._register_table(copies[table], name, saved.step_ids.get(name, ""))
        self._current = copies.get(saved.current)
        self.empty_sources = list(saved.empty_sources)

    @contextmanager
    def _attached(self, folder: Path, option: str) -> Iterator[None]:
        with self.explained():
            self.db.execute(f"ATTACH {quote_text(str(folder / 'tables.duckdb'))} AS saved (TYPE duckdb, {option})")
            try:
                yield
            finally:
                self.db.execute("DETACH saved")

    @contextmanager
    def explained(self, others: Collection[str] = ()) -> Iterator[None]:
        """Turn DuckDB's errors into messages for a pipeline's author. The original is the `__cause__`.

        `others` names the steps whose tables are read beside the current one.
        """
        try:
            yield
        except duckdb.InterruptException:
            raise
        except duckdb.OutOfMemoryException as error:
            raise StepError(f"This step needs more than the memory limit of {self._memory_limit}.") from error
        except duckdb.Error as error:
            # What follows the message quotes SQL that we generated, which the author never saw.
            message = re.split(r"\s*\n\s*(?:LINE \d+:|Candidate (?:bindings|functions))", str(error))[0]
            message = re.sub(r"^[\w ]+ Error: ", "", message)[:2000]
            unknown = re.search(r'(?:Referenced column|have a column named|Column(?= .* not found)) "(.*?)"', message)
            if unknown and (described := self._describe(others)):
                message = f"There is no column {unknown[1]!r}. {described}"
            raise StepError(message) from error

    def _describe(self, others: Collection[str]) -> str:
        own = [f"The columns are: {format_column_list(self.columns())}."] if self._current else []
        return " ".join(
            own + [f"Those of {step!r} are: {format_column_list(self.columns(self.named(step)))}." for step in others]
        )

    def close(self) -> None:
        self.db.close()


def _shortened(cell: str | None) -> str | None:
    if cell is None:
        return None
    # PostgreSQL's JSON cannot hold NUL.
    return (cell if len(cell) <= CELL_LENGTH else cell[:CELL_LENGTH] + "…").replace("\0", "\N{REPLACEMENT CHARACTER}")
