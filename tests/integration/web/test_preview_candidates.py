"""The candidate readings that a preview offers when a step raises `AmbiguousInputError`."""

import gzip
import html
import json
import random
import re

import pytest
from click.testing import CliRunner
from django.urls import reverse

from executions.models import Preview
from executions.worker import preview_candidates
from executions.worker.preview_requests import process_preview
from pipebeat.accounts.tokens import create_token
from pipebeat.cli import main
from pipelines.services.connections import save_connection
from pipelines.steps import registry
from tests.integration.web.editor_page import EditorPage
from tests.integration.web.test_editor_previews import build_definition, run_preview
from tests.support.ambiguous_steps import register_plugin_steps
from tests.support.factories import SYSTEM, make_pipeline, make_worker
from tests.support.servers.storage import run_sftp_server
from tests.support.servers.web import Response, WebServer


@pytest.fixture(autouse=True)
def plugin_steps(tmp_path, monkeypatch):
    register_plugin_steps(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    registry._get_import_paths.cache_clear()
    yield
    registry._get_import_paths.cache_clear()
    registry.get_step_class.cache_clear()


@pytest.fixture
def preview_steps(owner, project):
    return lambda *steps: run_preview(owner, project, build_definition(list(steps)))


def build_step(queries, **values_by_option):
    values_by_option = values_by_option or {"order": list(queries)}
    ambiguities = [{"option": option, "values": values} for option, values in values_by_option.items()]
    return {"type": "ambiguous_query", "ambiguities": ambiguities, "queries": queries}


def list_choice_actions(page, project):
    """Preview the open step, and return the actions of the candidates' buttons and the HTML."""
    page.client.post(reverse("preview_start", args=[project.pk]), dict(page.data.lists()))
    process_preview(preview_id := Preview.objects.latest("pk").pk)
    text = page.client.get(reverse("preview", args=[preview_id])).text
    return [html.unescape(action) for action in re.findall(r'name="do" value="([^"]*)"', text)], text


def test_each_valid_candidate_has_rows_and_an_invalid_one_is_omitted(preview_steps):
    result = preview_steps(build_step({"a": "SELECT 1 AS n", "c": "SELECT 2 AS n"}, order=["a", "b", "c"]))
    assert (result.failed_step, result.rows) == (0, None)
    assert [(item.options, item.rows, item.sample, item.notes) for item in result.candidates] == [
        ({"order": "a"}, 1, [["1"]], ["Used a."]),
        ({"order": "c"}, 1, [["2"]], ["Used c."]),
    ]


def test_a_further_ambiguity_keeps_the_candidate_and_assumes_its_first_valid_reading(preview_steps):
    result = preview_steps(build_step({"x/b": "SELECT 1 AS n"}, encoding=["x", "y"], order=["a", "b"]))
    assert [(item.options, item.assumed_options, item.sample) for item in result.candidates] == [
        ({"encoding": "x"}, {"order": "b"}, [["1"]]),
        ({"encoding": "y"}, {}, []),
    ]


def test_a_candidate_is_omitted_if_the_step_proposes_other_values_for_its_option(preview_steps):
    result = preview_steps(build_step({"utf-8": "SELECT 1"}, encoding=["rejected", "utf-8"]))
    assert [item.options for item in result.candidates] == [{"encoding": "utf-8"}]


@pytest.mark.parametrize("seed", range(3))
def test_the_samples_contain_the_row_that_differs_and_the_last_row(preview_steps, seed):
    row_count = (generator := random.Random(seed)).randint(10, 5000)
    row_number = generator.randint(1, row_count)
    query = f"SELECT if(range = {row_number}, %s, range)::%s AS n FROM range(1, {row_count + 1})"
    result = preview_steps(build_step({"a": query % (1.234, "DECIMAL(9, 3)"), "b": query % (-1234, "BIGINT")}))
    rows = [dict(zip(item.row_numbers, item.sample, strict=True)) for item in result.candidates]
    assert [item[row_number] for item in rows] == [["1.234"], ["-1234"]]
    assert all(row_count in item and len(item) <= 5 for item in rows)


def test_candidates_with_different_row_counts_show_their_last_rows(preview_steps):
    result = preview_steps(build_step({"a": "FROM range(100000)", "b": "FROM range(99999)"}))
    assert [item.sample[-1] for item in result.candidates] == [["99999"], ["99998"]]


def test_an_encoding_shows_a_non_ascii_row_anywhere_in_the_table(preview_steps):
    query = "SELECT if(range = 200000, 'Тверь', 'Oslo') AS city FROM range(300000)"
    (candidate,) = preview_steps(build_step({"cp1251": query}, encoding=["cp1251"])).candidates
    assert candidate.sample[candidate.row_numbers.index(200_001)] == ["Тверь"]


def test_every_candidate_of_a_transformation_gets_the_same_input(preview_steps):
    step = build_step({"a": "SELECT n + 1 FROM {input}", "b": "SELECT n + 2 FROM {input}"})
    result = preview_steps({"type": "sql", "query": "SELECT 10 AS n"}, step, {"type": "limit", "rows": 1})
    assert (result.failed_step, [item.sample for item in result.candidates]) == (1, [[["11"]], [["12"]]])


def test_candidates_are_offered_without_rows_after_the_timeout(preview_steps, monkeypatch):
    monkeypatch.setattr(preview_candidates, "CANDIDATE_TIMEOUT_SECONDS", -1)
    result = preview_steps(build_step({"a": "SELECT 1", "b": "SELECT 2"}))
    assert [(item.options["order"], item.rows) for item in result.candidates] == [("a", None), ("b", None)]


def test_candidates_reuse_the_http_responses_and_mask_secrets(project, preview_steps):
    headers = {"Content-Type": "text/csv", "Content-Encoding": "gzip"}
    with WebServer() as server:
        server.routes["/1"] = Response(gzip.compress(b"id,code\n1,7\n"), headers=headers | {"Link": "</2>; rel=next"})
        server.routes["/2"] = Response(gzip.compress(b"id,code\nhunter2,8\n"), headers=headers)
        options = {"base_url": server.url, "authentication": "bearer", "token": "hunter2"}
        save_connection(SYSTEM, "api", "http", options, [project])
        result = preview_steps({"type": "ambiguous_http", "connection": "api", "path": "1", "types": {"id": "text"}})
    assert [request.path for request in server.requests] == ["/1", "/2"]
    assert [item.columns[1][1] for item in result.candidates] == ["VARCHAR", "BIGINT"]
    assert [item.sample for item in result.candidates] == [[["1", "7"], ["***", "8"]]] * 2


def test_candidates_reuse_a_downloaded_file(project, preview_steps, tmp_path):
    (project.directory / "empty.txt").touch()
    with run_sftp_server(tmp_path) as server:
        (server.directory / "in.txt").write_text("Тверь", "cp1251")
        save_connection(SYSTEM, "remote", "sftp", server.options, [project])
        result = preview_steps({"type": "ambiguous_download", "connection": "remote"})
    assert [item.sample for item in result.candidates] == [[["Тверь"]]]


def test_choices_in_turn_set_the_options_of_the_failed_step(owner, project):
    make_worker()
    step = build_step({'<b>"x:y/b': "SELECT '<i>' AS n"}, encoding=['<b>"x:y'], order=["a", "b"])
    page = EditorPage(owner, make_pipeline(project, steps=[step, {"type": "limit", "rows": 1}]))
    page.submit_action("open:steps.1")
    for _ in range(2):
        (action,), text = list_choice_actions(page, project)
        assert "<b>" not in text and "&lt;i&gt;" in text
        page.submit_action(action)
    assert (page.draft["steps"][0]["encoding"], page.draft["steps"][0]["order"]) == ('<b>"x:y', "b")
    assert (page.draft["pane"], page.draft["unsaved"]) == ("steps.1", True)
    actions, text = list_choice_actions(page, project)
    assert not actions and "1 row after this step" in text


def test_a_choice_merges_a_dict_option_and_an_invalid_choice_changes_nothing(owner, project):
    step = {"type": "read_file", "path": "in.csv", "types": {"id": "integer"}}
    page = EditorPage(owner, make_pipeline(project, steps=[step]))
    for action in ('choose:1:{"sheet": "a"}', 'choose:-1:{"sheet": "a"}', "choose:0:[]", "choose:0:{", "choose"):
        assert "invalid choice" in page.submit_action(action).text and not page.draft["unsaved"]
    page.submit_action('choose:0:{"types": {"code": "text"}, "footer_rows": 0}').submit_action("open:steps.0")
    assert page.draft["steps"][0]["types"] == {"id": "integer", "code": "text"}
    assert page.draft["steps"][0]["footer_rows"] == 0


def test_the_command_and_the_api_return_the_candidates(owner, project, preview_steps, client, monkeypatch):
    monkeypatch.setattr("pipebeat.cli.preview.connect_to_database", lambda: SYSTEM)
    make_pipeline(project, steps=[step := build_step({"a": "SELECT 41 AS n", "b": "SELECT 42 AS n"})])
    text_result = CliRunner().invoke(main, ["preview", "sales/orders"])
    assert text_result.exit_code == 1 and 'With {"order": "b"}' in text_result.stderr and "42" in text_result.stderr
    json_result = CliRunner().invoke(main, ["preview", "sales/orders", "--json"])
    candidates = json.loads(json_result.stdout)["candidates"]
    assert (json_result.exit_code, candidates[1]["options"], candidates[1]["sample"]) == (1, {"order": "b"}, [["42"]])

    preview_steps(step)
    headers = {"Authorization": f"Bearer {create_token(owner, owner.user, 'script')[1]}"}
    response = client.get(f"/api/v1/previews/{Preview.objects.get().pk}", headers=headers)
    assert response.json()["result"]["candidates"] == candidates
