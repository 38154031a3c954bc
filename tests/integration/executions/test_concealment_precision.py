"""Run records keep what a pipeline does not hash or drop, so that it can be debugged."""

import pytest

from pipelines.services.connections import save_connection
from tests.integration.executions import test_concealment
from tests.integration.executions.test_concealment import HASH, MARKER, READ, build_query, build_step
from tests.support.factories import SYSTEM
from tests.support.servers.web import Response, WebServer, respond_in_sequence

run_steps = test_concealment.run_steps
READ_API = {"type": "read_http", "connection": "api", "path": "people"}
HIDDEN = "(hidden)"


@pytest.fixture
def web_server(project):
    with WebServer() as server:
        options = {"base_url": server.url, "authentication": "bearer", "token": f"{MARKER}-0123456789"}
        save_connection(SYSTEM, "api", "http", options, [project])
        yield server


@pytest.mark.parametrize(
    ("step", "expected_row"),
    [
        (build_step("aggregate", {"a": "sum(id * 2)", "b": "avg(length(email))"}, by="city"), ["1", HIDDEN, "Oslo"]),
        (build_query("SELECT avg(CASE WHEN email > '' THEN i.id::INT END) FROM input i"), ["1", HIDDEN, HIDDEN]),
        (build_query("SELECT id, city, n FROM input, range(2) t(n)"), ["1", HIDDEN, "Oslo"]),
        (build_query("SELECT id, city, unnest(string_split(email, '@')) FROM input"), ["1", HIDDEN, "Oslo"]),
        (build_query("SELECT city, id FROM input UNION ALL SELECT 'All', sum(id) FROM input"), ["1", HIDDEN, "Oslo"]),
        (
            build_query("SELECT a FROM (SELECT city a, city b FROM input UNION SELECT city, email FROM input)"),
            [HIDDEN, HIDDEN, "Oslo"],
        ),
    ],
)
def test_the_source_sample_shows_the_columns_that_a_query_keeps_or_sums(run_steps, step, expected_row):
    status, records, text = run_steps(READ, step)
    assert status == "succeeded", text
    assert records[0]["sample"][0] == expected_row


def test_a_dropped_column_is_hidden_although_it_is_summed(run_steps):
    _, records, _ = run_steps(READ, build_step("derive", {"total": "sum(id) OVER ()"}), build_step("drop", "id"))
    assert records[0]["sample"][0][0] == HIDDEN


def test_select_shows_a_computed_column_that_it_keeps(run_steps):
    derive = build_step("derive", {"domain": "split_part(email, '@', 2)"})
    _, records, text = run_steps(READ, derive, build_step("select", ["id", "domain"]))
    assert records[-1]["sample"][0] == ["1", "example.com"]
    assert MARKER not in text


def test_the_error_response_of_an_api_is_shown(run_steps, web_server):
    web_server.routes["/people"] = Response({"error": "unknown parameter"}, 400)
    _, records, _ = run_steps(READ_API, HASH)
    assert '{"error": "unknown parameter"}' in records[0]["message"]


def test_the_excerpt_of_a_page_omits_hidden_numbers(run_steps, web_server):
    first_page = {"data": [{"email": 1}], "next": "/people?page=2"}
    web_server.routes["/people"] = respond_in_sequence(first_page, {"person": {"email": 770077007700}})
    _, _, text = run_steps(READ_API, HASH)
    assert "no list of records" in text
    assert "770077007700" not in text


def test_a_sample_omits_a_secret_that_its_truncation_splits(run_steps, web_server):
    web_server.routes["/people"] = [
        {f"c{length}": "x" * length + f"{MARKER}-0123456789" for length in range(0, 600, 9)}
    ]
    _, _, text = run_steps(READ_API)
    assert "xxx***" in text
    assert MARKER not in text
