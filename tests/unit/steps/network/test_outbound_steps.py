import io
import subprocess
import sys
import threading

import openpyxl
import pytest
from pydantic import ValidationError

from pipelines.connectors.http.connection import Http
from pipelines.connectors.notifications import Apprise
from pipelines.connectors.smtp import Smtp
from pipelines.errors import InvalidInputError, StepError
from pipelines.steps.registry import check_steps, parse_step
from tests.support.servers.mail import MailServer
from tests.support.servers.web import Response, respond_in_sequence
from tests.unit.steps.network.conftest import READ_ORDERS_STEP, build_read_step, build_webhook_step


@pytest.fixture
def mail_server(harness):
    with MailServer() as server:
        harness.connections["mail"] = server.connection
        yield server


def build_email_step(to="sales@example.com", **options):
    return {"type": "send_email", "connection": "mail", "to": to, **options}


def test_a_webhook_sends_run_metadata_or_the_table(harness, web_server):
    web_server.routes["/v2/done"] = Response()
    harness.run(READ_ORDERS_STEP, build_webhook_step(), build_webhook_step(send_table="json", method="PUT"))
    metadata_request, table_request = web_server.requests
    assert (metadata_request.json["pipeline"], metadata_request.json["run_id"], metadata_request.json["rows"]) == (
        "orders",
        41,
        2,
    )
    assert (table_request.method, table_request.json) == ("PUT", [{"id": 1, "note": "=1+1"}, {"id": 2, "note": "b"}])


def test_a_webhook_is_retried_only_after_status_429(harness, web_server, sleep_durations):
    web_server.routes["/v2/done"] = respond_in_sequence(
        Response(status=429, headers={"Retry-After": 3}), Response(status=502), Response()
    )
    with pytest.raises(StepError, match="502"):
        harness.run(build_webhook_step())
    assert (len(web_server.requests), sleep_durations) == (2, [3])
    assert len({request.headers["Idempotency-Key"] for request in web_server.requests}) == 1


def test_a_redirect_that_would_drop_the_body_fails_the_webhook(harness, web_server):
    web_server.routes |= {"/v2/done": Response(status=302, headers={"Location": "login"}), "/v2/login": Response()}
    with pytest.raises(StepError, match="302"):
        harness.run(build_webhook_step())


def test_a_request_to_an_unresponsive_server_times_out(harness, web_server):
    released = threading.Event()
    web_server.routes["/done"] = lambda request: released.wait(10)
    harness.connections["api"] = Http(base_url=web_server.url, timeout="1 second")
    with pytest.raises(StepError, match="within 1 second"):
        harness.run(build_webhook_step())
    released.set()
    assert len(web_server.requests) == 1


def test_a_csv_attachment_has_its_formulas_escaped(harness, mail_server):
    harness.run(READ_ORDERS_STEP, build_email_step("a@example.com", attach="csv"))
    (attachment,) = mail_server.messages[0].iter_attachments()
    assert attachment.get_payload(decode=True).split() == [b"id,note", b"1,'=1+1", b"2,b"]


def test_an_email_attaches_the_table_as_a_workbook(harness, mail_server):
    harness.run(
        READ_ORDERS_STEP,
        build_email_step("Sales <a@example.com>; b@example.com", bcc="c@example.com", body="Grüße, ${date}\n.\n"),
    )
    (message,) = mail_server.messages
    assert message.recipients == ["a@example.com", "b@example.com", "c@example.com"]
    assert "c@example.com" not in message.as_string()
    assert message["Subject"] == "orders 2027-03-15"
    assert message.get_body().get_content().split() == ["Grüße,", "2027-03-15", "."]
    (attachment,) = message.iter_attachments()
    assert attachment.get_filename() == "orders-2027-03-15.xlsx"
    sheet = openpyxl.load_workbook(io.BytesIO(attachment.get_content())).active
    assert list(sheet.values) == [("id", "note"), (1, "=1+1"), (2, "b")]


def test_values_cannot_inject_email_headers(harness, mail_server):
    step = build_email_step(subject="${params.text}", file_name="${params.text}.csv")
    for text in ("../x\r\nBcc: spy@example.com", "=?utf-8?q?x=0D=0ABcc:_spy@example.com?="):
        harness.run(READ_ORDERS_STEP, step, params={"text": text})
        message = mail_server.messages.pop()
        assert (message.recipients, message["Bcc"]) == (["sales@example.com"], None)
        assert "/" not in next(message.iter_attachments()).get_filename()
    with pytest.raises(StepError, match="not an e-mail address"):
        harness.run(
            READ_ORDERS_STEP,
            build_email_step("${params.to}"),
            params={"to": "a@example.com>\r\nRCPT TO:<spy@example.com"},
        )
    with pytest.raises(InvalidInputError, match="not an e-mail address"):
        check_steps([parse_step(build_email_step("sales"))], {})


def test_an_email_is_sent_to_all_its_recipients_or_to_none(harness, mail_server):
    mail_server.rejected_addresses.add("gone@example.com")
    with pytest.raises(StepError, match=r"Nothing was sent.*gone@example\.com.*No such mailbox"):
        harness.run(build_email_step(["a@example.com", "gone@example.com"], attach="none"))
    harness.connections["mail"] = Smtp(**mail_server.options, allowed_domains="example.com")
    with pytest.raises(StepError, match=r"only to example\.com"):
        harness.run(build_email_step(cc="a@example.com.example.org", attach="none"))
    assert mail_server.messages == []


def test_skip_if_empty_sends_no_email_for_an_empty_table(harness, mail_server):
    harness.run(READ_ORDERS_STEP, {"type": "filter", "where": "id > 5"}, build_email_step(skip_if_empty=True))
    assert mail_server.messages == []


def test_a_worker_that_lost_its_lease_sends_nothing(harness, web_server, mail_server):
    def raise_lease_lost():
        raise LookupError

    harness.confirm_lease = raise_lease_lost
    for step in (build_webhook_step(), build_email_step()):
        with pytest.raises(LookupError):
            harness.run(READ_ORDERS_STEP, step)
    assert web_server.requests == mail_server.messages == []


def test_a_password_is_sent_only_to_a_server_with_a_trusted_certificate(certificate):
    context, file = certificate
    with MailServer(("me", "right"), context) as mail_server:
        options = mail_server.options | {"security": "starttls", "username": "me", "password": "right"}
        with pytest.raises(StepError, match="CERTIFICATE_VERIFY_FAILED"):
            Smtp(**options).test()
        with pytest.raises(StepError, match="535"):
            Smtp(**options | {"password": "wrong"}, ca_file=file).test()
        Smtp(**options, ca_file=file).send("a@example.com", "Hello", "Text")
        assert len(mail_server.messages) == 1


def test_a_notification_is_delivered_or_raises_without_its_token(web_server, caplog):
    channel = Apprise(url=web_server.url.replace("http", "json") + "/s3cret-token")
    web_server.routes["/s3cret-token"] = respond_in_sequence(Response(), Response("s3cret-token is revoked", 403))
    channel.notify("Failed", "sales/orders")
    assert (web_server.requests[0].json["title"], web_server.requests[0].json["message"]) == ("Failed", "sales/orders")
    with pytest.raises(StepError, match="403") as failure:
        channel.test()
    assert "s3cret" not in str(failure.value) + caplog.text
    with pytest.raises(StepError, match="cannot use this URL"):
        Apprise(url="nonesuch://s3cret").test()


def test_a_connection_of_the_wrong_kind_is_rejected(harness):
    with pytest.raises(StepError, match="'api' is HTTP"):
        harness.run(build_email_step(connection="api"))


def test_each_step_declares_has_effects_and_safe_to_repeat():
    table = {"connection": "db", "table": "orders"}
    ingest = {"type": "ingest_tables", "connection": "db", "destination": "other", "tables": "orders"}
    for options, expected in [
        (build_read_step(), (False, True)),
        (build_webhook_step(), (True, False)),
        (build_email_step(), (True, False)),
        ({"type": "read_database", **table}, (False, True)),
        ({"type": "write_database", **table}, (True, False)),
        ({"type": "write_database", "mode": "upsert", **table}, (True, True)),
        ({"type": "sql_script", "connection": "db", "sql": "SELECT 1"}, (True, False)),
        (ingest, (True, True)),
    ]:
        step = parse_step(options)
        assert (step.has_effects, step.safe_to_repeat) == expected
    assert not parse_step(ingest).is_delta
    assert parse_step(ingest | {"watermarks": {"orders": "id"}}).is_delta
    assert parse_step({"type": "read_database", "watermark": "id", **table}).is_delta
    with pytest.raises(ValidationError, match="not valid JSON"):
        parse_step(build_webhook_step(body="{text: 1}"))


def test_option_schemas_import_no_driver_or_engine():
    code = """
import sys
from pkgutil import resolve_name
from pipelines.steps import databases, network
from pipelines.connectors.registry import CONNECTION_KINDS
for location in (databases.STEP_TYPES | network.STEP_TYPES | CONNECTION_KINDS).values():
    resolve_name(location).model_json_schema()
print(*{"duckdb", "pyarrow", "httpx", "apprise", "pymysql"} & set(sys.modules), end="")
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b""
