"""The unsaved state of a pipeline. It round-trips through a hidden input, valid or not, so the server is stateless."""

from typing import Any, Self

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from executions.services.previews import merge_options
from pipelines.definition import MAX_PARAMETERS, MAX_STEPS, PipelineDefinition
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline
from pipelines.selectors.definitions import build_pipeline_definition
from pipelines.validation import validate_model

JsonObject = dict[str, Any]
INVALID_DRAFT_MESSAGE = "The page sent an invalid draft. Reload the page."


class Draft(BaseModel):
    """Field names are the keys of the posted `draft` JSON. Renaming one loses data in pages that are already open."""

    settings: JsonObject = {}  # every definition key except `steps` and `params`
    steps: list[JsonObject] = Field([], max_length=MAX_STEPS)
    params: list[JsonObject] = Field([], max_length=MAX_PARAMETERS)  # each includes a "name" key
    pane: str = Field("palette", pattern=r"^(settings|palette|(steps|params)\.[0-9]{1,4})$")
    insert_at: int | None = None  # index at which the palette inserts a step; None appends
    removed: tuple[int, JsonObject] | None = None  # (index, step), for undo
    trial: dict[str, str] = {}  # parameter values for previews and test runs
    wants_previews: bool = False
    unsaved: bool = False
    # The version number, name and description when editing began, for conflict detection.
    based_on: int = 0
    labels: dict[str, str] = {}

    @classmethod
    def from_pipeline(cls, pipeline: Pipeline) -> Self:
        options = build_pipeline_definition(pipeline).dump_options()
        steps, params = options.pop("steps"), options.pop("params", {})
        draft = cls(
            settings=get_labels(pipeline) | options,
            steps=steps,
            params=[{"name": name, **parameter} for name, parameter in params.items()],
            pane="steps.0" if steps else "palette",
        )
        draft.rebase_on(pipeline)
        return draft

    @classmethod
    def from_post(cls, data: Any) -> Self:
        try:
            return cls.model_validate_json(data.get("draft", ""))
        except ValidationError:
            raise InvalidInputError(INVALID_DRAFT_MESSAGE) from None

    def rebase_on(self, pipeline: Pipeline) -> None:
        self.based_on = pipeline.latest_version.number if pipeline.latest_version else 0
        self.labels = get_labels(pipeline)

    def copy_step_ids(self, pipeline: Pipeline) -> None:
        """Call after saving, so that the steps that were added keep their ids in later edits."""
        for options, step in zip(self.steps, build_pipeline_definition(pipeline).steps, strict=True):
            options[step.get_id_key()] = step.step_id

    def open_pane(self, pane: str) -> None:
        """Set `self.pane` to `pane`, unless that pane does not exist."""
        section, _, index_text = pane.partition(".")
        items = {"steps": self.steps, "params": self.params}.get(section, [])
        if pane in ("settings", "palette") or index_text in map(str, range(len(items))):
            self.pane = pane

    def apply_candidate(self, step_index: str, options_json: str) -> None:
        """Merge the options of a candidate reading into a step. The arguments are the text of a button's action."""
        try:
            index = list(map(str, range(len(self.steps)))).index(step_index)
            options = TypeAdapter(JsonObject).validate_json(options_json)
        except ValueError:
            raise InvalidInputError("The page sent an invalid choice. Refresh the preview.") from None
        self.steps[index] = merge_options(self.steps[index], options)
        self.wants_previews = True

    @property
    def section(self) -> str:
        return self.pane.partition(".")[0]

    @property
    def index(self) -> int:
        return int(self.pane.partition(".")[2] or 0)

    @property
    def values(self) -> JsonObject:
        """The options of the open pane."""
        if self.section in ("settings", "palette"):
            return self.settings
        if items := (self.steps if self.section == "steps" else self.params)[self.index :]:
            return items[0]
        raise InvalidInputError(INVALID_DRAFT_MESSAGE)

    def build_definition(self) -> PipelineDefinition:
        return validate_model(
            PipelineDefinition, self.settings | {"steps": self.steps, "params": self._get_params_by_name()}
        )

    def build_preview_definition(self, step_count: int) -> PipelineDefinition:
        """Validate only the first `step_count` steps: errors in later steps or settings must not block a preview."""
        name = self.labels.get("name") or self.settings.get("name") or "new"
        # Give a new step a temporary id, or the preview would match it to a stored step after `step_count`.
        steps = [{"step_id": f"new-{index}"} | step for index, step in enumerate(self.steps[:step_count])]
        return validate_model(PipelineDefinition, {"name": name, "steps": steps, "params": self._get_params_by_name()})

    def get_trial_params(self) -> dict[str, str]:
        names = [parameter.get("name") for parameter in self.params]
        return {name: value for name, value in self.trial.items() if value and name in names}

    def locate_error(self, error: InvalidInputError) -> tuple[str, InvalidInputError]:
        """Return the pane that contains `error.field` (or ""), and the error with a field relative to that pane."""
        section, key, field = [*error.field.split(".", 2), "", ""][:3]
        if section == "steps":
            return (f"steps.{key}" if key else ""), InvalidInputError(str(error), field)
        if section == "params":
            panes_by_name = {
                str(parameter.get("name", "")): f"params.{index}" for index, parameter in enumerate(self.params)
            }
            return panes_by_name.get(key, ""), InvalidInputError(str(error), field)
        return ("settings" if section else ""), error

    def _get_params_by_name(self) -> JsonObject:
        params_by_name: JsonObject = {}
        for parameter in self.params:
            name = str(parameter.get("name", ""))
            if not name or name in params_by_name:
                message = f"Two parameters are called {name!r}." if name else "A parameter needs a name."
                raise InvalidInputError(message, f"params.{name}.name")
            params_by_name[name] = {option: value for option, value in parameter.items() if option != "name"}
        return params_by_name


def get_labels(pipeline: Pipeline) -> dict[str, str]:
    return {"name": pipeline.name, "description": pipeline.description}
