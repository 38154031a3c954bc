"""The JSON Schema of a definition file, from which editors complete and check it."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from pipebeat.definitions.schema import ProjectFile
from pipelines.steps.network.http_options import HttpStep
from pipelines.steps.registry import get_step_classes

_SCALARS = ["string", "number", "boolean"]
_STEP_ID_SCHEMA = {"type": _SCALARS, "description": "Identifies the step across versions. `export` writes it."}


class _AsTyped(GenerateJsonSchema):
    """An editor's YAML parser takes 007 for a number and `no` for text, and must not mark what Pipebeat accepts."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": _SCALARS}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"anyOf": [{"type": "boolean"}, {"enum": ["yes", "no", "on", "off"]}]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"]}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        # Such a list may be written as its one item.
        return {"anyOf": [inner, inner["items"]]} if inner.get("type") == "array" and "items" in inner else inner

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_json_schema() -> dict[str, Any]:
    types = get_step_classes()
    models: list[type[BaseModel]] = [ProjectFile, *types.values()]
    references, found = models_json_schema([(model, "validation") for model in models], schema_generator=_AsTyped)
    definitions = found["$defs"]
    for model in types.values():
        definitions[model.__name__]["properties"][model.get_id_key()] = _STEP_ID_SCHEMA
        if issubclass(model, HttpStep):  # Its body is kept as text, but may be written as YAML.
            del definitions[model.__name__]["properties"]["body"]["anyOf"]
    # With if and then, an editor reports only the mistakes of the type that was chosen.
    definitions["Step"] = {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"description": "What the step does.", "enum": list(types)}},
        "allOf": [
            {
                "if": {"required": ["type"], "properties": {"type": {"const": name}}},
                "then": references[model, "validation"],
            }
            for name, model in types.items()
        ],
    }
    top = definitions.pop(ProjectFile.__name__) | {"patternProperties": {"^x-": {}}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": definitions}
