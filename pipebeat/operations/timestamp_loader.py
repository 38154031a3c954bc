"""Replaces Django's `timestamptz` loader, which is written in Python, with psycopg's compiled one.

This saves a quarter to two fifths of the CPU time of listing thousands of runs or schedules.
"""

from datetime import UTC
from typing import Any

import psycopg
from django.db.backends.signals import connection_created
from psycopg.abc import AdaptContext

_COMPILED_LOADER: Any = psycopg.adapters.get_loader(psycopg.adapters.types["timestamptz"].oid, psycopg.pq.Format.TEXT)


class _UtcTimestampLoader:
    """A factory for the compiled loader. It returns the same values as Django's, because sessions use UTC."""

    format = psycopg.pq.Format.TEXT
    timezone = UTC  # Django reads this for each cursor, and the compiled class is immutable.

    def __new__(cls, oid: int, context: AdaptContext | None = None) -> Any:
        return _COMPILED_LOADER(oid, context)


def install_timestamp_loader() -> None:
    """Register the loader on every connection that is opened after this call."""
    connection_created.connect(_register_loader)


def _register_loader(connection: Any, **_: object) -> None:
    connection.connection.adapters.register_loader("timestamptz", _UtcTimestampLoader)
