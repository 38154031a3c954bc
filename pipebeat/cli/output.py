"""Table and JSON output. User-supplied text is printed literally: markup and escape sequences are not interpreted."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.table import Table

# Rich wraps long cells to the terminal width, but costs 1 ms per row.
MAX_RICH_TABLE_ROWS = 300
# Read at import time, because setting up Django overwrites TZ with UTC.
_MACHINE_ZONE = os.environ.get("TZ") or "/etc/localtime"
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STATUS_COLOURS = {
    **dict.fromkeys(("succeeded", "active", "created", "restored"), "green"),
    **dict.fromkeys(("failed", "lost", "dead", "set aside", "removed"), "red"),
    **dict.fromkeys(("queued", "paused", "draining", "stopping", "deferred", "cancelled", "updated"), "yellow"),
    "running": "cyan",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class StatusText(str):
    """A status value, which is printed in that status's colour."""

    @property
    def colour(self) -> str | None:
        return _STATUS_COLOURS.get(self.lower())


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def print_line(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    click.secho(escape_control_characters(text), fg=colour, err=err)


def is_terminal() -> bool:
    return sys.stdout.isatty()


def print_json(data: object) -> None:
    from pydantic_core import to_jsonable_python

    click.echo(json.dumps(to_jsonable_python(data), indent=2 if is_terminal() else None))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(int(seconds), 60)
    return f"{minutes} min {remaining_seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _to_local_time(timestamp: datetime) -> datetime:
    from dateutil.tz import gettz

    return timestamp.astimezone(gettz(_MACHINE_ZONE) or UTC)


@lru_cache(maxsize=4096)
def _format_timestamp(timestamp: datetime) -> str:
    """Cached, because many rows of a long table have the same timestamp once it is truncated to seconds."""
    return f"{_to_local_time(timestamp):%Y-%m-%d %H:%M:%S %Z}"


def format_cell(value: object) -> str:
    """Format `value` on one line. Timestamps are in this machine's time zone."""
    if isinstance(value, str) and (isinstance(value, StatusText) or value.isprintable()):
        return value
    if isinstance(value, datetime):
        return _format_timestamp(value.replace(microsecond=0).astimezone(UTC))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return ", ".join(f"{format_cell(key)}={format_cell(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(format_cell, value))
    return "" if value is None else re.sub(r"\s*[\n\t]\s*", " ", escape_control_characters(str(value)))


def _build_columns(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[list[str]]:
    """Return each column's heading followed by its cells. Columns without any value are omitted."""
    columns = [[heading, *(format_cell(row[index]) for row in rows)] for index, heading in enumerate(headings)]
    return [column for column in columns if any(column[1:])]


def _omit_current_date(value: object) -> object:
    if isinstance(value, datetime) and _to_local_time(value).date() == _to_local_time(datetime.now(UTC)).date():
        return format_cell(value).partition(" ")[2]
    return value


def build_rich_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> "Table":
    from shutil import get_terminal_size

    from rich.table import Table
    from rich.text import Text

    table, columns = (
        Table(box=None, pad_edge=False),
        _build_columns(headings, [list(map(_omit_current_date, row)) for row in rows]),
    )
    # Only multi-word columns wrap if the width allows it, so that names are not split and can be copied.
    word_widths = [max(len(word) for text in column for word in text.split(" ")) for column in columns]
    fits_terminal = sum(word_widths) + 2 * len(word_widths) <= get_terminal_size().columns
    for column, word_width in zip(columns, word_widths, strict=True):
        is_single_word = fits_terminal and word_width == max(map(len, column))
        table.add_column(column[0], overflow="fold", no_wrap=is_single_word)
    for row in zip(*(column[1:] for column in columns), strict=True):
        table.add_row(*(Text(str(text), (isinstance(text, StatusText) and text.colour) or "") for text in row))
    return table


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], empty_message: str = "") -> None:
    """If stdout is not a terminal, each row is one unwrapped line, for grep."""
    if not rows:
        if empty_message:
            print_line(empty_message)
    elif is_terminal() and len(rows) <= MAX_RICH_TABLE_ROWS:
        from rich.console import Console

        Console().print(build_rich_table(headings, rows))
    else:
        columns = _build_columns(headings, rows)
        widths = [min(max(map(len, column)), 60) for column in columns]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))
        click.echo("\n".join(lines))


def print_fields(fields: Mapping[str, object]) -> None:
    """Print one line for each non-empty field."""
    text_by_label = {label: text for label, value in fields.items() if (text := format_cell(value))}
    width = max(map(len, text_by_label)) + 2
    for label, text in text_by_label.items():
        colour = text.colour if isinstance(text, StatusText) else None
        click.echo(click.style(label.ljust(width), bold=True) + click.style(text, fg=colour))
