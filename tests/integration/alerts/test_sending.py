import json

import pytest
from click.testing import CliRunner

from executions.models import Alert, Delivery
from executions.reasons import Reason, ReasonCode
from pipebeat.alerts.delivery import AlertSender
from pipebeat.alerts.texts import build_body, build_outgoing_message
from pipebeat.cli import main
from pipelines.access import Role
from pipelines.models import Membership
from pipelines.services.connections import save_connection
from tests.integration.alerts.helpers import advance_alert_clock, make_failable_pipeline, run_slot
from tests.support.factories import SYSTEM, make_pipeline, make_python_step, make_schedule
from tests.support.servers.mail import MailServer
from tests.support.servers.web import Response, WebServer, respond_in_sequence

TOKEN = "hook-token-0123456789"


@pytest.fixture
def mail(project, owner):
    owner.user.email = "owner@example.com"
    owner.user.save()
    with MailServer() as server:
        save_connection(SYSTEM, "mail", "smtp", server.options, [project])
        yield server


@pytest.fixture
def hook(project):
    with WebServer() as server:
        server.routes[f"/{TOKEN}"] = {}
        save_connection(SYSTEM, "hook", "apprise", {"url": f"{server.url.replace('http', 'json')}/{TOKEN}"}, [project])
        yield server


def make_alerting_schedule(project, **options):
    return make_schedule(make_failable_pipeline(project), cron="0 6 * * *", notify_on_failure=True, **options)


def send_due_alerts(connection):
    while AlertSender().send_next(connection):
        pass


def test_markup_and_line_breaks_stay_text_on_both_channels(project, mail, hook):
    name = '<b>"Größe"</b> & more\n\n.\nBcc: other@example.com'
    pipeline = make_pipeline(project, steps=[make_python_step("raise_error", name=name)])
    run_slot(make_schedule(pipeline, cron="0 6 * * *", notify_on_failure=True, notify=["hook"]))
    for connection in ("mail", "hook", "mail", "hook"):
        send_due_alerts(connection)
    [message], [request] = mail.messages, hook.requests
    assert (message.recipients, message.get_content_type()) == (["owner@example.com"], "text/plain")
    assert message["Subject"] == request.json["title"] == f"sales/orders failed at {' '.join(name.split())}"
    for text in (message.get_content(), request.json["message"]):
        assert " ".join(name.split()) in text


def test_an_outgoing_alert_names_the_step_and_the_failure_but_no_row_value(project, mail, hook):
    steps = [{"type": "sql", "query": "SELECT 'kes' || 'trel' AS a"}, {"type": "check", "types": {"a": "date"}}]
    schedule = make_schedule(
        make_pipeline(project, steps=steps), cron="0 6 * * *", notify_on_failure=True, notify=["hook"]
    )
    run_id = run_slot(schedule)
    for connection in ("mail", "hook"):
        send_due_alerts(connection)
    assert "kestrel" in Alert.objects.get().body
    for text in (mail.messages[0].get_content(), hook.requests[0].json["message"]):
        assert "kestrel" not in text
        assert "Step 2 (check) failed: the data did not pass the check." in text
        assert f"/runs/{run_id}/" in text


@pytest.mark.parametrize("code", [ReasonCode.RUN_ERROR, ReasonCode.STEP_FAILED, ReasonCode.TEXT])
def test_a_nested_error_text_is_not_delivered(code):
    cause = Reason(code, {"message": "kestrel", "text": "kestrel", "step_number": 1, "step_title": "load"})
    reason = Reason(ReasonCode.RETRYING, {"retry_number": 1, "max_retries": 2, "delay_seconds": 5}, cause)
    alert = Alert(body=build_body("Run 1 is queued.", reason), run_id=1)
    assert "kestrel" in alert.body
    assert "kestrel" not in build_outgoing_message(alert)


def test_without_an_address_mail_is_tried_only_if_the_schedule_names_it(project, owner, mail):
    owner.user.email = ""
    owner.user.save()
    schedule = make_alerting_schedule(project)
    run_slot(schedule, "No")
    assert not Delivery.objects.exists()
    run_slot(make_schedule(schedule.pipeline, cron="0 7 * * *", notify_on_failure=True, notify=["mail"]), "No")
    send_due_alerts("mail")
    assert Delivery.objects.get().error.startswith("The account owner has no e-mail")


def test_mail_for_a_former_member_goes_to_the_owner(project, non_member, mail):
    non_member.user.email = "non_member@example.com"
    non_member.user.save()
    membership = Membership.objects.create(project=project, user=non_member.user, role=Role.OPERATOR)
    run_slot(make_alerting_schedule(project, actor=non_member), "No")
    membership.delete()
    send_due_alerts("mail")
    assert [message.recipients for message in mail.messages] == [["owner@example.com"]]


def test_a_rejected_alert_is_retried_in_order_and_its_error_contains_no_secret(project, hook, caplog):
    hook.routes[f"/{TOKEN}"] = respond_in_sequence(Response(f"Bad token {TOKEN}", 500), Response("Still bad", 500), {})
    schedule = make_alerting_schedule(project, notify=["hook"])
    run_slot(schedule, "No")
    run_slot(schedule)
    send_due_alerts("hook")
    json_output = CliRunner().invoke(main, ["alerts", "sales/orders", "--json"]).output
    assert [alert["deliveries"][0]["state"] for alert in json.loads(json_output)] == ["waiting", "retrying"]
    text = CliRunner().invoke(main, ["alerts"]).output
    assert "hook: retrying" in text
    assert TOKEN not in json_output + text + caplog.text
    for seconds, requests in ((6, 2), (6, 2), (6, 4)):
        advance_alert_clock(seconds=seconds)
        send_due_alerts("hook")
        assert len(hook.requests) == requests
    assert [request.json["title"].split()[1] for request in hook.requests[2:]] == ["failed", "recovered"]
    assert [str(delivery) for delivery in Delivery.objects.all()] == ["hook: sent"] * 2


def test_a_connection_removed_from_the_project_is_not_used_and_its_delivery_is_abandoned(project, hook):
    run_slot(make_alerting_schedule(project, notify=["hook"]), "No")
    project.connections.clear()
    advance_alert_clock(days=4)
    send_due_alerts("hook")
    assert (hook.requests, Delivery.objects.get().state) == ([], "given up")


def test_repeats_are_sent_as_one_message_after_the_throttle_period(project, mail):
    schedule = make_alerting_schedule(project)
    for _ in range(5):
        run_slot(schedule, "No")
        send_due_alerts("mail")
    assert len(mail.messages) == 1
    advance_alert_clock(hours=1)
    send_due_alerts("mail")
    assert ["4 events" in message.get_content() for message in mail.messages] == [False, True]


def test_the_error_of_a_python_source_stays_out_of_outgoing_alerts(project):
    pipeline = make_pipeline(project, steps=[make_python_step("raise_error"), {"type": "sort", "by": "name"}])
    run_slot(make_schedule(pipeline, cron="0 6 * * *", notify_on_failure=True))
    alert = Alert.objects.get()
    assert "totals" in alert.body
    assert "totals" not in build_outgoing_message(alert)
