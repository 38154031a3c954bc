import time
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from pipelines.connectors.http import oauth
from pipelines.connectors.http.connection import Http
from pipelines.errors import OutcomeUnknownError, StepError
from tests.support.servers.oauth import FIRST_REFRESH_TOKEN, OAuthProvider
from tests.support.servers.web import Response, WebServer, respond_in_sequence
from tests.unit.steps.network.conftest import build_read_step, build_webhook_step

ROWS = [{"id": 1}]


@pytest.fixture
def token_server():
    with WebServer() as server:
        yield server


@pytest.fixture
def provider(harness, token_server, web_server):
    provider = OAuthProvider(token_server, web_server)
    web_server.routes["/v2/deals"] = web_server.routes["/v2/done"] = provider.protect_route(ROWS)
    harness.connections["api"] = Http(**provider.options)
    return provider


@pytest.mark.parametrize("accepts_basic", [True, False])
def test_client_credentials_go_only_to_the_token_url(harness, provider, token_server, web_server, accepts_basic):
    provider.accepts_basic = accepts_basic
    harness.connections["api"] = Http(
        **provider.options, scope="a b", token_parameters={"audience": "crm"}, headers={"X-Tenant": "7"}
    )
    assert harness.run(build_read_step()) == harness.run(build_read_step()) == ROWS
    assert provider.issue_count == 1
    assert provider.forms[-1].items() >= {"grant_type": "client_credentials", "scope": "a b", "audience": "crm"}.items()
    assert {request.headers["Authorization"] for request in web_server.requests} == {"Bearer s3cret-access-1"}
    assert token_server.requests[0].headers["X-Tenant"] is None


def test_a_token_is_renewed_before_it_expires(harness, provider, web_server, monkeypatch):
    harness.connections["api"] = Http(**provider.options, refresh_token=FIRST_REFRESH_TOKEN)
    harness.run(build_read_step())
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: time.time() + 3590))
    harness.run(build_read_step())
    assert [form["refresh_token"] for form in provider.forms] == [FIRST_REFRESH_TOKEN, "s3cret-refresh-1"]
    assert len(web_server.requests) == 2


def test_a_token_is_renewed_once_after_status_401(harness, provider, web_server):
    harness.run(build_read_step())
    provider.access_token = "revoked"
    harness.run(build_webhook_step())
    assert (provider.issue_count, len(web_server.requests)) == (2, 3)
    web_server.routes["/v2/deals"] = Response("Rejected s3cret-access-2 and s3cret-access-3", 401)
    with pytest.raises(StepError, match=r"401.*Rejected \*\*\* and \*\*\*"):
        harness.run(build_read_step())
    assert provider.issue_count == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"client_secret": "s3cret-wrong"}, "invalid_client.*`client_secret`"), ({"refresh_token": "old"}, "Save a new")],
)
def test_rejected_credentials_name_their_option(provider, options, message):
    with pytest.raises(StepError, match=message) as failure:
        Http(**provider.options | options).test()
    assert "s3cret" not in str(failure.value)


@pytest.mark.parametrize("body", ["<html>", [], 5, {"error": "denied"}, {"access_token": "a\r\nb"}])
def test_a_malformed_token_response_fails(harness, provider, token_server, web_server, body):
    token_server.routes["/token"] = body
    with pytest.raises(StepError, match="`token_url`"):
        harness.run(build_read_step())
    assert web_server.requests == []


def test_a_redirect_of_the_token_url_is_not_followed(provider, token_server, web_server):
    token_server.routes["/token"] = Response(status=307, headers={"Location": f"{web_server.url}/token"})
    with pytest.raises(StepError, match="307"):
        Http(**provider.options).test()
    assert web_server.requests == []


def test_a_failed_token_request_is_not_an_unknown_outcome(harness, provider, token_server, sleep_durations):
    def close_connection(request):
        raise ConnectionAbortedError

    token_server.routes["/token"] = close_connection
    with pytest.raises(StepError) as failure:
        harness.run(build_webhook_step())
    assert not isinstance(failure.value, OutcomeUnknownError)
    provider.access_token = "late"
    token_server.routes["/token"] = respond_in_sequence(Response(status=503), {"access_token": "late"})
    assert (harness.run(build_read_step()), sleep_durations) == (ROWS, [1])


@pytest.mark.parametrize(
    "options",
    [
        {"token_url": "http://login.example.com/token"},
        {"token_url": "https://me:s3cret@login.example.com"},
        {"token_url": None},
        {"client_secret": " "},
        {"token_parameters": {"client_secret": "x"}},
    ],
)
def test_an_invalid_option_is_named(provider, options):
    with pytest.raises(ValidationError, match=f"`{next(iter(options))}`"):
        Http(**provider.options | options)


def test_a_token_in_an_error_response_is_masked(harness, provider, token_server):
    for path in token_server.routes:
        token_server.routes[path] = Response({"error": "consent_required", "refresh_token": "unstored"}, 400)
    with pytest.raises(StepError, match=r'"consent_required", "refresh_token": "\*\*\*"'):
        harness.run(build_read_step())
