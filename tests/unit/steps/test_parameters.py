from datetime import date

import pytest
from pydantic import ValidationError

from pipelines.errors import InvalidInputError
from pipelines.steps.parameters import Parameter, is_condition_met, resolve_parameter_values, validate_parameter_values
from tests.support.step_harness import StepHarness

PARAMETERS = {
    "month": Parameter(type="date", default="${date | -1 month | start of month}"),
    "send": Parameter(type="boolean", default=True),
    "region": Parameter(choices=["north", "south"]),
    "top": Parameter(type="integer", optional=True),
}


def test_provided_values_are_converted_and_a_run_adds_the_defaults_of_its_slot(tmp_path):
    provided = validate_parameter_values(PARAMETERS, {"region": "north", "send": "no", "top": ""})
    assert provided == {"region": "north", "send": False}
    values = resolve_parameter_values(PARAMETERS, provided, StepHarness(tmp_path).create_context())
    assert values == {"region": "north", "send": False, "month": date(2027, 2, 1), "top": None}
    assert (is_condition_met("send", values), is_condition_met("not send", values)) == (False, True)


@pytest.mark.parametrize(
    ("provided", "message"),
    [
        ({"region": None}, "needs a value"),
        ({"region": "west"}, "not one of: north, south"),
        ({"top": "1.5"}, "a whole number"),
        ({"send": "maybe"}, "yes or no"),
        ({"month": "01/02/2027"}, "a date such as"),
        ({"top": [1]}, "not a list"),
        ({"region": "x" * 10_001}, "at most 10,000"),
        ({"colour": "red"}, "The parameters are: month, send"),
    ],
)
def test_an_invalid_value_is_rejected_with_its_cause(provided, message):
    with pytest.raises(InvalidInputError, match=message):
        validate_parameter_values(PARAMETERS, {"region": "north"} | provided)


@pytest.mark.parametrize("default", ["soon", "${date}", "${params.other}"])
def test_a_default_must_fit_its_type(default):
    with pytest.raises(ValidationError):
        Parameter(type="integer", default=default)
