"""Evaluates `wait_for`: which upstreams have succeeded for a date, and which are still pending. It only reads."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import F, Max

from executions.models import Run, Status
from pipelines.errors import InvalidInputError
from schedules.models import Schedule, Upstream
from schedules.models.upstreams import build_access_filter


class UpstreamResults:
    """The successful runs of the upstreams of `schedule_ids` on `days`, loaded with a constant number of queries."""

    def __init__(self, schedule_ids: Collection[int], days: Collection[date]) -> None:
        self._links_by_schedule: dict[int, list[Any]] = defaultdict(list)
        rows = Upstream.objects.filter(schedule__in=schedule_ids).annotate(
            has_access=build_access_filter(),
            name=F("pipeline__name"),
            project=F("pipeline__project__name"),
            dependent_project=F("schedule__pipeline__project__name"),
        )
        for link in rows.values_list(
            "schedule_id", "pipeline_id", "has_access", "name", "project", "dependent_project", named=True
        ):
            self._links_by_schedule[link.schedule_id].append(link)
        pipeline_ids = {link.pipeline_id for links in self._links_by_schedule.values() for link in links}
        successes = Run.objects.filter(
            pipeline__in=pipeline_ids, status=Status.SUCCEEDED, date__in=days, is_test=False, is_backfill=False
        )
        latest_successes = successes.values_list("pipeline", "date").annotate(Max("pk"))
        self.success_run_ids = {(pipeline_id, day): run_id for pipeline_id, day, run_id in latest_successes}
        self._schedules_by_pipeline = defaultdict(list)
        for schedule in Schedule.objects.filter(pipeline__in=pipeline_ids, enabled=True).select_related("calendar"):
            self._schedules_by_pipeline[schedule.pipeline_id].append(schedule)
        self._expected_cache: dict[tuple[int, date], bool] = {}

    def evaluate_condition(self, schedule_id: int, day: date) -> tuple[list[int], list[Any]]:
        """Return the ids of the upstreams' successful runs for `day`, and the links of the pending upstreams."""
        run_ids, pending_links = [], []
        for link in self._links_by_schedule[schedule_id]:
            if link.has_access and (run_id := self.success_run_ids.get((link.pipeline_id, day))):
                run_ids.append(run_id)
            elif not link.has_access or self.is_run_expected(link.pipeline_id, day):
                pending_links.append(link)
        return run_ids, pending_links

    def is_run_expected(self, pipeline_id: int, day: date) -> bool:
        """False only if the pipeline has enabled schedules, and all are timed and have no slot on `day`."""
        if (pipeline_id, day) not in self._expected_cache:
            schedules = self._schedules_by_pipeline[pipeline_id]
            self._expected_cache[pipeline_id, day] = not schedules or any(
                _can_run_on(schedule, day) for schedule in schedules
            )
        return self._expected_cache[pipeline_id, day]


def _can_run_on(schedule: Schedule, day: date) -> bool:
    try:
        return not schedule.is_timed or schedule.timing.has_slot_on(day, ZoneInfo(schedule.timezone))
    except InvalidInputError:
        return True
