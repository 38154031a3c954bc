"""Measures Pipebeat beside Celery and DBOS, and prints the medians. Run it with `make bench`."""

import statistics
import sys
from collections import defaultdict
from functools import partial

import click

from benchmarks.comparison import pipebeat_scenarios, scenarios
from benchmarks.comparison.schedulers import CONTENDERS, Pipebeat

TRIALS = {
    "burst": (partial(scenarios.burst, count=1000), CONTENDERS),
    "big-burst": (partial(scenarios.burst, count=10_000), CONTENDERS),
    "lateness": (partial(scenarios.lateness, idle=10_000), CONTENDERS),
    "big-lateness": (partial(scenarios.lateness, idle=100_000), [Pipebeat]),
    "edits": (partial(scenarios.edits, idle=10_000), CONTENDERS),
    "dependents": (pipebeat_scenarios.dependents, [Pipebeat]),
    "long-history": (pipebeat_scenarios.long_history, [Pipebeat]),
    "backlog": (pipebeat_scenarios.backlog, [Pipebeat]),
    "backfill": (pipebeat_scenarios.backfill, [Pipebeat]),
    "long-chain": (pipebeat_scenarios.long_chain, [Pipebeat]),
    "footprint": (pipebeat_scenarios.footprint, [Pipebeat]),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TRIALS)))
@click.option("--repeat", default=3, show_default=True)
@click.option("--alone", is_flag=True, help="Leave out the peers.")
def main(names, repeat, alone):
    figures = defaultdict(lambda: defaultdict(list))
    for trial, contenders in (TRIALS[name] for name in names or TRIALS):
        # They take turns, so that a change in the machine's speed falls on all of them.
        for contender in [*([Pipebeat] if alone else contenders)] * repeat:
            for figure, value in trial(contender).items():
                figures[figure][contender.name].append(value)
                print(f"{contender.name}: {figure}: {value:.2f}", file=sys.stderr)
    print("| Work |", " | ".join(contender.name for contender in CONTENDERS), "|")
    print("|---" * (len(CONTENDERS) + 1) + "|")
    for figure, values in figures.items():
        cells = [shown(values[contender.name]) for contender in CONTENDERS]
        print(f"| {figure} |", " | ".join(cells), "|")


def shown(values):
    """The median, and the range."""
    if not values:
        return ""
    median, least, most = (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for value in (statistics.median(values), min(values), max(values))
    )
    return f"{median} ({least} to {most})" if len(values) > 1 else median


if __name__ == "__main__":
    main()
