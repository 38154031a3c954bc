"""`pipebeat next`. It loads neither Django nor a database driver."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import click

from pipelines.errors import InvalidInputError
from schedules.timing.cron import parse_cron, parse_cron_zone
from schedules.timing.preview import build_preview
from schedules.timing.spec import TimingSpec
from schedules.timing.timing import compile_timing
from schedules.timing.zones import localize_datetime


@click.command("next")
@click.argument("cron")
@click.option("--timezone", help="An IANA zone such as Europe/Berlin.  [default: CRON_TZ= if given, else UTC]")
@click.option("--after", metavar="ISO", help="Start from this time. Without an offset, it is in --timezone.")
@click.option(
    "--count", "max_times", type=click.IntRange(1, 10_000), default=5, show_default=True, help="How many times to show."
)
@click.option("--json", "as_json", is_flag=True, help="Print {description, next: [ISO 8601, ...]}.")
def show_next_times(cron: str, timezone: str | None, after: str | None, max_times: int, as_json: bool) -> None:
    """Describe a cron expression and show its next times.

    Put the expression in quotes: pipebeat next "0 9 * * MON-FRI"
    """
    parse_cron(cron)
    timing = compile_timing(TimingSpec(cron=cron, timezone=timezone or parse_cron_zone(cron) or "UTC"))
    preview = build_preview(timing, _parse_after_option(after, timing.zone) if after else datetime.now(UTC), max_times)
    times = [time.at.astimezone(timing.zone) for time in preview.times]
    if as_json:
        click.echo(json.dumps({"description": timing.describe(), "next": [time.isoformat() for time in times]}))
        return
    click.echo(f"{timing.describe()} ({timing.zone.key})")
    for local, time in zip(times, preview.times, strict=True):
        click.echo(f"  {local:%a} {local.isoformat(' ')}  {time.note}".rstrip())
    for note in preview.notes:
        click.echo(note)


def _parse_after_option(text: str, zone: ZoneInfo) -> datetime:
    try:
        timestamp = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InvalidInputError(f"--after: {text!r} is not a time. Write it like 2027-03-01T09:00.", "after") from None
    localized = localize_datetime(timestamp, zone)  # Also rejects a year that is out of range.
    return timestamp if timestamp.tzinfo else localized
