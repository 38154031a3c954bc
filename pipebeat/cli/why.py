"""`pipebeat why`."""

import click

from pipebeat.cli.arguments import find_schedule, schedule_option
from pipebeat.cli.bootstrap import connect_to_database


@click.command("why")
@click.argument("name", metavar="PROJECT/NAME")
@click.option(
    "--at", "timestamp", metavar="TIME", help="A day or a time, such as '2027-01-31 06:00', in the schedule's zone."
)
@schedule_option
@click.option("--json", "as_json", is_flag=True, help="Print {code, text, run, schedule}.")
def explain_pipeline(name: str, timestamp: str | None, schedule: str | None, as_json: bool) -> None:
    """Explain why a pipeline is not running, or why it did not run at a specific time."""
    actor = connect_to_database()
    from pipebeat.schemas.schedules import WhyOut
    from pipelines.models import Pipeline
    from schedules.selectors.diagnostics import diagnose_pipeline as explain

    pipeline = Pipeline.objects.get_by_full_name(actor, name)
    diagnosis = explain(actor, pipeline, timestamp, find_schedule(pipeline, schedule))
    click.echo(WhyOut.from_model(diagnosis).model_dump_json() if as_json else diagnosis.text)
