import secrets
from collections import defaultdict

import click

from benchmarks.history import fill_backlog, fill_history, fill_schedules
from benchmarks.interfaces.api import measure_api_calls
from benchmarks.interfaces.commands import measure_commands, measure_definition_file
from benchmarks.interfaces.pages import measure_metrics, measure_pages
from tests.system.installation import Installation

ACCOUNTS = ("admin", "many", "few")
MAX_PIPELINES_IN_FILE = 10_000
BACKLOG_RUNS = 50_000


@click.command()
@click.option("--schedules", default=10_000, type=click.IntRange(4), show_default=True)
@click.option("--runs", default=1_000_000, type=click.IntRange(10), show_default=True, help="Spread over 30 days.")
def main(schedules, runs):
    """Time everything with an empty history, with RUNS, and with a backlog too.

    A row gives the slowest of three accounts.
    """
    with Installation({"PIPEBEAT_METRICS_TOKEN": secrets.token_urlsafe()}, spawn_interpreter=True) as installation:
        fill_schedules(installation, schedules)
        installation.start_web()
        columns = {"no runs": _measure_interfaces(installation)}
        fill_history(installation, runs)
        history = columns[f"{runs:,}"] = _measure_interfaces(installation)
        fill_backlog(installation, BACKLOG_RUNS)
        columns["a backlog"] = _measure_interfaces(installation)
        # Last, because it adds schedules.
        history |= measure_definition_file(installation, min(schedules, MAX_PIPELINES_IN_FILE))
    print(f"{f'Milliseconds with {schedules:,} schedules, and with:':72}", *(f"{title:>10}" for title in columns))
    for name in history:
        print(
            f"{name:72}",
            *(f"{durations[name] * 1000:10.0f}" if name in durations else " " * 10 for durations in columns.values()),
        )


def _measure_interfaces(installation):
    slowest = defaultdict(float)
    for timer in (measure_pages, measure_api_calls):
        for account in ACCOUNTS:
            for name, seconds in timer(installation, account):
                slowest[name] = max(slowest[name], seconds)
    return slowest | dict(measure_metrics(installation)) | dict(measure_commands(installation))


main()
