"""`pipebeat backfill`."""

import json
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from pipebeat.cli.arguments import find_schedule, schedule_option
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.output import format_count, print_json
from pipelines.errors import InvalidInputError

if TYPE_CHECKING:
    from pipelines.access import Actor
    from pipelines.models import Pipeline
    from schedules.models import Backfill
    from schedules.selectors.backfills import BackfillProgress


@click.command("backfill")
@click.argument("name", metavar="PROJECT/NAME")
@click.option("--from", "--start", "start", metavar="TIME", help="The first day or time, in the schedule's zone.")
@click.option("--to", "--end", "end", metavar="TIME", help="The last day or time.  [default: now]")
@schedule_option
@click.option("--rerun", is_flag=True, help="Also run the slots that have already succeeded.")
@click.option("--param", "params", metavar="NAME=VALUE", multiple=True, help="Override one of the schedule's values.")
@click.option("--dependents", is_flag=True, help="Let each run start the pipelines that depend on this one.")
@click.option("--dry-run", is_flag=True, help="Only show the count.")
@click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt.")
@click.option("--wait", is_flag=True, help="Show progress until the end, and exit 0 only if every run succeeded.")
@click.option("--status", is_flag=True, help="Show the progress of the pipeline's latest backfills instead.")
@click.option(
    "--cancel",
    "backfill_id",
    metavar="ID",
    type=click.IntRange(1),
    help="Cancel the remaining runs of a backfill instead.",
)
@click.option("--json", "as_json", is_flag=True)
def run_backfill(name: str, status: bool, backfill_id: int | None, as_json: bool, **options: Any) -> None:
    """Run the past slots of a range that have no success.

    \b
    pipebeat backfill sales/clean-orders --from 2027-01-01 --to 2027-01-31
    """
    if [bool(options["start"]), status, bool(backfill_id)].count(True) != 1:
        raise click.UsageError("Specify exactly one of --from, --status and --cancel.")
    actor = connect_to_database()
    from pipebeat.schemas.backfills import BackfillOut
    from pipelines.models import Pipeline
    from schedules.selectors.backfills import get_backfill_progress
    from schedules.services import backfills

    pipeline = Pipeline.objects.get_by_full_name(actor, name)
    if backfill_id:
        run_count = backfills.cancel_backfill(actor, pipeline.backfills.get_for(actor, pk=backfill_id))
        click.echo(json.dumps({"cancelled": run_count}) if as_json else f"Cancelled {format_count(run_count, 'run')}.")
    elif status and as_json:
        print_json([BackfillOut.from_model(backfill) for backfill in pipeline.backfills.all()[:20]])
    elif status:
        latest_backfills = [(backfill, get_backfill_progress(backfill)) for backfill in pipeline.backfills.all()[:20]]
        lines = [f"{backfill}: {progress.summary}" for backfill, progress in latest_backfills] or [
            f"{pipeline} has no backfills."
        ]
        click.echo("\n".join(lines))
    else:
        _start_backfill(actor, pipeline, as_json, options)


def _start_backfill(actor: "Actor", pipeline: "Pipeline", as_json: bool, options: dict[str, Any]) -> None:
    from executions.database import get_database_time
    from pipebeat.schemas.backfills import PlanOut
    from pipelines.validation import validate_model
    from schedules.backfill_request import BackfillRequest
    from schedules.selectors.backfills import build_backfill_plan
    from schedules.services import backfills

    values = {name: options[name] for name in ("start", "rerun", "dependents")}
    values |= {"end": options["end"] or get_database_time(), "params": dict(map(_parse_param, options["params"]))}
    request, schedule = validate_model(BackfillRequest, values), find_schedule(pipeline, options["schedule"])
    plan = build_backfill_plan(actor, pipeline, request, schedule)
    click.echo(plan.summary, err=as_json)
    result = PlanOut.model_validate(plan).model_dump() | {"id": None, "progress": None}
    progress = None
    if plan.count and not options["dry_run"]:
        if not options["yes"]:
            click.confirm("Start it?", abort=True, err=True)
        backfill = backfills.start_backfill(actor, pipeline, request, schedule)
        click.echo(f"{backfill} is queued.", err=as_json)
        progress = _wait_for_backfill(backfill) if options["wait"] else None
        result |= {"id": backfill.pk, "count": backfill.total, "progress": progress and asdict(progress)}
    if as_json:
        click.echo(json.dumps(result, default=lambda timestamp: timestamp.isoformat()))
    if progress and (progress.failed or progress.cancelled or progress.skipped):
        raise click.ClickException(f"Not every run succeeded. See `pipebeat runs {pipeline}`.")


def _parse_param(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise InvalidInputError(f"Write --param as NAME=VALUE, not {text!r}.", "params")
    return name, value


def _wait_for_backfill(backfill: "Backfill") -> "BackfillProgress":
    from schedules.selectors.backfills import get_backfill_progress

    printed_count, poll_seconds = None, 0.05
    while True:
        current = get_backfill_progress(backfill)
        if current.finished_count != printed_count:
            click.echo(current.summary, err=True)
        if not current.remaining_count:
            return current
        time.sleep(poll_seconds)
        printed_count, poll_seconds = current.finished_count, min(poll_seconds * 1.5, 2)
