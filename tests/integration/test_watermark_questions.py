"""Every interface asks before a change skips, repeats or overwrites rows, and accepts the answer."""

import pytest
import yaml
from django.urls import reverse

from pipelines.selectors.watermarks import get_watermark_values
from pipelines.services import state
from pipelines.services.connections import save_connection
from tests.integration.api.client import ORDERS, ApiClient
from tests.integration.cli.conftest import pipebeat  # noqa: F401
from tests.integration.steps.databases.interruptions import finish_run, interrupt_effect, run_pipeline
from tests.integration.web.editor_page import EditorPage, FormDataParser
from tests.support.factories import SYSTEM, make_pipeline
from tests.support.servers.mail import MailServer

DELTA = {"type": "read_database", "name": "orders", "connection": "db", "table": "orders", "watermark": "id"}
APPEND = {"type": "write_database", "connection": "db", "table": "copy"}
EDITED_STEPS = [DELTA | {"watermark": "changed"}, APPEND]
EDITED = {"name": "orders", "steps": EDITED_STEPS}


@pytest.fixture
def pipeline(project, tmp_path):
    """Version 1 has `EDITED_STEPS`, and the published version has read up to 5."""
    save_connection(SYSTEM, "db", "sqlite", {"path": str(tmp_path / "shop.db")}, [project])
    make_pipeline(project, steps=EDITED_STEPS)
    pipeline = make_pipeline(project, steps=[DELTA, APPEND])
    state.set_watermark(SYSTEM, pipeline, "orders", "5")
    return pipeline


def assert_published(pipeline, column, watermarks):
    pipeline.refresh_from_db()
    assert pipeline.published_version.spec.steps[0].watermark == column
    assert get_watermark_values(SYSTEM, pipeline) == watermarks


@pytest.mark.parametrize("arguments", [("apply", "-"), ("rollback", "sales/orders", 1)])
def test_a_command_names_the_option_that_answers(pipebeat, pipeline, arguments):  # noqa: F811
    text = yaml.safe_dump({"project": "sales", "pipelines": [EDITED]})
    assert "--watermarks keep or --watermarks reset" in pipebeat(*arguments, input=text, exit_code=1).stderr
    assert "--force" in pipebeat("watermarks", "sales/orders", "--set", "orders=1", exit_code=1).stderr
    assert_published(pipeline, "id", {"orders": "5"})
    pipebeat("watermarks", "sales/orders", "--set", "orders=1", "--force")
    pipebeat(*arguments, "--watermarks", "keep", input=text)
    assert_published(pipeline, "changed", {"orders": "1"})


@pytest.mark.parametrize(
    ("request_line", "body"),
    [
        (f"PUT {ORDERS}", EDITED),
        (f"POST {ORDERS}/versions/1/publish", None),
        ("POST /apply", {"project": "sales", "pipelines": [EDITED]}),
    ],
)
def test_the_api_responds_with_a_conflict(owner, pipeline, request_line, body):
    api, watermark = ApiClient(owner), {"name": "orders", "value": "9"}
    assert (
        api.expect_error(request_line, body)[0] == api.expect_error(f"PATCH {ORDERS}/watermarks", watermark)[0] == 409
    )
    assert api(f"PATCH {ORDERS}/watermarks", watermark | {"force": True}) == {"orders": "9"}
    api(f"{request_line}?watermarks=reset", body)
    assert_published(pipeline, "changed", {})


def test_the_editor_keeps_the_draft_and_asks(owner, pipeline):
    page = EditorPage(owner, pipeline)
    assert 'name="watermarks" value="reset"' in page.submit_action("publish", option_watermark="changed").text
    assert_published(pipeline, "id", {"orders": "5"})
    page.submit_action("", watermarks="reset")
    assert_published(pipeline, "changed", {})


def answer_dialog(client, url, values, **answer):
    response = client.post(url, values)
    assert all(f'name="{name}" value="{value}"' in response.text for name, value in answer.items())
    assert client.post(url, FormDataParser(response.text).data.dict() | answer).status_code == 302


def test_the_dialogs_ask(owner, pipeline):
    client = EditorPage(owner, pipeline).client
    answer_dialog(
        client, reverse("pipeline_set_watermark", args=[pipeline.pk]) + "?name=orders", {"value": "2"}, force="true"
    )
    answer_dialog(client, reverse("pipeline_roll_back", args=[pipeline.pk, 1]), {}, watermarks="keep")
    assert_published(pipeline, "changed", {"orders": "2"})


@pytest.mark.parametrize("interface", ["page", "api", "cli"])
def test_an_unknown_outcome_is_settled(pipebeat, owner, project, interface):  # noqa: F811
    with MailServer() as server:
        save_connection(SYSTEM, "mail", "smtp", server.options, [project])
        step = {"type": "send_email", "connection": "mail", "to": "team@example.com", "attach": "none"}
        with interrupt_effect(1):
            run = run_pipeline(pipeline := make_pipeline(project, steps=[step]))
        if interface == "page":
            answer_dialog(EditorPage(owner, pipeline).client, reverse("run_resume", args=[run.pk]), {}, assume="done")
        elif interface == "api":
            ApiClient(owner)(f"POST /runs/{run.pk}/resume?assume=done")
        else:
            pipebeat("resume", run.pk, "--assume", "done")
        assert (finish_run(run).status, len(server.messages)) == ("succeeded", 1)
