"""Making and changing schedules. `save_schedules` takes many at once, so that a large file applies quickly."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import transaction

from executions import database
from executions.models import SkipReason
from executions.services.run_creation import NewRun
from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline, Project
from pipelines.services import audit
from pipelines.steps.parameters import validate_parameter_values
from pipelines.validation import prefix_error_field
from schedules.columns import TIMING, columns_of, fill
from schedules.definition import ScheduleDefinition
from schedules.dependencies import graph, wait_conditions
from schedules.models import BusinessCalendar, Schedule, Upstream, UpstreamEvent
from schedules.services import activation
from schedules.slots import ledger

CHANNEL_KINDS = ("apprise", "smtp")


@dataclass
class ScheduleEdit:
    pipeline: Pipeline
    definition: ScheduleDefinition
    schedule: Schedule | None = None  # None makes a new one. `save_schedules` puts the stored schedule here.
    changed: bool = False


def save_schedule(
    actor: Actor, pipeline: Pipeline, definition: ScheduleDefinition, schedule: Schedule | None = None
) -> Schedule:
    edit = ScheduleEdit(pipeline, definition, schedule)
    try:
        save_schedules(actor, pipeline.project, [edit])
    except InvalidInputError as error:
        raise InvalidInputError(str(error), error.field.partition(".")[2]) from None
    assert edit.schedule
    return edit.schedule


@transaction.atomic
def save_schedules(
    actor: Actor,
    project: Project,
    edits: Sequence[ScheduleEdit],
    *,
    from_file: bool = False,
    refuse_circles: bool = True,
) -> None:
    """An unchanged schedule is left alone. An error's field starts with the index of the edit at fault.

    A caller that saves several projects in one transaction may look for circles itself, once, at the end.
    """
    saving = _Saving(actor, Project.objects.get_for(actor, Role.OPERATOR, pk=project.pk), edits, from_file)
    for index, edit in enumerate(edits):
        try:
            saving.add(edit)
        except InvalidInputError as error:
            raise prefix_error_field(index, error) from None
    saving.store()
    if refuse_circles and saving.links and (cycle := graph.find_cycle()):
        index = max(i for i, edit in enumerate(edits) if edit.pipeline.pk in cycle and edit.definition.upstreams)
        raise graph.build_cycle_error(actor, cycle, f"{index}.{_upstream_field(edits[index].definition)}")


def _upstream_field(definition: ScheduleDefinition) -> str:
    return "after" if definition.after else "wait_for"


class _Saving:
    def __init__(self, actor: Actor, project: Project, edits: Sequence[ScheduleEdit], from_file: bool) -> None:
        self.actor, self.project, self.from_file = actor, project, from_file
        self.upstreams = graph.find_upstreams(
            actor, project, {name for edit in edits for name in edit.definition.upstreams}
        )
        if unwatched := {upstream.pk for upstream in self.upstreams.values() if not upstream.has_success_listeners}:
            # Their rows change too. Two edits that take all their rows in one order cannot deadlock.
            both = Pipeline.objects.filter(pk__in=unwatched | {edit.pipeline.pk for edit in edits})
            list(both.select_for_update(no_key=True).order_by("pk").values_list("pk"))
        # Locked, so that a pause or a publish at the same moment cannot miss a new schedule.
        pipelines = project.pipelines.filter(pk__in={edit.pipeline.pk for edit in edits}).order_by("pk")
        pipelines = pipelines.select_related("published_version", "latest_version")
        self.pipelines = pipelines.select_for_update(no_key=True, of=["self"]).in_bulk()
        schedules = activation.locked(Schedule.objects.filter(pipeline__in=self.pipelines)).select_related(None)
        self.schedules = {schedule.pk: schedule for schedule in schedules.list_with_upstreams()}
        self.names = {(schedule.pipeline_id, schedule.name): schedule for schedule in self.schedules.values()}
        names_calendar = any(edit.definition.calendar for edit in edits)
        self.calendars = BusinessCalendar.objects.in_bulk(field_name="name") if names_calendar else {}
        self.now: datetime = database.get_database_time()
        self.changed: list[Schedule] = []
        self.records: list[NewRun] = []
        self.links: list[tuple[Schedule, list[Pipeline]]] = []
        self.entries: list[Any] = []

    @cached_property
    def channels(self) -> set[str]:
        return set(self.project.connections.filter(kind__in=CHANNEL_KINDS).values_list("name", flat=True))

    def add(self, edit: ScheduleEdit) -> None:
        definition, pipeline = edit.definition, self.pipelines.get(edit.pipeline.pk)
        schedule = (
            self.schedules.get(edit.schedule.pk)
            if edit.schedule
            else Schedule(from_file=self.from_file, created_at=self.now)
        )
        if pipeline is None or schedule is None or (schedule.pk and schedule.pipeline_id != pipeline.pk):
            raise InvalidInputError("That schedule or its pipeline no longer exists.", "pipeline")
        edit.schedule, schedule.pipeline = schedule, pipeline
        values = self._checked(schedule, definition)
        known = [upstream.pipeline for upstream in schedule.upstream_links] if schedule.pk else []
        upstreams = self._upstreams(schedule, definition, known)
        different = {field for field, value in values.items() if getattr(schedule, field) != value}
        if schedule.pk and not different and upstreams == known and not schedule.error:
            return
        if upstreams != known or (schedule.pk and different & {"kind", "require", "outcome", "within"}):
            self.links.append((schedule, upstreams))
        if different & {"notify_on_failure", "ready_by"} and (definition.notify_on_failure or definition.ready_by):
            schedule.notify_user = self.actor.user
        self._change(schedule, values, different, definition)
        edit.changed = True
        self.changed.append(schedule)
        action = "changed a schedule of" if schedule.pk else "scheduled"
        self.entries.append(
            audit.build_entry(self.actor, action, pipeline, self.project.pk, json.dumps(definition.dump_options()))
        )

    def _checked(self, schedule: Schedule, definition: ScheduleDefinition) -> dict[str, Any]:
        values = columns_of(definition, self.calendars)
        values["enabled"] = schedule.enabled if definition.enabled is None else definition.enabled
        version = schedule.pipeline.published_version or schedule.pipeline.latest_version
        # Reading a version costs more than all the rest, and most declare no parameter.
        if version and (definition.params or '"params"' in version.definition):
            values["params"] = validate_parameter_values(version.spec.params, definition.params)
        if definition.name and self.names.setdefault((schedule.pipeline_id, definition.name), schedule) is not schedule:
            raise InvalidInputError(f"The pipeline already has a schedule called {definition.name!r}.", "name")
        for name in definition.notify:
            if name not in self.channels:
                raise InvalidInputError(f"This project has no e-mail or Apprise connection {name!r}.", "notify")
        return values

    def _upstreams(self, schedule: Schedule, definition: ScheduleDefinition, known: list[Pipeline]) -> list[Pipeline]:
        # Someone who cannot see an upstream may still change the rest of a schedule that has it.
        kept = dict(zip(schedule.upstream_names, known, strict=True)) if known else {}
        found = []
        for name in definition.upstreams:
            if (upstream := self.upstreams.get(name) or kept.get(name)) is None:
                message = f"There is no pipeline {name!r} that the project's owner and you can both see."
                raise InvalidInputError(message, _upstream_field(definition))
            found.append(upstream)
        return list(dict.fromkeys(found))

    def _change(
        self, schedule: Schedule, values: dict[str, Any], different: set[str], definition: ScheduleDefinition
    ) -> None:
        retimed = not schedule.pk or bool(schedule.error) or not different.isdisjoint(TIMING)
        if schedule.pk and retimed:
            self.records += ledger.close_books(schedule, self.now, SkipReason.CHANGED)
            schedule.timing_changed_at = schedule.processed_until
        fill(schedule, values, self.calendars.get(definition.calendar), self.now)
        if retimed:
            ledger.require_future(schedule, self.now)
        if schedule.pk:
            ledger.aim(schedule)
            if retimed and not schedule.runs.exists():
                ledger.open_window(schedule)
            self.records += activation.switch(schedule, self.now)
        else:
            schedule.inactive_cause, schedule.inactive_note = (
                activation.get_inactive_cause(schedule),
                activation.inactive_note(schedule),
            )
            activation.begin(schedule, self.now)

    def store(self) -> None:
        relinked = [schedule for schedule, _ in self.links if schedule.pk]
        activation.store(self.changed, self.records, self.now)
        if relinked:
            UpstreamEvent.objects.filter(upstream__schedule__in=relinked).delete()
            Upstream.objects.filter(schedule__in=relinked).delete()
        links = [
            Upstream(schedule=schedule, pipeline=pipeline)
            for schedule, pipelines in self.links
            for pipeline in pipelines
        ]
        if links:
            Upstream.objects.bulk_create(links)
            Pipeline.objects.filter(pk__in={link.pipeline_id for link in links}, has_success_listeners=False).update(
                has_success_listeners=True
            )
        if relinked:
            for schedule in relinked:
                schedule.refresh_from_db()  # forgets its former upstreams
            wait_conditions.review(relinked)
        audit.record_entries(self.entries)
