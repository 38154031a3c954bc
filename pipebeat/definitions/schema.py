"""The structure of a definition file. Independent of Django and the services."""

from typing import Annotated

from pydantic import Field

from pipelines.definition import PipelineDefinition
from pipelines.fields import Options
from pipelines.validation import Description, Name
from schedules.calendar_definition import CalendarDefinition
from schedules.definition import ScheduleDefinition

MAX_SCHEDULES = 1000


class FileSchedule(ScheduleDefinition):
    __doc__ = ScheduleDefinition.__doc__

    id: str = Field("", max_length=40, exclude=True)
    """`export` writes it for a schedule that no file created, so that `apply` matches the schedule after any edit."""


class ScheduledPipeline(PipelineDefinition):
    schedules: list[FileSchedule] = Field([], max_length=MAX_SCHEDULES)
    """When it runs."""


class ProjectFile(Options):
    """A Pipebeat definition file."""

    project: Name | None = None
    """The project that the pipelines belong to. Several files may name the same one."""
    description: Description | None = None
    """What the project is for."""
    pipelines: list[ScheduledPipeline] = []
    """Each is created or updated, and published."""
    pools: dict[Name, Annotated[int, Field(ge=0)]] = {}
    """The maximum number of concurrent runs in each pool. Only an Administrator may create or change a pool."""
    calendars: list[CalendarDefinition] = []
    """Business calendars, which all projects share. Only an Administrator may create or change one."""
