"""Validates definitions against each other, without a database."""

from graphlib import CycleError, TopologicalSorter

from pipebeat.definitions.loader import DefinitionErrors, Definitions
from pipebeat.definitions.sources import Location
from pipelines.errors import InvalidInputError
from pipelines.steps.parameters import validate_parameter_values
from pipelines.steps.partial_rows import check_partial_rows


def validate_definitions(definitions: Definitions) -> list[str]:
    """Treat the files as complete projects. Return the upstreams in other projects, which cannot be validated."""
    errors, external_upstreams = DefinitionErrors(), set()
    upstreams: dict[str, dict[str, Location]] = {}
    for project in definitions.projects.values():
        for name, pipeline in project.pipelines.items():
            with errors.collect_at(pipeline.location):
                pipeline.value.dump_json()
                check_partial_rows(pipeline.value.steps)
            pipeline_upstreams = upstreams[f"{project.name}/{name}"] = {}
            for index, schedule in enumerate(pipeline.value.schedules):
                with errors.collect_at(location := pipeline.location.join_path("schedules", index)):
                    validate_parameter_values(pipeline.value.params, schedule.params)
                    option = "after" if schedule.after else "wait_for"
                    for upstream in schedule.upstreams:
                        project_name, _, pipeline_name = upstream.rpartition("/")
                        if (project_name := project_name or project.name) not in definitions.projects:
                            external_upstreams.add(upstream)
                        elif pipeline_name not in definitions.projects[project_name].pipelines:
                            raise InvalidInputError(f"These files define no pipeline {upstream!r}.", option)
                        pipeline_upstreams[f"{project_name}/{pipeline_name}"] = location.join_path(option)
    try:
        TopologicalSorter(upstreams).prepare()
    except CycleError as error:
        cycle = error.args[1]
        message = f"These pipelines would wait for each other in a dependency cycle: {' → '.join(cycle)}."
        errors.add_error(upstreams[cycle[-1]][cycle[-2]].build_error(message))
    errors.raise_any()
    return sorted(external_upstreams)
