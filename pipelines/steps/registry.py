"""Step types by name: the built-in ones, and those that packages add under the `pipebeat.steps` entry point."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from pipelines.errors import InvalidInputError
from pipelines.steps import code, databases, files, network, placeholders, transforms
from pipelines.steps.base import Step
from pipelines.steps.option_texts import iter_texts
from pipelines.steps.parameters import Parameter, check_parameter_names, parse_condition

BUILT_IN_STEP_TYPES = (
    files.STEP_TYPES | databases.STEP_TYPES | network.STEP_TYPES | transforms.STEP_TYPES | code.STEP_TYPES
)


@cache
def _get_import_paths() -> dict[str, str]:
    return BUILT_IN_STEP_TYPES | {
        entry_point.name: entry_point.value for entry_point in entry_points(group="pipebeat.steps")
    }


@cache
def get_step_class(name: str) -> type[Step]:
    import_path = BUILT_IN_STEP_TYPES.get(name) or _get_import_paths().get(name)
    if import_path is None:
        raise InvalidInputError(
            f"There is no step type {name!r}. The types are: {', '.join(sorted(_get_import_paths()))}.", "type"
        )
    step_class: type[Step] = resolve_name(import_path)
    if name not in BUILT_IN_STEP_TYPES:
        _set_plugin_defaults(step_class)
    return step_class


def _set_plugin_defaults(step_class: type[Step]) -> None:
    """The plug-in interface does not require `is_source`. A plug-in that omits it declares it through `group`."""
    if not any("is_source" in vars(base) for base in step_class.__mro__ if base is not Step):
        step_class.is_source = getattr(step_class, "group", "") == "Sources"


def get_step_classes() -> dict[str, type[Step]]:
    return {name: get_step_class(name) for name in _get_import_paths()}


def parse_step(options: dict[str, Any]) -> Step:
    return get_step_class(str(options.get("type", ""))).model_validate(options)


def check_steps(steps: list[Step], declared: Mapping[str, Parameter]) -> None:
    """Validate what depends on the entire definition: placeholders, `when` conditions and step references."""
    check_parameter_names(declared)
    types: dict[str, str] = {name: parameter.type for name, parameter in declared.items()}
    earlier_names: dict[str, str] = {}
    for index, step in enumerate(steps):
        try:
            _check_step(step, types, earlier_names)
            step.check(declared)
        except InvalidInputError as error:
            raise InvalidInputError(str(error), f"steps.{index}.{error.field}".rstrip(".")) from None
        if step.name:
            earlier_names[step.name.casefold()] = step.name


def find_connection_names(steps: list[Step]) -> set[str]:
    return {text for step in steps for _, text, formats in iter_texts(step) if "connection" in formats}


def _check_step(step: Step, types: Mapping[str, str], earlier_names: Mapping[str, str]) -> None:
    if step.name and step.name.casefold() in earlier_names:
        raise InvalidInputError(f"An earlier step is already named {step.name!r}.", "name")
    if step.when is not None and types.get(parameter_name := parse_condition(step.when)[0]) != "boolean":
        raise InvalidInputError(
            f"{parameter_name!r} is not a yes/no parameter. Declare it with `type: boolean`.", "when"
        )
    for option, text, formats in iter_texts(step):
        if option in Step.model_fields:
            continue
        if "step" in formats and text.casefold() not in earlier_names:
            hint = (
                f"The names are: {', '.join(earlier_names.values())}." if earlier_names else "Give that step a `name`."
            )
            raise InvalidInputError(f"No earlier step is named {text!r}. {hint}", option)
        try:
            for placeholder in placeholders.find_placeholders(text, sql="sql" in formats):
                if static_formats := formats & {"column", "connection"}:
                    raise InvalidInputError(f"The {static_formats.pop()} name {text!r} cannot contain a placeholder.")
                placeholder.check(types)
        except InvalidInputError as error:
            raise InvalidInputError(str(error), option) from None
