"""The command that shows the table after a step."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pipebeat.cli.bootstrap import connect_to_database
from pipelines.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from executions.services.previews import Candidate, PreviewResult
    from pipelines.access import Actor
    from pipelines.definition import PipelineDefinition
    from pipelines.models import Project

MAX_CELL_WIDTH = 40
JSON_FIELDS = ("rows", "columns", "sample", "notes", "candidates")


@click.command("preview")
@click.argument("pipeline", metavar="PROJECT/NAME")
@click.option(
    "--file", "-f", type=click.Path(exists=True, path_type=Path), help="Read the pipeline from this definition file."
)
@click.option("--step", metavar="N_OR_NAME", help="The step after which to stop. By default, the last.")
@click.option("--rows", type=int, default=20, show_default=True)
@click.option("--param", "params", metavar="K=V", multiple=True, help="A parameter's value.")
@click.option("--json", "as_json", is_flag=True)
def preview_pipeline(
    pipeline: str, file: Path | None, step: str | None, rows: int, params: tuple[str, ...], as_json: bool
) -> None:
    """Show the table after a step of the latest version, writing nothing."""
    if malformed := [text for text in params if "=" not in text]:
        raise InvalidInputError(f"Write --param as NAME=VALUE, not {malformed[0]!r}.")
    actor = connect_to_database()
    from executions.worker.preview_runner import run_local_preview

    project, definition = _load_from_file(file, pipeline) if file else _load_latest_version(actor, pipeline)
    result = run_local_preview(actor, project, definition, step, dict(text.split("=", 1) for text in params), rows)
    for note in result.notes:
        click.echo(note, err=True)
    if as_json and (result.candidates or not result.error):
        click.echo(json.dumps({name: value for name, value in asdict(result).items() if name in JSON_FIELDS}))
    elif not result.error:
        click.echo(_format_table(result))
    else:
        for candidate in result.candidates:
            click.echo(_format_candidate(candidate), err=True)
    if result.error:
        raise click.ClickException(result.error)


def _load_latest_version(actor: "Actor", full_name: str) -> tuple["Project", "PipelineDefinition"]:
    from pipelines.models import Pipeline
    from pipelines.selectors.definitions import build_pipeline_definition

    pipeline = Pipeline.objects.get_by_full_name(actor, full_name)
    return pipeline.project, build_pipeline_definition(pipeline)


def _load_from_file(file: Path, full_name: str) -> tuple["Project", "PipelineDefinition"]:
    from pipebeat.definitions.loader import load_definitions
    from pipebeat.definitions.sources import read_paths
    from pipelines.models import Project

    projects = load_definitions(read_paths([file])).projects.values()
    defined = {
        f"{project.name}/{name}": entry.value for project in projects for name, entry in project.pipelines.items()
    }
    if full_name not in defined:
        raise NotFoundError(f"{file} defines no pipeline {full_name!r}. It defines: {', '.join(defined) or 'none'}.")
    name = full_name.partition("/")[0]
    return Project.objects.filter(name=name).first() or Project(name=name), defined[full_name]


def _format_candidate(candidate: "Candidate") -> str:
    heading = f"With {json.dumps(candidate.options, ensure_ascii=False)}"
    if candidate.assumed_options:
        heading += f", assuming {json.dumps(candidate.assumed_options, ensure_ascii=False)}"
    lines = [_escape_control_characters(text) for text in (f"{heading}:", *candidate.notes)]
    return "\n".join([*lines, *([] if candidate.rows is None else [_format_table(candidate)]), ""])


def _format_table(result: "PreviewResult | Candidate") -> str:
    if result.rows is None:
        return "There is no table after this step."
    names, types = zip(*result.columns, strict=True)
    lines = [
        [_format_sample_value(text) for text in row]
        for row in (names, [type_name.lower() for type_name in types], *result.sample)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(2, ["-" * width for width in widths])
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*table, f"{len(result.sample):,} of {result.rows:,} row{'' if result.rows == 1 else 's'}"])


def _format_sample_value(text: str | None) -> str:
    text = "NULL" if text is None else _escape_control_characters(text)
    return text if len(text) <= MAX_CELL_WIDTH else text[: MAX_CELL_WIDTH - 1] + "…"


def _escape_control_characters(text: str) -> str:
    """Prevent the data from injecting terminal escape sequences."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
