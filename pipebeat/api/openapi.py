"""The API's description, with what its types alone cannot tell."""

from functools import cache

from django.urls import reverse
from ninja.openapi.schema import REF_TEMPLATE
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from pydantic_core import to_json

from pipebeat.api.errors import Error
from pipebeat.api.root import api
from pipelines.steps.registry import get_step_classes

# An example made from the fields would set options that exclude each other.
EXAMPLES = {
    "PipelineDefinition": {
        "name": "clean-orders",
        "steps": [
            {"type": "read_file", "path": "orders.csv"},
            {"type": "remove_duplicates", "columns": ["order_id"]},
            {"type": "write_file", "path": "clean/orders-${date}.csv"},
        ],
    },
    "ScheduleDefinition": {"cron": "0 6 * * *", "timezone": "Europe/Berlin", "notify_on_failure": True},
    "CalendarDefinition": {"name": "bavaria", "country": "DE", "subdivision": "BY"},
    "BackfillRequest": {"start": "2026-01-01", "end": "2026-01-31"},
}


@cache
def document() -> bytes:
    described = api.get_openapi_schema(path_prefix=reverse("api:call", args=[""]))
    steps = list(get_step_classes().values())
    models: list[type[BaseModel]] = [Error, *steps]
    references, found = models_json_schema([(model, "validation") for model in models], ref_template=REF_TEMPLATE)
    schemas = described["components"]["schemas"]
    schemas.update(found["$defs"])
    for step in steps:
        schemas[references[step, "validation"]["$ref"].rpartition("/")[2]].setdefault("required", []).append("type")
    schemas["Step"] = {"title": "Step", "anyOf": [references[step, "validation"] for step in steps]}
    for name, example in EXAMPLES.items():
        schemas[name]["examples"] = [example]
    refusal = {"description": "Refused", "content": {"application/json": {"schema": references[Error, "validation"]}}}
    for methods in described["paths"].values():
        for operation in methods.values():
            operation["responses"]["default"] = refusal
    return to_json(dict(described))
