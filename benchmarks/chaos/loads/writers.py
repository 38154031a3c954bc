"""Threads that change the source tables and files while the pipelines read them."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.chaos.loads.servers import ACCOUNT_COUNT
from tests.support.servers.databases import DatabaseFixture

MAX_TRANSACTION_SECONDS = 0.2
WRITERS_PER_TABLE = 3


class SourceWriters:
    def __init__(self, databases: dict[str, DatabaseFixture], inbox_directory: Path, rng: random.Random) -> None:
        self.file_rows: list[tuple[int, str, int]] = []
        self._inbox_directory, self._stopped = inbox_directory, threading.Event()
        inbox_directory.mkdir()
        table_writers = [
            partial(self._write_table, databases["postgresql"], _build_event_statements),
            partial(self._write_table, databases["mysql"], _build_event_statements),
            partial(self._write_table, databases["postgresql"], _build_account_statements),
        ]
        writers = [*table_writers * WRITERS_PER_TABLE, self._write_files]
        executor = ThreadPoolExecutor(len(writers))
        self._futures = [executor.submit(writer, random.Random(rng.random())) for writer in writers]
        executor.shutdown(wait=False)

    def stop(self) -> None:
        """Wait for the current transactions and files, and raise the error of any writer that failed."""
        self._stopped.set()
        for future in self._futures:
            future.result()

    def _write_table(
        self, database: DatabaseFixture, build_statements: Callable[[random.Random], list[str]], rng: random.Random
    ) -> None:
        while not self._stopped.wait(0.1):
            # The fault `kill_postgres` closes the connection.
            with suppress(psycopg.OperationalError), closing(database.connect()) as connection:
                cursor = connection.cursor()
                while not self._stopped.wait(rng.uniform(0, 0.1)):
                    for statement in ("BEGIN", *build_statements(rng)):
                        cursor.execute(statement)
                    time.sleep(rng.uniform(0, MAX_TRANSACTION_SECONDS))
                    cursor.execute("ROLLBACK" if rng.random() < 0.05 else "COMMIT")

    def _write_files(self, rng: random.Random) -> None:
        """Create a file or append to a recent one. Some writes pause inside the last number of a line."""
        paths: list[Path] = []
        row_ids = itertools.count(1)
        while not self._stopped.wait(rng.uniform(0.2, 1.2)):
            rows = [(next(row_ids), _build_note(rng), rng.randrange(1000, 9999)) for _ in range(rng.randint(1, 9))]
            text = "".join(f"{row_id},{note},{amount}\n" for row_id, note, amount in rows)
            if paths and rng.random() < 0.3:
                path = rng.choice(paths[-5:])
            else:
                paths.append(path := self._inbox_directory / f"{len(paths):05}.csv")
                text = f"id,note,amount\n{text}"
            with path.open("a") as file:
                if rng.random() < 0.1:
                    file.write(text[:-3])
                    file.flush()
                    time.sleep(rng.uniform(0.2, 1.5))
                    text = text[-3:]
                file.write(text)
            self.file_rows += rows


def _build_note(rng: random.Random) -> str:
    return f"note {rng.getrandbits(40):x}"


def _build_event_statements(rng: random.Random) -> list[str]:
    return [_build_insert_statement("events", rng) for _ in range(rng.randint(1, 3))]


def _build_account_statements(rng: random.Random) -> list[str]:
    """At most one UPDATE, so that the writers cannot deadlock."""
    if rng.random() < 0.2:
        return [_build_insert_statement("accounts", rng)]
    return [f"UPDATE accounts SET amount = amount + 1, changed_at = now() WHERE id = {rng.randint(1, ACCOUNT_COUNT)}"]


def _build_insert_statement(table: str, rng: random.Random) -> str:
    return f"INSERT INTO {table} (note, amount) VALUES ('{_build_note(rng)}', {rng.randrange(10_000)})"
