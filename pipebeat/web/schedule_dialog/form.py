"""The form of the Schedule Pipeline dialog.

To embed it for a pipeline that does not exist yet:

    form = ScheduleForm(actor, data, project=project, declared_params=definition.params)
    {% include "schedule_dialog/controls.html" %}  inside any <form novalidate>, with `form` in the context
    form.save(pipeline)                            once the pipeline exists, in the same transaction

`data` is a QueryDict, a MultiValueDict or None. `build_definition()` and `save()` raise `InvalidInputError`;
`form.add_input_error(error)` adds it to its field and selects that field's tab. The embedded template has no Pipeline
drop-down. Every page loads its script and styles.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.urls import reverse
from django.utils import timezone
from django.utils.datastructures import MultiValueDict

from pipebeat.web.runs.manual_run import ParameterForm
from pipebeat.web.schedule_dialog import choices
from pipebeat.web.schedule_dialog.controls import MODES, PRESETS, ScheduleControls
from pipebeat.web.schedule_dialog.initial_values import get_default_values, get_initial_values
from pipebeat.web.schedule_dialog.parser import ControlParser, preserve_unchanged_options
from pipelines.access import Actor, Role
from pipelines.errors import ForbiddenError, InvalidInputError, NotFoundError
from pipelines.models import Pipeline, Project
from pipelines.steps.parameters import Parameter, validate_parameter_values
from pipelines.validation import validate_model
from schedules.columns import build_schedule_definition
from schedules.definition import ScheduleDefinition
from schedules.models import BusinessCalendar, Schedule
from schedules.selectors.preview import SchedulePreview, build_schedule_preview
from schedules.services.schedules import CHANNEL_KINDS, save_schedule

PIPELINE_REQUIRED_MESSAGE = "Pipeline must be filled."
CONFLICT_MESSAGE = "Someone changed this schedule after you opened it. Save again to replace that, or cancel to see it."
FIELDS_BY_TAB = {
    "core": (),
    "notifications": ("notify_on_failure", "ready_by", "notify"),
    "advanced": (
        *("name", "description", "overlap", "catch_up", "calendar", "non_working_days"),
        *("wait_for", "jitter", "start", "end", "params"),
    ),
}


@dataclass
class PreviewResult:
    """The preview of the current input, or its validation error. Both are set if only a parameter is invalid."""

    preview: SchedulePreview | None = None
    error: str = ""
    cron: str = ""


class ScheduleForm(ScheduleControls):
    """Pass `schedule` to edit it, `project` to embed the controls, or neither to display the Pipeline drop-down."""

    modes, presets, pipeline_required_message = MODES, PRESETS, PIPELINE_REQUIRED_MESSAGE

    def __init__(
        self,
        actor: Actor,
        data: MultiValueDict[str, Any] | None = None,
        *,
        schedule: Schedule | None = None,
        project: Project | None = None,
        declared_params: Mapping[str, Parameter] | None = None,
        pipeline: Pipeline | None = None,
    ) -> None:
        self.actor, self.schedule, self.is_embedded = actor, schedule, project is not None
        self.initial_values = get_initial_values(schedule) if schedule else get_default_values()
        if data is None:
            initial_values = self.initial_values | {"pipeline": str(pipeline or "")}
            data = MultiValueDict(
                {name: text if isinstance(text, list) else [text] for name, text in initial_values.items()}
            )
        self._submitted_data = data
        super().__init__(data, auto_id="schedule-%s", use_required_attribute=False)
        self.selected_pipeline = schedule.pipeline if schedule else pipeline or self._find_submitted_pipeline()
        self.project = self.selected_pipeline.project if self.selected_pipeline else project
        if self.selected_pipeline and (
            version := self.selected_pipeline.published_version or self.selected_pipeline.latest_version
        ):
            declared_params = version.spec.params
        self.declared_params = declared_params or {}
        for name, field in ParameterForm(self.declared_params, None).fields.items():
            field.required = False
            self.fields[name] = field
        self._load_choices()

    def build_definition(self) -> ScheduleDefinition:
        if self.errors:
            control, messages = next(iter(self.errors.items()))
            raise InvalidInputError(str(messages[0]), control)
        parser = ControlParser(self.cleaned_data)
        if self.schedule:
            options = preserve_unchanged_options(
                parser, ControlParser(self.initial_values), build_schedule_definition(self.schedule)
            )
        else:
            options = parser.parse_options()
        options["params"] = {name: value for name, value in options["params"].items() if name in self.declared_params}
        options[self._upstream_control] = [upstream.name for upstream in self._get_active_upstreams()]
        # Set `enabled` only if it changed here: it may have been toggled in a list since the dialog opened.
        if not self.is_embedded and parser["was_enabled"] != str(bool(parser["enabled"])):
            options["enabled"] = bool(parser["enabled"])
        return validate_model(ScheduleDefinition, options)

    def save(self, pipeline: Pipeline | None = None) -> Schedule:
        if (pipeline := pipeline or self.selected_pipeline) is None:
            raise InvalidInputError(
                "Choose a pipeline from the list." if self["pipeline"].data else PIPELINE_REQUIRED_MESSAGE, "pipeline"
            )
        if self.schedule and self.data.get("based_on") != self.initial_values["based_on"]:
            self.data = MultiValueDict(
                dict(self._submitted_data.lists()) | {"based_on": [self.initial_values["based_on"]]}
            )
            raise InvalidInputError(CONFLICT_MESSAGE)
        return save_schedule(self.actor, pipeline, self.build_definition(), self.schedule)

    def add_input_error(self, error: InvalidInputError) -> None:
        _ = self.preview_result  # cache it before add_error, so that it does not report this error
        control = self._get_control_name(error.field)
        if not self.has_error(control or "__all__"):
            self.add_error(control, str(error))

    @cached_property
    def preview_result(self) -> PreviewResult:
        result = PreviewResult()
        with suppress(InvalidInputError):  # an error on another tab must not clear the cron expression
            result.cron = ControlParser(self.cleaned_data).parse_calendar().get("cron", "") if self.is_valid() else ""
        try:
            definition = self.build_definition()
            result.cron = definition.cron
            labels = [upstream.label for upstream in self._get_active_upstreams()]
            redacted = definition.model_copy(update={self._upstream_control: labels})
            result.preview = build_schedule_preview(redacted, timezone.now(), schedule=self.schedule)
            validate_parameter_values(self.declared_params, definition.params)
        except InvalidInputError as error:
            result.error = str(error)
        return result

    @cached_property
    def selected_upstreams(self) -> dict[str, list[choices.UpstreamChoice]]:
        return {
            control: choices.resolve_upstreams(self.actor, self.project, self.schedule, self[control].data or "")
            for control in ("after", "wait_for")
        }

    @property
    def active_tab(self) -> str:
        """The tab that contains the first error, or else "core"."""
        control = next(iter(self.errors), "").partition(".")[0]
        return next((tab for tab, controls in FIELDS_BY_TAB.items() if control in controls), "core")

    @property
    def tabs(self) -> list[str]:
        return list(FIELDS_BY_TAB)

    @property
    def calendar_fields(self) -> list[Any]:
        return [self[name] for name in ("frequency", "minute", "weekdays", "month", "day", "working_day", "time")]

    @property
    def parameter_fields(self) -> list[Any]:
        return [self[f"params.{name}"] for name in self.declared_params]

    @property
    def utc_offset(self) -> str:
        return choices.get_utc_offset(
            self.preview_result.preview.timezone if self.preview_result.preview else self["timezone"].data
        )

    @property
    def preview_url(self) -> str:
        if self.schedule:
            return reverse("schedule_preview", query={"schedule": self.schedule.pk})
        return reverse(
            "schedule_preview", query={"project": self.project.pk} if self.is_embedded and self.project else {}
        )

    @property
    def _upstream_control(self) -> str:
        return "after" if self["mode"].data == "after" else "wait_for"

    def _get_active_upstreams(self) -> list[choices.UpstreamChoice]:
        upstreams = self.selected_upstreams[self._upstream_control]
        if not all(upstream.name for upstream in upstreams):
            message = "Remove what is marked as unavailable: it is deleted, or the project's owner may not see it."
            raise InvalidInputError(message, self._upstream_control)
        return upstreams

    def _find_submitted_pipeline(self) -> Pipeline | None:
        name = self.data.get("pipeline", "").strip()
        if self.is_embedded or "\0" in name:
            return None
        try:
            return choices.get_schedulable_pipelines().get_by_full_name(self.actor, name, Role.OPERATOR)
        except (InvalidInputError, NotFoundError, ForbiddenError):
            return None

    def _load_choices(self) -> None:
        calendars = BusinessCalendar.objects.order_by("name").values_list("name", flat=True)
        self.fields["calendar"].widget.choices += [(name, name) for name in calendars]
        channels = self.project.connections.filter(kind__in=CHANNEL_KINDS) if self.project else []
        names = sorted({channel.name for channel in channels} | set(self.initial_values.get("notify", [])))
        self.fields["notify"].widget.choices = [(name, name) for name in names]
        # A definition file can set a value that is not among a drop-down's choices.
        for control in ("working_day", *(f"params.{name}" for name in self.declared_params)):
            widget, stored_value = self.fields[control].widget, self.initial_values.get(control)
            if (
                stored_value
                and hasattr(widget, "choices")
                and all(str(value) != stored_value for value, _ in widget.choices)
            ):
                widget.choices = [*widget.choices, (stored_value, stored_value)]

    def _get_control_name(self, field: str) -> str | None:
        field = field if field in self.fields else field.partition(".")[0]
        parser = ControlParser(self.data)
        control = {
            "at": "time",
            "once": "first_run",
            "start": "first_run" if parser.is_repeating_interval else "start",
            "cron": "cron" if parser["manual"] else "frequency",
        }.get(field, field)
        return control if control in self.fields else None
