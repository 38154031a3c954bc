import datetime as dt
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Self

from django.db.models import Value
from django.db.models.functions import Concat

from pipebeat.schemas.base import Output
from pipelines.access import Actor
from schedules.columns import build_schedule_definition
from schedules.models.schedules import ScheduleQuerySet
from schedules.selectors.diagnostics import Explanation
from schedules.selectors.upstream_names import UpstreamNames
from schedules.timing.calendars import Calendar


def annotate_schedule_fields(schedules: ScheduleQuerySet) -> ScheduleQuerySet:
    """Add the annotations that `ScheduleOut` reads. Combine with `prefetch_for_display` or `list_with_upstreams`."""
    return schedules.annotate_last_run().annotate(path=Concat("pipeline__project__name", Value("/"), "pipeline__name"))


class ScheduleOut(Output):
    id: int
    pipeline: str
    """PROJECT/NAME."""
    name: str
    kind: str
    """cron, every, once, working_day or after."""
    summary: str
    """When it runs, in plain English."""
    timezone: str
    enabled: bool
    status: str
    error: str
    """The error that stopped it from firing."""
    next_run: datetime | None
    last_run_id: int | None
    last_run_at: datetime | None
    from_file: bool
    """Whether a definition file created it, in which case `apply` may remove it."""
    definition: dict[str, Any]
    """Its options, in the format of a definition file."""

    @classmethod
    def from_model(cls, schedule: Any, actor: Actor) -> Self:
        return cls.from_models([schedule], actor)[0]

    @classmethod
    def from_models(cls, schedules: Sequence[Any], actor: Actor) -> list[Self]:
        """`schedules` come from `annotate_schedule_fields`. Upstreams that `actor` may not see are redacted."""
        upstream_names = UpstreamNames(actor, schedules)
        return [cls._serialize_schedule(schedule, upstream_names.get_names(schedule)) for schedule in schedules]

    @classmethod
    def _serialize_schedule(cls, schedule: Any, upstream_names: list[str]) -> Self:
        definition = build_schedule_definition(schedule).dump_options()
        if upstream_names:
            definition["wait_for" if schedule.is_timed else "after"] = upstream_names
        summary = schedule.build_summary(upstream_names)
        values = cls.collect_fields(
            schedule,
            pipeline=schedule.path,
            summary=summary,
            status=schedule.status.label,
            error=str(schedule.error),
            definition=definition,
        )
        return cls.model_validate(values)


class WhyOut(Output):
    code: str
    """A run's status, a skipped run's cause, or the blocking condition, such as paused or not_due."""
    text: str
    run: int | None
    schedule: int | None

    @classmethod
    def from_model(cls, diagnosis: Explanation) -> Self:
        ids = {"run": diagnosis.run and diagnosis.run.pk, "schedule": diagnosis.schedule and diagnosis.schedule.pk}
        return cls.model_validate(cls.collect_fields(diagnosis, **ids))


class DayOut(Output):
    date: dt.date
    working: bool
    why: str | None
    """Why it is a non-working day."""

    @classmethod
    def list_for_year(cls, calendar: Calendar, year: int) -> list[Self]:
        """Return the days of `year` that are exceptions to the calendar's weekly pattern."""
        days = (dt.date(year, 1, 1) + dt.timedelta(days=offset) for offset in range(366))
        return [
            cls(date=day, working=calendar.is_working(day), why=calendar.get_non_working_reason(day))
            for day in days
            if day.year == year and calendar.is_working(day) == (day.weekday() in calendar.weekend)
        ]
