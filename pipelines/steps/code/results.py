"""Loads the return value of a Python function as the current table."""

from typing import Any

import duckdb
import pyarrow as pa

from pipelines.engine.tables import Tables
from pipelines.errors import StepError

_RESULT_VIEW = "pipebeat_returned"


def replace_current_table(result: Any, tables: Tables) -> None:
    if isinstance(result, list) and not any(result):
        # An empty result has no schema, so preserve the columns of the current table.
        if tables.has_current:
            tables.replace(f"FROM {tables.current} LIMIT 0")
        return
    try:
        tables.db.register(
            _RESULT_VIEW, _build_arrow_table(result) if isinstance(result, list) else _reset_named_index(result)
        )
    except duckdb.InvalidInputException:
        # A relation of another DuckDB connection, or a frame that DuckDB can read only as an Arrow stream.
        tables.db.register(_RESULT_VIEW, pa.table(result))
    try:
        tables.replace(f"FROM {_RESULT_VIEW}")
    finally:
        tables.db.unregister(_RESULT_VIEW)


def _reset_named_index(result: Any) -> Any:
    """Convert named pandas index levels, such as `groupby` keys, to columns. DuckDB would drop them."""
    if type(result).__module__.startswith("pandas"):
        levels = [name for name in result.index.names if name is not None and name not in result.columns]
        return result.reset_index(levels) if levels else result
    return result


def _build_arrow_table(rows: list[dict[Any, Any]]) -> pa.Table:
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        try:
            columns[str(name)] = pa.array([row.get(name) for row in rows])
        except (pa.ArrowException, OverflowError) as error:
            raise StepError(f"The returned values of column {name!r} have incompatible types: {error}") from error
    return pa.table(columns)
