import json
from datetime import UTC, datetime
from unittest.mock import ANY
from zoneinfo import ZoneInfo

from django.db import connection
from django.test.utils import CaptureQueriesContext
from executions.worker.preview_requests import process_preview

from executions.models import Attempt, Node, Run
from executions.services import run_control
from pipelines.access import Role
from pipelines.models import AuditEntry
from pipelines.services.projects import create_project, share_project
from schedules.models import Schedule
from tests.integration.alerts.helpers import make_failable_pipeline, run_slot
from tests.integration.api.client import ORDERS, READ, ApiClient
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline, make_schedule, make_worker

LIMIT = {"type": "limit", "rows": 1}


def test_a_pipeline_can_be_made_fed_run_and_read_by_the_api_alone(api, project):
    api("POST /projects", {"name": "Größe 1"})
    api("PUT /projects/Größe 1/files/in/orders.csv", "id\n1\n2\n")
    steps = [READ | {"path": "in/orders.csv"}, LIMIT, {"type": "write_file", "path": "first.csv"}]
    api("POST /projects/Größe 1/pipelines", {"name": "first", "steps": steps})
    queued = api("POST /pipelines/Größe 1/first/runs")
    assert (queued["status"], queued["source"], queued["pipeline"]) == ("queued", "API", "Größe 1/first")
    execute_queued_runs()
    shown = api(f"GET /runs/{queued['id']}")
    assert (shown["status"], [step["rows_out"] for step in shown["steps"]][:2]) == ("succeeded", [2, 1])
    assert b"".join(api.send_request("GET /projects/Größe 1/files/first.csv")).split() == [b"id", b"1"]
    assert [[file["path"] for file in page] for page in api.pages("/projects/Größe 1/files?limit=1")] == [
        ["first.csv"],
        ["in"],
    ]
    assert AuditEntry.objects.filter(via="api", who="owner").count() == 4


def test_drafts_are_published_rolled_back_and_guarded_by_the_version_that_they_started_from(api, orders):
    changed = {"name": "orders", "steps": [READ, LIMIT]}
    draft = api(f"PUT {ORDERS}?publish=false&based_on=1", changed)
    assert (draft["published_version"], draft["latest_version"]) == (1, 2)
    assert api.expect_error(f"PUT {ORDERS}?based_on=1", {"name": "renamed", "steps": [READ]}) == (409, None)
    assert api(f"POST {ORDERS}/versions/2/publish")["published_version"] == 2
    assert api(f"POST {ORDERS}/versions/1/publish")["definition"]["steps"] == [READ | {"id": ANY}]
    assert [(row["number"], row["published"]) for row in api(f"GET {ORDERS}/versions?limit=2")["items"]] == [
        (3, True),
        (2, False),
    ]
    assert api(f"PUT {ORDERS}", changed | {"name": "renamed"})["id"] == orders.pk


def test_a_pipeline_is_paused_archived_and_deleted(api, project, orders):
    make_schedule(make_pipeline(project, "report"), after=["orders"])
    paused = api(f"POST {ORDERS}/pause", {"reason": "Stocktaking", "resume_at": "2090-01-01T09:00+01:00"})
    assert (paused["state"], paused["resume_at"]) == ("paused", "2090-01-01T08:00:00Z")
    assert api(f"GET {ORDERS}/why")["code"] == "paused"
    assert api(f"POST {ORDERS}/resume")["state"] == "active"
    assert api.expect_error(f"POST {ORDERS}/archive") == (409, None)
    assert api(f"POST {ORDERS}/archive?force=true")["state"] == "archived"
    assert [row["name"] for row in api("GET /pipelines?archived=true")["items"]] == ["orders"]
    api(f"DELETE {ORDERS}?force=true")
    assert api.expect_error(f"GET {ORDERS}") == (404, None)


def test_a_schedule_fires_when_its_preview_said(api, orders):
    definition = {"cron": "30 6 * * *", "timezone": "Asia/Kathmandu"}
    times = api("POST /schedules/preview?count=2", definition)["times"]
    assert [time["at"][10:] for time in times] == ["T06:30:00+05:45"] * 2
    made = api(f"POST {ORDERS}/schedules", definition)
    assert datetime.fromisoformat(made["next_run"]) == datetime.fromisoformat(times[0]["at"])
    path = f"/schedules/{made['id']}"
    assert api(f"POST {path}/disable")["next_run"] is None
    assert api(f"PUT {path}", {"every": "2 hours"})["definition"] == {"every": "2 hours", "enabled": False}
    assert api("GET /schedules?enabled=true")["items"] == []
    assert api(f"POST {path}/enable")["status"] == "Active"
    api(f"DELETE {path}")
    assert api("GET /schedules?pipeline=sales/orders")["items"] == []


def test_time_zones_come_with_their_current_offsets(api):
    offsets = {zone["name"]: zone["offset"] for zone in api("GET /timezones")}
    assert offsets["Asia/Kathmandu"] == "+05:45"
    assert offsets["Europe/Berlin"] == datetime.now(ZoneInfo("Europe/Berlin")).isoformat()[-6:]


def test_a_trigger_that_is_sent_again_with_its_key_starts_one_run(api, orders):
    first = api(f"POST {ORDERS}/runs", {"params": {"top": "7"}, "idempotency_key": "a", "scheduled_for": "2026-03-01"})
    assert api(f"POST {ORDERS}/runs", headers={"Idempotency-Key": "a"})["id"] == first["id"]
    assert api.expect_error(f"POST {ORDERS}/runs", {"idempotency_key": "b"}, headers={"Idempotency-Key": "a"})[0] == 400
    stored = Run.objects.get()
    assert (stored.params, stored.scheduled_for) == ({"top": 7}, datetime(2026, 3, 1, tzinfo=UTC))


def test_a_failed_run_has_a_log_and_an_alert_and_can_be_resumed_or_run_again(api, owner, project):
    schedule = make_schedule(make_failable_pipeline(project), actor=owner, cron="0 6 * * *", notify_on_failure=True)
    path = f"/runs/{run_slot(schedule, 'No rows')}"
    Attempt.objects.update(log="<b>Loading</b>")
    log = api.send_request(f"GET {path}/log")
    assert (log.text, log["Content-Type"]) == ("<b>Loading</b>", "text/plain; charset=utf-8")
    assert "No rows" in api(f"GET {path}")["steps"][1]["message"]
    assert api.expect_error(f"GET {path}/log?attempt=2") == (404, None)
    assert [alert["kind"] for alert in api("GET /inbox?unread=true")["items"]] == ["failed"]
    assert (api("POST /inbox/read"), api("GET /inbox?unread=true")["items"]) == ({"marked": 1}, [])
    assert api(f"POST {path}/resume")["status"] == "queued"
    assert api(f"POST {path}/cancel")["status"] == "cancelled"
    assert api(f"POST {path}/again")["scheduled_for"] == api(f"GET {path}")["scheduled_for"]
    assert len(api(f"GET /schedules/{schedule.pk}/runs")["items"]) == 2


def test_a_backfill_is_counted_started_once_and_cancelled(api, orders):
    make_schedule(orders, cron="0 6 * * *")
    days = {"start": "2026-01-01", "end": "2026-01-05"}
    assert api(f"POST {ORDERS}/backfills/plan", days)["count"] == 5
    started = api(f"POST {ORDERS}/backfills", days)
    assert api.expect_error(f"POST {ORDERS}/backfills", days) == (409, None)
    assert api(f"GET {ORDERS}/backfills")["items"] == [started]
    assert (started["queued"], api(f"POST /backfills/{started['id']}/cancel")["cancelled"]) == (5, 5)


def test_paging_misses_and_repeats_no_run_while_more_arrive(api, project, orders):
    other = make_pipeline(project, "other")
    ids = [run_control.trigger_run(SYSTEM, pipeline).pk for pipeline in [orders, other] * 3][::-1]
    first = api("GET /runs?limit=4")
    run_control.trigger_run(SYSTEM, other)
    rest = api(f"GET /runs?limit=4&after={first['next']}")
    assert ([row["id"] for row in first["items"] + rest["items"]], rest["next"]) == (ids, None)
    assert [len(page) for page in api.pages("/runs?pipeline=sales/orders&status=queued&limit=2")] == [2, 1]
    assert [len(api(f"GET /runs?{bound}=2020-01-01")["items"]) for bound in ("since", "before")] == [7, 0]
    assert [page[0]["name"] for page in api.pages("/pipelines?limit=1")] == ["orders", "other"]


def test_an_export_applies_back_without_a_change(api, orders):
    make_schedule(orders, cron="0 6 * * *")
    text = api.send_request("GET /projects/sales/export").text
    assert api("POST /apply", text)["changes"] == []
    [change] = api("POST /apply?dry_run=true", text.replace("orders.csv", "new.csv"))["changes"]
    assert "new.csv" in change["diff"] and api(f"GET {ORDERS}")["latest_version"] == 1


def test_a_preview_shows_the_rows_of_a_pipeline_that_is_not_saved(api, orders):
    assert api.expect_error(f"POST {ORDERS}/previews") == (503, None)
    make_worker()
    asked = api("POST /pipelines/sales/new/previews", {"definition": {"name": "new", "steps": [READ, LIMIT]}})
    assert api(f"GET /previews/{asked['id']}")["result"] is None
    process_preview(asked["id"])
    assert api(f"GET /previews/{asked['id']}")["result"]["sample"] == [["1"]]


def test_a_watermark_is_moved_and_reset(api, orders):
    assert api(f"PATCH {ORDERS}/watermarks", {"name": "t", "value": "42"}) == {"t": "42"}
    assert api.expect_error(f"PATCH {ORDERS}/watermarks", {"name": "t", "value": "soon"}) == (400, "value")
    assert api(f"PATCH {ORDERS}/watermarks", {"name": "t", "value": None}) == {}


def test_sharing_gives_and_takes_access_and_hides_what_the_project_follows_elsewhere(api, owner, non_member, orders):
    make_pipeline(create_project(owner, "private"), "salaries")
    schedule, skipped = make_schedule(orders, after=["private/salaries"]), run_control.trigger_run(SYSTEM, orders)
    Run.objects.update(
        is_waiting_for_upstream=True,
        reason={
            "code": "waiting_for_upstreams",
            "arguments": {
                "upstreams": ["private/salaries"],
                "external_pipeline_ids": [schedule.upstream_links[0].pipeline_id],
            },
        },
    )
    guest, paths = ApiClient(non_member), ["/schedules", f"/schedules/{schedule.pk}", "/runs", f"/runs/{skipped.pk}"]
    api("PUT /projects/sales/members/non_member", {"role": "viewer"})
    for path in paths:
        assert "salaries" in json.dumps(api(f"GET {path}")) and "salaries" not in json.dumps(guest(f"GET {path}"))
    assert guest.refusal("GET /projects/sales/export") == (403, None)
    api("PUT /projects/sales/members/non_member", {"role": "editor"})
    without = {"project": "sales", "pipelines": [{"name": "orders", "steps": [READ]}]}
    for from_file in (False, True):
        Schedule.objects.update(from_file=from_file)
        assert "salaries" in api.send_request("POST /apply?dry_run=true", without).text
        assert "salaries" not in json.dumps(guest("POST /apply?dry_run=true", without))
    api("DELETE /projects/sales/members/non_member")
    assert guest.refusal("GET /projects/sales") == (404, None)
    api("POST /projects/sales/hand-over", {"owner": "non_member"})
    members = [tuple(member.values()) for member in guest("GET /projects/sales/members")]
    assert members == [("non_member", "owner"), ("owner", "editor")]


def test_an_administrator_steers_the_fleet_and_what_projects_share(admin_api, api, project):
    worker = make_worker()
    admin_api(f"PATCH /workers/{worker.name}", {"concurrency": 3, "queues": ["big"]})
    admin_api(f"POST /workers/{worker.pk}/drain")
    assert Node.objects.values_list("concurrency", "queues", "state").get() == (3, ["big"], "draining")
    admin_api("PUT /maintenance", {"maintenance": True})
    assert api("GET /maintenance") == {"maintenance": True}
    admin_api("PUT /pools/warehouse", {"size": 2})
    assert api("GET /pools") == [{"name": "warehouse", "size": 2, "in_use": 0}]
    admin_api("PUT /calendars/office", {"name": "office", "holidays": ["2027-12-24"]})
    assert [day["date"] for day in api("GET /calendars/office/2027")] == ["2027-12-24"]
    options = {"host": "localhost", "database": "d", "username": "etl", "password": "hunter2"}
    saved = admin_api("PUT /connections/db", {"kind": "postgresql", "options": options, "projects": ["sales"]})
    assert saved["options"]["username"] == "etl" and "hunter2" not in json.dumps([saved, admin_api("GET /audit")])
    assert api("GET /connections/db") == saved | {"options": {}}


def test_an_administrator_makes_suspends_and_removes_accounts(admin_api, api, orders):
    assert admin_api.expect_error("POST /users", {"username": "ada", "password": "123"}) == (400, "password")
    assert admin_api("POST /users", {"username": "ada", "password": "a long enough one"})["administrator"] is False
    assert admin_api.expect_error("PATCH /users/owner", {"username": "Ada"}) == (400, "username")
    assert admin_api.expect_error("PATCH /users/owner", {"active": False, "password": "123"}) == (400, "password")
    assert api("GET /me")["active"] and not admin_api("PATCH /users/owner", {"active": False})["active"]
    assert api.expect_error("GET /me") == (401, None)
    assert admin_api.expect_error("DELETE /users/owner") == (400, "heir")
    admin_api("DELETE /users/owner?heir=ada")
    assert admin_api("GET /projects/sales")["owner"] == "ada"
    assert [entry["action"] for entry in admin_api("GET /audit?via=api&limit=1")["items"]] == ["removed account"]


def test_the_number_of_queries_does_not_grow_with_the_rows(api, admin_api, owner, project, orders):
    def add(number):
        share_project(SYSTEM, home := create_project(SYSTEM, f"more{number}"), owner.user, Role.VIEWER)
        make_schedule(pipeline := make_pipeline(home), after=["sales/orders"])
        make_schedule(pipeline, cron="5 * * * *")
        run_control.trigger_run(SYSTEM, pipeline)
        ApiClient(owner, pipeline=orders)

    def queries(caller, call):
        with CaptureQueriesContext(connection) as captured:
            caller(call)
        return len(captured)

    calls = [f"GET /{rows}" for rows in ("runs", "pipelines", "schedules", "projects", "tokens")]
    calls = [(caller, call) for caller in (api, admin_api) for call in (*calls, f"POST {ORDERS}/runs")]
    add(0)
    api("GET /me"), admin_api("GET /me")  # a token's first use is recorded
    before = [queries(*pair) for pair in calls]
    for number in range(1, 6):
        add(number)
    assert [queries(*pair) for pair in calls] == before
