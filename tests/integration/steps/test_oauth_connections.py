"""OAuth 2 tokens in stored connections: rotation across runs, concurrent renewal and masking."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection as database_connection

from executions.models import Run
from executions.services import run_control
from executions.worker.runtime import open_project_connection
from pipelines.connectors.http.client import HttpClient
from pipelines.errors import StepError, UnavailableError
from pipelines.models import StoredConnection
from pipelines.services.connections import decrypt_connection, save_connection, try_connection
from tests.support.factories import SYSTEM, execute_queued_runs, make_pipeline
from tests.support.servers.oauth import FIRST_REFRESH_TOKEN, OAuthProvider
from tests.support.servers.web import Response, WebServer

READ_STEP = {"type": "read_http", "connection": "api", "path": "me"}


@pytest.fixture
def web_server():
    with WebServer() as server:
        yield server


@pytest.fixture
def provider(project, web_server):
    provider = OAuthProvider(web_server, web_server)
    provider.options["test_path"] = "me"
    web_server.routes["/v2/me"] = provider.protect_route(lambda request: [{"sent": request.headers["Authorization"]}])
    save_connection(SYSTEM, "api", "http", provider.options | {"refresh_token": FIRST_REFRESH_TOKEN}, [project])
    return provider


def run_pipeline(pipeline):
    queued_run = run_control.trigger_run(SYSTEM, pipeline)
    execute_queued_runs()
    return Run.objects.get(pk=queued_run.pk)


def test_a_rotated_refresh_token_survives_runs_and_edits(project, provider):
    pipeline = make_pipeline(project, steps=[READ_STEP])
    assert [run_pipeline(pipeline).status, run_pipeline(pipeline).status] == ["succeeded"] * 2
    assert provider.issue_count == 1
    provider.access_token = "revoked"
    assert run_pipeline(pipeline).status == "succeeded"
    save_connection(SYSTEM, "api", "http", StoredConnection.objects.get().options | {"timeout": "5 seconds"})
    assert run_pipeline(pipeline).status == "succeeded"
    assert [form["refresh_token"] for form in provider.forms] == [f"s3cret-refresh-{index}" for index in range(3)]
    assert "s3cret" not in str(StoredConnection.objects.values().get())


def test_a_new_access_token_is_masked_in_the_run(project, provider):
    pipeline = make_pipeline(project, steps=[READ_STEP, {"type": "check", "expressions": "sent = 'other'"}])
    run = run_pipeline(pipeline)
    stored_text = str([*Run.objects.values(), *run.attempts.values()])
    assert "Bearer ***" in stored_text
    assert "s3cret" not in stored_text


def test_a_failed_test_action_keeps_the_rotated_token(provider, web_server):
    route, web_server.routes["/v2/me"] = web_server.routes["/v2/me"], Response("s3cret-access-1 lacks a scope", 403)
    with pytest.raises(UnavailableError, match=r"\*\*\* lacks a scope"):
        try_connection(SYSTEM, StoredConnection.objects.get())
    provider.access_token, web_server.routes["/v2/me"] = "revoked", route
    assert "200 OK" in try_connection(SYSTEM, StoredConnection.objects.get())


@pytest.mark.django_db(transaction=True)
def test_concurrent_runs_renew_the_token_once(project, provider):
    barrier = threading.Barrier(4)

    def send_request(_):
        try:
            connection = open_project_connection(project.pk, "api", list)
            barrier.wait(20)
            return connection.test()
        finally:
            database_connection.close()

    with ThreadPoolExecutor(4) as executor:
        for expected_count in (1, 2):
            assert all("200 OK" in message for message in executor.map(send_request, range(4)))
            assert len(provider.forms) == expected_count
            provider.access_token = "revoked"


def test_new_credentials_never_go_to_the_previous_urls(provider, web_server):
    connection = decrypt_connection(StoredConnection.objects.get())
    save_connection(SYSTEM, "api", "http", provider.options | {"base_url": f"{web_server.url}/v3"})
    with pytest.raises(StepError, match="changed or deleted"), HttpClient(connection) as client:
        client.test_connection("me")
    assert web_server.requests == []
