"""A pipeline's default time zone: that of its first schedule, else UTC.

Manual runs and previews use it, so that their `${date}` equals that of a scheduled run with the same timestamp.
"""

from collections.abc import Sequence
from typing import Protocol

from django.db.models import QuerySet

from pipelines.models import Pipeline

FALLBACK_TIMEZONE = "UTC"


class HasTimezone(Protocol):
    @property
    def timezone(self) -> str: ...


def get_default_timezone(pipeline: Pipeline) -> str:
    return find_default_timezone(Pipeline.objects.filter(pk=pipeline.pk))


def find_default_timezone(pipelines: QuerySet[Pipeline]) -> str:
    """`pipelines` matches one pipeline, or none if it is not saved yet."""
    timezones = pipelines.order_by("schedules__id").values_list("schedules__timezone", flat=True)
    return timezones.first() or FALLBACK_TIMEZONE


def choose_default_timezone(schedules: Sequence[HasTimezone]) -> str:
    """For loaded `schedules`, in the caller's order of preference."""
    return schedules[0].timezone if schedules else FALLBACK_TIMEZONE
