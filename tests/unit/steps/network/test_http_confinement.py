import logging
import posixpath
import traceback
from contextlib import suppress
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from pipelines.connectors.http.bounds import Bounds
from pipelines.connectors.http.connection import Http
from pipelines.errors import StepError
from pipelines.steps.registry import parse_step
from tests.support.servers.web import Response, WebServer
from tests.unit.steps.network.conftest import TOKEN, read, webhook


@pytest.fixture
def other():
    """A server that no connection names."""
    with WebServer() as server:
        yield server
    assert server.requests == []


def ways_out(web, other):
    here, there = (server.url.removeprefix("http://") for server in (web, other))
    climbs = ["..", "%2e%2e", "%252E%252e", "..;", "x/..%2f..", "x\\..\\.."]
    return [
        f"http://{there}/v2/deals",
        f"http://{here}@{there}/v2/deals",
        f"https://{here}/v2/deals",
        f"{web.url}/admin",
        f"{web.url}/v2-admin",
        *(f"{web.url}/v2/{climb}/admin" for climb in climbs),
        *(f"{climb}/admin" for climb in climbs),
    ]


def test_a_path_cannot_leave_the_base_url(harness, web, other):
    for path in ways_out(web, other):
        for step in (read(path), webhook(path)):
            with pytest.raises(StepError, match="outside the connection"):
                harness.run(step)
    assert web.requests == []


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        (read(), lambda url: Response(status=302, headers={"Location": url})),
        (webhook("deals"), lambda url: Response(status=307, headers={"Location": url})),
        (read(), lambda url: Response([{"id": 1}], headers={"Link": f'<{url}>; rel="next"'})),
        (read(next_field="more"), lambda url: {"data": [{"id": 1}], "more": url}),
    ],
)
def test_redirects_and_links_cannot_leave_the_base_url(harness, web, other, step, answer):
    for url in [*ways_out(web, other), other.url.removeprefix("http:") + "/v2/deals"]:
        web.routes["/v2/deals"] = answer(url)
        with pytest.raises(StepError, match="outside the connection"):
            harness.run(step)
    assert {request.path for request in web.requests} == {"/v2/deals"}


def test_a_redirect_inside_is_followed_with_the_credentials(harness, web):
    web.routes |= {"/v2/deals": Response(status=301, headers={"Location": "/v2/new"}), "/v2/new": [{"id": 1}]}
    assert harness.run(read("/deals")) == [{"id": 1}]
    assert web.requests[1].headers["Authorization"] == f"Bearer {TOKEN}"


@settings(max_examples=500)
@given(st.lists(st.sampled_from(["/", "\\", ".", "..", "%2e", "%2f", "%25", "@", ":", "?", "#", "a", "\t", "http://"])))
def test_no_spelling_resolves_outside_the_base_url(pieces):
    bounds, text = Bounds("https://api.example.com/v2"), "".join(pieces)
    for resolve in (bounds.at, lambda link: bounds.follow(bounds.at("deals"), link, "A link")):
        with suppress(StepError):
            url = resolve(text)
            path = posixpath.normpath(unquote(url.path).replace("\\", "/"))
            assert (url.scheme, url.netloc, path.split("/")[:2]) == ("https", b"api.example.com", ["", "v2"])


def test_values_stay_text_in_paths_queries_headers_and_bodies(harness, web):
    text = 'a/b?c=d&e#f" , "admin": true \\ ü ${run_id}'
    web.routes["/v2/deals/a%2Fb%3Fc"] = Response()
    step = webhook(
        "deals/${params.id}",
        query={"q": "${params.text}"},
        headers={"X-Note": "${params.text}"},
        body='{"text": "Hi ${params.text}", "same": ${params.text}, "run": ${run_id}, "as_text": "${run_id}"}',
    )
    harness.run(step, params={"id": "a/b?c", "text": text})
    (request,) = web.requests
    assert request.query == {"q": text}
    assert request.headers["X-Note"].encode("latin-1").decode() == text
    assert request.json == {"text": f"Hi {text}", "same": text, "run": 41, "as_text": "41"}
    with pytest.raises(StepError, match="line break"):
        harness.run(step, params={"id": "1", "text": "a\r\nX-Admin: yes"})
    with pytest.raises(StepError, match="outside"):
        harness.run(step, params={"id": "..", "text": ""})


@pytest.mark.parametrize("name", ["Host", "authorization", "X-Forwarded-Host", "Transfer-Encoding", "a\nb"])
def test_a_step_cannot_set_the_headers_that_route_a_request(name):
    with pytest.raises(ValidationError, match="header"):
        parse_step(webhook(headers={name: "x"}))


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({"authentication": "bearer", "token": TOKEN}, f"Authorization: Bearer {TOKEN}"),
        ({"authentication": "header", "token": TOKEN}, f"X-API-Key: {TOKEN}"),
        ({"authentication": "query", "token": TOKEN, "token_name": "key"}, f"'key': '{TOKEN}'"),
        ({"authentication": "basic", "username": "me", "password": TOKEN}, "Basic bWU6czNjcmV0L3Qwa2VuK3ZhbHVl"),
        ({"secret_path": "s3cret/hook?sig=s3cret-signature"}, "/v2/s3cret/hook {'sig': 's3cret-signature'}"),
    ],
)
def test_credentials_are_sent_but_reach_no_log_or_error(harness, web, options, sent, caplog, pauses):
    caplog.set_level(logging.DEBUG)
    connection = harness.connections["api"] = Http(base_url=f"{web.url}/v2", **options)

    def seen(request):
        return f"{request.path} {request.query} {request.headers}"

    web.routes["/v2"] = web.routes["/v2/s3cret/hook"] = lambda request: Response({"got": seen(request)}, 503)
    with pytest.raises(StepError, match="503") as failure:
        harness.run(read(""))
    assert sent in seen(web.requests[0])
    shown = caplog.text + "".join(traceback.format_exception(failure.value)) + repr(connection)
    assert "Trying again" in shown
    assert "s3cret" not in shown
    assert "bWU6czNj" not in shown


@pytest.mark.parametrize("url", ["ftp://example.com", "example.com", "https://me:s3cret@example.com", "http://a?k=1"])
def test_a_base_url_is_a_plain_web_address(url):
    with pytest.raises(ValidationError) as failure:
        Http(base_url=url)
    assert "s3cret" not in str(failure.value)


def test_the_test_action_tells_good_credentials_from_bad(web):
    web.routes["/me"] = lambda request: Response(status=200 if request.headers["X-API-Key"] == "good" else 401)
    options = {"base_url": web.url, "authentication": "header", "test_path": "me"}
    assert "200 OK" in Http(**options, token="good").test()
    with pytest.raises(StepError, match="401"):
        Http(**options, token="bad").test()


def test_a_certificate_is_checked(certificate):
    context, file = certificate
    with WebServer(context) as web:
        with pytest.raises(StepError, match="CERTIFICATE_VERIFY_FAILED"):
            Http(base_url=web.url).test()
        assert "answered" in Http(base_url=web.url, ca_file=file).test()
