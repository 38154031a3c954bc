"""`read_http` with responses that are capped without a sign, that nest partial lists, or that have their own codes."""

import itertools

import pytest

from pipelines.errors import StepError
from tests.support.servers.web import Response
from tests.unit.steps.network.conftest import build_read_step
from tests.unit.steps.network.pagination_styles import Style, omit_null_values, post
from tests.unit.steps.network.test_read_completeness import ROWS, serve_style

PAGE_SIZE = 25
FULL_PAGE = [{"id": id} for id in range(PAGE_SIZE)]
STYLES = {
    "no sign, offset": Style("offset"),
    "no sign, $offset": Style("$offset"),
    "no sign, page": Style("page", lambda p: {"Status": "OK", "Invoices": p.rows}, first_page=1),
    "capped per_page": Style("page", first_page=1, options={"query": {"per_page": 500}}),
    "count is the page size": Style(
        "start", lambda p: {"elements": p.rows, "paging": {"start": p.start, "count": p.size, "total": p.total}}
    ),
    "nested total": Style(
        "skip", lambda p: {"meta": {"results": {"skip": p.start, "limit": p.size, "total": p.total}}, "results": p.rows}
    ),
    "numberMatched": Style("startIndex", lambda p: {"features": p.rows, "numberMatched": p.total}),
    "flag and page": Style("page", lambda p: {"items": p.rows, "has_more": p.has_more}, first_page=1),
    "last_id": Style("after", lambda p: {"data": p.rows, "last_id": p.end, "has_more": p.has_more}),
    "cursor beside a page number": Style(
        "starting_after",
        lambda p: {
            "data": p.rows,
            "pages": omit_null_values(next=p.cursor and {"page": 2, "starting_after": p.cursor}),
        },
    ),
    "endless links and a total": Style(
        "from", lambda p: {"records": p.rows, "total": p.total, "next": f"/v2/deals?from={p.start + p.size}"}
    ),
    "link without results": Style(
        "from", build_headers=lambda p: {"Link": f'<?from={p.end}>; rel="next"; results="{str(p.has_more).lower()}"'}
    ),
}


@pytest.mark.parametrize("name", STYLES)
def test_all_pages_are_read_without_options(harness, web_server, name):
    for row_count in (60, PAGE_SIZE, 7):
        expected_rows = serve_style(web_server, STYLES[name], row_count, PAGE_SIZE)
        assert harness.run(build_read_step(**STYLES[name].options)) == expected_rows


def test_a_capped_response_whose_pages_count_from_0_names_first_page(harness, web_server):
    expected_rows = serve_style(web_server, Style("page", first_page=0), 60, PAGE_SIZE)
    with pytest.raises(StepError, match="first_page: 0"):
        harness.run(build_read_step())
    assert harness.run(build_read_step(paging="page", first_page=0)) == expected_rows


@pytest.mark.parametrize("probe_response", [FULL_PAGE, Response(status=400), Response(status=403)])
def test_a_common_record_count_is_accepted_if_no_parameter_returns_more(harness, web_server, caplog, probe_response):
    web_server.routes["/v2/deals"] = lambda request: probe_response if request.query else FULL_PAGE
    assert harness.run(build_read_step()) == FULL_PAGE
    assert "exactly 25 records" in caplog.text
    web_server.requests.clear()
    assert (harness.run(build_read_step(paging="none")), len(web_server.requests)) == (FULL_PAGE, 1)


@pytest.mark.parametrize("format", ["json", "csv"])
def test_records_whose_values_change_between_requests_are_not_doubled(harness, web_server, format):
    prices = itertools.count()

    def serve_prices(request):
        rows = [{"symbol": f"s{index}", "price": next(prices)} for index in range(PAGE_SIZE)]
        lines = "".join(f"{row['symbol']},{row['price']}\n" for row in rows)
        return rows if format == "json" else Response(f"symbol,price\n{lines}")

    web_server.routes["/v2/deals"] = serve_prices
    assert [row["price"] for row in harness.run(build_read_step(format=format))] == list(range(PAGE_SIZE))


def test_a_capped_response_whose_second_page_overlaps_fails(harness, web_server):
    second_page = [{"id": id} for id in range(PAGE_SIZE - 1, 40)]
    web_server.routes["/v2/deals"] = lambda request: second_page if "offset" in request.query else FULL_PAGE
    with pytest.raises(StepError, match="repeats a record"):
        harness.run(build_read_step())


@pytest.mark.parametrize(
    ("argument", "page_info"), [("first", None), ("last", {"hasNextPage": False, "hasPreviousPage": True})]
)
def test_a_full_graphql_page_that_cannot_be_continued_fails(harness, web_server, argument, page_info):
    web_server.routes["/v2/deals"] = {"data": {"deals": omit_null_values(nodes=ROWS, pageInfo=page_info)}}
    with pytest.raises(StepError, match="no more could be read after 2 records"):
        harness.run(build_read_step(**post({"query": f"{{ deals({argument}: 2) {{ nodes {{ id }} }} }}"})))


@pytest.mark.parametrize(
    "fields",
    [
        {"lines": {"nodes": ROWS, "pageInfo": {"hasNextPage": True}}},
        {"lines": {"data": ROWS, "has_more": True}},
        {"lines": {"data": ROWS, "paging": {"next": "/v2/lines?after=2"}}},
        {"lines": {"records": ROWS, "totalSize": 3}},
        {"lines": {"worklogs": ROWS, "startAt": 0, "maxResults": 2, "total": 3}},
        {"lines": {"nodes": [{"taxes": {"items": ROWS, "cursor": "c2"}}]}},
        {"lines": ROWS, "lines@odata.nextLink": "/v2/lines?skip=2"},
    ],
)
def test_a_partial_list_inside_a_record_fails(harness, web_server, fields):
    records = [{"id": 1}, {"id": 2} | fields]
    for body in (records, {"data": records}):
        web_server.routes["/v2/deals"] = body
        with pytest.raises(StepError, match=r"only a part of its list lines.*`ignore_fields`"):
            harness.run(build_read_step())
        assert len(harness.run(build_read_step(ignore_fields=["lines"]))) == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"lines": {"nodes": ROWS, "pageInfo": {"hasNextPage": False, "endCursor": "c2"}}},
        {"lines": {"records": ROWS, "totalSize": 2}},
        {"cart": {"items": ROWS, "total": 30}},
        {"items": ROWS, "total_count": 9, "has_more": True},
    ],
)
def test_a_complete_list_inside_a_record_is_read(harness, web_server, fields):
    web_server.routes["/v2/deals"] = {"data": [{"id": 1} | fields]}
    assert len(harness.run(build_read_step())) == 1


@pytest.mark.parametrize(
    "body",
    [
        {"code": 40105, "message": "Access token is invalid", "data": {}},
        {"code": "50011", "msg": "Rate limit reached", "data": []},
        {"retCode": 10001, "retMsg": "params error", "result": {}, "time": 1},
        {"results": [], "status": "INVALID_REQUEST"},
        {"Response": "Error", "Message": "rate limit", "Data": {}},
        {"Ack": "Failure", "Errors": [{"ShortMessage": "token expired"}]},
        {"_shards": {"total": 5, "failed": 2}, "hits": {"hits": ROWS}},
    ],
)
def test_an_error_in_the_terms_of_its_api_fails(harness, web_server, body):
    web_server.routes["/v2/deals"] = body
    with pytest.raises(StepError, match="reports an error"):
        harness.run(build_read_step(allow_empty=True))


@pytest.mark.parametrize(("code", "message"), [(0, "fine"), (20000, "fine"), (7, "Success"), (7, "No results")])
def test_an_empty_last_page_with_a_success_code_is_not_an_error(harness, web_server, code, message):
    style = Style("offset", lambda page: {"code": code, "msg": message, "data": page.rows})
    expected_rows = serve_style(web_server, style, 3, 2)
    assert harness.run(build_read_step(paging="offset")) == expected_rows
