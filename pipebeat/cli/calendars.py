"""`pipebeat calendars`."""

import json
from typing import Any

import click

from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.output import json_option


@click.group("calendars", invoke_without_command=True)
@json_option
@click.pass_context
def manage_calendars(context: click.Context, as_json: bool) -> None:
    """List, show, set and delete business calendars."""
    if context.invoked_subcommand is None:
        context.invoke(list_calendars, as_json=as_json)


@manage_calendars.command("list")
@json_option
def list_calendars(as_json: bool) -> None:
    """List the calendars."""
    connect_to_database()
    from schedules.models import BusinessCalendar
    from schedules.selectors.calendars import build_calendar_definition

    definitions = [build_calendar_definition(calendar) for calendar in BusinessCalendar.objects.all()]
    lines = [f"{definition.name}: {definition.summary}" for definition in definitions] or [
        "There are no calendars. Use `pipebeat calendars set`."
    ]
    click.echo(
        json.dumps([definition.model_dump(mode="json") for definition in definitions]) if as_json else "\n".join(lines)
    )


@manage_calendars.command("show")
@click.argument("name")
@click.option("--year", type=click.IntRange(1970, 2100), help="[default: this year]")
@json_option
def show_calendar(name: str, year: int | None, as_json: bool) -> None:
    """List the days of a year that are exceptions to a calendar's weekly pattern."""
    connect_to_database()
    from django.utils import timezone

    from pipebeat.schemas.schedules import DayOut
    from schedules.selectors.calendars import get_calendar_by_name

    calendar, year = get_calendar_by_name(name).days, year or timezone.now().year
    exceptional_days = DayOut.list_for_year(calendar, year)
    if as_json:
        click.echo(json.dumps([day.model_dump(mode="json") for day in exceptional_days]))
    else:
        lines = [f"{day.date:%a} {day.date}  {day.why or 'a working day'}" for day in exceptional_days]
        click.echo("\n".join(lines) or f"Every week of {year} is ordinary.")


@manage_calendars.command("set")
@click.argument("name")
@click.option("--country", help="An ISO code, such as DE.")
@click.option("--subdivision", help="A state or region of the country, such as BY.")
@click.option("--market", help="A financial market, such as NYSE.")
@click.option("--weekend", metavar="DAY,DAY", help="[default: Sat,Sun]")
@click.option("--holidays", metavar="DATE,DATE", help="Additional holidays.")
@click.option("--working-days", metavar="DATE,DATE", help="Working days that override weekends and holidays.")
def set_calendar(name: str, **options: Any) -> None:
    """Create a calendar, or change the specified options. An empty value clears one."""
    actor = connect_to_database()
    from pipelines.validation import validate_model
    from schedules.calendar_definition import CalendarDefinition
    from schedules.models import BusinessCalendar
    from schedules.selectors.calendars import build_calendar_definition
    from schedules.services.calendars import save_calendar

    changes = {field: value for field, value in options.items() if value is not None}
    for field in changes.keys() & {"weekend", "holidays", "working_days"}:
        changes[field] = changes[field].replace(",", " ").split()
    existing = BusinessCalendar.objects.filter(name=name).first()
    definition = validate_model(
        CalendarDefinition,
        (build_calendar_definition(existing).dump_options() if existing else {"name": name}) | changes,
    )
    click.echo(f"{save_calendar(actor, definition)}: {definition.summary}")


@manage_calendars.command("delete")
@click.argument("name")
def remove_calendar(name: str) -> None:
    """Delete a calendar that no schedule uses."""
    actor = connect_to_database()
    from schedules.selectors.calendars import get_calendar_by_name
    from schedules.services.calendars import delete_calendar

    delete_calendar(actor, get_calendar_by_name(name))
    click.echo(f"Deleted {name}.")
