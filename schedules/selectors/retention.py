"""The runs that retention must not delete, because dependent schedules still need them."""

from datetime import datetime, timedelta

from django.db.models import Min, Q

from executions.models import Run, Status
from schedules.models import Upstream, UpstreamEvent


def find_required_run_ids(now: datetime) -> set[int]:
    """Return the runs that `require: all` has not consumed, and one success per date that a `wait_for` may query."""
    run_ids = set(UpstreamEvent.objects.values_list("run_id", flat=True))
    wait_links = Upstream.objects.filter(schedule__has_wait_condition=True)
    if not wait_links.exists():
        return run_ids
    # Beat may lag, and the date in a schedule's zone may be one day before the UTC date.
    earliest_fire_at = wait_links.aggregate(earliest=Min("schedule__next_fire_at"))["earliest"] or now
    waiting_runs = Run.objects.filter_unstarted().filter(is_waiting_for_upstream=True)
    waiting_dates = list(waiting_runs.values_list("date", flat=True).distinct())
    date_filter = Q(date__gte=min(earliest_fire_at, now).date() - timedelta(days=1)) | Q(date__in=waiting_dates)
    successes = Run.objects.filter(
        date_filter,
        pipeline__in=wait_links.values("pipeline"),
        status=Status.SUCCEEDED,
        is_test=False,
        is_backfill=False,
    )
    first_successes = successes.values("pipeline", "date").annotate(first_id=Min("pk"))
    return run_ids | set(first_successes.values_list("first_id", flat=True))
