import click

from benchmarks.chaos.loads.runner import run_load_chaos
from benchmarks.chaos.runner import run_chaos


@click.command()
@click.option("--scenario", type=click.Choice(["slots", "loads"]), default="slots", show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--pipelines", default=100, show_default=True, help="For `slots`: the number of pipelines.")
@click.option("--rounds", default=100, show_default=True, help="For `slots`: slots per pipeline, three seconds apart.")
@click.option("--faults", default=250, show_default=True)
def main(scenario, seed, pipelines, rounds, faults):
    """Exits 1 if anything was lost, doubled or overlapped."""
    checker = run_load_chaos(seed, faults) if scenario == "loads" else run_chaos(seed, pipelines, rounds, faults)
    for name, total in sorted(checker.counts.items()):
        print(f"{total:8,}  {name.replace('_', ' ')}")
    print("\n".join(checker.violations) or "Nothing was lost, doubled or overlapped.")
    raise SystemExit(bool(checker.violations))


main()
