import gzip
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from pipelines.connectors.http.connection import Http
from pipelines.connectors.http.retry_policy import parse_retry_after
from pipelines.errors import StepError
from pipelines.steps.base import NothingToDo
from tests.support.servers.web import Response, respond_in_sequence
from tests.unit.steps.network.conftest import TOKEN, build_read_step

DEALS = [{"id": id} for id in range(1, 6)]


def paginate_by_link_header(request):
    start = int(request.query.get("from", 0))
    link = f'<deals?from=0>; rel="first", </v2/deals?from={start + 2}>; rel="next"' if start < 4 else ""
    return Response(DEALS[start : start + 2], headers={"Link": link})


def paginate_by_link_field(request):
    start = int(request.query.get("from", 0))
    return {"results": DEALS[start : start + 2], "links": {"next": f"?from={start + 2}" if start < 4 else None}}


def paginate_by_cursor(request):
    start = int(request.query.get("after", "&0")[1:])
    meta = {"token": f"&{start + 2}" if start < 4 else ""}
    return {"found": {"deals": DEALS[start : start + 2]}, "warnings": [], "meta": meta}


def paginate_by_last_id(request):
    start = int(request.query.get("cursor", 0))
    return {"data": DEALS[start : start + 2], "has_more": start < 4}


def paginate_by_page(request):
    start = 2 * (int(request.query["page"]) - 1)
    return {"deals": DEALS[start : start + 2]}


def paginate_by_page_count(request):
    return paginate_by_page(request) | {"total_pages": 3} if int(request.query["page"]) <= 3 else Response(status=404)


def paginate_by_offset(request):
    return DEALS[int(request.query["skip"]) :][:2]


def paginate_csv_by_offset(request):
    lines = "".join(f"{deal['id']}\n" for deal in paginate_by_offset(request))
    return Response(f"id\n{lines}", headers={"Content-Type": "text/csv"})


@pytest.mark.parametrize(
    ("route", "options"),
    [
        (paginate_by_link_header, {}),
        (paginate_by_link_field, {}),
        (paginate_by_link_field, {"next_field": "links.next", "records": "results"}),
        (paginate_by_cursor, {"paging": "cursor", "next_field": "meta.token", "page_parameter": "after"}),
        (paginate_by_last_id, {"paging": "cursor", "next_field": "data.-1.id"}),
        (paginate_by_page, {"paging": "page"}),
        (paginate_by_page_count, {"paging": "page"}),
        (paginate_by_offset, {"paging": "offset", "page_parameter": "skip", "query": {"limit": 100}}),
        (paginate_csv_by_offset, {"paging": "offset", "page_parameter": "skip"}),
    ],
)
def test_every_page_is_read_once_and_in_order(harness, web_server, route, options):
    web_server.routes["/v2/deals"] = route
    assert harness.run(build_read_step(max_pages=3, **options)) == DEALS
    assert {request.headers["Authorization"] for request in web_server.requests} == {f"Bearer {TOKEN}"}
    with pytest.raises(StepError, match="more than 2 pages"):
        harness.run(build_read_step(max_pages=2, **options))


def test_pages_are_never_skipped_silently(harness, web_server):
    web_server.routes["/v2/deals"] = paginate_by_last_id
    with pytest.raises(StepError, match="there are more pages"):
        harness.run(build_read_step())
    with pytest.raises(StepError, match="has no field 'nope'"):
        harness.run(build_read_step(paging="cursor", next_field="nope"))
    with pytest.raises(StepError, match="same as an earlier one"):
        harness.run(build_read_step(paging="page"))
    assert harness.run(build_read_step(paging="none")) == DEALS[:2]
    web_server.routes["/v2/deals"] = respond_in_sequence({"deals": DEALS}, {"error": "quota used up"})
    with pytest.raises(StepError, match="quota used up"):
        harness.run(build_read_step(paging="page"))


def test_records_are_flattened_and_numbers_stay_exact_across_pages(harness, web_server):
    web_server.routes["/v2/deals"] = respond_in_sequence(
        Response('{"data": [{"amount": 1, "owner": {"zip": "007"}}], "next": "?p=2"}'),
        Response('{"data": [{"amount": 12345678901234567.89, "new": true}]}'),
    )
    assert harness.run(build_read_step(flatten=True)) == [
        {"amount": 1, "owner_zip": "007", "new": None},
        {"amount": Decimal("12345678901234567.89"), "owner_zip": None, "new": True},
    ]


def test_csv_is_read_in_the_encoding_that_the_server_declares(harness, web_server):
    body = gzip.compress("town;price\nŁódź;1,50\n".encode("cp1250"))
    headers = {"Content-Type": "text/csv; charset=windows-1250", "Content-Encoding": "gzip"}
    web_server.routes["/v2/deals"] = Response(body, headers=headers)
    assert harness.run(build_read_step()) == [{"town": "Łódź", "price": Decimal("1.50")}]


@pytest.mark.parametrize("paging", ["link", "page"])
@pytest.mark.parametrize("empty_response", [{"deals": []}, [], Response(status=204)])
def test_an_empty_response_fails_unless_allow_empty_is_set(harness, web_server, paging, empty_response):
    web_server.routes["/v2/deals"] = empty_response
    with pytest.raises(StepError, match="allow_empty"):
        harness.run(build_read_step(paging=paging))
    with pytest.raises(NothingToDo):
        harness.run(build_read_step(paging=paging, allow_empty=True))


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response("<html>Log in</html>", headers={"Content-Type": "text/html"}), "a web page"),
        (Response('{"data": [{"id": 1}'), "not JSON"),
        (Response("[" * 100_000), "JSON|nested"),
        (Response("No such team", 403), "403 Forbidden: No such team"),
        (Response(gzip.compress(b" " * 2_000_000), headers={"Content-Encoding": "gzip"}), "max_megabytes"),
        (Response(status=302, headers={"Location": "deals"}), "redirected more than"),
    ],
)
def test_an_invalid_response_fails_with_its_cause(harness, web_server, response, message):
    web_server.routes["/v2/deals"] = response
    with pytest.raises(StepError, match=message):
        harness.run(build_read_step(max_megabytes=1))


def test_a_truncated_download_is_retried_and_never_accepted(harness, web_server, sleep_durations):
    truncated = Response("id\n1\n", headers={"Content-Length": 100, "Connection": "close"})
    web_server.routes["/v2/deals"] = respond_in_sequence(truncated, Response("id\n1\n2\n"), truncated)
    assert harness.run(build_read_step(format="csv")) == DEALS[:2]
    with pytest.raises(StepError, match="failed"):
        harness.run(build_read_step(format="csv"))


def test_retry_after_is_honoured_up_to_max_wait(harness, web_server, sleep_durations):
    rate_limited = Response(status=429, headers={"Retry-After": 7})
    web_server.routes["/v2/deals"] = respond_in_sequence(rate_limited, Response(status=503), DEALS, rate_limited)
    assert harness.run(build_read_step()) == DEALS
    assert sleep_durations == [7, 2]
    with pytest.raises(StepError, match="due in 7 s; `max_wait` is 5 seconds"):
        harness.run(build_read_step(max_wait="5 seconds"))
    with pytest.raises(StepError, match="429"):
        harness.run(build_read_step())


def test_retry_after_may_be_a_date():
    now = datetime(2027, 3, 15, 6, tzinfo=UTC)
    headers = ["Mon, 15 Mar 2027 06:01:30 GMT", "Mon, 15 Mar 2027 05:00:00 GMT", "1.5", "soon", "-1", ""]
    assert [parse_retry_after(header, now) for header in headers] == [90, 0, 1.5, None, None, None]


def test_requests_respect_the_rate_limit(harness, web_server, sleep_durations):
    harness.connections["api"] = Http(base_url=f"{web_server.url}/v2", requests_per_minute=20)
    web_server.routes["/v2/deals"] = paginate_by_link_header
    harness.run(build_read_step())
    assert sleep_durations == [3, 3]


def test_a_search_posts_its_body_for_each_page(harness, web_server):
    web_server.routes["/v2/deals"] = paginate_by_page
    step = build_read_step(method="POST", body={"since": "${date}"}, paging="page", query={"archived": False})
    assert harness.run(step) == DEALS
    assert {(request.json["since"], request.query["archived"]) for request in web_server.requests} == {
        ("2027-03-15", "false")
    }
