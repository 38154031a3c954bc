"""A pipeline's parameters: what is declared, what a run is given, and what its steps see."""

import math
import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, TypeAdapter, model_validator

from pipelines.errors import InvalidInputError
from pipelines.fields import Options
from pipelines.steps import placeholders

if TYPE_CHECKING:
    from pipelines.steps.context import StepContext

MAX_TEXT_LENGTH = 10_000

_EXPECTED = {
    "text": "text",
    "integer": "a whole number",
    "number": "a number such as 2.5",
    "boolean": "yes or no",
    "date": "a date such as 2027-01-31",
}


def _jsonable(value: Any) -> Any:
    # YAML reads an unquoted 2027-01-31 as a date.
    return value.isoformat() if isinstance(value, date) else value


def _single(value: Any) -> Any:
    if isinstance(value, list | dict):
        raise InvalidInputError("Give one value: text, a number, a date, or yes or no.")
    return _jsonable(value)


Scalar = Annotated[bool | int | float | str, BeforeValidator(_single)]


class Parameter(Options):
    """A value that a schedule, or the person who starts a run, may set."""

    type: Literal["text", "integer", "number", "boolean", "date"] = "text"
    """What kind of value it takes."""
    default: Scalar | None = None
    """Used when no value is given. It may hold date placeholders, such as `${date | -1 month | start of month}`."""
    choices: list[Scalar] = []
    """The only values allowed."""
    optional: bool = False
    """Allow a run without a value, though there is no default. Steps then see an empty value."""
    description: str = ""
    """Shown beside the field when someone starts a run."""

    @property
    def required(self) -> bool:
        return self.default is None and not self.optional

    @property
    def has_computed_default(self) -> bool:
        return isinstance(self.default, str) and "${" in self.default

    @model_validator(mode="after")
    def _default_and_choices_fit(self) -> Self:
        # Kept in the declared type, so that 5 from the API and "5" from a form or a file are the same definition.
        self.__dict__["choices"] = [_jsonable(self._typed(choice)) for choice in self.choices]
        if self.has_computed_default:
            for placeholder in placeholders.find_placeholders(str(self.default)):
                if placeholder.parameter:
                    raise InvalidInputError("A default cannot use another parameter.")
                placeholder.check({})
            sample = datetime.fromisoformat("2027-01-31T06:00:00+00:00")
            self._typed(placeholders.fill_for_slot(str(self.default), sample))
        elif self.default is not None:
            self.__dict__["default"] = _jsonable(self.convert(self.default))
        return self

    def convert(self, value: Any) -> Any:
        """The value as its declared type, if it is allowed."""
        typed = self._typed(value)
        if self.choices and typed not in [self._typed(choice) for choice in self.choices]:
            raise InvalidInputError(f"{value!r} is not one of: {', '.join(map(placeholders.as_text, self.choices))}.")
        return typed

    def _typed(self, value: Any) -> Any:
        if not isinstance(value, str | int | float | date):
            raise InvalidInputError(f"Expected {_EXPECTED[self.type]}, not a {type(value).__name__}.")
        text = placeholders.as_text(value)
        if len(text) > MAX_TEXT_LENGTH:
            raise InvalidInputError(f"A value may be at most {MAX_TEXT_LENGTH:,} characters long.")
        try:
            return _from_text(self.type, text)
        except ValueError:
            raise InvalidInputError(f"Expected {_EXPECTED[self.type]}, not {text[:60]!r}.") from None


def _from_text(kind: str, text: str) -> Any:
    if kind == "text":
        # PostgreSQL can store neither NUL nor half a surrogate pair.
        if b"\0" in text.encode():
            raise ValueError(text)
        return text
    text = text.strip()
    if kind == "boolean":
        return TypeAdapter(bool).validate_python(text)
    if kind == "date":
        return date.fromisoformat(text)
    number = int(text) if kind == "integer" else float(text)
    if not (-(2**63) <= number < 2**63 if kind == "integer" else math.isfinite(number)):
        raise ValueError(text)
    return number


def check_parameter_names(declared: Mapping[str, Parameter]) -> None:
    for name in declared:
        if not re.fullmatch(r"[A-Za-z_]\w{0,62}", name, re.ASCII):
            raise InvalidInputError(
                f"{name!r} cannot name a parameter. Use letters, digits and underscores.", f"params.{name}"
            )


def _convert(name: str, parameter: Parameter, value: Any) -> Any:
    try:
        return parameter.convert(value)
    except InvalidInputError as error:
        raise InvalidInputError(f"Parameter {name!r}: {error}", f"params.{name}") from None


def _typed_values(declared: Mapping[str, Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, parameter in declared.items():
        value = given.get(name)
        # A form's empty field means "not given", but empty text may override a default.
        if value is not None and (value != "" or (parameter.type == "text" and parameter.default is not None)):
            values[name] = _convert(name, parameter, value)
        elif parameter.required:
            raise InvalidInputError(f"Parameter {name!r} needs a value.", f"params.{name}")
    return values


def validate_parameter_values(declared: Mapping[str, Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values in their declared types, ready to store as JSON. Defaults are left for the run to add."""
    for name in given:
        if name not in declared:
            known = f"The parameters are: {', '.join(declared)}." if declared else "The pipeline declares none."
            raise InvalidInputError(f"There is no parameter {name!r}. {known}", f"params.{name}")
    return {name: _jsonable(value) for name, value in _typed_values(declared, given).items()}


def resolve_parameter_values(
    declared: Mapping[str, Parameter], given: Mapping[str, Any], ctx: "StepContext"
) -> dict[str, Any]:
    """Every declared parameter's value for one run. A stored value whose parameter has since gone is ignored."""
    values = _typed_values(declared, given)
    for name, parameter in declared.items():
        if name not in values:
            default = ctx.fill(str(parameter.default)) if parameter.has_computed_default else parameter.default
            values[name] = None if default is None else _convert(name, parameter, default)
    return values


def parse_condition(when: str) -> tuple[str, bool]:
    """The parameter that a step's `when` names, and the value that switches the step on."""
    match = re.fullmatch(r"\s*(not\s+)?(?:(?:params\.)?(\w+)|\$\{params\.(\w+)\})\s*", when)
    if match is None:
        raise InvalidInputError(
            f"Write a yes/no parameter, such as 'send_email' or 'not dry_run', not {when!r}.", "when"
        )
    return match[2] or match[3], not match[1]


def is_condition_met(when: str, params: Mapping[str, Any]) -> bool:
    name, wanted = parse_condition(when)
    return bool(params.get(name)) is wanted
