"""The dashboard's chart of runs over time."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Func, IntegerField, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from executions.models import Run, Status
from executions.selectors.runs import find_first_run_ids
from pipelines.access import Actor

BUCKET_COUNT = 24
# A busy installation gets a shorter period, so that the chart never reads more runs than this.
MAX_SCANNED_RUNS = 100_000
BUCKET_SECONDS_BY_PERIOD = {"24 hours": 3600, "6 hours": 900, "2 hours": 300, "24 minutes": 60, "2 minutes": 5}
STACKED_STATUSES = (
    Status.SUCCEEDED,
    Status.FAILED,
    Status.SKIPPED,
    Status.CANCELLED,
    Status.RUNNING,
    Status.QUEUED,
)


@dataclass
class Bucket:
    label: str
    segments: list[tuple[str, int, float]]  # status, run count and height in percent


@dataclass
class ActivityChart:
    period: str
    buckets: list[Bucket]
    totals: list[tuple[str, int]]
    max_run_count: int


def build_activity_chart(actor: Actor, now: datetime) -> ActivityChart:
    runs = Run.objects.all()
    if not actor.is_administrator:
        runs = runs.filter_visible(actor)
    period = _choose_period(runs, now)
    starts = _list_bucket_starts(now, BUCKET_SECONDS_BY_PERIOD[period])
    boundary_ids = find_first_run_ids(starts)
    bucket_expression = Func(
        "pk", RawSQL("%s::bigint[]", [boundary_ids]), function="width_bucket", output_field=IntegerField()
    )
    count_rows = (
        runs.filter(pk__gte=boundary_ids[0]).values_list(bucket_expression, "status").annotate(count=Count("*"))
    )
    counts = {(bucket_number - 1, status): run_count for bucket_number, status, run_count in count_rows}
    bucket_totals, totals = Counter[int](), Counter[str]()
    for (index, status), run_count in counts.items():
        bucket_totals[index] += run_count
        totals[status] += run_count
    max_run_count = max(bucket_totals.values(), default=0)
    buckets = [
        Bucket(
            timezone.localtime(start).strftime("%H:%M:%S" if BUCKET_SECONDS_BY_PERIOD[period] < 60 else "%H:%M"),
            [
                (status, run_count, run_count / max_run_count * 100)
                for status in STACKED_STATUSES
                if (run_count := counts.get((index, status)))
            ],
        )
        for index, start in enumerate(starts)
    ]
    status_totals: list[tuple[str, int]] = [(status, totals[status]) for status in STACKED_STATUSES if totals[status]]
    return ActivityChart(period, buckets, status_totals, max_run_count)


def _list_bucket_starts(now: datetime, seconds: int) -> list[datetime]:
    local_now = timezone.localtime(now)
    last_start = now.replace(microsecond=0) - timedelta(seconds=(local_now.minute * 60 + local_now.second) % seconds)
    return [last_start - timedelta(seconds=seconds * offset) for offset in reversed(range(BUCKET_COUNT))]


def _choose_period(runs: QuerySet[Run], now: datetime) -> str:
    """Return the longest period whose runs can be counted within `MAX_SCANNED_RUNS`."""
    *start_ids, end_id = find_first_run_ids(
        [*(_list_bucket_starts(now, seconds)[0] for seconds in BUCKET_SECONDS_BY_PERIOD.values()), now]
    )
    periods = list(BUCKET_SECONDS_BY_PERIOD)
    period_within_limit = next(
        (period for period, start_id in zip(periods, start_ids, strict=True) if end_id - start_id <= MAX_SCANNED_RUNS),
        periods[-1],
    )
    has_few_visible_runs = (
        period_within_limit != periods[0]
        and runs.query.has_filters()
        and not runs.filter(pk__gte=start_ids[0])[MAX_SCANNED_RUNS // 4 :].exists()
    )
    return periods[0] if has_few_visible_runs else period_within_limit
