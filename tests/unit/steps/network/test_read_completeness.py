"""`read_http` returns all records or fails."""

import gzip
import json
import random
import zlib

import pytest

from pipelines.errors import AmbiguousInputError, StepError
from tests.support.servers.web import Response, respond_in_sequence
from tests.unit.steps.network.conftest import build_read_step
from tests.unit.steps.network.pagination_styles import STYLES, Slice

ROWS = [{"id": 1, "amount": 10}, {"id": 2, "amount": 20}]
UNDELIMITED = {"Content-Length": None, "Connection": "close"}


def serve_style(web_server, style, row_count, page_size, inject_fault=lambda page, style: None):
    rows = [{"id": id} for id in range(1, row_count + 1)]

    def serve_page(request):
        start = style.find_start(request, page_size)
        page = Slice(rows[start : start + page_size], start, page_size, row_count)
        return inject_fault(page, style) or style.build_response(page)

    web_server.routes["/v2/deals"] = serve_page
    return rows


def truncate_gzip(page, style):
    response = style.build_response(page)
    body = response.body if isinstance(response.body, str) else json.dumps(response.body)
    headers = response.headers | UNDELIMITED | {"Content-Encoding": "gzip"}
    return Response(gzip.compress(body.encode())[:-9], headers=headers)


def shift_records(page, style):
    rows = [{"id": row["id"] - 1} for row in page.rows]
    return (
        None
        if "csv" in str(style.build_headers(page))
        else style.build_response(Slice(rows, page.start, page.size, page.total))
    )


FAULTS = {
    "error": lambda page, style: Response({"error": {"message": "quota"}}),
    "success false": lambda page, style: Response({"success": False}),
    "errors beside data": lambda page, style: Response({"data": page.rows[:1], "errors": [{"message": "timeout"}]}),
    "empty object": lambda page, style: Response({}),
    "message": lambda page, style: Response({"message": "Try again"}),
    "202": lambda page, style: Response(status=202),
    "206": lambda page, style: Response(style.build_body(page), 206),
    "404": lambda page, style: Response(status=404),
    "login page": lambda page, style: Response("<!DOCTYPE html>\n<p>", headers={"Content-Type": "text/html"}),
    "truncated gzip": truncate_gzip,
    "ignored parameter": lambda page, style: style.build_response(
        Slice([{"id": id + 1} for id in range(min(page.size, page.total))], 0, page.size, page.total)
    ),
    "shifted records": lambda page, style: page.start and page.size > 1 and shift_records(page, style),
}


@pytest.mark.parametrize("name", STYLES)
def test_a_common_style_is_followed_without_options(harness, web_server, name):
    for row_count, page_size in [(5, 2), (4, 2), (2, 3)]:
        rows = serve_style(web_server, STYLES[name], row_count, page_size)
        assert harness.run(build_read_step(**STYLES[name].options)) == rows


@pytest.mark.parametrize("seed", range(3))
def test_a_fault_on_any_page_yields_all_records_or_a_failure(harness, web_server, sleep_durations, seed):
    generator, failure_count = random.Random(seed), 0
    for _ in range(100):
        style_name, fault_name = generator.choice(list(STYLES)), generator.choice(list(FAULTS))
        row_count, page_size = generator.randint(1, 12), generator.randint(1, 5)
        faulty_start = generator.randrange(0, row_count, page_size)

        def inject_fault(page, style, fault=FAULTS[fault_name], faulty_start=faulty_start):
            return page.start == faulty_start and fault(page, style)

        expected_rows = serve_style(web_server, STYLES[style_name], row_count, page_size, inject_fault)
        try:
            rows = harness.run(build_read_step(**STYLES[style_name].options))
        except StepError:
            failure_count += 1
        else:
            assert rows == expected_rows, (style_name, fault_name, row_count, page_size, faulty_start)
    assert failure_count > 70


@pytest.mark.parametrize(
    "metadata",
    [
        {"total": 3},
        {"a": {"b": {"c": {"hasMore": "true"}}}},
        {"has_more": True, "next_cursor": None},
        {"has_more": False, "total_count": 3},
        {"hits": {"total": {"value": 3}}},
        {"incomplete_results": True},
        {"isLast": False},
        {"meta": {"remaining_count": 4}},
        {"next_page_params": {"block": 5, "index": 2}},
        {"cursor": "2"},
        {"hydra:totalItems": 3},
        {"summary": {"total": 3}},
        {"links": {"last": "/v2/deals?page=3"}},
        {"pagination": {"token": "a"}},
    ],
)
def test_a_sign_of_more_records_that_cannot_be_followed_fails(harness, web_server, metadata):
    web_server.routes["/v2/deals"] = {"deals": ROWS} | metadata
    with pytest.raises(StepError, match=r"more pages.*`paging`.*`ignore_fields`"):
        harness.run(build_read_step(query={"limit": 2}))
    assert harness.run(build_read_step(ignore_fields=list(metadata))) == ROWS


@pytest.mark.parametrize(
    "metadata",
    [
        {"total": 30},
        {"total": 36, "currency": "EUR"},
        {"total": 99.5},
        {"count": 2, "size": 2, "next": None, "errors": [], "error": None},
        {"has_more": False, "next_cursor": "c2"},
        {"next_billing_date": "2027-04-01", "nextSyncToken": "abc", "total_amount": 500},
        {"rate_limit": {"limit": 2, "total": 5000, "remaining": 4999}},
        {"page": 1, "per_page": 100},
        {"id": 7, "status": "failed", "last_build": {"error": "timeout"}},
        {"links": [{"rel": "self", "href": "/v2/deals"}], "warnings": [{"text": "deprecated"}]},
    ],
)
def test_a_complete_response_takes_one_request(harness, web_server, metadata):
    headers = {"X-RateLimit-Remaining": 9, "X-RateLimit-Limit": 2, "X-Request-Count": 70}
    web_server.routes["/v2/deals"] = Response({"deals": ROWS} | metadata, headers=headers)
    assert (harness.run(build_read_step()), len(web_server.requests)) == (ROWS, 1)


@pytest.mark.parametrize(
    "record", [{"id": 1, "next": "/v2/deals/2", "error": "timeout"}, {"job": "load", "status": "failed", "total": 50}]
)
def test_the_fields_of_a_record_are_not_metadata(harness, web_server, record):
    for body in (record, [record], {"data": [record]}):
        web_server.routes["/v2/deals"] = body
        assert harness.run(build_read_step()) == [record]


@pytest.mark.parametrize("options", [{}, {"paging": "none"}, {"format": "csv"}, {"records": "data"}])
@pytest.mark.parametrize(
    "body",
    [
        {"errors": [{"message": "token expired"}], "data": None},
        {"ok": False, "error": "token expired"},
        {"status": "error", "message": "token expired"},
        {"jsonrpc": "2.0", "id": 1, "error": {"message": "token expired"}},
    ],
)
def test_an_error_with_status_200_is_quoted(harness, web_server, body, options):
    web_server.routes["/v2/deals"] = body
    with pytest.raises(StepError, match=r"reports an error.*token expired"):
        harness.run(build_read_step(**options))


def test_an_error_as_the_final_record_fails(harness, web_server):
    for body, format in [('[{"error": "quota"}]', "json"), ('{"id": 1}\n{"error": "quota"}\n', "jsonl")]:
        web_server.routes["/v2/deals"] = Response(body)
        with pytest.raises(StepError, match=r"reports an error.*quota"):
            harness.run(build_read_step(format=format))


def test_an_echoed_status_filter_is_not_an_error(harness, web_server):
    web_server.routes["/v2/deals"] = {"status": "failed", "deals": ROWS}
    assert harness.run(build_read_step(query={"status": "failed"})) == ROWS


def test_a_total_that_shrinks_during_the_read_fails(harness, web_server):
    web_server.routes["/v2/deals"] = respond_in_sequence(
        {"data": ROWS, "total": 4}, {"data": [{"id": 4}], "total": 3}, {"data": [], "total": 3}
    )
    with pytest.raises(StepError, match=r"total is 4.*after 3 records"):
        harness.run(build_read_step(paging="offset"))


def test_a_page_number_that_counts_from_0_is_not_mistaken(harness, web_server):
    style = STYLES["page count header"]
    serve_style(web_server, type(style)(**vars(style) | {"first_page": 0}), 6, 2)
    for options in ({}, {"paging": "page"}):
        with pytest.raises(StepError, match="more pages"):
            harness.run(build_read_step(**options))


def test_an_empty_page_with_a_new_cursor_is_not_the_last(harness, web_server):
    web_server.routes["/v2/deals"] = respond_in_sequence(
        {"data": [], "next_token": "a"}, {"data": ROWS, "next_token": "b"}, {"data": [], "next_token": "b"}
    )
    assert (harness.run(build_read_step()), len(web_server.requests)) == (ROWS, 3)


def test_records_before_a_requested_offset_are_not_missing(harness, web_server):
    rows = serve_style(web_server, STYLES["startAt"], 7, 2)
    assert harness.run(build_read_step(query={"startAt": 3})) == rows[3:]


def test_several_lists_raise_with_their_candidates(harness, web_server):
    web_server.routes["/v2/deals"] = {"won": ROWS, "lost": ROWS}
    with pytest.raises(AmbiguousInputError) as failure:
        harness.run(build_read_step())
    assert failure.value.candidates[:2] == [{"records": "won"}, {"records": "lost"}]


@pytest.mark.parametrize(
    ("body", "headers"),
    [(gzip.compress(b"id\n" + b"1\n" * 20_000)[:-20], {"Content-Encoding": "gzip"}), (b"id\n1\n12", {})],
    ids=["gzip", "plain"],
)
def test_a_truncated_body_without_content_length_fails(harness, web_server, sleep_durations, body, headers):
    web_server.routes["/v2/deals"] = Response(body, headers=headers | UNDELIMITED)
    with pytest.raises(StepError, match="truncated"):
        harness.run(build_read_step(format="csv"))


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(b"id\n1\n") + gzip.compress(b"2\n")),
        ("deflate", zlib.compress(b"id\n1\n2\n")),
        ("deflate", zlib.compress(b"id\n1\n2\n", wbits=-15)),
    ],
    ids=["members", "zlib", "raw"],
)
def test_a_compressed_body_is_read_whole(harness, web_server, encoding, body):
    web_server.routes["/v2/deals"] = Response(body, headers={"Content-Encoding": encoding})
    assert harness.run(build_read_step(format="csv")) == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("media_type", "text"), [("text/csv", "town\nŁódź\n"), ("application/json", '{"data": [{"town": "Łódź"}]}')]
)
def test_the_encoding_is_the_bom_then_the_option_then_the_charset_then_utf8(harness, web_server, media_type, text):
    def read_text(actual_encoding, charset=None, **options):
        content_type = media_type + (f"; charset={charset}" if charset else "")
        web_server.routes["/v2/deals"] = Response(text.encode(actual_encoding), headers={"Content-Type": content_type})
        return harness.run(build_read_step(**options))[0]["town"]

    assert read_text("utf-16", "latin-1", encoding="cp1250") == "Łódź"
    assert read_text("utf-8-sig", "latin-1") == "Łódź"
    assert read_text("cp1250", "utf-8", encoding="cp1250") == "Łódź"
    assert read_text("iso-8859-2", "iso-8859-2") == "Łódź"
    assert read_text("utf-8") == "Łódź"
    for charset in (None, "utf-8", "nonesuch"):
        with pytest.raises(StepError, match="`encoding`"):
            read_text("cp1250", charset)
