"""Lists of runs, the dashboard and the graph."""

import random
from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from executions.models import Run
from executions.selectors import runs as finding
from executions.services import fleet
from pipebeat.web.overview import activity, layout
from pipebeat.web.schedules.rows import STATUSES
from pipelines.services import lifecycle
from pipelines.services.projects import create_project
from schedules.models import Schedule
from tests.integration.web.clients import build_url, get_page_text, make_client
from tests.support.factories import SYSTEM, make_pipeline, make_schedule, make_worker


def past_run(pipeline, at, status="succeeded", source="MANUAL", **fields):
    times = dict.fromkeys(("scheduled_for", "created_at", "started_at", "finished_at"), at)
    return Run(pipeline=pipeline, source=source, status=status, date=at.date(), **times, **fields)


def all_pages(client, path, name, **query):
    rows, page = [], None
    while page is None or page.after:
        page = client.get(path, query | ({"after": page.after} if page else {})).context[name]
        rows += page.rows
    return rows


@pytest.mark.parametrize("recent_ids", [10, 3000])
def test_paging_through_history_gives_each_matching_run_once(owner, non_member, project, monkeypatch, recent_ids):
    monkeypatch.setattr(finding, "RECENT_ID_SPAN", recent_ids)
    own = [make_pipeline(project, f"p{number}") for number in range(3)]
    other, chance = make_pipeline(create_project(non_member, "other")), random.Random(1)
    runs = Run.objects.bulk_create(
        past_run(
            chance.choice([*own, other]),
            datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=hour),
            chance.choice(["succeeded", "failed"]),
            chance.choice(["MANUAL", "API"]),
        )
        for hour in range(250)
    )
    Run.objects.filter(pk__in=[run.pk for run in runs[30:45]]).delete()
    mine = [run for run in reversed(runs[:30] + runs[45:]) if run.pipeline != other]
    client = make_client(owner)
    client.cookies["zone"] = "Asia%2FTokyo"
    first, beyond = datetime(2026, 3, 1, 15, tzinfo=UTC), datetime(2026, 3, 7, 15, tzinfo=UTC)

    assert all_pages(client, "/runs/", "runs") == mine
    assert all_pages(client, "/runs/", "runs", status="failed") == [run for run in mine if run.status == "failed"]
    assert all_pages(client, build_url("pipeline_runs", own[0]), "runs", source="API") == [
        run for run in mine if run.source == "API" and run.pipeline == own[0]
    ]
    assert all_pages(client, "/runs/", "runs", first="2026-03-02", last="2026-03-07") == [
        run for run in mine if first <= run.created_at < beyond
    ]


def test_a_schedules_history_and_the_list_of_schedules_page_without_gaps(owner, project):
    pipeline, now = make_pipeline(project), timezone.now()
    schedules = [make_schedule(pipeline, cron=f"{minute} * * * *") for minute in range(30)]
    runs = Run.objects.bulk_create(
        past_run(pipeline, now - timedelta(hours=number // 3), schedule=schedules[0]) for number in range(60)
    )
    client = make_client(owner)
    assert [row.schedule for row in all_pages(client, "/schedules/", "schedules")] == schedules
    newest_first = sorted(runs, key=lambda run: (run.scheduled_for, run.pk), reverse=True)
    assert all_pages(client, build_url("schedule", schedules[0]), "runs") == newest_first


@pytest.mark.parametrize(
    "path",
    [
        "/runs/?first=soon",
        "/runs/?last=9999-12-31",
        "/runs/?status=odd",
        "/runs/?after=x",
        "/schedules/?after=x",
        "/pipelines/?q=%00",
    ],
)
def test_a_damaged_address_gets_a_refusal(owner, path):
    assert make_client(owner).get(path).status_code == 400


@pytest.mark.parametrize(("zone", "shown"), [("Asia%2FKathmandu", "17:45"), ("Nowhere", "12:00"), ("../x", "12:00")])
def test_times_show_in_the_viewers_zone(owner, project, zone, shown):
    past_run(make_pipeline(project), datetime(2020, 3, 1, 12, tzinfo=UTC)).save()
    client = make_client(owner)
    client.cookies["zone"] = zone
    assert f"Sun 1 Mar 2020, {shown}" in get_page_text(client, "runs")


def test_the_dashboard_says_what_keeps_runs_from_starting(owner):
    client = make_client(owner)
    text = get_page_text(client, "dashboard")
    assert "No Beat is alive" in text and "No worker is alive" in text and "maintenance" not in text
    make_worker()
    fleet.set_maintenance(SYSTEM, True)
    text = get_page_text(client, "dashboard")
    assert "No worker is alive" not in text and "paused for maintenance" in text


def test_counts_and_filters_by_status_agree_with_each_schedules_own(owner, project):
    hourly = {"cron": "0 * * * *"}
    plain, paused, archived = (make_pipeline(project, name) for name in ("plain", "paused", "archived"))
    for pipeline in plain, paused, archived, make_pipeline(project, "draft", publish=False):
        make_schedule(pipeline, **hourly)
    make_schedule(plain, after=["archived"])
    for change in (
        {"failing": True},
        {"error": {"code": "upstream_deleted"}},
        {"next_slot": None},
        {"inactive_cause": "disabled", "enabled": False},
    ):
        Schedule.objects.filter(pk=make_schedule(plain, **hourly).pk).update(next_fire_at=None, **change)
    lifecycle.pause_pipeline(SYSTEM, paused)
    lifecycle.archive_pipelines(SYSTEM, [archived], force=True)
    client = make_client(owner)
    assert client.get("/").context["by_status"] == [(status, 1) for status in STATUSES]
    for status in STATUSES:
        assert [row.schedule.status.label for row in all_pages(client, "/schedules/", "schedules", status=status)] == [
            status
        ]


def test_the_chart_counts_its_period_and_shortens_it_only_for_those_with_many_runs(
    owner, non_member, project, monkeypatch
):
    busy, quiet, now = make_pipeline(project), make_pipeline(create_project(non_member, "quiet")), timezone.now()
    ages = [(busy, 30, "succeeded"), (quiet, 20, "failed"), *[(busy, 10, "succeeded")] * 9, (busy, 1, "failed")]
    Run.objects.bulk_create(past_run(each, now - timedelta(hours=age), status) for each, age, status in ages)

    def chart(actor):
        found = activity.activity(actor, now)
        return found.period, dict(found.totals)

    assert chart(owner) == ("24 hours", {"succeeded": 9, "failed": 1})
    monkeypatch.setattr(activity, "MOST_RUNS", 8)
    assert chart(owner) == ("6 hours", {"failed": 1})
    assert chart(non_member) == ("24 hours", {"failed": 1})


def test_the_timeline_marks_each_slot_of_the_coming_day(owner, project):
    make_schedule(make_pipeline(project), cron="0 */6 * * *")
    (lane,) = make_client(owner).get("/").context["lanes"]
    assert lane.count == lane.path.count("M") == 4


@given(st.sets(st.sampled_from(list(combinations(range(9), 2))), min_size=1))
def test_in_the_graph_every_link_points_right_and_no_two_nodes_overlap(edges):
    groups = list(layout.groups(edges, range(9)))
    assert sorted(node for group in groups for node in group) == sorted({node for edge in edges for node in edge})
    for group in groups:
        at = layout.places(group, edges)
        assert all(at[upstream][0] < at[dependent][0] for upstream, dependent in edges if upstream in at)
        assert all(one[0] != other[0] or abs(one[1] - other[1]) > 0.99 for one, other in combinations(at.values(), 2))
