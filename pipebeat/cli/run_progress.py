"""Prints a run's step progress or its log until it ends. Import this module after `connect_to_database`."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import click
from django.db import InterfaceError, OperationalError, connection
from django.db.models import QuerySet
from django.db.models.functions import Substr

from executions.models import ACTIVE_STATUSES, Attempt, Node, Run, Status
from executions.reasons import NO_REASON, Reason, ReasonCode
from executions.selectors.step_records import UnreachedStatus
from pipebeat.cli.errors import CommandError, DatabaseUnavailableError, ExitCode
from pipebeat.cli.output import (
    StatusText,
    build_rich_table,
    escape_control_characters,
    format_count,
    format_duration,
    is_terminal,
    print_json,
    print_line,
)
from pipebeat.schemas.runs import RunDetail, RunOut, StepOut
from pipelines.access import Actor
from pipelines.errors import NotFoundError

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.02, 0.5
# An idle worker claims a run well within this delay, so an earlier wait reason is not worth printing.
REASON_DELAY_SECONDS = 0.5
REMINDER_SECONDS = 60
OUTAGE_TIMEOUT_SECONDS = 120
STEP_HEADINGS = ("Step", "Status", "Took", "Rows in", "Rows out", "Note")
_UNREACHED_STATUSES = frozenset(UnreachedStatus)

T = TypeVar("T")


def wait_for_run(actor: Actor, run_id: int, timeout: float | None, as_json: bool) -> None:
    """Raise `CommandError` unless the run succeeds. With `as_json`, progress is printed to stderr."""
    snapshots = _poll_run(actor, run_id, timeout)
    try:
        run = _render_live(snapshots) if is_terminal() and not as_json else _print_changes(snapshots, err=as_json)
    except KeyboardInterrupt:
        print_line(f"\nRun {run_id} continues. To stop it: pipebeat cancel {run_id}", err=True)
        raise
    if as_json:
        print_json(run)
    if run.status in ACTIVE_STATUSES:
        raise CommandError(
            f"Run {run.id} is still {run.status} after --timeout, and continues. {run.reason}".rstrip(),
            ExitCode.WAIT_TIMEOUT,
        )
    if run.status != Status.SUCCEEDED:
        failed_step = next((step for step in run.steps if step.status == "failed"), None)
        cause = (
            f" at step {failed_step.index + 1}, {failed_step.title}: {failed_step.message}"
            if failed_step
            else f". {run.reason}"
        )
        raise CommandError(f"Run {run.id} {'failed' if run.status == Status.FAILED else f'was {run.status}'}{cause}")


def build_step_rows(steps: Iterable[StepOut]) -> list[tuple[object, ...]]:
    def format_row_count(row_count: int | None) -> str:
        return "" if row_count is None else f"{row_count:,}"

    return [
        (
            f"{step.index + 1} {step.title}",
            StatusText(step.status),
            format_duration(step.seconds),
            format_row_count(step.rows_in),
            format_row_count(step.rows_out),
            step.message[:200] or ", ".join(step.outputs[:3]),
        )
        for step in steps
    ]


def print_log(actor: Actor, run_id: int, attempts: QuerySet[Attempt], follow: bool) -> None:
    current_attempt, printed_length, printed_reason, start_time = 0, 0, "", time.monotonic()

    def read_state() -> tuple[RunOut, list[tuple[int, str]]]:
        # Read the run first: if it has finished, the log read afterwards is complete.
        run = _load_run(actor, RunOut, run_id)
        log_tail = attempts.filter(number=current_attempt).values_list("number", Substr("log", printed_length + 1))
        return run, [
            *log_tail,
            *attempts.filter(number__gt=current_attempt).order_by("number").values_list("number", "log"),
        ]

    for run, log_chunks in _poll_database(read_state):
        for attempt_number, text in log_chunks:
            if attempt_number != current_attempt:
                current_attempt, printed_length = attempt_number, 0
                if attempt_number > 1:
                    print_line(f"--- Attempt {attempt_number}", err=True)
            printed_length += len(text)
            click.echo(escape_control_characters(text), nl=False)
        if not follow or run.status not in ACTIVE_STATUSES:
            print_line(_format_headline(run), err=True)
            return
        if run.reason not in ("", printed_reason) and time.monotonic() - start_time > REASON_DELAY_SECONDS:
            printed_reason = run.reason
            print_line(_format_headline(run), err=True)


def _poll_database(read_state: Callable[[], T]) -> Iterator[T]:
    """Yield the result of `read_state` repeatedly. Connection errors are retried for `OUTAGE_TIMEOUT_SECONDS`."""
    poll_seconds, outage_start = MIN_POLL_SECONDS, None
    while True:
        try:
            state = read_state()
        except (OperationalError, InterfaceError) as error:
            connection.close()
            if outage_start is None:
                outage_start = time.monotonic()
                print_line(
                    f"PostgreSQL is unreachable. Retrying for {format_duration(OUTAGE_TIMEOUT_SECONDS)}.", err=True
                )
            if time.monotonic() - outage_start > OUTAGE_TIMEOUT_SECONDS:
                raise DatabaseUnavailableError(error) from None
        else:
            outage_start = None
            yield state
        time.sleep(poll_seconds)
        poll_seconds = min(poll_seconds * 1.1, MAX_POLL_SECONDS)


R = TypeVar("R", bound=RunOut)


def _load_run(actor: Actor, schema: type[R], run_id: int) -> R:
    row = Run.objects.select_related("pipeline__project", "version").filter(pk=run_id).first()
    if row is None:
        raise NotFoundError(f"Run {run_id} has been deleted.")
    if row.status == Status.RUNNING:
        unresponsive_attempts = row.attempts.filter(status="running").exclude(
            node__in=Node.objects.filter_alive().values("pk")
        )
        row.reason = Reason(ReasonCode.WORKER_UNRESPONSIVE) if unresponsive_attempts.exists() else NO_REASON
    return schema.from_model(row, actor)


def _poll_run(actor: Actor, run_id: int, timeout: float | None) -> Iterator[tuple[RunDetail, float]]:
    """Yield the run and the elapsed seconds, until the run ends or `timeout` expires."""
    start_time = time.monotonic()
    for run in _poll_database(lambda: _load_run(actor, RunDetail, run_id)):
        yield run, (elapsed_seconds := time.monotonic() - start_time)
        if run.status not in ACTIVE_STATUSES or (timeout is not None and elapsed_seconds >= timeout):
            return


def _format_headline(run: RunOut) -> str:
    attempt = f" (attempt {run.attempts})" if run.attempts > 1 else ""
    reason = "" if run.status == Status.FAILED else run.reason
    return f"Run {run.id} of {run.pipeline}: {run.status}{attempt}. {reason}".rstrip()


def _render_live(snapshots: Iterator[tuple[RunDetail, float]]) -> RunDetail:
    from rich.console import Group
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    with Live(refresh_per_second=10) as live:
        for run, elapsed_seconds in snapshots:
            is_active = run.status in ACTIVE_STATUSES
            title = Text(
                escape_control_characters(_format_headline(run)) + (f"  {elapsed_seconds:.0f} s" if is_active else ""),
                "bold",
            )
            spinner.update(text=title)
            live.update(
                Group(spinner if is_active else title, build_rich_table(STEP_HEADINGS, build_step_rows(run.steps)))
            )
    return run


def _print_changes(snapshots: Iterator[tuple[RunDetail, float]], err: bool) -> RunDetail:
    """Print a line for each change, and one every `REMINDER_SECONDS` without a change."""
    printed_steps: set[tuple[int, int, str]] = set()
    # Attempts that finished before a resume. Printing their steps would suggest that they ran again.
    earlier_attempts: set[int] | None = None
    headline, last_output_seconds = "", 0.0
    for run, elapsed_seconds in snapshots:
        lines = []
        if earlier_attempts is None:
            earlier_attempts = {
                attempt.number for attempt in run.tries if attempt.finished_at and run.status in ACTIVE_STATUSES
            }
        for attempt in (attempt for attempt in run.tries[-2:] if attempt.number not in earlier_attempts):
            for step in attempt.steps:
                if (
                    step.status not in _UNREACHED_STATUSES
                    and (key := (attempt.number, step.index, step.status)) not in printed_steps
                ):
                    printed_steps.add(key)
                    lines.append(_format_step_line(step, len(attempt.steps)))
        if _format_headline(run) != headline and (
            run.status != Status.QUEUED or elapsed_seconds > REASON_DELAY_SECONDS
        ):
            headline = _format_headline(run)
            lines.insert(0 if run.status == Status.RUNNING else len(lines), headline)
        if not lines and elapsed_seconds - last_output_seconds > REMINDER_SECONDS:
            lines.append(f"After {format_duration(elapsed_seconds)}: {headline}")
        for line in lines:
            print_line(line, err=err)
            last_output_seconds = elapsed_seconds
    return run


def _format_step_line(step: StepOut, step_count: int) -> str:
    rows = format_count(step.rows_out, "row") if step.rows_out is not None else ""
    details = ", ".join(filter(None, (step.status, format_duration(step.seconds), rows)))
    return f"  {step.index + 1}/{step_count} {step.title}: {details}"
