import subprocess
import sys
from datetime import timedelta
from io import BytesIO

import pytest
from django.test import Client
from django.utils import timezone

from executions.models import Run
from pipelines.models import AuditEntry
from tests.integration.api.client import ORDERS, READ, ROOT, ApiClient
from tests.integration.web.clients import make_client
from tests.support.factories import make_pipeline

RUN = f"POST {ORDERS}/runs"
BAD_REQUESTS = [
    (RUN, {"params": {"top": "many"}}, 400, "params.top"),
    (RUN, {"params": {"top": [1]}}, 400, "params.top"),
    (RUN, {"parms": {}}, 400, "parms"),
    (RUN, {"params": {"top": 10**30}}, 400, "params.top"),
    (RUN, '{"params": {"top": 1e999}}', 400, "params.top"),
    (RUN, '{"params": {"top": ' + "9" * 5000 + "}}", 400, "body"),
    (RUN, {"idempotency_key": "a\0"}, 400, "idempotency_key"),
    (RUN, {"idempotency_key": "\ud800"}, 400, "idempotency_key"),
    (RUN, {"scheduled_for": "0001-01-01T00:00+23:59"}, 400, "scheduled_for"),
    (RUN, {"scheduled_for": "2027-02-30"}, 400, "scheduled_for"),
    (RUN, {"timezone": "../etc"}, 400, "timezone"),
    (RUN, "{", 400, "body"),
    (RUN, b"\xff\xff\xff", 400, "body"),
    (RUN, "[]", 400, "body"),
    (RUN, "[" * 100_000, 400, "body"),
    (RUN, '{"a":' * 50 + "1" + "}" * 50, 400, ".".join("a" * 41)),
    (RUN, " " * 3_000_000, 413, None),
    (f"POST {ORDERS}/pause", {"resume_at": "9999-12-31T23:59-23:59"}, 400, "resume_at"),
    (f"PUT {ORDERS}", None, 400, "body"),
    (f"PUT {ORDERS}", {"name": "orders", "steps": [READ, {"type": "limit", "rows": "x"}]}, 400, "steps.1.rows"),
    (f"POST {ORDERS}/schedules", {"cron": "61 * * * *"}, 400, "cron"),
    (f"POST {ORDERS}/schedules", {"after": ["orders"]}, 400, "after"),
    ("POST /apply?dryrun=true", "project: new", 400, "dryrun"),
    ("POST /apply", " " * 20_000_001, 413, None),
    ("PUT /projects/sales/files/%2E%2E/out.csv", "x", 400, "path"),
    ("PUT /projects/sales/files/orders.csv", "x", 409, None),
    ("GET /projects/a%00", None, 400, "path"),
    ("GET /runs?project=%00", None, 400, "project"),
    ("GET /runs?limit=1001", None, 400, "limit"),
    ("GET /runs?status=done", None, 400, "status"),
    ("GET /runs?since=yesterday", None, 400, "since"),
    ("GET /runs?after=x", None, 400, "after"),
    ("GET /pipelines?after=x", None, 400, "after"),
    ("GET /runs/x", None, 400, "run_id"),
    (f"GET /runs/{10**30}", None, 404, None),
    ("GET /nothing", None, 404, None),
    ("DELETE /runs", None, 405, None),
]


def test_bad_input_is_refused_in_one_shape_that_names_the_field(api, orders):
    changes = AuditEntry.objects.count()
    for call, body, *refusal in BAD_REQUESTS:
        assert api.expect_error(call, body) == tuple(refusal), (call, str(body)[:60])
    assert AuditEntry.objects.count() == changes
    assert "Did you mean 'params'" in api.send_request(RUN, {"parms": {}}).json()["message"]


def test_json_as_windows_saves_it_is_read(api, orders):
    for encoding in ("utf-8-sig", "utf-16"):
        assert api("PATCH /projects/sales", '{"description": "Größe"}'.encode(encoding))["description"] == "Größe"


@pytest.mark.parametrize("call", ["PUT /projects/sales/files/new.csv", "POST /apply?prune=true"])
def test_a_body_that_did_not_arrive_whole_changes_nothing(api, project, orders, call):
    changes, half = AuditEntry.objects.count(), {"wsgi.input": BytesIO(b"project: sales\n"), "CONTENT_LENGTH": "99"}
    assert api.expect_error(call, **half) == (400, "body")
    assert api.expect_error(call, headers={"Transfer-Encoding": "chunked"}) == (411, None)
    assert (AuditEntry.objects.count(), [path.name for path in project.directory.iterdir()]) == (
        changes,
        ["orders.csv"],
    )


def test_only_a_live_token_lets_anyone_in(api, owner):
    assert make_client(owner).get(f"{ROOT}/me").status_code == 401
    made = api("POST /tokens", {"name": "ci"})
    client = Client(headers={"Authorization": f"bearer {made['secret']}"})
    assert client.get(f"{ROOT}/me").json()["username"] == "owner"
    assert made["secret"] not in api.send_request("GET /tokens").text
    api(f"DELETE /tokens/{made['id']}")
    refused = client.get(f"{ROOT}/me")
    assert (refused.status_code, refused["WWW-Authenticate"]) == (401, "Bearer")


def test_a_token_cannot_make_one_that_outlasts_it(db, owner):
    caller = ApiClient(owner, expires_at=timezone.now() + timedelta(days=1))
    assert caller.refusal("POST /tokens", {"name": "longer", "expires_at": "2090-01-01"}) == (400, "expires_at")
    caller("POST /tokens", {"name": "same"})
    assert len({token["expires_at"] for token in caller("GET /tokens")["items"]}) == 1


def test_a_limited_token_only_triggers_its_pipeline_and_learns_nothing_from_a_repeated_key(owner, project, orders):
    make_pipeline(project, "other")
    hook, body = ApiClient(owner, pipeline=orders), {"params": {"top": 1}, "idempotency_key": "a"}
    started = hook(RUN, body)
    Run.objects.update(
        status="failed",
        reason={"code": "run_error", "arguments": {"message": "Row 3 holds a salary"}},
        finished_at=timezone.now(),
    )
    assert [hook(RUN, body)[field] for field in ("id", "status", "reason")] == [started["id"], "failed", ""]
    for name in ("other", "missing"):
        assert hook.refusal(f"POST /pipelines/sales/{name}/runs") == (403, None)
    for more in ({"test": True}, {"scheduled_for": "2020-01-01"}, {"timezone": "Asia/Tokyo"}):
        assert hook.refusal(RUN, more) == (403, None)


def test_past_the_rate_limit_only_that_caller_waits(api, owner, non_member, orders, settings):
    settings.PIPEBEAT_API_CALLS_PER_MINUTE = 2
    hook = ApiClient(owner, pipeline=orders)
    assert [hook.send(RUN).status_code for _ in range(3)] == [201, 201, 429]
    assert [api.send_request("GET /me").status_code for _ in range(3)] == [200, 200, 429]
    assert 1 <= int(ApiClient(owner).send("GET /me")["Retry-After"]) <= 60
    assert ApiClient(non_member)("GET /me")["username"] == "non_member"


def test_wrong_tokens_are_told_to_wait_while_a_good_one_at_that_address_goes_on(api):
    def guess(address):
        return Client(REMOTE_ADDR=address).get(f"{ROOT}/me", headers={"Authorization": "Bearer pipebeat_wrong"})

    assert [guess("192.0.2.1").status_code for _ in range(61)] == [401] * 60 + [429]
    assert 1 <= int(guess("192.0.2.1")["Retry-After"]) <= 60
    assert guess("192.0.2.2").status_code == 401
    assert api("GET /me", REMOTE_ADDR="192.0.2.1")["username"] == "owner"


def test_starting_does_not_load_the_api():
    code = "import django, sys; django.setup(); import scheduler_project.urls; sys.exit('ninja' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
