"""`pipebeat show`."""

from typing import TYPE_CHECKING

import click

from pipebeat.cli import arguments
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.output import StatusText, json_option, print_fields, print_json, print_line, print_table
from pipebeat.cli.pipelines import print_pipelines
from pipebeat.cli.schedules import print_schedules

if TYPE_CHECKING:
    from executions.models import Run
    from pipelines.access import Actor
    from pipelines.models import Pipeline, Project
    from schedules.models.schedules import ScheduleQuerySet

LATEST_RUN_COUNT = 5


@click.command("show")
@click.argument("name", metavar="RUN | PROJECT[/NAME[/SCHEDULE]]")
@json_option
def show_object(name: str, as_json: bool) -> None:
    """Show a run, project, pipeline or schedule.

    A number is a run. Write a project whose name is a number with a slash after it.
    """
    actor = connect_to_database()
    depth = name.removesuffix("/").count("/")
    if arguments.is_number(name):
        _show_run(actor, arguments.get_run(actor, name), as_json)
    elif depth == 0:
        _show_project(arguments.get_project(actor, name), as_json)
    elif depth == 1:
        _show_pipeline(actor, arguments.get_pipeline(actor, name.removesuffix("/")), as_json)
    else:
        _show_schedule(actor, arguments.get_schedules(actor, name), as_json)


def _show_project(project: "Project", as_json: bool) -> None:
    from pipebeat.schemas.pipelines import ProjectOut

    if as_json:
        print_json(ProjectOut.from_model(project))
        return
    members = project.memberships.select_related("user").order_by("user__username")
    print_fields(
        {
            "Project": project.name,
            "Description": project.description,
            "Owner": project.owner,
            "Shared with": [f"{member.user} ({member.get_role_display().lower()})" for member in members],
            "Connections": list(project.connections.all()),
            "Files": project.directory,
        }
    )
    print_line()
    print_pipelines(project.pipelines.order_by("name"), as_json)


def _show_pipeline(actor: "Actor", pipeline: "Pipeline", as_json: bool) -> None:
    from pipebeat.cli.runs import print_runs
    from pipebeat.definitions.yaml_writer import to_yaml
    from pipebeat.schemas.pipelines import PipelineDetail
    from pipebeat.schemas.runs import RunOut

    row = PipelineDetail.from_model(pipeline)
    if as_json:
        print_json(row)
        return
    print_fields(
        {
            "Pipeline": pipeline,
            "Description": row.description,
            "State": StatusText(row.state),
            "Paused because": row.pause_reason,
            "Resumes": row.resume_at,
            "Published": row.published_version and f"version {row.published_version}",
            "Draft": f"version {row.latest_version}, shown here" if row.latest_version != row.published_version else "",
        }
    )
    print_line(f"\n{to_yaml(row.definition)}")
    print_schedules(actor, pipeline.schedules.all().order_by("pk"), as_json)
    print_line()
    print_runs(RunOut.from_models(pipeline.runs.order_by("-pk")[:LATEST_RUN_COUNT], actor))


def _show_schedule(actor: "Actor", schedules: "ScheduleQuerySet", as_json: bool) -> None:
    from pipebeat.definitions.yaml_writer import to_yaml
    from pipebeat.schemas.schedules import ScheduleOut, annotate_schedule_fields

    row = ScheduleOut.from_model(annotate_schedule_fields(schedules).list_with_upstreams()[0], actor)
    if as_json:
        print_json(row)
        return
    print_fields(
        {
            "Schedule": f"{row.pipeline}/{row.name or row.id}",
            "When": f"{row.summary} ({row.timezone})",
            "Status": StatusText(row.status),
            "Problem": row.error,
            "Next run": row.next_run,
            "Last run": row.last_run_at,
            "Made by a file": row.from_file,
        }
    )
    print_line(f"\n{to_yaml(row.definition).rstrip()}")


def _show_run(actor: "Actor", run: "Run", as_json: bool) -> None:
    from pipebeat.cli.run_progress import STEP_HEADINGS, build_step_rows
    from pipebeat.cli.runs import format_run_duration
    from pipebeat.schemas.runs import RunDetail

    row = RunDetail.from_model(run, actor)
    if as_json:
        print_json(row)
        return
    print_fields(
        {
            "Test run" if row.is_test else "Run": f"{row.id} of {row.pipeline}",
            "Status": StatusText(row.status),
            "Reason": row.reason,
            "Source": row.source.lower() + (f", by {row.started_by}" if row.started_by else ""),
            "Slot": row.scheduled_for,
            "Date": f"{row.date} ({row.timezone})",
            "Parameters": row.params,
            "Version": row.version,
            "Started": row.started_at,
            "Took": format_run_duration(row),
        }
    )
    for attempt in row.tries:
        print_line(f"\nAttempt {attempt.number}, on {attempt.worker}: {attempt.status}")
        print_table(STEP_HEADINGS, build_step_rows(attempt.steps))
    for step in row.steps:
        if step.status == "failed":
            print_line(f"\n{(step.traceback or step.message).rstrip()}")
