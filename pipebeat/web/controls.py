"""The fields and widgets of an `OptionsForm`. Each renders and parses one option's value; none validates it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import zip_longest
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from django import forms
from pydantic import SecretStr
from pydantic.fields import FieldInfo

from pipelines.durations import format_duration

Choices = Sequence[tuple[str, str]]  # values and their labels
MULTILINE_OPTIONS = ("body", "stdin", "private_key")
UNSTRIPPED_OPTIONS = ("separator", "prefix", "salt", *MULTILINE_OPTIONS)
DURATION_SUGGESTIONS = ("10 seconds", "1 minute", "10 minutes", "1 hour", "1 day")


def _format_scalar(value: object) -> str:
    if isinstance(value, timedelta):
        return format_duration(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n")


@dataclass
class InputSpec:
    """One HTML input: a scalar option, or one cell of a list or a mapping."""

    format: str = ""
    choices: Choices | None = None  # if set, the input is a <select>
    suggestions: list[str] = field(default_factory=list)
    is_number: bool = False
    line_count: int = 1
    placeholder: str = ""
    blank_label: str = "Choose…"

    def get_context(self, text: str) -> dict[str, Any]:
        choices = self.choices
        if choices is not None and text and text not in dict(choices):
            choices = [*choices, (text, f"{text} (not available)")]
        # Multi-line text needs a <textarea>, because an <input> drops line breaks.
        line_count = max(self.line_count, min(text.count("\n") + 1, 16))
        return {"input": self, "text": text, "choices": choices, "line_count": line_count}


def _unwrap_annotation(annotation: Any, extras: dict[str, Any]) -> Any:
    """Return the type without `Annotated` and `| None`, and add its `json_schema_extra` entries to `extras`."""
    if isinstance(annotation, FieldInfo):
        extras.update(annotation.json_schema_extra if isinstance(annotation.json_schema_extra, dict) else {})
        return _unwrap_annotation(annotation.annotation, extras)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        for metadata in arguments[1:]:
            if isinstance(metadata, FieldInfo):
                _unwrap_annotation(metadata, extras)
        return _unwrap_annotation(arguments[0], extras)
    if origin in (Union, UnionType) and len(members := [item for item in arguments if item is not NoneType]) == 1:
        return _unwrap_annotation(members[0], extras)
    return annotation


def _build_input_spec(annotation: Any, choices: Mapping[str, Choices], name: str = "") -> InputSpec:
    extras: dict[str, Any] = {}
    value_type = _unwrap_annotation(annotation, extras)
    input_spec = InputSpec(
        extras.get("format", ""), suggestions=extras.get("examples", []), is_number=value_type in (int, float)
    )
    if get_origin(value_type) is Literal or value_type is bool:
        allowed = [_format_scalar(value) for value in get_args(value_type) or (True, False)]
        input_spec.choices = [(value, value.replace("_", " ")) for value in allowed]
    elif value_type is timedelta:
        input_spec.suggestions, input_spec.placeholder = list(DURATION_SUGGESTIONS), "Such as 10 minutes"
    elif input_spec.format == "file":  # no <select>: the path may be a glob, or a file that does not exist yet
        input_spec.suggestions = [value for value, _ in choices.get("file", ())]
    else:
        input_spec.choices = choices.get(input_spec.format or name)
    return input_spec


class InputRowsWidget(forms.Widget):
    template_name = "web/options/input_rows.html"

    def __init__(self, input_specs: list[InputSpec], is_repeatable: bool) -> None:
        super().__init__()
        self.input_specs, self.is_repeatable, self.use_fieldset = input_specs, is_repeatable, is_repeatable
        self.label = ""

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[list[str]]:
        """Return rows of cells. A mapping's cells share `name`, and browsers submit them in document order."""
        cells = iter(map(_normalize_newlines, data.getlist(name)))
        return [list(row) for row in zip_longest(*[cells] * len(self.input_specs), fillvalue="")]

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        blank_row = [""] * len(self.input_specs)
        rows = [list(self._iter_cells(row)) for row in value or [blank_row]]
        context = {"rows": rows, "blank_row": list(self._iter_cells(blank_row)), "control": self}
        return super().get_context(name, None, attrs) | context

    def _iter_cells(self, row: list[str]) -> Iterator[dict[str, Any]]:
        for index, (input_spec, text) in enumerate(zip(self.input_specs, [*row, "", ""], strict=False)):
            yield input_spec.get_context(text) | {"index": index}


class Control(forms.Field):
    def __init__(self, option: FieldInfo, value: Any, widget: forms.Widget) -> None:
        self.option, self.value = option, value
        super().__init__(required=False, widget=widget, initial=self.format_initial(value))

    def configure_widget(self, is_stored: bool) -> None:
        if isinstance(self.widget, InputRowsWidget):
            self.widget.label = str(self.label)

    def format_initial(self, value: Any) -> Any:
        raise NotImplementedError

    def parse_submitted(self, submitted: Any) -> Any:
        """Return the option's value for the `submitted` data, or None to use its default."""
        raise NotImplementedError

    def is_unchanged(self, submitted: Any) -> bool:
        return bool(submitted == self.initial)


class ScalarControl(Control):
    def __init__(self, name: str, option: FieldInfo, value: Any, input_spec: InputSpec) -> None:
        self.default = "" if option.is_required() else _format_scalar(option.get_default(call_default_factory=True))
        self.input_spec = input_spec
        self.preserves_whitespace = name in UNSTRIPPED_OPTIONS or input_spec.format == "column"
        input_spec.placeholder = self.default or input_spec.placeholder
        input_spec.line_count = 4 if input_spec.format == "sql" or name in MULTILINE_OPTIONS else 1
        input_spec.blank_label = "" if self.default else input_spec.blank_label if option.is_required() else "Not set"
        super().__init__(option, value, InputRowsWidget([input_spec], is_repeatable=False))

    def format_initial(self, value: Any) -> list[list[str]]:
        return [[_normalize_newlines(_format_scalar(value)) or (self.default if self.input_spec.choices else "")]]

    def parse_submitted(self, submitted: list[list[str]]) -> Any:
        text = submitted[0][0] if submitted else ""
        text = text if self.preserves_whitespace else text.strip()
        return None if text in ("", self.default) else text


class CollectionControl(Control):
    """A list option, or a mapping option if the widget has two inputs per row."""

    def format_initial(self, value: Any) -> list[list[str]]:
        if isinstance(value, dict):
            return [
                [_normalize_newlines(_format_scalar(key)), _normalize_newlines(_format_scalar(item))]
                for key, item in value.items()
            ]
        items = value if isinstance(value, list) else [] if value is None else [value]
        return [
            [_normalize_newlines(_format_scalar(cell)) for cell in (item if isinstance(item, list) else [item])]
            for item in items
        ]

    def parse_submitted(self, submitted: list[list[str]]) -> Any:
        # Drop empty rows, unless the initial value contains one.
        rows = [row for row in submitted if any(row) or row in self.initial]
        if not rows or len(rows[0]) == 1:
            return [row[0] for row in rows] or None
        mapping = {row[0]: row[1] for row in rows}
        # With duplicate keys, return the rows: validation rejects them, whereas a dict would silently drop one.
        return mapping if len(mapping) == len(rows) else rows

    def is_unchanged(self, submitted: list[list[str]]) -> bool:
        return bool(submitted == self.initial or not (self.initial or any(map(any, submitted))))


class BooleanControl(Control):
    def format_initial(self, value: Any) -> bool:
        return (self.option.default if value is None else value) is True

    def parse_submitted(self, submitted: bool) -> bool | None:
        return None if submitted is self.option.default else submitted


class SecretWidget(forms.Widget):
    template_name = "web/options/secret.html"
    is_stored = is_multiline = False

    def value_from_datadict(self, data: Any, files: Any, name: str) -> str | None:
        return _normalize_newlines(data.get(name, "")) or (None if f"{name}-remove" in data else "")

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        return super().get_context(name, None, attrs) | {"control": self}


class SecretControl(Control):
    """A secret option. Its value is never rendered, not even after a validation error."""

    is_stored = False

    def configure_widget(self, is_stored: bool) -> None:
        self.is_stored = self.widget.is_stored = is_stored

    def format_initial(self, value: Any) -> str:
        return ""

    def parse_submitted(self, submitted: str | None) -> str | None:
        return submitted


def create_control(name: str, option: FieldInfo, value: Any, choices: Mapping[str, Choices]) -> Control:
    value_type = _unwrap_annotation(option, {})
    if value_type is SecretStr:
        widget = SecretWidget()
        widget.is_multiline = name in MULTILINE_OPTIONS
        return SecretControl(option, None, widget)
    if value_type is bool and option.default is not None:
        return BooleanControl(option, value, forms.CheckboxInput())
    if get_origin(value_type) in (list, dict):
        input_specs = [_build_input_spec(argument, choices) for argument in get_args(value_type)]
        if len(input_specs) == 2:
            key_spec, value_spec = input_specs
            key_spec.placeholder = "Column" if key_spec.format == "column" else "Name"
            value_spec.placeholder = {"column": "New name", "sql": "SQL expression"}.get(value_spec.format, "Value")
        return CollectionControl(option, value, InputRowsWidget(input_specs, is_repeatable=True))
    return ScalarControl(name, option, value, _build_input_spec(option, choices, name))
