"""The commands for definition files."""

import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from pipebeat.cli import arguments
from pipebeat.cli.bootstrap import connect_to_database
from pipebeat.cli.confirmation import run_with_answers, watermarks_option
from pipebeat.cli.output import StatusText, format_count, json_option, print_json, print_line, print_table
from pipebeat.garbage_collection import pause_garbage_collection
from pipelines.errors import InvalidInputError

if TYPE_CHECKING:
    from pipebeat.definitions.loader import Definitions
    from pipebeat.definitions.report import Report

paths_argument = click.argument(
    "paths", metavar="FILE_OR_DIRECTORY...", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True)
)


@click.command("apply")
@paths_argument
@click.option("--owner", metavar="USER", help="The owner of any project that this creates.  [default: admin]")
@click.option("--dry-run", is_flag=True, help="Show the diff, and change nothing.")
@click.option("--prune", is_flag=True, help="Archive the pipelines of these projects that the files do not name.")
@watermarks_option
@json_option
@pause_garbage_collection()
def apply_files(
    paths: tuple[str, ...], owner: str | None, dry_run: bool, prune: bool, watermarks: str | None, as_json: bool
) -> None:
    """Create or update, and publish, what files define.

    The change is atomic. A directory means all YAML files under it, and - means standard input.
    """
    definitions = _read_definition_files(paths)
    actor = connect_to_database()
    from pipebeat.definitions.apply import apply_definitions
    from pipelines.services.projects import get_active_user

    user = get_active_user(owner, "owner") if owner else None
    report = run_with_answers(
        partial(apply_definitions, actor, definitions, user, dry_run=dry_run, prune=prune), watermarks=watermarks
    )
    if as_json:
        print_json(report)
    else:
        _print_report(report)


@click.command("validate")
@paths_argument
@json_option
@pause_garbage_collection()
def validate_files(paths: tuple[str, ...], as_json: bool) -> None:
    """Validate definition files, without a database.

    The files are treated as complete projects. Connections, pools and calendars are checked only by `apply`.
    """
    from pipebeat.definitions.validation import validate_definitions

    unchecked_upstreams = validate_definitions(definitions := _read_definition_files(paths))
    pipelines = [item.value for project in definitions.projects.values() for item in project.pipelines.values()]
    counts = {
        "project": len(definitions.projects),
        "pipeline": len(pipelines),
        "schedule": sum(len(pipeline.schedules) for pipeline in pipelines),
    }
    if as_json:
        print_json({f"{noun}s": total for noun, total in counts.items()} | {"unchecked_upstreams": unchecked_upstreams})
        return
    print_line(f"Valid: {', '.join(format_count(total, noun) for noun, total in counts.items())}.")
    if unchecked_upstreams:
        print_line(f"Not checked, since their projects are not in these files: {', '.join(unchecked_upstreams)}.")


@click.command("export")
@click.argument("project")
def export_definitions(project: str) -> None:
    """Print a project's definition file."""
    actor = connect_to_database()
    from pipebeat.definitions.export import export_project

    click.echo(export_project(actor, arguments.get_project(actor, project)).encode(), nl=False)


@click.command("schema")
@pause_garbage_collection()
def print_schema() -> None:
    """Print the JSON Schema of definition files, for editors."""
    from pipebeat.definitions.json_schema import build_json_schema

    click.echo(json.dumps(build_json_schema(), indent=2))


@click.command("import-crontab")
@click.argument("file", type=click.File("rb"))
@click.option("--project", default="cron", show_default=True, help="The project to define.")
@click.option("--timezone", help="The zone of the machine whose cron ran it.  [default: this machine's]")
@click.option("--user-column/--no-user-column", default=None, help="Whether a user name precedes each command.")
def import_crontab(file: BinaryIO, project: str, timezone: str | None, user_column: bool | None) -> None:
    """Convert a crontab to a definition file.

    It prints the file, and lists what it could not convert: crontab -l | pipebeat import-crontab - > cron.yaml
    """
    from tzlocal import get_localzone_name

    from pipebeat.definitions import crontab

    try:
        imported = crontab.import_crontab(
            crontab.read_crontab_text(file), project, timezone or get_localzone_name() or "UTC", user_column
        )
    except InvalidInputError as error:
        hint = " Use --user-column or --no-user-column." if error.field == "user_column" else ""
        raise InvalidInputError(f"{error}{hint}") from None
    click.echo(imported.text.encode(), nl=False)
    for note in imported.notes:
        print_line(note, "yellow", err=True)
    print_line(
        f"Carried over {format_count(imported.job_count, 'job')}. Stop cron from running them before you apply this.",
        err=True,
    )


def _read_definition_files(paths: tuple[str, ...]) -> "Definitions":
    from pipebeat.definitions.loader import load_definitions
    from pipebeat.definitions.sources import SourceFile, read_paths

    sources = read_paths([Path(path) for path in paths if path != "-"])
    if "-" in paths:
        sources.append(SourceFile.from_stream("stdin", sys.stdin.buffer))
    return load_definitions(sources)


def _print_report(report: "Report") -> None:
    if report.dry_run:
        for change in report.changes:
            print_line(f"{change.action} {change.kind} {change.name}  {change.detail}".rstrip(), "cyan")
            for line in change.diff.splitlines():
                print_line(f"  {line}", {"+": "green", "-": "red"}.get(line[:1]))
    else:
        rows = [(StatusText(change.action), change.kind, change.name, change.detail) for change in report.changes]
        print_table(["Change", "Of", "Name", "Schedule"], rows)
    for note in report.notes:
        print_line(note, "yellow")
    counts = Counter((change.kind, change.action) for change in report.changes)
    summary = ", ".join(f"{format_count(total, kind)} {action}" for (kind, action), total in counts.items())
    unchanged_note = f" {format_count(report.unchanged, 'pipeline')} unchanged." if report.unchanged else ""
    if report.dry_run:
        print_line(f"Dry run, so nothing was changed. Applying would give: {summary or 'no change'}.{unchanged_note}")
    else:
        print_line(f"{summary or 'Nothing to change'}.{unchanged_note}")
