"""Prepared statements, sent through psycopg's libpq layer.

For a short statement, a cursor's overhead equals the cost of sending it. Values are still converted by psycopg.
"""

import re
from collections import namedtuple
from collections.abc import Mapping
from itertools import count
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer

_PARAMETER = re.compile(r"%\((\w+)\)s")
_SUCCESS_STATUSES = (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK)
_statement_numbers = count()


class PreparedStatement:
    """SQL with `%(name)s` parameters, for one connection."""

    def __init__(self, connection: psycopg.Connection[Any], sql: str) -> None:
        self.pgconn = connection.pgconn
        self.names = list(dict.fromkeys(_PARAMETER.findall(sql)))
        self.sql = _PARAMETER.sub(lambda match: f"${self.names.index(match[1]) + 1}", sql).encode()
        self.formats = [PyFormat.AUTO] * len(self.names)
        self.adapter = Transformer(connection)
        self.prepared: dict[object, bytes] = {}  # statement names, by parameter types
        self.make_row: Any = None

    def fetch_rows(self, values: Mapping[str, Any], *, in_transaction: bool) -> list[Any]:
        pgconn, adapter = self.pgconn, self.adapter
        # psycopg would begin the transaction only with its own first statement.
        if in_transaction and pgconn.transaction_status == pq.TransactionStatus.IDLE:
            self._check_result(pgconn.exec_(b"BEGIN"))
        dumped: Any = adapter.dump_sequence([values[name] for name in self.names], self.formats)
        if (name := self.prepared.get(adapter.types)) is None:
            name = b"pipebeat_%d" % next(_statement_numbers)
            self._check_result(pgconn.prepare(name, self.sql, adapter.types))
            self.prepared[adapter.types] = name
        result = self._check_result(pgconn.exec_prepared(name, dumped, adapter.formats))
        adapter.set_pgresult(result, set_loaders=self.make_row is None)
        if self.make_row is None:
            columns = [(result.fname(index) or b"").decode() for index in range(result.nfields)]
            self.make_row = namedtuple("Row", columns, rename=True)._make  # type: ignore[attr-defined]
        return adapter.load_rows(0, result.ntuples, self.make_row)

    def _check_result(self, result: pq.abc.PGresult) -> pq.abc.PGresult:
        if result.status in _SUCCESS_STATUSES:
            return result
        if self.pgconn.status == pq.ConnStatus.BAD:
            raise psycopg.OperationalError(result.get_error_message())
        raise psycopg.errors.error_from_result(result)
