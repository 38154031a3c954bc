"""A message is accepted, rejected, or has an unknown outcome. The clients never send it twice."""

import socket
from datetime import timedelta

import pytest

from pipelines.connectors import smtp
from pipelines.connectors.http.connection import Http
from pipelines.connectors.smtp import Smtp
from pipelines.errors import OutcomeUnknownError, StepError
from tests.support.servers.mail import MailServer
from tests.support.servers.web import Response, WebServer
from tests.unit.steps.network.conftest import TOKEN, build_webhook_step


@pytest.fixture
def mail_server():
    with MailServer() as server:
        yield server


def send_message(mail_server, **options):
    Smtp(**mail_server.options | options).send("a@example.com", "Hello", ".\n..text\n")


def test_smtp_waits_longer_than_timeout_for_the_acknowledgement(mail_server):
    mail_server.data_reply_delay_seconds = 1.3
    send_message(mail_server, timeout="1 second")
    assert [message.get_content().split() for message in mail_server.messages] == [[".", "..text"]]


def test_an_smtp_acknowledgement_timeout_is_an_unknown_outcome(mail_server, monkeypatch):
    monkeypatch.setattr(smtp, "DATA_TERMINATION_TIMEOUT", timedelta())
    mail_server.data_reply_delay_seconds = 30
    with pytest.raises(OutcomeUnknownError, match="timed out"):
        send_message(mail_server, timeout="1 second")


@pytest.mark.parametrize(
    ("reply", "expected_class"),
    [(None, OutcomeUnknownError), ("garbled", OutcomeUnknownError), ("451 Later", StepError), ("554 Spam", StepError)],
)
def test_only_an_smtp_error_code_is_a_rejection(mail_server, reply, expected_class):
    mail_server.data_reply = reply
    with pytest.raises(StepError) as failure:
        send_message(mail_server)
    assert (failure.type, len(mail_server.messages)) == (expected_class, 1)


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_status_303_is_a_success_and_is_not_followed(harness, web_server, method):
    web_server.routes["/v2/done"] = Response(status=303, headers={"Location": "/receipt"})
    harness.run(build_webhook_step(method=method))
    assert len(web_server.requests) == 1


@pytest.mark.parametrize(
    ("status", "is_unknown"),
    [(302, True), (502, True), (504, True), (301, False), (400, False), (500, False), (503, False)],
)
def test_a_webhook_status_determines_the_outcome(harness, web_server, status, is_unknown):
    web_server.routes["/v2/done"] = Response(TOKEN, status, {"Location": "other"})
    with pytest.raises(StepError, match=rf"{status}.*\*\*\*") as failure:
        harness.run(build_webhook_step())
    assert (isinstance(failure.value, OutcomeUnknownError), len(web_server.requests)) == (is_unknown, 1)


def test_a_disconnect_after_the_request_is_an_unknown_outcome(harness, web_server):
    def close_connection(request):
        raise ConnectionAbortedError

    web_server.routes["/v2/done"] = close_connection
    with pytest.raises(OutcomeUnknownError):
        harness.run(build_webhook_step())
    assert len(web_server.requests) == 1


@pytest.mark.parametrize("location", ["missing", "/outside"])
def test_a_failure_after_a_302_is_an_unknown_outcome(harness, web_server, location):
    web_server.routes["/v2/done"] = Response(status=302, headers={"Location": location})
    with pytest.raises(OutcomeUnknownError):
        harness.run(build_webhook_step(method="GET"))


def test_a_refused_connection_is_not_an_unknown_outcome(harness):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        harness.connections["api"] = Http(base_url=f"http://127.0.0.1:{bound_socket.getsockname()[1]}")
        with pytest.raises(StepError, match="refused") as failure:
            harness.run(build_webhook_step())
    assert not isinstance(failure.value, OutcomeUnknownError)


def test_an_untrusted_certificate_names_both_options(certificate):
    context, _ = certificate
    with WebServer(context) as web_server, MailServer(tls=context) as mail_server:
        for connection_class, options in [
            (Http, {"base_url": web_server.url}),
            (Smtp, mail_server.options | {"security": "starttls"}),
        ]:
            with pytest.raises(StepError, match=r"`ca_file`.*`verify_certificate`"):
                connection_class(**options).test()
            assert "responded" in connection_class(**options, verify_certificate=False).test()
