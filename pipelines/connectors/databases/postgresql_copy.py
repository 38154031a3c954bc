"""PostgreSQL's COPY as a stream of chunks, in flat memory."""

import selectors
from collections.abc import Iterable, Iterator
from typing import Any

import psycopg
from psycopg import pq

CHUNK_BYTES = 128 * 1024


def copy_out(connection: psycopg.Connection[Any], statement: str) -> Iterator[bytearray]:
    """Chunks of whole rows. This speaks to libpq, because psycopg's reader spends more on a row than the server."""
    wire = connection.pgconn
    wire.send_query(statement.encode())
    with selectors.DefaultSelector() as selector:
        selector.register(wire.socket, selectors.EVENT_READ)

        def wait() -> None:
            selector.select(0.01 if wire.flush() else None)
            wire.consume_input()

        def next_result() -> None:
            while wire.is_busy():
                wait()
            result = wire.get_result()
            if result and result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)

        next_result()
        chunk, next_row = bytearray(), wire.get_copy_data
        while True:
            size, row = next_row(1)
            if size > 0:
                chunk += row
                if len(chunk) > CHUNK_BYTES:
                    yield chunk
                    chunk = bytearray()
            elif size == 0:
                wait()
            else:
                break
        next_result()  # whether the query got to its end
        next_result()  # none: the connection is free again
    yield chunk


def copy_in(connection: psycopg.Connection[Any], statement: str, chunks: Iterable[bytes | bytearray]) -> int:
    cursor, wire = connection.cursor(), connection.pgconn
    with cursor.copy(statement) as copy, selectors.DefaultSelector() as selector:
        selector.register(wire.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        for chunk in chunks:
            copy.write(chunk)
            # libpq would keep in memory all that the server has not yet taken.
            while wire.flush():
                selector.select()
                wire.consume_input()
    return cursor.rowcount
