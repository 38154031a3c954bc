"""What each person sees and may press, on every page."""

from types import SimpleNamespace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from executions.models import Run
from executions.services import run_control
from pipelines.access import Role
from pipelines.models import AuditEntry
from pipelines.services.projects import create_project, share_project, update_project_description
from tests.integration.web.clients import build_url, get_page_text, list_viewer_urls, make_client
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline, make_python_step, make_schedule


@pytest.fixture
def made(project):
    first = make_pipeline(project, "payroll", [make_python_step("raise_error")])
    second = make_pipeline(project, "payslips")
    schedule = make_schedule(first, cron="0 * * * *")
    make_schedule(second, after=["payroll"], outcome="failed")
    run = run_control.trigger_run(SYSTEM, first)
    execute_queued_runs()
    run_control.trigger_run(SYSTEM, second)
    (project.directory / "pay.csv").write_text("a\n1\n")
    return SimpleNamespace(
        pipeline=first, schedule=schedule, run=run, pages=list_viewer_urls(project, first, schedule, run)
    )


def changing_urls(project, made):
    return [
        *(build_url(name, project) for name in ("project_describe", "project_delete", "file_upload")),
        build_url("file_delete", project, path="pay.csv"),
        *(build_url(f"pipeline_{verb}", made.pipeline) for verb in ("run", "pause", "resume", "backfill")),
        *(build_url(f"pipeline_{verb}", made.pipeline) for verb in ("archive", "restore", "delete")),
        *(build_url(f"schedule_{verb}", made.schedule) for verb in ("delete", "backfill")),
        *(build_url(f"run_{verb}", made.run) for verb in ("cancel", "again", "resume")),
        build_url("schedules_switch"),
    ]


def test_every_page_asks_a_visitor_to_sign_in(client, project, made):
    for path in made.pages:
        assert client.get(path).url == f"/login/?next={path}"
    for path in changing_urls(project, made):
        assert client.post(path).url.startswith("/login/")


def test_another_users_work_is_in_no_list_count_graph_or_address(non_member, project, made):
    make_pipeline(create_project(non_member, "own"))
    client = make_client(non_member)
    for path in made.pages[:6]:
        for query in ({}, {"q": "sal"}, {"status": "failed"}, {"pipeline": made.pipeline.pk}):
            text = client.get(path, query).text
            assert "payroll" not in text and "payslips" not in text and "sales" not in text
    dashboard = client.get("/").context
    assert dashboard["counts"] == {"failing": 0, "running": 0, "waiting": 0}
    assert (dashboard["due_count"], dashboard["by_status"], dashboard["activity"].totals) == (0, [], [])
    for path in [*made.pages[6:], build_url("run_log", made.run), build_url("file_download", project, path="pay.csv")]:
        assert client.get(path).status_code == 404, path


@pytest.mark.parametrize(("role", "status"), [(None, 404), (Role.VIEWER, 403)])
def test_nothing_changes_without_the_role(non_member, project, made, role, status):
    share_project(SYSTEM, project, non_member.user, role)
    client, changes = make_client(non_member), AuditEntry.objects.count()
    for path in changing_urls(project, made):
        assert client.post(path, {"schedule": made.schedule.pk}).status_code == status, path
    assert AuditEntry.objects.count() == changes


@pytest.mark.parametrize("role", [Role.VIEWER, Role.OPERATOR, Role.EDITOR])
def test_buttons_show_only_to_the_roles_that_may_use_them(non_member, project, made, role):
    share_project(SYSTEM, project, non_member.user, role)
    client = make_client(non_member)
    everything = "".join(client.get(path).text for path in made.pages)
    needs = {
        build_url("pipeline_run", made.pipeline): Role.OPERATOR,
        build_url("pipeline_pause", made.pipeline): Role.OPERATOR,
        build_url("pipeline_backfill", made.pipeline): Role.OPERATOR,
        build_url("schedule_edit", made.schedule): Role.OPERATOR,
        build_url("schedules_switch"): Role.OPERATOR,
        build_url("run_again", made.run): Role.OPERATOR,
        build_url("pipeline_edit", made.pipeline): Role.EDITOR,
        build_url("pipeline_archive", made.pipeline): Role.EDITOR,
        build_url("file_upload", project): Role.EDITOR,
        build_url("pipeline_delete", made.pipeline): Role.OWNER,
        build_url("project_delete", project): Role.OWNER,
    }
    assert {path for path in needs if f'"{path}"' in everything} == {path for path in needs if needs[path] <= role}


def test_sharing_a_project_hides_the_pipelines_that_it_follows_elsewhere(owner, non_member, project):
    upstream = make_pipeline(create_project(owner, "private"), "salaries")
    pipeline = make_pipeline(project)
    schedule = make_schedule(pipeline, after=["private/salaries"])
    run_control.trigger_run(SYSTEM, upstream)
    execute_queued_runs()
    run = pipeline.runs.get()
    Run.objects.filter(pk=run.pk).update(
        status="skipped",
        cause="upstream",
        reason={
            "code": "waiting_for_upstreams",
            "arguments": {
                "upstreams": ["private/salaries"],
                "external_pipeline_ids": [schedule.upstream_links[0].pipeline_id],
            },
        },
    )
    share_project(owner, project, non_member.user, Role.VIEWER)
    client = make_client(non_member)
    for path in list_viewer_urls(project, pipeline, schedule, run):
        response = client.get(path)
        assert response.status_code == 200 and "salaries" not in response.text, path
    assert "salaries" in get_page_text(make_client(owner), "run", run)


def test_what_users_write_stays_text(owner, project):
    markup = "<b id='x'>&"
    update_project_description(owner, project, markup)
    steps = [{"type": "read_file", "path": "a.csv", "name": markup}, {"type": "sort", "by": ["missing"]}]
    pipeline = make_pipeline(project, steps=steps, description=markup, params={"note": {"default": markup}})
    (project.directory / "a.csv").write_text(f"{markup},n\n{markup},1\n")
    (project.directory / markup).touch()
    schedule = make_schedule(pipeline, cron="0 * * * *", description=markup, params={"note": markup})
    run = run_control.trigger_run(owner, pipeline, {"note": markup})
    execute_queued_runs()
    client = make_client(owner)
    client.post(build_url("pipeline_pause", pipeline), {"reason": markup})
    for path in [
        *list_viewer_urls(project, pipeline, schedule, run),
        build_url("pipeline_run", pipeline),
        build_url("pipelines", q=markup),
    ]:
        response = client.get(path)
        assert response.status_code == 200 and "<b id" not in response.text, path
    assert get_page_text(client, "run", run).count("&lt;b id") >= 4


def test_the_number_of_queries_does_not_grow_with_the_rows(owner, project, made):
    client = make_client(owner)

    def queries(path):
        with CaptureQueriesContext(connection) as captured:
            assert client.get(path).status_code == 200
        return len(captured)

    # The redaction of upstreams in other projects takes one query, if there are any.
    make_schedule(make_pipeline(create_project(owner, "external")), after=["sales/payroll"])
    before = {path: queries(path) for path in made.pages}
    for number in range(6):
        pipeline = make_pipeline(create_project(owner, f"more{number}") if number % 2 else project, f"p{number}")
        make_schedule(pipeline, after=["sales/payroll"])
        make_schedule(pipeline, cron="5 * * * *")
        run_control.trigger_run(SYSTEM, pipeline)
    assert {path: queries(path) for path in made.pages} == before
