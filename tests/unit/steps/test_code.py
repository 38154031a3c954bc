import logging
import os
import sys

import pyarrow as pa
import pytest
from pydantic import ValidationError

from pipelines.errors import InvalidInputError, StepError
from pipelines.steps.parameters import Parameter
from pipelines.steps.registry import check_steps, parse_step
from tests.support.step_harness import StepHarness

SOURCE_STEP = {"type": "sql", "query": "SELECT 1 AS a"}


@pytest.fixture
def harness(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    return StepHarness(tmp_path)


def build_python_step(function):
    return {"type": "python", "function": f"{__name__}:{function.__name__}"}


def build_script_step(code, **options):
    return {"type": "command", "argv": [sys.executable, "-S", "-c", code], **options}


def print_greeting(run):
    print("Hello", run.pipeline, run.run_id, run.params, run.table)


def return_relation(run):
    return run.table.project("a + 1 AS a")


def return_arrow_table(run):
    return pa.table({"a": [2]})


def generate_rows(run):
    yield {"a": 2}


async def return_rows_async(run):
    return [{"a": 2}]


def call_sys_exit(run):
    sys.exit(0)


def test_a_function_that_uses_no_table_opens_no_database_and_its_output_is_logged(harness, caplog):
    ctx = harness.create_context(params={"n": 1})
    parse_step(build_python_step(print_greeting)).run(ctx)
    assert caplog.messages == ["Hello orders 41 {'n': 1} None"]
    assert not ctx.has_tables


@pytest.mark.parametrize("function", [return_relation, return_arrow_table, generate_rows, return_rows_async])
def test_a_function_may_return_the_next_table(harness, function):
    assert harness.run(SOURCE_STEP, build_python_step(function)) == [{"a": 2}]


def test_sys_exit_in_a_function_does_not_terminate_the_worker(harness):
    with pytest.raises(StepError, match=r"called sys\.exit"):
        harness.run(build_python_step(call_sys_exit))


def test_the_projects_directory_is_not_the_import_path(harness):
    (harness.files / "uploaded.py").write_text("def run(run): pass")
    with pytest.raises(StepError, match="Cannot load uploaded:run"):
        harness.run({"type": "python", "function": "uploaded:run"})


def test_a_command_stays_in_the_workers_group_in_an_empty_directory_without_secrets(harness, caplog, monkeypatch):
    monkeypatch.setenv("PIPEBEAT_SECRET_KEY", "hidden")
    (harness.files / "orders.csv").touch()
    code = "import os; print(os.getpgrp(), os.listdir(), os.getenv('PIPEBEAT_SECRET_KEY'), os.getenv('DAY'), input())"
    harness.run(build_script_step(code, env={"DAY": "${date}"}, stdin="run ${run_id}"))
    assert caplog.messages == [f"{os.getpgrp()} [] None 2027-03-15 run 41"]


def test_a_failed_command_reports_its_exit_code_and_last_lines(harness):
    with pytest.raises(StepError, match=r"exited with code 1\.\nInvalid input$"):
        harness.run(build_script_step("raise SystemExit('Invalid input')"))
    with pytest.raises(StepError, match="There is no shell"):
        harness.run({"type": "command", "argv": ["echo hello"]})


@pytest.mark.parametrize(
    "options",
    [
        {"type": "python", "function": "jobs:${params.who}"},
        {"type": "command", "argv": ["${params.who}"]},
        {"type": "command", "argv": ["ls"], "cwd": "/srv/${params.who}"},
        {"type": "command", "argv": ["sh", "-c", "echo ${params.who}"]},
        {"type": "command", "argv": ["bash", "-ec", "${params.who}"]},
        {"type": "command", "argv": ["python3", "${params.who}"]},
        {"type": "command", "argv": ["python3", "-m", "${params.who}"]},
        {"type": "command", "argv": ["python3", "job_${params.n}.py"]},
        {"type": "command", "argv": ["nice", "sh", "-c", "./job_${date}"]},
        {"type": "command", "argv": ["env", "${params.who}"]},
        {"type": "command", "argv": ["tool", "--${params.who}"]},
        {"type": "command", "argv": ["sh"], "stdin": "${params.who}"},
        {"type": "command", "argv": ["ls"], "env": {"PATH": "${params.who}"}},
    ],
)
def test_a_parameter_cannot_choose_what_is_executed(options):
    with pytest.raises((InvalidInputError, ValidationError), match=r"placeholders|as code|PARAM_"):
        check_steps([parse_step(options)], {"who": Parameter(), "n": Parameter(type="integer")})


def test_a_parameter_may_be_an_argument_but_not_become_an_option(harness, caplog):
    step = {"type": "command", "argv": ["echo", "${params.who}"]}
    check_steps([parse_step(step)], {"who": Parameter()})
    harness.run(step, params={"who": "$(date); a"})
    assert caplog.messages == ["$(date); a"]
    with pytest.raises(StepError, match="taken for an option"):
        harness.run(step, params={"who": "--help"})
