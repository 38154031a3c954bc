"""Parses command arguments and looks up the objects that they name. Lookups must follow `connect_to_database`."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING

import click

from pipelines.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from executions.models import Run
    from pipelines.access import Actor
    from pipelines.models import Pipeline, Project
    from pipelines.models.pipelines import PipelineQuerySet
    from schedules.models import Schedule
    from schedules.models.schedules import ScheduleQuerySet

pipeline_argument = click.argument("name", metavar="PROJECT/NAME")
scope_argument = click.argument("scope", metavar="[PROJECT[/NAME]]", default="")
schedule_option = click.option("--schedule", metavar="NAME|ID", help="Only this one of the pipeline's schedules.")


def is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) < 20


def get_project(actor: "Actor", name: str) -> "Project":
    from pipelines.models import Project

    try:
        return Project.objects.get_for(actor, name=name.removesuffix("/"))
    except NotFoundError as error:
        raise NotFoundError(
            f"{error} `pipebeat projects` lists them, and `pipebeat projects create` creates one."
        ) from None


def get_pipeline(actor: "Actor", name: str) -> "Pipeline":
    from difflib import get_close_matches

    from pipelines.models import Pipeline

    try:
        return Pipeline.objects.get_by_full_name(actor, name)
    except (NotFoundError, InvalidInputError) as error:
        rows = Pipeline.objects.filter_visible(actor).values_list("project__name", "name")[:2000]
        names = ["/".join(row) for row in rows]
        suggestions = [full_name for full_name in names if full_name.endswith(f"/{name}")] or get_close_matches(
            name[:200], names, 1, 0.8
        )
        raise type(error)(f"{error} Did you mean {suggestions[0]}?" if suggestions else str(error)) from None


def list_pipelines_in_scope(actor: "Actor", scope: str) -> "PipelineQuerySet":
    """`scope` is `PROJECT/NAME`, `PROJECT`, or empty for all pipelines."""
    from pipelines.models import Pipeline

    rows = Pipeline.objects.filter_visible(actor)
    if "/" in scope.removesuffix("/"):
        return rows.filter(pk=get_pipeline(actor, scope).pk)
    return rows.filter(project=get_project(actor, scope)) if scope else rows


def get_schedules(actor: "Actor", name: str) -> "ScheduleQuerySet":
    """`PROJECT/NAME/SCHEDULE` selects one schedule by name or id. `PROJECT/NAME` selects all of a pipeline's."""
    parts = name.split("/", 2)
    pipeline = get_pipeline(actor, "/".join(parts[:2]))
    schedules = pipeline.schedules.order_by("pk")
    if not (names := dict(schedules.values_list("pk", "name"))):
        raise NotFoundError(f"{pipeline} has no schedule.")
    if len(parts) < 3:
        return schedules
    matching_ids = [pk for pk, schedule_name in names.items() if parts[2] == (schedule_name or str(pk))]
    if len(matching_ids) > 1:
        raise InvalidInputError(f"{name} is the name of one schedule and the number of another. Rename the first.")
    if matching_ids := matching_ids or [pk for pk in names if str(pk) == parts[2]]:
        return schedules.filter(pk__in=matching_ids)
    raise NotFoundError(f"There is no schedule {name}. See `pipebeat schedules {pipeline}`.")


def find_schedule(pipeline: "Pipeline", name_or_id: str | None) -> "Schedule | None":
    """Resolve `--schedule`, or return None if it is omitted. A name takes precedence over an id."""
    if not name_or_id:
        return None
    schedules = list(pipeline.schedules.prefetch_for_display().order_by("pk"))
    by_id = {str(schedule.pk): schedule for schedule in schedules}
    by_name = {schedule.name: schedule for schedule in schedules}
    if match := (by_id | by_name).get(name_or_id):
        return match
    choices = "; ".join(f"{schedule.name or schedule.pk} ({schedule.summary})" for schedule in schedules) or "none"
    raise NotFoundError(f"{pipeline} has no schedule {name_or_id!r}. It has: {choices}.")


def get_run(actor: "Actor", name: str) -> "Run":
    """`name` is a run id, or `PROJECT/NAME` for that pipeline's latest started run (else its latest run)."""
    from executions.models import Run

    if is_number(name):
        return Run.objects.select_related("pipeline__project").get_for(actor, pk=int(name))
    if "/" not in name:
        raise InvalidInputError(f"Expected a run number or PROJECT/NAME, not {name!r}.")
    runs = get_pipeline(actor, name).runs.order_by("pk")
    if run := runs.filter(started_at__isnull=False).last() or runs.last():
        return run
    raise NotFoundError(f"{name} has no runs yet.")


def parse_key_values(texts: Iterable[str], option: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not (name and separator):
            # The message omits `text`, which could be a password.
            raise InvalidInputError(f"{option}: expected NAME=VALUE.")
        if name in values:
            raise InvalidInputError(f"{option}: {name} is specified twice.")
        values[name] = value
    return values


def parse_timestamp_option(text: str, zone: str, option: str) -> datetime:
    from schedules.definition import parse_timestamp, to_utc

    try:
        return to_utc(parse_timestamp(text), zone)
    except InvalidInputError as error:
        raise InvalidInputError(f"{option}: {error}") from None


def parse_duration_seconds(text: str, option: str) -> float:
    from pipelines.durations import parse_duration

    try:
        return int(text) if is_number(text) else parse_duration(text).total_seconds()
    except InvalidInputError as error:
        raise InvalidInputError(f"{option}: {error}") from None
