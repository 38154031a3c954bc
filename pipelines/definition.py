"""A pipeline as forms, the API and definition files describe it. Needs no Django and no services."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationError, model_validator

from pipelines.errors import InvalidInputError
from pipelines.fields import Duration, Options
from pipelines.steps.base import Step
from pipelines.steps.parameters import Parameter
from pipelines.steps.registry import check_steps, get_step_class, parse_step
from pipelines.validation import Description, Name, convert_validation_error

MAX_STEPS = 500
MAX_PARAMETERS = 100
MAX_DEFINITION_BYTES = 1_000_000


def _typed_step(options: object) -> Step:
    if isinstance(options, Step):
        return options
    if not isinstance(options, dict) or "type" not in options:
        raise InvalidInputError("A step needs a type and its options, such as {type: sort, by: [amount]}.")
    try:
        return parse_step(options)
    except ValidationError as error:
        raise convert_validation_error(error, get_step_class(str(options["type"]))) from None


def dump_step_options(step: Step) -> dict[str, Any]:
    """A step as a person would write it: its type, then only what differs from the defaults."""
    return {"type": step.type} | step.model_dump(mode="json", exclude_defaults=True, by_alias=True)


def check_content_size(content: dict[str, Any]) -> None:
    """Step ids do not count towards `MAX_DEFINITION_BYTES`, so the export of a valid definition is valid."""
    if len(json.dumps(content)) > MAX_DEFINITION_BYTES:
        raise InvalidInputError("A pipeline's definition may be 1 MB at most.", "steps")


class PipelineSpec(Options):
    """What one version of a pipeline does."""

    steps: list[Annotated[SerializeAsAny[Step], BeforeValidator(_typed_step)]] = Field([], max_length=MAX_STEPS)
    """Run in order. Each takes the table that the one before it left."""
    params: dict[str, Parameter] = Field({}, max_length=MAX_PARAMETERS)
    """Values that a schedule or a person can set for one run, used as `${params.NAME}`."""
    retries: int = Field(0, ge=0, le=100)
    """How often to try a failed run again. Finished steps that are not safe to repeat are not repeated."""
    retry_delay: Duration = timedelta(seconds=10)
    """The wait before the first retry. It doubles each time, up to an hour."""
    timeout: Duration | None = None
    """Stop an attempt that takes longer."""
    queue: Name = "default"
    """Only workers that serve this queue run the pipeline."""
    priority: int = Field(0, ge=-100, le=100)
    """When workers are scarce, higher goes first."""
    pool: Name | None = None
    """A pool that limits how many runs use something at once."""

    @property
    def has_code(self) -> bool:
        return any(step.administrators_only for step in self.steps)

    def dump_content(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, without step ids."""
        settings = self.model_dump(
            mode="json", exclude_defaults=True, include=set(PipelineSpec.model_fields) - {"steps"}
        )
        return settings | {"steps": [dump_step_options(step) for step in self.steps]}

    def add_step_ids(self, content: dict[str, Any], step_ids: Sequence[str]) -> dict[str, Any]:
        """Return `content`, a result of `dump_content`, with each non-empty id of `step_ids` in its step."""
        steps = zip(self.steps, content["steps"], step_ids, strict=True)
        return content | {
            "steps": [options | {step.get_id_key(): id} if id else options for step, options, id in steps]
        }

    def dump_options(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, with the ids that the steps have."""
        return self.add_step_ids(self.dump_content(), [step.step_id for step in self.steps])

    def stored(self) -> str:
        content = self.dump_content()
        check_content_size(content)
        return json.dumps(self.add_step_ids(content, [step.step_id for step in self.steps]))


class PipelineDefinition(PipelineSpec):
    name: Name
    """Unique in its project."""
    description: Description = ""
    """What the pipeline is for."""

    @model_validator(mode="after")
    def _steps_fit_together(self) -> Self:
        check_steps(self.steps, self.params)
        return self
