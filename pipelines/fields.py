"""Field types shared by steps, connections and definitions."""

from datetime import date, timedelta
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.fields import FieldInfo

from pipelines.durations import format_duration, parse_duration


def _spell_out_durations(schema: dict[str, Any], model: type[BaseModel]) -> None:
    # Pydantic would give the default as PT10S.
    for name, field in model.model_fields.items():
        if isinstance(field.default, timedelta):
            schema["properties"][field.alias or name]["default"] = format_duration(field.default)


class Options(BaseModel):
    """What a person fills in. A field's docstring is its help text in forms, the schema and the reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        json_schema_extra=_spell_out_durations,
    )


def _duration(value: object) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_text(value: object) -> object:
    # YAML reads an unquoted true or 2027-01-31 as something else.
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date) else value


Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    PlainSerializer(format_duration, return_type=str),
    WithJsonSchema({"type": "string", "format": "length-of-time", "examples": ["10 minutes"]}),
]

# `format` tells the editor which control to draw.
Column = Annotated[str, Field(min_length=1, json_schema_extra={"format": "column"})]
Columns = Annotated[list[Column], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[str], BeforeValidator(_as_list)]
Sql = Annotated[str, Field(min_length=1, json_schema_extra={"format": "sql"})]
FilePath = Annotated[str, Field(min_length=1, json_schema_extra={"format": "file"})]
ConnectionName = Annotated[str, Field(min_length=1, json_schema_extra={"format": "connection"})]
StepName = Annotated[str, Field(min_length=1, json_schema_extra={"format": "step"})]
StepNames = Annotated[list[StepName], BeforeValidator(_as_list)]
Expression = Annotated[str, Field(min_length=1, json_schema_extra={"format": "sql"}), BeforeValidator(_as_text)]
Expressions = Annotated[list[Expression], BeforeValidator(_as_list)]


def get_field_formats(field: object, *, keys: bool = False) -> set[str]:
    """The `format` of a field's type, also when that type is optional or in a list or mapping.

    Of a mapping, it is that of the values, or with `keys` that of the keys.
    """
    if isinstance(field, FieldInfo):
        extra = field.json_schema_extra
        own = {str(extra["format"])} if isinstance(extra, dict) and "format" in extra else set()
        return own | get_field_formats(field.annotation, keys=keys)
    arguments = get_args(field)
    if get_origin(field) is dict:
        arguments = arguments[:1] if keys else arguments[1:]
    return {found for argument in arguments for found in get_field_formats(argument, keys=keys)}
