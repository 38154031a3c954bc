"""Applies form input and button actions to a draft, and builds its template context, for the editor and the wizard."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.http import QueryDict

from pipebeat.web.controls import Choices
from pipebeat.web.editor import choices, formatters
from pipebeat.web.editor.drafts import Draft, JsonObject
from pipebeat.web.editor.references import rename_references
from pipebeat.web.options import ADVANCED_OPTIONS, OptionsForm, format_help_html
from pipelines.access import Actor
from pipelines.definition import MAX_PARAMETERS, MAX_STEPS, PipelineDefinition, PipelineSpec
from pipelines.errors import InvalidInputError, PipebeatError
from pipelines.fields import get_field_formats
from pipelines.models import Pool, Project
from pipelines.steps.parameters import Parameter
from pipelines.steps.registry import get_step_class, get_step_classes
from pipelines.validation import validate_model


class NamedParameter(Parameter):
    name: str
    """Steps use its value as `${params.NAME}`."""


class DraftEditor:
    def __init__(self, actor: Actor, project: Project, draft: Draft, *, is_read_only: bool = False) -> None:
        self.actor, self.project, self.draft, self.is_read_only = actor, project, draft, is_read_only
        self.error: InvalidInputError | None = None  # displayed in the open pane
        self.general_error = ""  # an error that belongs to no pane
        self.should_focus = self.should_focus_preview = False

    def read_input(self, data: QueryDict) -> None:
        """Copy the submitted values of the open pane into the draft."""
        draft = self.draft
        draft.trial |= {name.removeprefix("trial-"): str(data[name]) for name in data if name.startswith("trial-")}
        if self.is_read_only or draft.pane == "palette":
            return
        form = self._build_form(data)
        options, values = form.get_options(), draft.values
        if draft.section == "steps":
            self._name_referenced_steps(form, options)
        if list(map(repr, options.items())) != list(map(repr, values.items())):  # repr also compares key order
            old_name = values.get("name")
            values.clear()
            values.update(options)
            if draft.section == "steps":
                rename_references(draft.steps, draft.index, old_name)
            draft.unsaved = True

    def handle_action(self, action: str) -> None:
        """Apply a button's `action`, such as `open:steps.2` or `add:sort`."""
        command, _, argument = action.partition(":")
        draft = self.draft
        if command == "open":
            draft.open_pane(argument)
            draft.insert_at, self.should_focus = None, True
            self.error = _find_step_error(draft.values) if draft.section == "steps" else None
        elif command == "preview":
            draft.wants_previews = True
            try:
                draft.build_preview_definition(draft.index + 1 if draft.section == "steps" else 0)
            except InvalidInputError as error:
                self.show_error(error)
        elif command == "insert":
            draft.insert_at, draft.pane, self.should_focus = draft.index + 1, "palette", True
        elif not self.is_read_only:
            try:
                draft.unsaved |= self._modify_draft(command, argument)
            except PipebeatError as error:
                self.general_error = str(error)

    def show_error(self, error: PipebeatError) -> None:
        """Open the pane that contains `error`, or else set `general_error`."""
        pane, pane_error = self.draft.locate_error(error) if isinstance(error, InvalidInputError) else ("", None)
        if pane:
            self.draft.open_pane(pane)
            self.error, self.should_focus = pane_error, True
        else:
            self.general_error = str(error)

    def _modify_draft(self, command: str, argument: str) -> bool:
        """Apply a modifying action, and return whether the draft changed."""
        draft = self.draft
        if command == "add":
            if get_step_class(argument).administrators_only:
                self.actor.require_administrator("add a python or command step")
            step: JsonObject = {"type": argument, **({"keyed": True} if argument == "hash" else {})}
            self._insert_step(len(draft.steps) if draft.insert_at is None else draft.insert_at, step)
        elif command == "parameter":
            if len(draft.params) == MAX_PARAMETERS:
                raise InvalidInputError(f"A pipeline may have {MAX_PARAMETERS} parameters at most.")
            draft.params.append({})
            draft.pane, self.should_focus = f"params.{len(draft.params) - 1}", True
        elif command == "undo" and draft.removed:
            self._insert_step(*draft.removed)
        elif command == "remove" and draft.section in ("steps", "params"):
            items = draft.steps if draft.section == "steps" else draft.params
            removed_item = items.pop(draft.index)
            draft.removed = (draft.index, removed_item) if items is draft.steps else None
            draft.pane = f"{draft.section}.{min(draft.index, len(items) - 1)}" if items else "palette"
            self.should_focus = True
            return True
        elif command == "choose":
            draft.apply_candidate(*argument.partition(":")[::2])
            self.should_focus_preview = True
            return True
        elif command == "move":
            indexes = {str(index): index for index in range(len(draft.steps))}
            source_index, target_index = (indexes.get(text) for text in argument.partition(":")[::2])
            if source_index is None or target_index is None:
                return False
            draft.steps.insert(target_index, draft.steps.pop(source_index))
            draft.pane = f"steps.{target_index}"
        else:
            return False
        draft.removed = None
        return True

    def _insert_step(self, index: int, step: JsonObject) -> None:
        draft = self.draft
        if len(draft.steps) == MAX_STEPS:
            raise InvalidInputError(f"A pipeline may have {MAX_STEPS} steps at most.")
        index = max(0, min(index, len(draft.steps)))
        draft.steps.insert(index, step)
        draft.pane, draft.insert_at, self.should_focus = f"steps.{index}", None, True

    def _build_form(self, data: QueryDict | None = None) -> OptionsForm:
        draft, values = self.draft, self.draft.values
        form_kwargs: dict[str, Any] = {"values": values, "prefix": "option"}
        if draft.section == "steps":
            type_name = str(values.get("type"))
            option_choices = self._get_choices(type_name) if data is None else {}
            return OptionsForm(
                get_step_class(type_name),
                data,
                omit=["type"],
                advanced=ADVANCED_OPTIONS | {"name"},
                choices=option_choices,
                **form_kwargs,
            )
        if draft.section == "params":
            form = OptionsForm(NamedParameter, data, advanced=["choices", "optional"], **form_kwargs)
        else:
            pools = {"pool": [(name, name) for name in Pool.objects.values_list("name", flat=True)]}
            advanced = ["retry_delay", "queue", "priority", "pool"]
            form = OptionsForm(
                PipelineDefinition, data, omit=["steps", "params"], advanced=advanced, choices=pools, **form_kwargs
            )
        form.order_fields(["name", "description"] if draft.section == "settings" else ["name"])
        return form

    def _list_preceding_names(self) -> list[str]:
        """Return each preceding step's name, or the name that it gets once a later step references it."""
        draft = self.draft
        used_names, names = {str(step.get("name")).casefold() for step in draft.steps}, []
        for step_number, step in enumerate(draft.steps[: draft.index], 1):
            name = f"{step.get('type')}_{step_number}"
            while name in used_names:
                name += "_"
            names.append(str(step.get("name") or name))
        return names

    def _name_referenced_steps(self, form: OptionsForm, options: JsonObject) -> None:
        values = [
            options.get(name) for name, control in form.controls.items() if "step" in get_field_formats(control.option)
        ]
        referenced_names = [item for value in values for item in (value if isinstance(value, list) else [value])]
        for name, step in zip(self._list_preceding_names(), self.draft.steps, strict=False):
            if name in referenced_names:
                step["name"] = name

    def _get_choices(self, type_name: str) -> dict[str, Choices]:
        draft = self.draft
        preceding_steps = enumerate(zip(self._list_preceding_names(), draft.steps, strict=False), 1)
        boolean_params = [
            str(parameter.get("name")) for parameter in draft.params if parameter.get("type") == "boolean"
        ]
        return {
            "connection": choices.list_connection_choices(self.project, type_name),
            "step": [
                (name, f"Step {step_number}: {step.get('name') or _get_step_label(step)}")
                for step_number, (name, step) in preceding_steps
            ],
            "file": choices.list_file_choices(self.actor, self.project),
            "when": [
                pair for name in boolean_params for pair in ((name, f"{name} is yes"), (f"not {name}", f"{name} is no"))
            ],
        }

    def get_context(self) -> dict[str, Any]:
        draft = self.draft
        context: dict[str, Any] = {
            "editor": self,
            "draft": draft,
            "project": self.project,
            "steps": self._build_step_rows(),
        }
        if draft.removed:
            context["removed_step_label"] = _get_step_label(draft.removed[1])
        if draft.pane == "palette":
            return context | {"palette": list(self._iter_palette_groups())}
        context["form"] = form = self._build_form()
        if self.error:
            form.add_input_error(self.error)
        if draft.section == "steps":
            step_class = get_step_class(draft.values["type"])
            # Opening a step must not query an external database or API unless the user requests a preview.
            is_local = not any(step.get("connection") for step in draft.steps[: draft.index + 1])
            context |= {
                "step_label": step_class.label,
                "step_description": format_help_html(formatters.get_step_description(step_class)),
                "is_local": is_local,
                "is_preview_active": is_local or draft.wants_previews,
                "trial_params": [
                    (parameter, draft.trial.get(str(parameter["name"]), ""))
                    for parameter in draft.params
                    if parameter.get("name")
                ],
            }
        return context

    def _build_step_rows(self) -> list[dict[str, Any]]:
        rows = []
        for index, step in enumerate(self.draft.steps):
            step_class = get_step_class(str(step.get("type")))
            rows.append(
                {
                    "pane": f"steps.{index}",
                    "title": f"{step_class.label}: {step['name']}" if step.get("name") else step_class.label,
                    "summary": formatters.format_summary(step),
                    "group": step_class.group,
                    "is_invalid": _find_step_error(step) is not None,
                }
            )
        return rows

    def _iter_palette_groups(self) -> Iterator[tuple[str, str, Sequence[tuple[str, str, str]]]]:
        allowed_types = {
            name: step_class
            for name, step_class in get_step_classes().items()
            if self.actor.is_administrator or not step_class.administrators_only
        }
        for group in dict.fromkeys(
            [*formatters.GROUP_ICONS, *(step_class.group for step_class in allowed_types.values())]
        ):
            entries = [
                (name, step_class.label, format_help_html(formatters.get_step_description(step_class)))
                for name, step_class in allowed_types.items()
                if step_class.group == group
            ]
            if entries:
                yield group, formatters.GROUP_ICONS.get(group, "extension"), entries


def _get_step_label(step: JsonObject) -> str:
    return get_step_class(str(step.get("type"))).label


def _find_step_error(step: JsonObject) -> InvalidInputError | None:
    try:
        validate_model(PipelineSpec, {"steps": [step]})
    except InvalidInputError as error:
        return InvalidInputError(str(error), error.field.removeprefix("steps.0").lstrip("."))
    return None
