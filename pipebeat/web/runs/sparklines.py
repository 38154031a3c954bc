"""The strip of recent outcomes beside a schedule or a pipeline."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import OuterRef, QuerySet
from django.utils.html import format_html, format_html_join

from executions.models import Run
from executions.selectors.runs import filter_by_outer_pipeline
from pipebeat.web.templatetags.components import tone
from pipelines.models import Pipeline
from schedules.models import Schedule

LENGTH = 10


def of_schedules(schedules: Iterable[Schedule]) -> dict[int, str]:
    runs = Run.objects.filter(schedule=OuterRef("pk")).order_by("-scheduled_for")
    return _strips(Schedule.objects.filter(pk__in=[schedule.pk for schedule in schedules]), runs)


def of_pipelines(pipelines: Iterable[Pipeline]) -> dict[int, str]:
    runs = filter_by_outer_pipeline(Run.objects.filter(is_test=False))
    return _strips(Pipeline.objects.filter(pk__in=[pipeline.pk for pipeline in pipelines]), runs)


def _strips(owners: QuerySet[Any], runs: QuerySet[Run]) -> dict[int, str]:
    recent = owners.values_list("pk", ArraySubquery(runs.values("status")[:LENGTH]))
    return {pk: _strip(statuses[::-1]) if statuses else "" for pk, statuses in recent}


def _strip(statuses: list[str]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(statuses).most_common())
    marks = format_html_join("", '<i class="{}"></i>', ([tone(status)] for status in statuses))
    label = f"Recent runs: {counts}. The latest: {statuses[-1]}."
    return format_html('<span class="strip" role="img" aria-label="{0}" title="{0}">{1}</span>', label, marks)
