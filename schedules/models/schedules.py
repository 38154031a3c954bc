from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Self

from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Case, Count, OuterRef, Prefetch, Q, Subquery, Value, When, prefetch_related_objects
from django.db.models.functions import Now

from executions.models import Run
from executions.models.fields import ReasonField
from executions.reasons import NO_REASON
from pipelines.access import ProjectQuerySet
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline
from schedules.descriptions import describe
from schedules.models.calendars import BusinessCalendar
from schedules.models.status import STATUS_CONDITIONS, ScheduleStatus
from schedules.models.upstreams import Upstream, build_access_filter
from schedules.timing import jitter
from schedules.timing.spec import TimingSpec
from schedules.timing.timing import Timing, compile_timing


def _last_run(column: str) -> Subquery:
    """Of a schedule's latest slot that started."""
    started = Run.objects.filter(schedule=OuterRef("pk"), started_at__isnull=False).order_by("-scheduled_for")
    return Subquery(started.values(column)[:1])


def _links() -> "Prefetch[str]":
    upstreams = Upstream.objects.select_related("pipeline__project").annotate(has_access=build_access_filter())
    # Into a list: a queryset for each schedule would cost more than reading the schedule.
    return Prefetch("upstreams", upstreams, "fetched_links")


class ScheduleQuerySet(ProjectQuerySet["Schedule"]):
    project_path = "pipeline__project__"

    def annotate_last_run(self) -> Self:
        return self.annotate(last_run_id=_last_run("pk"), last_run_at=_last_run("started_at"))

    def filter_with_error(self) -> Self:
        """Also returns the inactive schedules that have an error, which the status SET_ASIDE does not."""
        return self.exclude(error=NO_REASON)

    def filter_by_status(self, status: ScheduleStatus) -> Self:
        """Uses plain conditions: PostgreSQL cannot estimate the selectivity of a CASE, and would read all rows."""
        schedules = self
        for candidate, condition in STATUS_CONDITIONS.items():
            if candidate == status:
                return schedules.filter(condition.build_filter())
            schedules = schedules.filter(~condition.build_filter())
        return schedules

    def count_by_status(self) -> dict[ScheduleStatus, int]:
        """Return the counts in display order, without the statuses that no row has."""
        cases = [
            When(condition.build_filter(), then=Value(status.value)) for status, condition in STATUS_CONDITIONS.items()
        ]
        status_code = Case(*cases, default=Value(ScheduleStatus.ACTIVE.value))
        counts = dict(self.values_list(status_code).annotate(count=Count("*")))
        return {status: counts[status] for status in ScheduleStatus if status in counts}

    def prefetch_for_display(self) -> Self:
        """With all that `summary`, `status` and `definition_of` read."""
        return self.select_related("pipeline__project", "calendar").prefetch_related(_links())

    def list_with_upstreams(self) -> list["Schedule"]:
        """The same for very many: only those that have upstreams get them, and their pipeline if they lack it."""
        schedules = list(self.select_related("calendar"))
        prefetch_related_objects([schedule for schedule in schedules if schedule.has_upstreams], _links(), "pipeline")
        return schedules


class Schedule(models.Model):
    """When a pipeline runs. Its settings are `ScheduleDefinition`'s; only `schedules.services` changes them."""

    pipeline = models.ForeignKey(Pipeline, models.CASCADE, related_name="schedules")
    name = models.CharField(max_length=100, blank=True)
    description = models.TextField(blank=True)
    enabled = models.BooleanField(default=True)
    from_file = models.BooleanField(default=False)
    created_at = models.DateTimeField(db_default=Now())

    kind = models.CharField(max_length=11)  # cron, every, once, working_day or after
    cron = models.TextField(blank=True)
    every = models.CharField(max_length=40, blank=True)
    once = models.DateTimeField(null=True)
    working_day = models.SmallIntegerField(null=True)
    at = models.CharField(max_length=8, blank=True)
    start = models.DateTimeField(null=True)
    end = models.DateTimeField(null=True)
    timezone = models.CharField(max_length=64, default="UTC")
    calendar = models.ForeignKey(BusinessCalendar, models.PROTECT, null=True, related_name="schedules")
    non_working_days = models.CharField(max_length=8, blank=True)

    has_wait_condition = models.BooleanField(default=False)  # a timed schedule whose upstreams are its `wait_for`
    require = models.CharField(max_length=3, default="any")
    outcome = models.CharField(max_length=9, default="succeeded")
    within = models.DurationField(null=True)

    tolerance = models.DurationField(null=True)
    catch_up = models.CharField(max_length=6, default="latest")
    overlap = models.CharField(max_length=9, default="queue_one")
    jitter = models.DurationField(null=True)
    params = models.JSONField(default=dict)

    notify_on_failure = models.BooleanField(default=False)
    notify_user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")  # who asked for alerts
    notify = ArrayField(models.TextField(), default=list)  # names of connections
    ready_by = models.CharField(max_length=8, blank=True)

    inactive_cause = models.CharField(
        max_length=8, blank=True
    )  # why it does not fire: disabled, draft, paused or archived
    inactive_note = models.CharField(max_length=200, blank=True, db_default="")  # the reason given for the pause
    error = ReasonField()  # why it was set aside
    failing = models.BooleanField(default=False)
    anchor = models.DateTimeField(null=True)  # the first slot of an interval that has no start
    timing_changed_at = models.DateTimeField(db_default=Now())  # the slots after this follow its present timing
    processed_until = models.DateTimeField(db_default=Now())  # every slot up to here has its run or its reason
    next_slot = models.DateTimeField(null=True)  # the first slot after that
    next_fire_at = models.DateTimeField(null=True)  # when Beat next looks at it
    window_origin = models.DateTimeField(null=True)  # the slot before its first

    objects = ScheduleQuerySet.as_manager()

    class Meta:
        verbose_name = "schedule"
        constraints = [
            models.UniqueConstraint(
                fields=["pipeline", "name"], condition=~Q(name=""), name="schedule_name_in_pipeline"
            ),
            models.CheckConstraint(
                condition=Q(next_fire_at=None) | Q(enabled=True, inactive_cause="", error={}),
                name="only_live_schedules_fire",
            ),
        ]
        indexes = [
            # Beat takes what is due, and sleeps until the next.
            models.Index(fields=["next_fire_at"], condition=Q(next_fire_at__isnull=False), name="schedule_due"),
        ]

    def __str__(self) -> str:
        return self.name or self.summary

    def refresh_from_db(self, *arguments: Any, **options: Any) -> None:
        vars(self).pop("fetched_links", None)
        super().refresh_from_db(*arguments, **options)

    @property
    def has_upstreams(self) -> bool:
        return self.has_wait_condition or not self.is_timed

    @property
    def links(self) -> list[Upstream]:
        if not self.has_upstreams:
            return []
        fetched: list[Upstream] | None = vars(self).get("fetched_links")
        return list(self.upstreams.all()) if fetched is None else fetched

    @property
    def is_timed(self) -> bool:
        return self.kind != "after"

    @property
    def is_live(self) -> bool:
        return not self.inactive_cause and not self.error

    @property
    def spec(self) -> TimingSpec:
        return TimingSpec(
            timezone=self.timezone,
            cron=self.cron,
            every=self.every,
            once=self.once,
            start=self.start or self.anchor,
            end=self.end,
            calendar=self.calendar.days if self.calendar_id and self.calendar else None,
            non_working_days=self.non_working_days,
            working_day=self.working_day,
            at=self.at,
        )

    @property
    def timing(self) -> Timing:
        return compile_timing(self.spec)

    @property
    def offset(self) -> timedelta:
        """How long after each slot it fires."""
        return jitter.compute_offset(f"{self.pipeline_id}/{self.name}", self.jitter) if self.jitter else timedelta()

    @property
    def next_run(self) -> datetime | None:
        return self.next_slot + self.offset if self.next_slot and self.is_live else None

    @property
    def status(self) -> ScheduleStatus:
        for status, condition in STATUS_CONDITIONS.items():
            if condition.matches(self):
                return status
        return ScheduleStatus.ACTIVE

    @property
    def is_blocked(self) -> bool:
        """An upstream is archived, or hidden from the project's owner."""
        return any(not link.is_accessible or link.pipeline.archived for link in self.links)

    @property
    def upstream_names(self) -> list[str]:
        """As a definition file spells them: with the project only if it is another."""
        pipelines = [upstream.pipeline for upstream in self.links]
        return [item.name if item.project_id == self.pipeline.project_id else str(item) for item in pipelines]

    @property
    def summary(self) -> str:
        """When it runs, in plain English."""
        return self.build_summary(self.upstream_names)

    def build_summary(self, upstream_names: Sequence[str]) -> str:
        try:
            return describe(self, upstream_names)
        except InvalidInputError:
            return self.cron or self.every or "Not readable"
