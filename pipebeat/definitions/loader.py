"""From the text of definition files to checked definitions. Needs no Django and no services."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, JsonValue

from pipebeat.definitions.schema import FileSchedule, ProjectFile, ScheduledPipeline
from pipebeat.definitions.sources import Place, SourceFile
from pipebeat.definitions.yaml_parser import Bare, MalformedYamlError, parse_yaml
from pipebeat.garbage_collection import pause_garbage_collection
from pipelines.errors import InvalidInputError
from pipelines.steps.registry import get_step_class
from pipelines.validation import prefix_error_field, validate_model
from schedules.calendar_definition import CalendarDefinition

MOST_MISTAKES = 20

T = TypeVar("T")


@dataclass(slots=True)
class Placed(Generic[T]):
    value: T
    place: Place


@dataclass
class ProjectDefinition:
    name: str
    place: Place
    description: Placed[str] | None = None
    pipelines: dict[str, Placed[ScheduledPipeline]] = field(default_factory=dict)


@dataclass
class Definitions:
    """All that a set of files defines."""

    projects: dict[str, ProjectDefinition] = field(default_factory=dict)
    pools: dict[str, Placed[int]] = field(default_factory=dict)
    calendars: dict[str, Placed[CalendarDefinition]] = field(default_factory=dict)


class Mistakes:
    """Gathers them, so that one try shows several."""

    def __init__(self) -> None:
        self.found: list[InvalidInputError] = []

    def add(self, mistake: InvalidInputError) -> None:
        self.found.append(mistake)

    @property
    def is_full(self) -> bool:
        return len(self.found) >= MOST_MISTAKES

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        try:
            yield
        except InvalidInputError as error:
            if not self.is_full:
                self.add(place.mistake(error))

    def raise_any(self) -> None:
        if self.found:
            more = ["There may be more."] if self.is_full else []
            raise InvalidInputError("\n".join([*map(str, self.found[:MOST_MISTAKES]), *more]), self.found[0].field)


@pause_garbage_collection()
def load_definitions(sources: Sequence[SourceFile]) -> Definitions:
    definitions, mistakes = Definitions(), Mistakes()
    for source in sources:
        try:
            documents = parse_yaml(source.content)
        except MalformedYamlError as error:
            mistakes.add(InvalidInputError(f"{source.name}{f':{error.line}' if error.line else ''}: {error}"))
            continue
        for number, document in enumerate(documents):
            if document is not None:
                with mistakes.at(place := Place(source, number)):
                    _add_document(definitions, document, place, mistakes)
    mistakes.raise_any()
    if definitions == Definitions():
        raise InvalidInputError(f"{', '.join(source.name for source in sources[:5])}: Nothing is defined here.")
    return definitions


def _add_document(definitions: Definitions, document: object, place: Place, mistakes: Mistakes) -> None:
    values = _options(ProjectFile, document, "project: sales")
    pipelines, calendars = _items(values, "pipelines"), _items(values, "calendars")
    # Keys that start with x- are a place for anchors.
    file = validate_model(ProjectFile, {key: value for key, value in values.items() if not key.startswith("x-")})
    for name, size in file.pools.items():
        _agree(definitions.pools, name, Placed(size, place.inside("pools", name)), mistakes)
    for index, item in enumerate(calendars):
        with mistakes.at(here := place.inside("calendars", index)):
            calendar = validate_model(CalendarDefinition, _options(CalendarDefinition, item, "name: office"))
            _agree(definitions.calendars, calendar.name, Placed(calendar, here), mistakes)
    if file.project is None:
        if pipelines or file.description is not None:
            raise InvalidInputError("Name the project, with a line such as `project: sales`.", "project")
        return
    project = definitions.projects.setdefault(file.project, ProjectDefinition(file.project, place.inside("project")))
    if file.description is not None:
        if project.description and project.description.value != file.description:
            raise InvalidInputError(f"{project.description.place} describes the project otherwise.", "description")
        project.description = Placed(file.description, place.inside("description"))
    for index, item in enumerate(pipelines):
        if mistakes.is_full:
            return
        with mistakes.at(here := place.inside("pipelines", index)):
            pipeline = _pipeline(item)
            if earlier := project.pipelines.get(pipeline.name):
                raise InvalidInputError(f"{earlier.place} already defines a pipeline called {pipeline.name!r}.", "name")
            project.pipelines[pipeline.name] = Placed(pipeline, here)


def _agree(known: dict[str, Placed[T]], name: str, new: Placed[T], mistakes: Mistakes) -> None:
    """Exports of two projects both hold the pools and calendars that they share."""
    with mistakes.at(new.place):
        if (earlier := known.setdefault(name, new)).value != new.value:
            raise InvalidInputError(f"{earlier.place} defines {name!r} otherwise.")


def _pipeline(item: object) -> ScheduledPipeline:
    values = _options(ScheduledPipeline, item, "name: clean-orders")
    schedules, names = [], set()
    for index, options in enumerate(_items(values, "schedules")):
        try:
            schedule = validate_model(FileSchedule, _options(FileSchedule, options, 'cron: "0 6 * * *"'))
            if schedule.name and schedule.name in names:
                raise InvalidInputError(f"The pipeline already has a schedule called {schedule.name!r}.", "name")
        except InvalidInputError as error:
            raise prefix_error_field(f"schedules.{index}", error) from None
        names.add(schedule.name)
        schedules.append(schedule)
    steps = [_step(step) for step in _items(values, "steps")]
    pipeline = validate_model(ScheduledPipeline, values | {"steps": steps, "schedules": schedules})
    if not steps:
        raise InvalidInputError("A pipeline needs at least one step.", "steps")
    return pipeline


def _options(model: type[BaseModel], item: object, example: str) -> dict[str, Any]:
    """A copy, since an alias shares its value. An option with nothing after its colon counts as left out."""
    if not isinstance(item, dict):
        raise InvalidInputError(f"Expected options with their values, such as `{example}`.")
    return {key: value for key, value in item.items() if value is not None or key not in model.model_fields}


def _items(values: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(items := values.pop(key, []), list):
        raise InvalidInputError("Expected a list: start each item with a dash.", key)
    return items


def _step(options: Any) -> Any:
    try:
        annotations = _annotations(get_step_class(options["type"]))
    except (InvalidInputError, KeyError, TypeError):
        return options  # Validation names the mistake.
    return {key: _literals(item) if _is_json(annotations.get(key), item) else item for key, item in options.items()}


@cache
def _annotations(model: type[BaseModel]) -> dict[str, set[object]]:
    """For each option, the types that occur anywhere in its annotation."""

    def types(annotation: object) -> set[object]:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return types(arguments[0])
        return {origin or annotation}.union(*map(types, arguments)) - {Union, UnionType, NoneType}

    return {info.alias or name: types(info.annotation) for name, info in model.model_fields.items()}


def _is_json(types: set[object] | None, value: object) -> bool:
    """Only an option that takes anything, or that keeps a structure as text, must be told 5 from "5"."""
    if types == {str}:
        return isinstance(value, dict | list)
    return types is not None and not types.isdisjoint((Any, JsonValue, object))


def _literals(value: object) -> object:
    if isinstance(value, dict):
        return {key: _literals(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literals(item) for item in value]
    return json.loads(value) if isinstance(value, Bare) else value
