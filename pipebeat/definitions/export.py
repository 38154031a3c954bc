"""Exports a project as a definition file. Steps refer to connections by name, so the file contains no secret."""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from pipebeat.definitions.schedule_matcher import compute_export_id
from pipebeat.definitions.yaml_writer import format_comments, to_yaml
from pipebeat.garbage_collection import pause_garbage_collection
from pipelines.access import Actor, Role
from pipelines.errors import ForbiddenError
from pipelines.models import Pipeline, Pool, Project
from pipelines.selectors.definitions import redact_versions
from schedules.columns import build_schedule_definition
from schedules.models import BusinessCalendar, Schedule
from schedules.selectors.calendars import build_calendar_definition
from schedules.selectors.upstream_names import UpstreamNames


@pause_garbage_collection()
def export_project(actor: Actor, project: Project) -> str:
    """Export the published versions, because `apply` publishes. A comment at the top lists what is omitted."""
    project = Project.objects.get_for(actor, pk=project.pk)
    stored_pipelines = list(project.pipelines.select_related("published_version").order_by("pk"))
    redact_versions(actor, project, [pipeline.published_version for pipeline in stored_pipelines])
    stored_schedules = get_schedules_by_pipeline(project, stored_pipelines)
    # The file would reveal hidden upstreams, and applying a file without them would delete their schedules.
    if load_upstream_names(actor, project, stored_schedules).hidden_ids:
        raise ForbiddenError(f"{project} depends on a pipeline that you cannot see, so only its owner can export it.")
    pipelines, notes, pools = [], [], set()
    for pipeline in stored_pipelines:
        if pipeline.archived or pipeline.published_version is None:
            notes.append(f"Left out: {pipeline.name} ({pipeline.state}).")
            continue
        if pipeline.latest_version_id != pipeline.published_version_id:
            notes.append(f"Left out: the unpublished draft of {pipeline.name}.")
        valid_schedules = [
            schedule for schedule in stored_schedules[pipeline.pk] if schedule.is_timed or schedule.upstream_names
        ]
        if len(valid_schedules) < len(stored_schedules[pipeline.pk]):
            notes.append(f"Left out: a schedule of {pipeline.name} whose upstream was deleted.")
        schedules = [
            dump_schedule(schedule) | ({} if schedule.from_file else {"id": compute_export_id(schedule)})
            for schedule in valid_schedules
        ]
        pipelines.append(dump_pipeline(pipeline) | _drop_empty_options(schedules=schedules))
        pools.add(pipeline.pool)
    used_calendars = BusinessCalendar.objects.filter(
        schedules__pipeline__project=project, schedules__pipeline__archived=False
    ).distinct()
    document = _drop_empty_options(
        project=project.name,
        description=project.description,
        pools=dict(Pool.objects.filter(name__in=pools).values_list("name", "size")),
        calendars=[build_calendar_definition(calendar).dump_options() for calendar in used_calendars],
        pipelines=pipelines,
    )
    return format_comments(notes) + to_yaml(document)


def load_upstream_names(actor: Actor, project: Project, schedules: dict[int, list[Schedule]]) -> UpstreamNames:
    """Redact nothing for the project's owner, who must always be able to export it."""
    is_owner = project.get_role(actor) == Role.OWNER
    return UpstreamNames(actor, () if is_owner else chain.from_iterable(schedules.values()))


def get_schedules_by_pipeline(project: Project, pipelines: Iterable[Pipeline]) -> dict[int, list[Schedule]]:
    schedules, pipelines_by_id = defaultdict(list), {pipeline.pk: pipeline for pipeline in pipelines}
    for schedule in Schedule.objects.filter(pipeline__project=project).order_by("pk").list_with_upstreams():
        if pipeline := pipelines_by_id.get(schedule.pipeline_id):
            schedule.pipeline = pipeline
            schedules[pipeline.pk].append(schedule)
    return schedules


def dump_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    version = pipeline.published_version
    content: dict[str, Any] = json.loads(version.definition) if version else {}
    return _drop_empty_options(name=pipeline.name, description=pipeline.description) | content


def dump_schedule(schedule: Schedule) -> dict[str, Any]:
    definition = build_schedule_definition(schedule)
    # CRON_TZ= would override an omitted `timezone`.
    return definition.dump_options() | ({"timezone": schedule.timezone} if "TZ=" in schedule.cron.upper() else {})


def _drop_empty_options(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}
