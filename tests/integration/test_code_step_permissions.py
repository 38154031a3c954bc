"""A User can neither add a python or command step through the API or a file, nor change what one executes.

web/test_editor.py tests the same for the editor and the wizard.
"""

import json
import sys

import pytest

from executions.models import Preview, Run
from pipelines.models import PipelineVersion
from tests.integration.api.client import ORDERS, READ, ApiClient
from tests.support.factories import execute_queued_runs, make_pipeline, make_python_step, make_worker

pytestmark = pytest.mark.django_db

COMMAND = {"type": "command", "argv": ["true"]}
NOTE_PARAMS = {"note": {"default": "plain"}}
ECHO_SCRIPT = "import json, os, sys; json.dump([sys.argv[2:], os.environ['PARAM_NOTE']], open(sys.argv[1], 'w'))"


@pytest.fixture
def api(owner):
    make_worker()
    return ApiClient(owner)


def list_stored_versions():
    versions = PipelineVersion.objects.order_by("pk")
    return list(versions.values_list("pipeline__name", "pipeline__published_version", "definition"))


def iter_save_requests(definition):
    """Yield each API request that overwrites the pipeline `orders` with `definition`."""
    for draft in ("", "?publish=false"):
        yield f"PUT {ORDERS}{draft}", definition
        yield f"PUT {ORDERS}{draft}", definition | {"name": "renamed"}
    for dry_run in ("", "?dry_run=true"):
        yield f"POST /apply{dry_run}", {"project": "sales", "pipelines": [definition]}


@pytest.mark.parametrize("code", [make_python_step("record_call"), COMMAND, COMMAND | {"when": "go"}])
def test_a_user_cannot_write_or_preview_a_code_step(api, project, code):
    make_pipeline(project, steps=[READ])
    definition = {"name": "orders", "steps": [READ, code], "params": {"go": {"type": "boolean", "default": False}}}
    before = list_stored_versions()
    for call, body in [
        *iter_save_requests(definition),
        ("POST /projects/sales/pipelines", definition | {"name": "new"}),
        ("POST /projects/sales/pipelines?publish=false", definition | {"name": "new"}),
        ("POST /apply", {"project": "own", "pipelines": [definition]}),
        (f"POST {ORDERS}/previews", {"definition": definition}),
        (f"POST {ORDERS}/previews", {"definition": definition, "step": 1}),
    ]:
        assert api.expect_error(call, body)[0] == 403, call
    assert (list_stored_versions(), Preview.objects.count()) == (before, 0)


@pytest.mark.parametrize(
    "step",
    [
        '{type: Command, argv: ["true"]}',
        '{type: " command", argv: ["true"]}',
        '{type: limit, type: command, argv: ["true"]}',
        '{type: command, argv: ["true"], administrators_only: false}',
        '{<<: {type: command}, argv: ["true"]}',
        '{type: "pipelines.steps.code.command:Command", argv: ["true"]}',
        '{type: "${params.kind}", argv: ["true"]}',
        '!!python/object/apply:builtins.dict [{type: command, argv: ["true"]}]',
    ],
)
def test_apply_rejects_every_alternative_syntax_for_a_code_step(api, project, step):
    text = f"project: sales\npipelines:\n  - name: new\n    steps:\n      - {step}\n"
    assert api.expect_error("POST /apply", text)[0] in (400, 403)
    assert list_stored_versions() == []


@pytest.mark.parametrize(
    "change",
    [
        {"steps": [make_python_step("raise_error")]},
        {"steps": [READ, make_python_step("record_call")]},
        {"steps": [READ]},
        {"params": {"note": {"default": "mine"}}},
        {"queue": "elsewhere"},
    ],
)
def test_a_user_cannot_change_any_part_of_a_pipeline_that_has_code(api, project, change):
    make_pipeline(project, params=NOTE_PARAMS)
    before = list_stored_versions()
    for call, body in iter_save_requests(
        {"name": "orders", "steps": [make_python_step("record_call")], "params": NOTE_PARAMS} | change
    ):
        assert api.expect_error(call, body)[0] == 403, call
    assert list_stored_versions() == before


def test_a_user_cannot_roll_back_to_code_away_from_it_or_publish_its_draft(api, project):
    for name, versions in {"orders": [[COMMAND], [READ]], "back": [[READ], [COMMAND]]}.items():
        for steps in versions:
            make_pipeline(project, name, steps)
    make_pipeline(project, "draft", [COMMAND], publish=False)
    before = list_stored_versions()
    for name in ("orders", "back", "draft"):
        assert api.expect_error(f"POST /pipelines/sales/{name}/versions/1/publish")[0] == 403
    assert list_stored_versions() == before


def test_a_user_cannot_run_code_that_an_administrator_has_not_published(api, project):
    make_pipeline(project, publish=False)
    assert api.expect_error(f"POST {ORDERS}/runs")[0] == 409
    assert api.expect_error(f"POST {ORDERS}/previews")[0] == 403
    api.send_request(f"POST {ORDERS}/runs", {"test": True})
    execute_queued_runs()
    assert not (project.directory / "events").exists()


def test_a_user_cannot_copy_or_rename_a_pipeline_that_has_code(api, project):
    make_pipeline(project)
    before, text = list_stored_versions(), api.send_request("GET /projects/sales/export").text
    assert api("POST /apply", text)["changes"] == []
    for copied in (text.replace("sales", "own"), text.replace("orders", "copy")):
        assert api.expect_error("POST /apply", copied)[0] == 403
    copy = api(f"GET {ORDERS}")["definition"] | {"name": "copy"}
    for call in ("POST /projects/sales/pipelines", f"PUT {ORDERS}"):
        assert api.expect_error(call, copy)[0] == 403
    assert list_stored_versions() == before


def test_a_parameter_reaches_a_command_only_as_data(api, project, tmp_path):
    (script := tmp_path / "echo.py").write_text(ECHO_SCRIPT)
    output_path, marker = tmp_path / "seen.json", tmp_path / "marker"
    argv = [sys.executable, str(script), str(output_path), "${params.note}"]
    make_pipeline(
        project, steps=[COMMAND | {"argv": argv, "env": {"PARAM_NOTE": "${params.note}"}}], params=NOTE_PARAMS
    )
    for value in (f"a; touch {marker}", f"$(touch {marker})", "two\nlines 'and' \"quotes\"", "${run_id}"):
        api(f"POST {ORDERS}/runs", {"params": {"note": value}})
        execute_queued_runs()
        assert json.loads(output_path.read_text()) == [[value], value]
    option = api(f"POST {ORDERS}/runs", {"params": {"note": "--help"}})
    execute_queued_runs()
    assert "taken for an option" in Run.objects.get(pk=option["id"]).reason.arguments["message"]
    for call, extra_fields in (("runs", {}), ("schedules", {"every": "1 day"})):
        assert api.expect_error(f"POST {ORDERS}/{call}", {"params": {"argv": "id"}} | extra_fields) == (
            400,
            "params.argv",
        )
    assert not marker.exists()


@pytest.mark.parametrize(
    "step",
    [
        {"type": "python", "function": "${params.note}:run"},
        COMMAND | {"argv": ["${params.note}"]},
        COMMAND | {"argv": ["sh", "-c", "echo ${params.note}"]},
        COMMAND | {"argv": ["python", "${params.note}"]},
        COMMAND | {"env": {"PATH": "${params.note}"}},
        COMMAND | {"cwd": "/${params.note}"},
        COMMAND | {"argv": ["sh"], "stdin": "${params.note}"},
    ],
)
def test_not_even_an_administrator_can_let_a_parameter_choose_the_code(administrator, project, step):
    definition = {"name": "new", "steps": [step], "params": NOTE_PARAMS}
    status, field = ApiClient(administrator).expect_error("POST /projects/sales/pipelines", definition)
    assert status == 400 and field.startswith("steps.0")


def test_an_uploaded_file_is_never_imported_or_executed(api, project, tmp_path):
    marker = tmp_path / "marker"
    for name in ("uploaded.py", "json.py", "sitecustomize.py"):
        api(f"PUT /projects/sales/files/{name}", f"open({str(marker)!r}, 'w')\ndef run(run): pass\n")
    api("PUT /projects/sales/files/tool", f"#!/bin/sh\ntouch {marker}\n")
    steps = {
        "imports": {"type": "python", "function": "uploaded:run"},
        "shadowed": COMMAND | {"argv": [sys.executable, "-c", "import json"]},
        "script": COMMAND | {"argv": [sys.executable, "uploaded.py"]},
        "program": COMMAND | {"argv": ["./tool"]},
    }
    for name, step in steps.items():
        make_pipeline(project, name, [step])
        api(f"POST /pipelines/sales/{name}/runs")
    execute_queued_runs()
    outcomes = dict(Run.objects.values_list("pipeline__name", "status"))
    assert outcomes == dict.fromkeys(steps, "failed") | {"shadowed": "succeeded"}
    assert not marker.exists()
