"""The commands that list and change pipelines."""

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import click

from pipebeat.cli import arguments
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.confirmation import confirm_deletion, run_with_answers, watermarks_option, yes_option
from pipebeat.cli.output import StatusText, format_cell, json_option, print_json, print_line, print_table
from pipebeat.garbage_collection import pause_garbage_collection
from pipelines.errors import ConflictError, InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from pipelines.access import Actor
    from pipelines.models import Pipeline

VERSION_RANGE = click.IntRange(1, 2**31 - 1)
force_option = click.option("--force", is_flag=True, help="Even if other pipelines depend on it.")


@click.command("pipelines")
@click.argument("scope", metavar="[PROJECT]", default="")
@click.option("--archived", is_flag=True, help="List the archived ones instead.")
@json_option
def list_pipelines(scope: str, archived: bool, as_json: bool) -> None:
    """List pipelines."""
    actor = connect_to_database()
    pipelines = arguments.list_pipelines_in_scope(actor, scope).filter(archived=archived)
    print_pipelines(pipelines.order_by("project__name", "name"), as_json)


@pause_garbage_collection()
def print_pipelines(pipelines: "QuerySet[Pipeline]", as_json: bool) -> None:
    from pipebeat.schemas.pipelines import PipelineOut, select_pipeline_fields

    if as_json:
        print_json([PipelineOut.from_model(pipeline) for pipeline in select_pipeline_fields(pipelines)])
        return
    rows = [
        (
            str(row),
            StatusText(row.state),
            row.published_version and row.published_version.number,
            StatusText("failed" if row.failing else ""),
            row.description[:100],
        )
        for row in select_pipeline_fields(pipelines)
    ]
    print_table(["Pipeline", "State", "Version", "Last run", "Description"], rows, "There are no pipelines.")


@click.command("pause")
@arguments.pipeline_argument
@click.option("--reason", default="", help="Displayed as the reason why it does not run.")
@click.option("--for", "pause_for", metavar="DURATION", help="Resume automatically after this duration, such as 2h.")
@click.option("--until", metavar="TIME", help="Resume automatically then. Default zone: its schedule's.")
def pause_pipeline(name: str, reason: str, pause_for: str | None, until: str | None) -> None:
    """Stop a pipeline's schedules from firing. Manual runs still work."""
    if pause_for and until:
        raise InvalidInputError("Specify --for or --until, not both.")
    actor = connect_to_database()
    from executions.selectors.timezones import get_default_timezone
    from pipelines.durations import parse_duration
    from pipelines.services import lifecycle

    pipeline = arguments.get_pipeline(actor, name)
    resume_at = arguments.parse_timestamp_option(until, get_default_timezone(pipeline), "--until") if until else None
    resume_at = datetime.now(UTC) + parse_duration(pause_for) if pause_for else resume_at
    lifecycle.pause_pipeline(actor, pipeline, reason, resume_at)
    print_line(f"{pipeline} is paused{f' until {format_cell(resume_at)}' if resume_at else ''}.")


def resume_pipeline(actor: "Actor", name: str, as_json: bool) -> None:
    from pipebeat.schemas.pipelines import PipelineOut
    from pipelines.services import lifecycle

    original = arguments.get_pipeline(actor, name)
    pipeline = lifecycle.resume_pipeline(actor, original)
    if as_json:
        print_json(PipelineOut.from_model(pipeline))
    elif original.paused:
        print_line(f"{pipeline} is no longer paused.")
    else:
        print_line(f"{pipeline} was not paused. To resume a failed run, give its number.")


@click.command("archive")
@arguments.pipeline_argument
@force_option
def archive_pipeline(name: str, force: bool) -> None:
    """Archive a pipeline, keeping its history."""
    actor = connect_to_database()
    from pipelines.services import lifecycle

    pipeline = arguments.get_pipeline(actor, name)
    try:
        lifecycle.archive_pipelines(actor, [pipeline], force=force)
    except ConflictError as error:
        raise ConflictError(f"{error} To archive it anyway, add --force.") from None
    print_line(f"{pipeline} is archived.")


@click.command("unarchive")
@arguments.pipeline_argument
def unarchive_pipeline(name: str) -> None:
    """Restore an archived pipeline."""
    actor = connect_to_database()
    from pipelines.services import lifecycle

    pipeline = lifecycle.restore_pipeline(actor, arguments.get_pipeline(actor, name))
    print_line(f"{pipeline} is {pipeline.state}.")


@click.command("delete")
@click.argument("name", metavar="PROJECT[/NAME[/SCHEDULE]]")
@force_option
@yes_option
def delete_object(name: str, force: bool, yes: bool) -> None:
    """Delete a project, pipeline or schedule permanently."""
    # Reject a trailing slash: in a script, sales/$PIPELINE with an empty variable must not select the project.
    if not all(parts := name.split("/")):
        raise InvalidInputError(f"{name!r} has an empty part.")
    actor = connect_to_database()
    from pipelines.services import lifecycle, projects
    from schedules.services.activation import delete_schedules

    if len(parts) == 1:
        project = arguments.get_project(actor, name)
        confirm_deletion(f"the project {project}, with its files, pipelines and runs", yes)
        projects.delete_project(actor, project, force=force)
    elif len(parts) == 2:
        pipeline = arguments.get_pipeline(actor, name)
        confirm_deletion(f"the pipeline {pipeline}, with its versions, schedules and runs", yes)
        lifecycle.delete_pipelines(actor, [pipeline], force=force)
    else:
        schedules = arguments.get_schedules(actor, name)
        confirm_deletion(f"the schedule {name} ({format_cell(schedules[0].summary)})", yes)
        delete_schedules(actor, schedules)
    print_line(f"Deleted {name}.")


@click.command("versions")
@arguments.pipeline_argument
@click.argument("version_number", metavar="[NUMBER]", type=VERSION_RANGE, required=False)
@json_option
def list_versions(name: str, version_number: int | None, as_json: bool) -> None:
    """List a pipeline's versions, or print one."""
    actor = connect_to_database()
    from pipebeat.definitions.yaml_writer import to_yaml
    from pipebeat.schemas.pipelines import VersionOut

    queryset = arguments.get_pipeline(actor, name).versions.select_related("created_by").order_by("-number")
    versions = [
        VersionOut.from_model(version)
        for version in ([queryset.get_for(actor, number=version_number)] if version_number else queryset)
    ]
    if as_json:
        print_json(versions[0] if version_number else versions)
    elif version_number:
        print_line(to_yaml(versions[0].definition).rstrip())
    else:
        rows = [
            (row.number, row.created_at, row.created_by, len(row.definition["steps"]), "yes" if row.published else "")
            for row in versions
        ]
        print_table(["Version", "Saved", "By", "Steps", "Published"], rows)


@click.command("rollback")
@arguments.pipeline_argument
@click.argument("version_number", metavar="NUMBER", type=VERSION_RANGE)
@watermarks_option
def roll_back_pipeline(name: str, version_number: int, watermarks: str | None) -> None:
    """Publish an earlier version's definition as a new version.

    Given the number of a draft, it publishes the draft.
    """
    actor = connect_to_database()
    from pipelines.services.versions import roll_back_pipeline

    pipeline = run_with_answers(
        partial(roll_back_pipeline, actor, arguments.get_pipeline(actor, name), version_number), watermarks=watermarks
    )
    print_line(
        f"{pipeline} was rolled back to version {version_number}. Published: {str(pipeline.published_version).lower()}."
    )


@click.command("watermarks")
@arguments.pipeline_argument
@click.option("--set", "assignments", metavar="NAME=VALUE", multiple=True, help="The next run reads rows after VALUE.")
@click.option("--reset", "resets", metavar="NAME", multiple=True, help="The next run reads all rows.")
@click.option("--force", is_flag=True, help="Even if rows are skipped or repeated.")
@json_option
def manage_watermarks(
    name: str, assignments: tuple[str, ...], resets: tuple[str, ...], force: bool, as_json: bool
) -> None:
    """Show, set or reset the watermarks of incremental loads."""
    changes = arguments.parse_key_values(assignments, "--set") | dict.fromkeys(resets)
    actor = connect_to_database()
    from django.db import transaction

    from pipelines.selectors.watermarks import get_watermark_values
    from pipelines.services import state

    pipeline = arguments.get_pipeline(actor, name)
    existing = get_watermark_values(actor, pipeline)
    if unknown := [key for key in resets if key not in {*existing, *(name.partition(" [")[0] for name in existing)}]:
        raise NotFoundError(f"{pipeline} has no watermark {unknown[0]!r}. It has: {', '.join(existing) or 'none'}.")

    @transaction.atomic
    def set_watermarks(force: bool) -> None:
        for key, value in changes.items():
            state.set_watermark(actor, pipeline, key, value, force=force)

    run_with_answers(set_watermarks, force=force)
    watermarks = get_watermark_values(actor, pipeline)
    if as_json:
        print_json(watermarks)
    else:
        print_table(["Watermark", "Value"], list(watermarks.items()), f"{pipeline} has no watermarks.")
