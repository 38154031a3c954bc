from typing import Literal

from pipelines.steps.base import Step
from pipelines.steps.lineage.concealment import Concealment, can_conceal_columns
from pipelines.steps.registry import parse_step

READ = parse_step({"type": "read_file", "path": "people.csv"})


class Mask(Step):
    type: Literal["mask"] = "mask"

    @property
    def concealed(self):
        return ["Contact"]


def test_a_plugin_hides_its_concealed_columns_in_earlier_steps_only():
    steps = [READ, parse_step({"type": "rename", "columns": {"email": "contact"}}), Mask()]
    concealment = Concealment(steps)
    concealment.observe_columns(0, ["email", "city"])
    assert can_conceal_columns(steps)
    assert [concealment.is_output_hidden(0, name) for name in ("email", "city")] == [True, False]
    assert [concealment.is_output_hidden(2, name) for name in ("contact", "city")] == [False, False]


def test_a_resumed_attempt_hides_a_copy_without_having_observed_the_source():
    steps = [
        READ,
        parse_step({"type": "derive", "columns": {"copy": "lower(email)"}}),
        parse_step({"type": "hash", "columns": "email"}),
        parse_step({"type": "limit", "rows": 1}),
    ]
    concealment = Concealment(steps)
    concealment.observe_columns(3, names := ["email", "city", "copy"])
    assert [name for name in names if concealment.is_output_hidden(3, name)] == ["copy"]
