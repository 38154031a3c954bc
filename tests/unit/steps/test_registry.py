import subprocess
import sys
from pathlib import Path

import pytest

from pipelines.definition import PipelineSpec
from pipelines.errors import InvalidInputError
from pipelines.steps import reference, registry
from pipelines.steps.parameters import Parameter
from tests.support.step_harness import StepHarness

ROOT = Path(__file__).parents[3]

PLUGIN = '''
from typing import Literal
from pipelines.steps.base import Step

class Count(Step):
    """Count up."""

    label, group = "Count", "Sources"

    type: Literal["count"]
    to: int
    id: int = 0

    def run(self, ctx):
        ctx.tables.replace(f"SELECT range + 1 AS n FROM range({self.to})")
'''


@pytest.fixture
def installed_plugin(tmp_path, monkeypatch):
    (tmp_path / "counting_steps.py").write_text(PLUGIN)
    metadata = tmp_path / "counting_steps-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: counting-steps\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[pipebeat.steps]\ncount = counting_steps:Count\nsort = os:getcwd\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._locations.cache_clear()
    yield
    registry._locations.cache_clear()
    registry.get_step_class.cache_clear()


def test_a_package_adds_a_step_type_but_replaces_none(installed_plugin, tmp_path):
    assert StepHarness(tmp_path).run({"type": "count", "to": 2}, {"type": "sort", "by": "n desc"}) == [
        {"n": 2},
        {"n": 1},
    ]
    assert registry.get_step_classes()["count"].label == "Count"


def test_a_plugin_needs_no_declarations_and_may_have_an_option_named_id(installed_plugin):
    options = {"type": "count", "to": 2, "id": 7, "step_id": "s1"}
    definition = PipelineSpec(steps=[options])
    [step] = definition.steps
    assert (step.id, step.step_id, step.is_source, step.is_delta) == (7, "s1", True, False)
    assert definition.dump_options()["steps"] == [options]


def test_an_unknown_type_gets_a_list_of_those_that_exist():
    with pytest.raises(InvalidInputError, match=r"no step type 'order'.* sort, "):
        registry.parse_step({"type": "order"})


def test_describing_and_validating_steps_imports_no_duckdb():
    script = """
import sys
from pipelines.steps import registry
for step in registry.step_types().values():
    step.model_json_schema()
steps = {"type": "sql", "query": "SELECT ${date}"}, {"type": "cast", "columns": {"a": "date"}}
registry.check_steps([registry.parse_step(step) for step in steps], {})
print({"duckdb", "pyarrow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("options", "field", "message"),
    [
        ({"type": "use", "step": "later"}, "step", "The names are: Raw"),
        ({"type": "union", "steps": ["raw", "later"]}, "steps", "No earlier step is named 'later'"),
        ({"type": "limit", "rows": 1, "name": "RAW"}, "name", "already named"),
        ({"type": "limit", "rows": 1, "when": "who"}, "when", "not a yes/no parameter"),
        ({"type": "filter", "where": "a = ${params.whom}"}, "where", "The parameters are: who"),
        ({"type": "derive", "columns": {"a": "'x${date}'"}}, "columns", "value of its own"),
        ({"type": "derive", "columns": {"a${date}": "1"}}, "columns", "cannot hold a placeholder"),
        ({"type": "select", "columns": "${params.who}"}, "columns", "cannot hold a placeholder"),
        ({"type": "fill_nulls", "values": {"a": "${date | -1 hour}"}}, "values", "no time of day"),
    ],
)
def test_a_chain_is_refused_with_the_place_of_its_fault(options, field, message):
    steps = [registry.parse_step(one) for one in ({"type": "sql", "query": "SELECT 1", "name": "Raw"}, options)]
    with pytest.raises(InvalidInputError, match=message) as caught:
        registry.check_steps(steps, {"who": Parameter()})
    assert caught.value.field == f"steps.1.{field}"


def test_a_mapping_keyed_by_columns_may_hold_placeholders():
    options = {"type": "derive", "columns": {"a": "${date}"}}, {"type": "fill_nulls", "values": {"a": "${date}"}}
    assert registry.check_steps([registry.parse_step(one) for one in options], {}) is None


def test_every_option_is_explained():
    fields = [
        (name, *field) for name, step in registry.get_step_classes().items() for field in step.model_fields.items()
    ]
    assert [(name, option) for name, option, field in fields if option != "type" and not field.description] == []


def test_the_reference_page_is_current():
    hint = "Run: python -m pipelines.steps.reference > docs/steps.md"
    assert (ROOT / "docs/steps.md").read_text("utf-8") == reference.render_page(), hint
