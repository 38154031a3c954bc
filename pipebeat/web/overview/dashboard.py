from django.db.models import Subquery
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from executions.models import Run, Status
from executions.selectors import fleet_status
from executions.selectors.run_history import load_runs
from executions.selectors.runs import filter_by_outer_pipeline
from pipebeat.web.overview import timeline
from pipebeat.web.overview.activity import build_activity_chart
from pipebeat.web.pages import page_view, render_page
from pipebeat.web.schedules import rows
from pipelines.access import Actor
from pipelines.models import Pipeline, Project
from schedules.models import Schedule

MAX_LISTED_ROWS = 3
MAX_TIMELINE_ROWS = 8
MAX_WAITING_COUNT = 9999


@page_view
def show_dashboard(request: HttpRequest, actor: Actor) -> HttpResponse:
    now = timezone.now()
    pipelines, schedules = Pipeline.objects.filter_visible(actor), Schedule.objects.filter_visible(actor)
    failing_pipelines = pipelines.filter(failing=True, archived=False)
    running_runs = Run.objects.filter_visible(actor).filter(status=Status.RUNNING)
    waiting_runs = Run.objects.filter_visible(actor).filter(status=Status.QUEUED)
    due_schedules = schedules.filter(next_fire_at__lte=now + timeline.DURATION, next_slot__lte=now + timeline.DURATION)

    failures = filter_by_outer_pipeline(Run.objects.filter(status=Status.FAILED, is_test=False)).values("pk")
    failed_ids = failing_pipelines.order_by("-pk").values_list(Subquery(failures[:1]), flat=True)[:MAX_LISTED_ROWS]
    upcoming_schedules = list(
        due_schedules.select_related("pipeline__project", "calendar").order_by("next_fire_at")[:MAX_TIMELINE_ROWS]
    )
    return render_page(
        request,
        "overview/dashboard.html",
        title="Dashboard",
        alive_node_kinds=fleet_status.get_live_node_kinds(),
        in_maintenance=fleet_status.is_in_maintenance(),
        # Ordered to use an index. With `exists`, PostgreSQL may scan all other users' pipelines first.
        has_pipelines=bool(pipelines.order_by("project", "name").first()),
        first_project=Project.objects.filter_visible(actor).first(),
        counts={
            "failing": failing_pipelines.count(),
            "running": running_runs.count(),
            "waiting": waiting_runs[: MAX_WAITING_COUNT + 1].count(),
        },
        max_waiting_count=MAX_WAITING_COUNT,
        failed_runs=load_runs(actor, list(failed_ids)),
        running_runs=load_runs(actor, list(running_runs.values_list("pk", flat=True)[:MAX_LISTED_ROWS])),
        waiting_runs=load_runs(actor, list(waiting_runs.values_list("pk", flat=True)[:MAX_LISTED_ROWS])),
        upcoming_schedules=upcoming_schedules[:MAX_LISTED_ROWS],
        due_count=due_schedules.count(),
        timeline_rows=[timeline.build_row(schedule, now) for schedule in upcoming_schedules],
        axis_labels=timeline.build_axis_labels(now),
        activity=build_activity_chart(actor, now),
        status_counts=rows.count_by_status(schedules),
        **rows.build_table_context(request, actor, schedules, size=10),
    )
