"""The commands that start, list and control runs."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from pipebeat.cli import arguments
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.confirmation import run_with_answers
from pipebeat.cli.output import (
    StatusText,
    format_count,
    format_duration,
    json_option,
    print_json,
    print_line,
    print_table,
)
from pipelines.errors import InvalidInputError

if TYPE_CHECKING:
    from executions.models import Run
    from pipebeat.schemas.runs import RunOut
    from pipelines.access import Actor

RUN_STATUSES = ("queued", "running", "succeeded", "failed", "cancelled", "skipped")
run_argument = click.argument("name", metavar="RUN")


def add_wait_options(command: Callable[..., Any]) -> Callable[..., Any]:
    wait = click.option("--wait", is_flag=True, help="Show its steps, and exit 0 only if it succeeded.")
    timeout = click.option(
        "--timeout",
        metavar="LENGTH",
        callback=lambda _, __, text: arguments.parse_duration_seconds(text, "--timeout") if text else None,
        help="Wait no longer than this, such as 10m. The run continues.",
    )
    return wait(timeout(json_option(command)))


@click.command("run")
@arguments.pipeline_argument
@click.option("--param", "-p", "params", metavar="NAME=VALUE", multiple=True, help="Set a parameter. Repeat for more.")
@click.option("--date", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="The day to work on: 2027-01-31.")
@click.option("--slot", metavar="TIME", help="The slot to work on: '2027-01-31 06:00'.  [default: now]")
@click.option("--timezone", help="The zone of the date or slot.  [default: that of its first schedule, else UTC]")
@click.option("--test", is_flag=True, help="Run the latest draft, without the steps that write or send.")
@click.option("--key", default="", help="An idempotency key. Used again, it gives the same run.")
@add_wait_options
def run_pipeline(
    name: str,
    params: tuple[str, ...],
    date: Any,
    slot: str | None,
    timezone: str | None,
    test: bool,
    key: str,
    **wait_options: Any,
) -> None:
    """Run a pipeline now."""
    if date and slot:
        raise InvalidInputError("Give --date or --slot, not both.")
    values = arguments.parse_key_values(params, "--param")
    actor = connect_to_database()
    from executions.selectors.timezones import get_default_timezone
    from executions.services.run_control import trigger_run
    from schedules.timing.zones import get_zone

    pipeline = arguments.get_pipeline(actor, name)
    timezone = get_zone(timezone).key if timezone else get_default_timezone(pipeline)
    text = date.date().isoformat() if date else slot
    scheduled_for = (
        arguments.parse_timestamp_option(text, timezone, "--date" if date else "--slot") if text is not None else None
    )
    run = trigger_run(
        actor, pipeline, values, scheduled_for=scheduled_for, timezone=timezone, test=test, idempotency_key=key
    )
    report_started_run(actor, run, **wait_options)


@click.command("rerun")
@run_argument
@add_wait_options
def repeat_run(name: str, **wait_options: Any) -> None:
    """Run again, for the same slot and parameters."""
    actor = connect_to_database()
    from executions.services.run_control import run_again

    report_started_run(actor, run_again(actor, arguments.get_run(actor, name)), **wait_options)


@click.command("resume")
@click.argument("name", metavar="RUN | PROJECT/NAME")
@click.option(
    "--assume", type=click.Choice(["done", "not_done"]), help="Whether a step with an unknown outcome was done."
)
@click.option("--force", is_flag=True, help="Even if the run overwrites the output of a newer one.")
@add_wait_options
def resume_run_or_pipeline(name: str, assume: Any, force: bool, **wait_options: Any) -> None:
    """Continue a failed run, or end a pipeline's pause.

    A run, given by its number, continues from the step that failed, with that step's saved input.
    """
    actor = connect_to_database()
    from executions.services import run_control
    from pipebeat.cli.pipelines import resume_pipeline

    if arguments.is_number(name):
        run = arguments.get_run(actor, name)
        run = run_with_answers(partial(run_control.resume_run, actor, run), assume=assume, force=force)
        report_started_run(actor, run, **wait_options)
    elif wait_options["wait"] or wait_options["timeout"]:
        raise InvalidInputError(f"--wait and --timeout require a run number, but {name!r} is a pipeline name.")
    else:
        resume_pipeline(actor, name, wait_options["as_json"])


@click.command("cancel")
@click.argument("name", metavar="RUN | PROJECT/NAME")
def cancel_runs(name: str) -> None:
    """Cancel a run, or all queued and running runs of a pipeline."""
    actor = connect_to_database()
    from executions.services import run_control

    if arguments.is_number(name):
        run = run_control.cancel_run(actor, arguments.get_run(actor, name))
        print_line(f"{run} is being stopped." if run.is_active else f"{run} is cancelled.")
    else:
        pipeline = arguments.get_pipeline(actor, name)
        run_count = run_control.cancel_pipeline_runs(actor, pipeline, pipeline.runs.filter_active())
        print_line(f"Cancelled {format_count(run_count, 'run')} of {pipeline}.")


@click.command("runs")
@arguments.scope_argument
@click.option(
    "--status", "statuses", type=click.Choice(RUN_STATUSES), multiple=True, help="Only these. May be repeated."
)
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=20, show_default=True, metavar="N")
@json_option
def list_runs(scope: str, statuses: tuple[str, ...], limit: int, as_json: bool) -> None:
    """List runs, newest first."""
    actor = connect_to_database()
    from executions.selectors import run_history
    from pipebeat.schemas.runs import RunOut

    pipelines = arguments.list_pipelines_in_scope(actor, scope)
    page = run_history.list_runs(actor, pipelines, run_history.RunFilter(statuses), limit=limit, summary_only=True)
    runs = [RunOut.from_prepared_run(run) for run in page.runs]
    if as_json:
        print_json(runs)
    else:
        print_runs(runs)


@click.command("logs")
@click.argument("name", metavar="RUN | PROJECT/NAME")
@click.option("--follow", "-f", is_flag=True, help="Print new lines until the run ends.")
@click.option("--attempt", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Only this attempt.")
@json_option
def show_logs(name: str, follow: bool, attempt: int | None, as_json: bool) -> None:
    """Print a run's log, or that of a pipeline's latest run."""
    if follow and (attempt or as_json):
        raise InvalidInputError("--follow cannot be combined with --attempt or --json.")
    actor = connect_to_database()
    from pipebeat.cli.run_progress import print_log
    from pipelines.errors import NotFoundError

    run = arguments.get_run(actor, name)
    if attempt and attempt > run.attempt_count:
        raise NotFoundError(f"{run} has no attempt {attempt}.")
    attempts = run.attempts.filter(number=attempt) if attempt else run.attempts.all()
    if as_json:
        print_json([{"attempt": row.number, "log": row.log} for row in attempts.order_by("number")])
    else:
        print_log(actor, run.pk, attempts, follow)


def report_started_run(actor: "Actor", run: "Run", wait: bool, timeout: float | None, as_json: bool) -> None:
    from pipebeat.cli.run_progress import wait_for_run
    from pipebeat.schemas.runs import RunDetail, RunOut

    if wait or timeout is not None:
        wait_for_run(actor, run.pk, timeout, as_json)
    elif as_json:
        print_json(RunDetail.from_model(run, actor))
    else:
        summary = RunOut.from_model(run, actor)
        print_line(f"Run {summary.id} of {summary.pipeline}: {summary.status}. {summary.reason}".rstrip())


def print_runs(runs: list["RunOut"]) -> None:
    rows = [
        (
            row.id,
            row.pipeline,
            StatusText(row.status),
            row.source.lower(),
            row.scheduled_for,
            format_run_duration(row),
            row.reason[:200],
        )
        for row in runs
    ]
    print_table(["Run", "Pipeline", "Status", "Source", "Slot", "Took", "Reason"], rows, "There are no runs.")


def format_run_duration(row: "RunOut") -> str:
    return (
        format_duration((row.finished_at - row.started_at).total_seconds())
        if row.finished_at and row.started_at
        else ""
    )
