"""The commands that list, enable and disable schedules."""

from typing import TYPE_CHECKING, Any

import click

from pipebeat.cli import arguments
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.output import StatusText, json_option, print_json, print_table
from pipebeat.garbage_collection import pause_garbage_collection

if TYPE_CHECKING:
    from pipelines.access import Actor
    from schedules.models.schedules import ScheduleQuerySet

schedule_argument = click.argument("name", metavar="PROJECT/NAME[/SCHEDULE]")


@click.command("schedules")
@arguments.scope_argument
@json_option
def list_schedules(scope: str, as_json: bool) -> None:
    """List schedules, with their next and last runs."""
    actor = connect_to_database()
    from schedules.models import Schedule

    schedules = Schedule.objects.filter(pipeline__in=arguments.list_pipelines_in_scope(actor, scope))
    print_schedules(actor, schedules.order_by("pipeline__project__name", "pipeline__name", "pk"), as_json)


@pause_garbage_collection()
def print_schedules(actor: "Actor", schedules: "ScheduleQuerySet", as_json: bool) -> None:
    from pipebeat.schemas.schedules import ScheduleOut, annotate_schedule_fields

    loaded_schedules: list[Any] = annotate_schedule_fields(schedules).list_with_upstreams()
    if as_json:
        print_json(ScheduleOut.from_models(loaded_schedules, actor))
        return
    rows = [
        (
            f"{schedule.path}/{schedule.name or schedule.pk}",
            schedule.summary,
            schedule.timezone,
            StatusText(schedule.status.label),
            schedule.next_run,
            schedule.last_run_at,
        )
        for schedule in loaded_schedules
    ]
    print_table(["Schedule", "When", "Zone", "Status", "Next run", "Last run"], rows, "There are no schedules.")


@click.command("enable")
@schedule_argument
@json_option
def enable_schedules(name: str, as_json: bool) -> None:
    """Enable a schedule, or all of a pipeline's."""
    _switch_schedules(name, True, as_json)


@click.command("disable")
@schedule_argument
@json_option
def disable_schedules(name: str, as_json: bool) -> None:
    """Disable a schedule, or all of a pipeline's."""
    _switch_schedules(name, False, as_json)


def _switch_schedules(name: str, enabled: bool, as_json: bool) -> None:
    actor = connect_to_database()
    from schedules.services.activation import set_enabled

    schedules = arguments.get_schedules(actor, name)
    set_enabled(actor, schedules, enabled)
    print_schedules(actor, schedules, as_json)
