"""The commands that monitor and control the fleet."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.errors import ExitCode
from pipebeat.cli.groups import DefaultListGroup
from pipebeat.cli.output import (
    StatusText,
    format_count,
    format_duration,
    json_option,
    print_fields,
    print_json,
    print_line,
    print_table,
)

if TYPE_CHECKING:
    from executions.selectors.fleet_status import QueueStatus

MAX_FAILING_PIPELINES = 10


@click.group("workers", cls=DefaultListGroup)
def manage_workers() -> None:
    """List, drain, resize and stop workers."""


@manage_workers.command("list")
@json_option
def list_workers(as_json: bool) -> None:
    """List workers, Beats and queues."""
    actor = connect_to_database()
    from executions.selectors import fleet_status
    from pipebeat.schemas.fleet import QueueOut, WorkerOut

    members, queue_states = (
        [WorkerOut.from_model(member) for member in fleet_status.list_nodes(actor)],
        fleet_status.list_queues(actor),
    )
    if as_json:
        print_json({"workers": members, "queues": [QueueOut.from_model(queue) for queue in queue_states]})
        return
    rows = [
        (
            *(row.name, row.kind, StatusText(row.state if row.alive else "dead"), row.host, row.version, row.queues),
            f"{row.busy}/{row.busy + row.free}" if row.kind == "worker" else "",
            *(row.runs, f"{row.memory / 2**20:.0f} MB" if row.memory else "", f"{_format_age(row.heartbeat_at)} ago"),
        )
        for row in members
    ]
    headings = ["Name", "Kind", "State", "Host", "Version", "Queues", "Busy", "Runs", "Memory", "Heartbeat"]
    print_table(headings, rows, "No worker or Beat is running.")
    if queue_states:
        print_line()
        queue_rows = [
            (queue.name, queue.workers, queue.depth, queue.oldest and _format_age(queue.oldest))
            for queue in queue_states
        ]
        print_table(["Queue", "Workers", "Waiting", "Longest wait"], queue_rows)
    for problem in _describe_unserved_queues(queue_states):
        print_line(problem, "yellow")


@manage_workers.command("drain")
@click.argument("worker")
def drain_worker(worker: str) -> None:
    """Let a worker finish its runs and take no more."""
    _control_worker(worker, "drain_worker", result_text="finishes its runs and takes no more")


@manage_workers.command("resume")
@click.argument("worker")
def resume_worker(worker: str) -> None:
    """Let a drained worker take runs again."""
    _control_worker(worker, "resume_worker", result_text="takes runs again")


@manage_workers.command("resize")
@click.argument("worker")
@click.argument("concurrency", type=int)
def resize_worker(worker: str, concurrency: int) -> None:
    """Set a worker's concurrency."""
    _control_worker(worker, "resize_worker", concurrency, result_text=f"has concurrency {concurrency}")


@manage_workers.command("queues")
@click.argument("worker")
@click.argument("names", metavar="A,B")
def set_worker_queues(worker: str, names: str) -> None:
    """Set the queues that a worker serves."""
    queue_names = [name.strip() for name in names.split(",") if name.strip()]
    _control_worker(worker, "set_queues", queue_names, result_text=f"serves {', '.join(queue_names)}")


@manage_workers.command("stop")
@click.argument("worker")
def stop_worker(worker: str) -> None:
    """Let a worker finish its runs and exit."""
    _control_worker(worker, "shut_down_worker", result_text="finishes its runs and exits")


def _control_worker(worker: str, function_name: str, *values: object, result_text: str) -> None:
    """`function_name` is in `executions.services.fleet`, which cannot be imported before Django is set up."""
    actor = connect_to_database()
    from executions.selectors import fleet_status
    from executions.services import fleet

    getattr(fleet, function_name)(actor, fleet_status.get_live_worker(actor, worker), *values)
    print_line(f"{worker} {result_text}.")


@click.command("maintenance")
@click.argument("switch", type=click.Choice(["on", "off"]), required=False)
@json_option
def switch_maintenance(switch: str | None, as_json: bool) -> None:
    """Pause or resume all scheduling.

    Manual runs still start. Afterwards, schedules catch up as after an outage.
    """
    actor = connect_to_database()
    from executions.selectors import fleet_status
    from executions.services import fleet

    if switch:
        fleet.set_maintenance(actor, switch == "on")
    if as_json:
        print_json({"maintenance": fleet_status.is_in_maintenance()})
    else:
        print_line("Scheduling is paused for maintenance." if fleet_status.is_in_maintenance() else "Scheduling is on.")


@click.command("status")
@json_option
def show_status(as_json: bool) -> None:
    """Report whether runs can start, with run counts.

    Exits 1 if a problem prevents runs from starting.
    """
    actor = connect_to_database()
    from django.db.models import Count, Min

    from executions.models import Run
    from executions.selectors import fleet_status
    from pipebeat.operations.health import is_redis_reachable
    from pipelines.models import Pipeline
    from schedules.models import Schedule

    live_kinds = [member.node.kind for member in fleet_status.list_nodes(actor) if member.alive]
    is_paused, is_redis_up = fleet_status.is_in_maintenance(), is_redis_reachable()
    checks = {
        "Redis is unreachable.": not is_redis_up,
        "No Beat is running, so no schedule fires.": "beat" not in live_kinds,
        "No worker is running.": "worker" not in live_kinds,
        "Scheduling is paused for maintenance. End that with `pipebeat maintenance off`.": is_paused,
    }
    problems = [problem for problem, is_present in checks.items() if is_present] + _describe_unserved_queues(
        fleet_status.list_queues(actor)
    )
    recent_runs = Run.objects.filter(finished_at__gte=datetime.now(UTC) - timedelta(days=1))
    active_counts, finished_counts = (
        dict(rows.values_list("status").annotate(count=Count("*")))
        for rows in (Run.objects.filter_active(), recent_runs)
    )
    failing = sorted(map(str, Pipeline.objects.filter(failing=True, archived=False).select_related("project")))
    next_run = Schedule.objects.aggregate(at=Min("next_fire_at"))["at"]
    if as_json:
        services = {"redis": is_redis_up, "beats": live_kinds.count("beat"), "workers": live_kinds.count("worker")}
        runs = (
            {"queued": 0, "running": 0}
            | active_counts
            | {"last_24_hours": finished_counts, "failing": failing, "next_due": next_run}
        )
        print_json({"ok": not problems, "problems": problems, "maintenance": is_paused} | services | runs)
    else:
        overflow = (
            [f"and {len(failing) - MAX_FAILING_PIPELINES:,} more"] if len(failing) > MAX_FAILING_PIPELINES else []
        )
        print_fields(
            {
                "Fleet": [
                    format_count(live_kinds.count("beat"), "Beat"),
                    format_count(live_kinds.count("worker"), "worker"),
                ],
                "Now": [f"{active_counts.get(state, 0):,} {state}" for state in ("running", "queued")],
                "Last 24 hours": [f"{total:,} {state}" for state, total in sorted(finished_counts.items())]
                or "no runs",
                "Failing": failing[:MAX_FAILING_PIPELINES] + overflow,
                "Next due": next_run,
            }
        )
        print_line("\n".join(problems) or "Scheduled runs can start.", "red" if problems else "green")
    if problems:
        raise click.exceptions.Exit(ExitCode.FAILED)


def _describe_unserved_queues(queue_states: Sequence["QueueStatus"]) -> list[str]:
    return [
        f"No worker serves the queue {queue.name}, which has {format_count(queue.depth, 'run')}."
        for queue in queue_states
        if not queue.workers
    ]


def _format_age(timestamp: datetime) -> str:
    return format_duration(max((datetime.now(UTC) - timestamp).total_seconds(), 0))
