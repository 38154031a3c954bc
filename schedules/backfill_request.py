"""The backfill request schema of forms, the API and the command line."""

from pydantic import Field

from pipelines.fields import Options
from pipelines.steps.parameters import Scalar
from schedules.definition import Timestamp


class BackfillRequest(Options):
    """Times without an offset are read in the schedule's zone."""

    start: Timestamp
    """The first day or time."""
    end: Timestamp
    """The last day or time. A bare date includes that day. Slots that have not come yet are left out."""
    rerun: bool = False
    """Also run the slots that have already succeeded."""
    params: dict[str, Scalar] = Field({}, max_length=100)
    """Values that override the schedule's."""
    dependents: bool = False
    """Let each run start the pipelines that depend on this one."""
