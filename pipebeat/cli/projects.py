"""The commands that list and create projects."""

import click

from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.groups import DefaultListGroup
from pipebeat.cli.output import json_option, print_json, print_line, print_table


@click.group("projects", cls=DefaultListGroup)
def manage_projects() -> None:
    """List and create projects."""


@manage_projects.command("list")
@json_option
def list_projects(as_json: bool) -> None:
    """List projects."""
    actor = connect_to_database()
    from django.db.models import Count

    from pipebeat.schemas.pipelines import ProjectOut
    from pipelines.models import Pipeline, Project

    projects = Project.objects.filter_visible(actor).select_related("owner")
    if as_json:
        print_json([ProjectOut.from_model(project) for project in projects])
        return
    pipeline_counts = dict(Pipeline.objects.filter(archived=False).values_list("project").annotate(count=Count("*")))
    rows = [
        (project.name, project.owner, pipeline_counts.get(project.pk, 0), project.description) for project in projects
    ]
    print_table(["Project", "Owner", "Pipelines", "Description"], rows, "There are no projects. See `pipebeat apply`.")


@manage_projects.command("create")
@click.argument("name")
@click.option("--owner", metavar="USER", help="By default, admin.")
def add_project(name: str, owner: str | None) -> None:
    """Create an empty project, so that it can be given connections."""
    actor = connect_to_database()
    from pipelines.services.projects import create_project, get_active_user

    project = create_project(actor, name, owner=get_active_user(owner) if owner else None)
    print_line(f"Created the project {project}, which belongs to {project.owner}.")
