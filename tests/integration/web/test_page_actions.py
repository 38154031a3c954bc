"""What the buttons on the pages of projects, pipelines, schedules and runs do."""

from datetime import UTC, datetime

from executions.models import Run
from executions.services import run_control
from pipelines.models import Pipeline, Project
from schedules.models import Backfill, Schedule
from tests.integration.web.clients import build_url, get_page_text, make_client
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline, make_python_step, make_schedule


def test_a_user_makes_a_project_in_one_step_and_is_told_of_a_taken_name(non_member, project):
    client = make_client(non_member)
    assert "is taken" in client.post(build_url("project_add"), {"name": "Sales"}).context["form"].errors["name"][0]
    response = client.post(build_url("project_add"), {"name": "stock"})
    assert response.url == build_url("project", Project.objects.get(name="stock", owner=non_member.user))


def test_run_now_asks_for_parameters_and_stores_them_typed(owner, project):
    declared = {"limit": {"type": "integer"}, "dry": {"type": "boolean", "default": True}, "note": {"default": "x"}}
    pipeline = make_pipeline(project, params=declared)
    client, path = make_client(owner), build_url("pipeline_run", pipeline)
    assert not client.post(path).context["form"].is_bound
    assert "whole number" in client.post(path, {"params.limit": "many"}).context["form"].errors["params.limit"][0]
    assert not Run.objects.exists()
    response = client.post(path, {"params.limit": "5", "params.dry": "no", "params.note": ""})
    run = Run.objects.get()
    assert (response.url, run.params) == (build_url("run", run), {"limit": 5, "dry": False})


def test_run_now_shows_a_computed_default_as_its_value(owner, project):
    pipeline = make_pipeline(project, params={"month": {"type": "date", "default": "${date | start of month}"}})
    form = make_client(owner).post(build_url("pipeline_run", pipeline)).context["form"]
    assert form.fields["params.month"].help_text.startswith("Default: 20")
    assert form.fields["params.month"].help_text.endswith("-01")


def test_opening_an_address_changes_nothing(owner, project):
    pipeline, client = make_pipeline(project), make_client(owner)
    for verb in "run", "pause", "archive", "delete", "backfill":
        get_page_text(client, f"pipeline_{verb}", pipeline)
    assert Pipeline.objects.get().state == "active" and not Run.objects.exists()


def test_a_pause_ends_at_a_time_in_the_viewers_zone(owner, project):
    pipeline, client = make_pipeline(project), make_client(owner)
    client.cookies["zone"] = "Europe%2FBerlin"
    path = build_url("pipeline_pause", pipeline)
    for refused in "2001-01-01T09:00", "9999-12-31T23:59":
        assert "resume_at" in client.post(path, {"resume_at": refused}).context["form"].errors
    client.post(path, {"reason": "Moving house", "resume_at": "2099-01-01T09:00"})
    assert Pipeline.objects.get().resume_at == datetime(2099, 1, 1, 8, tzinfo=UTC)
    assert "Moving house" in get_page_text(client, "pipeline_why", pipeline)
    client.post(build_url("pipeline_resume", pipeline))
    assert Pipeline.objects.get().state == "active"


def test_an_archived_pipeline_leaves_the_list_until_it_is_restored(owner, project):
    pipeline, client = make_pipeline(project), make_client(owner)
    client.post(build_url("pipeline_archive", pipeline))
    assert "orders" not in get_page_text(client, "pipelines")
    assert "orders" in get_page_text(client, "pipelines", status="Archived")
    assert "Restore it first" in client.post(build_url("pipeline_run", pipeline), follow=True).text
    client.post(build_url("pipeline_restore", pipeline))
    assert "orders" in get_page_text(client, "pipelines", q="sal/ORD")


def test_deleting_names_the_dependents_and_needs_a_further_yes(owner, project):
    pipeline, client = make_pipeline(project), make_client(owner)
    make_schedule(make_pipeline(project, "report"), after=["orders"])
    assert "sales/report" in client.post(build_url("pipeline_delete", pipeline)).text
    assert Pipeline.objects.count() == 2
    client.post(build_url("pipeline_delete", pipeline), {"force": "on"})
    assert Pipeline.objects.get().name == "report"
    assert "was deleted" in get_page_text(client, "schedule", Schedule.objects.get())
    assert client.post(build_url("project_delete", project)).url == build_url("projects")
    assert not Project.objects.exists()


def test_a_schedules_page_says_which_upstreams_it_still_needs(owner, project):
    first, _ = make_pipeline(project, "first"), make_pipeline(project, "second")
    schedule = make_schedule(make_pipeline(project), after=["first", "second"], require="all")
    run_control.trigger_run(SYSTEM, first)
    execute_queued_runs()
    text = get_page_text(make_client(owner), "schedule", schedule)
    assert "Waiting for second to succeed" in text and "Arrived" in text


def test_a_backfill_starts_only_the_count_that_was_shown(owner, project):
    schedule, client = make_schedule(make_pipeline(project), cron="0 6 * * *"), make_client(owner)
    path, days = build_url("schedule_backfill", schedule), {"start": "2026-03-01", "end": "2026-03-03"}
    shown = client.post(path, days).context["plan"]
    assert shown.count == 3
    assert client.post(path, days | {"end": "2026-03-09", "agreed": shown.summary}).context["plan"].count == 9
    assert not Run.objects.exists()
    assert "0 of 3 done" in client.post(path, days | {"agreed": shown.summary}, follow=True).text
    client.post(build_url("backfill_cancel", Backfill.objects.get()))
    assert list(Run.objects.values_list("status", flat=True)) == ["cancelled"] * 3


def test_a_runs_page_shows_each_attempt_and_what_the_run_started(owner, project):
    pipeline = make_pipeline(project, steps=[make_python_step("fail_until_released")])
    make_schedule(make_pipeline(project, "report"), after=["orders"])
    run, client = run_control.trigger_run(owner, pipeline), make_client(owner)
    assert "No worker serves its queue" in get_page_text(client, "run", run)
    execute_queued_runs()
    (project.directory / "release").touch()
    client.post(build_url("run_resume", run))
    execute_queued_runs()
    effect = run.effects.get()
    latest = get_page_text(client, "run", run)
    assert "Traceback" not in latest and build_url("run", effect) in latest
    assert "Traceback" in get_page_text(client, "run", run, attempt=1)
    assert client.get(build_url("run", run, attempt=3)).status_code == 404
    assert "Caused by" in get_page_text(client, "run", effect)


def test_pages_still_open_when_a_step_type_is_no_longer_installed(owner, project):
    pipeline, client = make_pipeline(project), make_client(owner)
    run = run_control.trigger_run(owner, pipeline)
    pipeline.versions.update(definition='{"steps": [{"type": "gone"}]}')
    for text in get_page_text(client, "pipeline", pipeline), get_page_text(client, "run", run):
        assert "The steps cannot be shown" in text and "gone" in text
