"""The administration pages: who may open them, what they change, and what they cost."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from executions.models import Alert, Delivery
from executions.selectors import fleet_status
from pipebeat.accounts.tokens import create_token
from pipelines.access import Role
from pipelines.models import AuditEntry, Pool, StoredConnection
from pipelines.services.connections import decrypt_connection, save_connection
from pipelines.services.pools import save_pool
from pipelines.services.projects import create_project, share_project
from schedules.calendar_definition import CalendarDefinition
from schedules.models import BusinessCalendar
from schedules.services.calendars import save_calendar
from tests.integration.web.clients import build_url, get_page_text, make_client
from tests.support.factories import SYSTEM, make_pipeline, make_worker

MARKUP = "<b id='x'>"
TASKS = "admin:django_celery_beat_periodictask"
DATABASE = {"host": "db.invalid", "database": "sales", "username": "etl"}


@pytest.fixture
def admin(administrator):
    return make_client(administrator)


@pytest.fixture
def task():
    hourly = IntervalSchedule.objects.create(every=1, period="hours")
    return PeriodicTask.objects.create(name="Retention", task="pipebeat.prune", interval=hourly)


def alert_about(pipeline, user, subject=MARKUP):
    alert = Alert.objects.create(
        pipeline=pipeline, recipient=user, schedule_id=1, kind="failed", subject=subject, body=MARKUP
    )
    Delivery.objects.create(alert=alert, connection="chat", error=f"refused {MARKUP}")
    return alert


def test_a_user_can_neither_open_nor_post_to_an_administrators_page(owner, task):
    worker, pool = make_worker(), save_pool(SYSTEM, "pool", 1)
    stored = save_connection(SYSTEM, "db", "postgresql", DATABASE)
    calendar = save_calendar(SYSTEM, CalendarDefinition(name="days"))
    lists = ("workers", "connections", "pools", "calendars", "users", f"{TASKS}_changelist")
    forms = ("connection_add", "pool_add", "calendar_add", "calendar_preview", "user_add", f"{TASKS}_add")
    paths = [
        *map(build_url, (*lists, *forms, "scheduling_pause", "scheduling_resume")),
        *(build_url(f"worker_{verb}", worker) for verb in ("edit", "drain", "resume", "shut_down")),
        *(build_url(f"connection_{verb}", stored) for verb in ("edit", "test", "delete")),
        *(build_url(f"pool_{verb}", pool) for verb in ("edit", "delete")),
        *(build_url(f"calendar_{verb}", calendar) for verb in ("edit", "delete")),
        *(build_url(f"user_{verb}", owner.user) for verb in ("edit", "password", "remove")),
        *(build_url(f"{TASKS}_{verb}", task) for verb in ("change", "delete", "history")),
    ]
    client = make_client(owner)
    for path in paths:
        assert client.get(path).status_code in (403, 405) and client.post(path).status_code == 403, path


def test_djangos_own_account_pages_do_not_exist(admin):
    assert {admin.get(path).status_code for path in ("/auth/user/", "/auth/group/")} == {404}


def test_only_the_owner_shares_and_reads_the_projects_log(owner, non_member, project):
    mine, theirs = make_client(owner), make_client(non_member)
    editor = {"user": non_member.user.pk, "role": Role.EDITOR.value}
    assert theirs.post(build_url("project_share", project), editor).status_code == 404
    mine.post(build_url("project_share", project), editor)
    assert project.get_role(non_member) == Role.EDITOR
    for name in ("project_sharing", "project_share", "project_hand_over"):
        assert theirs.post(build_url(name, project), editor).status_code == 403
    assert "sales" not in get_page_text(theirs, "audit") + get_page_text(theirs, "audit", project=project.pk)
    assert "non_member: Editor" in get_page_text(
        mine, "audit", q="shared", who="OWNER", via="admin", first="2020-01-01"
    )
    assert "Nothing matches" in get_page_text(mine, "audit", last="2020-01-01")
    mine.post(build_url("project_hand_over", project), {"user": non_member.user.pk})
    theirs.post(build_url("project_share", project), {**editor, "user": owner.user.pk, "remove": "yes"})
    assert mine.get(build_url("project", project)).status_code == 404


def test_a_connections_secret_is_kept_and_never_shown(admin, project):
    data = {"name": "db", "projects": project.pk, **{f"option-{key}": value for key, value in DATABASE.items()}}
    add = build_url("connection_add", kind="postgresql")
    admin.post(add, {**data, "option-password": "first-secret"})
    refused = admin.post(add, {**data, "option-password": "second-secret"}).text
    assert "already a connection" in refused
    stored = project.connections.get()
    assert f'name="projects" value="{project.pk}" checked' in get_page_text(admin, "connection_edit", stored)
    admin.post(build_url("connection_edit", stored), {**data, "option-database": "other"})
    saved = decrypt_connection(StoredConnection.objects.get())
    assert (saved.database, saved.password.get_secret_value()) == ("other", "first-secret")
    shown = (
        refused
        + get_page_text(admin, "connection_edit", stored)
        + get_page_text(admin, "connections")
        + get_page_text(admin, "audit")
    )
    assert "first-secret" not in shown and "second-secret" not in shown


def test_a_new_pool_or_calendar_never_replaces_its_namesake(admin):
    for size, country in [(3, "DE"), (9, "FR")]:
        admin.post(build_url("pool_add"), {"name": "same", "size": size})
        admin.post(build_url("calendar_add"), {"name": "same", "country": country})
    assert (Pool.objects.get().size, BusinessCalendar.objects.get().country) == (3, "DE")


def test_a_calendars_form_names_a_bad_date_and_reads_what_a_file_defined(admin):
    response = admin.post(build_url("calendar_add"), {"name": "days", "holidays": "2027-12-24\r\n\r\n24.12."})
    assert "'24.12.' is not a date" in response.context["form"].errors["holidays"][0]
    calendar = save_calendar(
        SYSTEM, CalendarDefinition(name="x", country="germany", subdivision="Bayern", market="ECB")
    )
    text = get_page_text(admin, "calendar_edit", calendar)
    assert all(f'value="{code}" selected' in text for code in ("DE", "BY", "ECB"))


def test_a_refused_change_to_a_worker_changes_nothing(admin):
    worker = make_worker()
    assert "cannot be a name" in admin.post(build_url("worker_edit", worker), {"concurrency": 4, "queues": "a, /"}).text
    worker.refresh_from_db()
    assert worker.concurrency == 1
    admin.post(build_url("worker_edit", worker), {"concurrency": 4, "queues": "a, b c,"})
    worker.refresh_from_db()
    assert (worker.concurrency, worker.queues) == (4, ["a", "b c"])


def test_scheduling_is_paused_and_resumed(admin):
    admin.post(build_url("scheduling_pause"))
    assert fleet_status.is_in_maintenance() and "Resume scheduling" in get_page_text(admin, "workers")
    admin.post(build_url("scheduling_resume"))
    assert not fleet_status.is_in_maintenance()


def test_changes_to_periodic_tasks_are_audited(admin, task):
    form = {"name": "Tidying", "task": task.task, "interval": task.interval_id, "enabled": "on"}
    admin.post(build_url(f"{TASKS}_change", task), {**form, "args": "[]", "kwargs": "{}", "headers": "{}"})
    admin.post(build_url(f"{TASKS}_changelist"), {"action": "disable_tasks", "_selected_action": task.pk})
    admin.post(build_url("admin:django_celery_beat_intervalschedule_delete", task.interval), {"post": "yes"})
    actions = ["changed periodic task", "disabled periodic task", "deleted interval", "deleted periodic task"]
    assert [entry.action for entry in AuditEntry.objects.filter(who="admin").reverse()] == actions


def test_the_inbox_pages_through_your_own_alerts_and_shows_why_one_was_not_sent(admin, owner, project):
    pipeline = make_pipeline(project)
    alerts = [alert_about(pipeline, owner.user, f"alert {number}.") for number in range(26)]
    client = make_client(owner)
    first = client.get(build_url("inbox"))
    assert "Not sent through chat, given up" in first.text and "alert 0." not in first.text
    assert "alert 0." in get_page_text(client, "inbox", after=first.context["alerts"].after)
    assert admin.post(build_url("alert_read", alerts[0])).status_code == 404
    client.post(build_url("alert_read", alerts[0]))
    assert '>25<span class="unseen"> unread' in get_page_text(client, "projects")
    client.post(build_url("inbox_read"))
    assert "Nothing unread" in get_page_text(client, "inbox", unread="")


def test_markup_stays_text_and_queries_do_not_grow_with_the_rows(admin, administrator, project, django_user_model):
    lists = ("workers", "connections", "pools", "calendars", "users", "tokens", "audit", "inbox")
    paths = [*map(build_url, lists), build_url("project_sharing", project)]

    def add_rows(name):
        user = django_user_model.objects.create_user(name, MARKUP)
        pipeline = make_pipeline(create_project(SYSTEM, name, owner=user))
        share_project(SYSTEM, project, user, Role.VIEWER)
        create_token(SYSTEM, user, MARKUP, pipeline=pipeline)
        alert_about(pipeline, administrator.user)
        save_connection(SYSTEM, name, "postgresql", {**DATABASE, "database": MARKUP}, [project, pipeline.project])
        save_calendar(SYSTEM, CalendarDefinition(name=name))
        save_pool(SYSTEM, name, 1)
        make_worker([name])

    def queries(path):
        with CaptureQueriesContext(connection) as captured:
            response = admin.get(path)
        assert response.status_code == 200 and "<b id" not in response.text, path
        assert "script-src 'self'" in response["Content-Security-Policy"]
        return len(captured)

    add_rows("first")
    before = {path: queries(path) for path in paths}
    for name in "abc":
        add_rows(name)
    assert {path: queries(path) for path in paths} == before
