"""Applies definition files to the database in one transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from django.contrib.auth.models import User
from django.db import connection, transaction

from pipebeat.definitions.export import dump_pipeline, dump_schedule, get_schedules_by_pipeline, load_upstream_names
from pipebeat.definitions.loader import Definitions, ProjectDefinition, load_definitions
from pipebeat.definitions.report import Action, Report, format_diff
from pipebeat.definitions.schedule_matcher import match_schedules
from pipebeat.definitions.schema import ScheduledPipeline
from pipebeat.definitions.sources import Location, SourceFile, read_paths
from pipebeat.garbage_collection import pause_garbage_collection
from pipelines.access import Actor, Role
from pipelines.errors import ConfirmationRequiredError, ForbiddenError, InvalidInputError
from pipelines.models import Pipeline, Pool, Project
from pipelines.selectors.step_identity import has_same_content
from pipelines.services import lifecycle, pools, projects
from pipelines.services.versions import save_pipelines
from pipelines.services.watermark_edits import WatermarkChoice
from pipelines.step_ids import remove_step_ids
from schedules.calendar_definition import CalendarDefinition
from schedules.dependencies import graph
from schedules.models import BusinessCalendar, Schedule
from schedules.selectors.calendars import build_calendar_definition
from schedules.selectors.upstream_names import UpstreamNames
from schedules.services import calendars
from schedules.services.activation import delete_schedules
from schedules.services.schedules import ScheduleEdit, save_schedules

APPLY_LOCK_KEY = 0x7062_0A01

T = TypeVar("T")


def apply_files(
    actor: Actor, paths: Sequence[Path], owner: User | None = None, *, dry_run: bool = False, prune: bool = False
) -> Report:
    return apply_definitions(actor, load_definitions(read_paths(paths)), owner, dry_run=dry_run, prune=prune)


def apply_text(
    actor: Actor,
    text: str | bytes,
    owner: User | None = None,
    *,
    dry_run: bool = False,
    prune: bool = False,
    watermarks: WatermarkChoice | None = None,
) -> Report:
    """`text` may contain several documents, separated by `---` lines."""
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return apply_definitions(
        actor,
        load_definitions([SourceFile("definition", content)]),
        owner,
        dry_run=dry_run,
        prune=prune,
        watermarks=watermarks,
    )


@pause_garbage_collection()
@transaction.atomic
def apply_definitions(
    actor: Actor,
    definitions: Definitions,
    owner: User | None = None,
    *,
    dry_run: bool = False,
    prune: bool = False,
    watermarks: WatermarkChoice | None = None,
) -> Report:
    """`owner` owns the new projects. A dry run performs every change and rolls back, so it finds every error."""
    with connection.cursor() as cursor:
        # An advisory lock serializes concurrent applies, because objects that do not exist yet have no row to lock.
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [APPLY_LOCK_KEY])
    report = Report(dry_run=dry_run)
    _apply_pools_and_calendars(actor, definitions, report)
    updates = [_ProjectUpdate(actor, project, owner, report) for project in definitions.projects.values()]
    # All pipelines are saved first, because a schedule's upstream may be defined in a later file.
    _save_pipelines(updates, watermarks)
    for update in updates:
        update.save_schedules()
    _reject_cycles(actor, updates)
    if prune:
        _archive_undefined_pipelines(actor, updates, report)
    for update in updates:
        update.finish_pipelines(prune)
    if dry_run:
        transaction.set_rollback(True)
    return report


def _save_pipelines(updates: Sequence["_ProjectUpdate"], watermarks: WatermarkChoice | None) -> None:
    """Ask the questions of all projects at once, since `watermarks` answers them all."""
    errors = []
    for update in updates:
        try:
            update.save_pipelines(watermarks)
        except ConfirmationRequiredError as error:
            errors.append(error)
    if errors:
        raise ConfirmationRequiredError("\n".join(error.question for error in errors), "watermarks", errors[0].choices)


def _apply_pools_and_calendars(actor: Actor, definitions: Definitions, report: Report) -> None:
    sizes = dict(Pool.objects.values_list("name", "size"))
    for name, size in definitions.pools.items():
        if sizes.get(name) != size.value:
            with size.location.add_to_errors():
                pools.save_pool(actor, name, size.value)
            diff = _build_diff(report, lambda value: {"size": value}, sizes.get(name), size.value)
            report.add_change("updated" if name in sizes else "created", "pool", name, diff=diff)
    stored_calendars = BusinessCalendar.objects.in_bulk(definitions.calendars, field_name="name")
    for name, calendar in definitions.calendars.items():
        if (old := stored_calendars.get(name)) is None or old.days != calendar.value.days:
            with calendar.location.add_to_errors():
                calendars.save_calendar(actor, calendar.value)
            diff = _build_diff(
                report, CalendarDefinition.dump_options, build_calendar_definition(old) if old else None, calendar.value
            )
            report.add_change("updated" if old else "created", "calendar", name, diff=diff)


def _build_diff(report: Report, dump_options: Callable[[T], dict[str, Any]], old: T | None, new: T | None) -> str:
    if not report.dry_run:
        return ""
    return format_diff({} if old is None else dump_options(old), {} if new is None else dump_options(new))


class _ProjectUpdate:
    """Applies the definition of one project, in the phases that `apply_definitions` calls."""

    def __init__(self, actor: Actor, definition: ProjectDefinition, owner: User | None, report: Report) -> None:
        self.actor, self.definition, self.report = actor, definition, report
        with definition.location.add_to_errors():
            self.project = self._save_project(owner)
        self.pipelines = {row.name: row for row in self.project.pipelines.select_related("published_version")}
        self.changed_pipeline_ids: set[int] = set()
        self.edits: list[ScheduleEdit] = []
        self.schedule_locations: list[Location] = []

    def _save_project(self, owner: User | None) -> Project:
        name, description = self.definition.name, self.definition.description
        if not Project.objects.filter_visible(self.actor).filter(name=name).exists():
            self.report.add_change("created", "project", name)
            return projects.create_project(self.actor, name, description.value if description else "", owner)
        project = Project.objects.select_for_update(no_key=True).get_for(self.actor, Role.EDITOR, name=name)
        if owner and owner != project.owner:
            self.report.notes.append(f"{name} stays with its owner, {project.owner}.")
        if description and description.value != project.description:
            diff = _build_diff(self.report, lambda text: {"description": text}, project.description, description.value)
            self.report.add_change("updated", "project", name, diff=diff)
            project = projects.update_project_description(self.actor, project, description.value)
        return project

    def save_pipelines(self, watermarks: WatermarkChoice | None) -> None:
        # Comparing with the published version preserves a draft when the file is unchanged.
        pending = []
        for name, item in self.definition.pipelines.items():
            with item.location.add_to_errors():
                if not _is_published(self.pipelines.get(name), item.value):
                    pending.append(item)
        try:
            with _add_locations_to_errors([item.location for item in pending]):
                results = save_pipelines(
                    self.actor, self.project, [item.value for item in pending], publish=True, watermarks=watermarks
                )
        except ForbiddenError as error:
            location = next((item.location for item in pending if item.value.has_code), self.definition.location)
            raise ForbiddenError(str(location.build_error(error))) from None
        for result in results:
            old, new = self.pipelines.get(result.pipeline.name), result.pipeline
            diff = _build_diff(self.report, lambda pipeline: remove_step_ids(dump_pipeline(pipeline)), old, new)
            self.report.add_change("updated" if old else "created", "pipeline", new, diff=diff)
            if old and old.latest_version_id != old.published_version_id:
                self.report.notes.append(f"{new} had a draft, which stays among its versions.")
            self.pipelines[new.name] = new
            self.changed_pipeline_ids.add(new.pk)

    def save_schedules(self) -> None:
        stored_schedules, removed_schedules = get_schedules_by_pipeline(self.project, self.pipelines.values()), []
        upstream_names = load_upstream_names(self.actor, self.project, stored_schedules)
        for name, item in self.definition.pipelines.items():
            pipeline, schedules = self.pipelines[name], item.value.schedules
            matches = match_schedules(self.project.name, item.value.params, schedules, stored_schedules[pipeline.pk])
            self.edits += [ScheduleEdit(pipeline, *pair) for pair in zip(schedules, matches, strict=True)]
            self.schedule_locations += [item.location.join_path("schedules", index) for index in range(len(schedules))]
            for schedule in stored_schedules[pipeline.pk]:
                if schedule in matches:
                    continue
                if schedule.from_file:
                    removed_schedules.append(schedule)
                    self._report_schedule(schedule, None, upstream_names)
                else:
                    label = _format_label(schedule, upstream_names)
                    self.report.notes.append(f"{pipeline} keeps a schedule that no file created: {label}.")
        delete_schedules(self.actor, removed_schedules)
        old_schedules = [edit.schedule for edit in self.edits]
        with _add_locations_to_errors(self.schedule_locations):
            save_schedules(self.actor, self.project, self.edits, from_file=True, reject_cycles=False)
        # Reload them with their upstreams, which their summaries name.
        changed_ids = [
            edit.schedule.pk for edit in self.edits if edit.changed and edit.schedule and edit.definition.upstreams
        ]
        reloaded = Schedule.objects.prefetch_for_display().in_bulk(changed_ids)
        for old, edit in zip(old_schedules, self.edits, strict=True):
            if edit.changed and edit.schedule:
                self._report_schedule(old, reloaded.get(edit.schedule.pk, edit.schedule), upstream_names)

    def _report_schedule(self, old: Schedule | None, new: Schedule | None, upstream_names: UpstreamNames) -> None:
        schedule = new or old
        assert schedule
        is_redacted = old is not None and upstream_names.get_names(old) != old.upstream_names
        diff = "" if is_redacted else _build_diff(self.report, dump_schedule, old, new)
        action: Action = "updated" if old and new else "created" if new else "removed"
        self.report.add_change(action, "schedule", schedule.pipeline, _format_label(schedule, upstream_names), diff)
        self.changed_pipeline_ids.add(schedule.pipeline_id)

    def finish_pipelines(self, prune: bool) -> None:
        """Restore archived pipelines if `prune` is set, and count the unchanged ones."""
        for name in self.definition.pipelines:
            pipeline = self.pipelines[name]
            if pipeline.archived and prune:
                self.report.add_change("restored", "pipeline", lifecycle.restore_pipeline(self.actor, pipeline))
                continue
            if pipeline.archived:
                self.report.notes.append(f"{pipeline} stays archived. Restore it, or apply with --prune.")
            self.report.unchanged += pipeline.pk not in self.changed_pipeline_ids


def _format_label(schedule: Schedule, upstream_names: UpstreamNames) -> str:
    return schedule.name or upstream_names.get_summary(schedule)


def _is_published(pipeline: Pipeline | None, definition: ScheduledPipeline) -> bool:
    if pipeline is None or pipeline.published_version is None:
        return False
    return pipeline.description == definition.description and has_same_content(
        pipeline.published_version, definition.dump_content()
    )


@contextmanager
def _add_locations_to_errors(locations: Sequence[Location]) -> Iterator[None]:
    """Add the location to errors whose `field` starts with an index into `locations`."""
    try:
        yield
    except InvalidInputError as error:
        index, _, field = error.field.partition(".")
        if not index.isdecimal():
            raise
        raise locations[int(index)].build_error(InvalidInputError(str(error), field)) from None


def _reject_cycles(actor: Actor, updates: Sequence[_ProjectUpdate]) -> None:
    """Runs last: reversing a dependency between two projects creates a temporary cycle."""
    pairs = (pair for update in updates for pair in zip(update.edits, update.schedule_locations, strict=True))
    upstream_edits = [(edit, location) for edit, location in pairs if edit.changed and edit.definition.upstreams]
    if upstream_edits and (cycle := graph.find_cycle()):
        members = set(cycle)
        edit, location = next(
            (pair for pair in reversed(upstream_edits) if pair[0].pipeline.pk in members), upstream_edits[-1]
        )
        raise location.build_error(
            graph.build_cycle_error(actor, cycle, "after" if edit.definition.after else "wait_for")
        )


def _archive_undefined_pipelines(actor: Actor, updates: Sequence[_ProjectUpdate], report: Report) -> None:
    """Skip pipelines that were never published: they are work in progress, and no file has defined them."""
    undefined_pipelines = [
        pipeline
        for update in updates
        for name, pipeline in update.pipelines.items()
        if name not in update.definition.pipelines and pipeline.state not in ("archived", "draft")
    ]
    lifecycle.archive_pipelines(actor, undefined_pipelines)
    for pipeline in undefined_pipelines:
        report.add_change("archived", "pipeline", pipeline)
