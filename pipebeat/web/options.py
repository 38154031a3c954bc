"""A form for any `Options` class, such as a step or a connection.

    form = OptionsForm(Postgresql, request.POST or None, values=stored.options, stored_secrets=["password"])
    if form.is_valid():
        try:
            save_connection(actor, name, kind, form.get_options())
        except InvalidInputError as error:
            form.add_input_error(error)

`{{ form }}` renders it. The `Options` class does all validation, so a form accepts exactly what a definition file does.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django import forms
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from pipebeat.web.controls import Choices, Control, SecretControl, create_control
from pipelines.errors import InvalidInputError
from pipelines.validation import validate_model

# Collapsed under "More options", unless they are required.
_ADVANCED_OPTION_NAMES = """
    when retries retry_delay timeout statement_timeout ca_file test_path requests_per_minute max_megabytes max_pages
    max_wait headers format wait_until check_every min_age only_new file_column records flatten sheet encoding separator
    quote header header_row footer_rows allow_short_rows decimal thousands date_order date_format timezone missing types
    detect_types allow_empty allow_partial allow_implicit_commits allow_missing_columns allow_rounding look_back
    keys first_page next_field page_parameter cc bcc file_name regex remove_accents empty_as_null normalize other_by
    one_match no_other_columns max_bad_percent env cwd stdin
    verify_certificate token_parameters ignore_fields escape data_row group_rows max_tracked_rows lock_timeout
"""
ADVANCED_OPTIONS = frozenset(_ADVANCED_OPTION_NAMES.split())
LABEL_WORDS = {"url": "URL", "tls": "TLS", "sql": "SQL", "ca": "CA", "id": "ID", "argv": "command and arguments"}


def format_label(name: str) -> str:
    text = " ".join(LABEL_WORDS.get(word, word) for word in name.split("_"))
    return text[:1].upper() + text[1:]


def format_help_html(text: str) -> SafeString:
    """Convert a docstring to HTML, with backtick spans as <code> elements."""
    return mark_safe(re.sub("`([^`]+)`", r"<code>\1</code>", escape(" ".join(text.split()))))


class OptionsForm(forms.Form):
    """`values` is the current options, as JSON values.

    `choices` maps a format (`connection`, `step`, `file`) or an option's name to the choices of its drop-down.
    `stored_secrets` names the secrets that have a value. `get_options()` omits such a secret if its input is
    empty, and returns None for it if the user removes it.
    """

    template_name = "web/options/form.html"

    def __init__(
        self,
        model: type[BaseModel],
        data: Any = None,
        *,
        values: Mapping[str, Any] | None = None,
        omit: Collection[str] = (),
        advanced: Collection[str] = ADVANCED_OPTIONS,
        choices: Mapping[str, Choices] | None = None,
        stored_secrets: Collection[str] = (),
        prefix: str | None = None,
    ) -> None:
        super().__init__(data, prefix=prefix, use_required_attribute=False, label_suffix="")
        self.model, self.values = model, dict(values or {})
        self.controls: dict[str, Control] = {}
        self.advanced_names: list[str] = []
        for attribute, option in model.model_fields.items():
            if (name := option.alias or attribute) not in omit and not option.exclude:
                self._add_control(name, option, choices or {}, name in stored_secrets)
                if name in advanced and not option.is_required():
                    self.advanced_names.append(name)

    def _add_control(self, name: str, option: FieldInfo, choices: Mapping[str, Choices], is_stored: bool) -> None:
        control = create_control(name, option, self.values.get(name), choices)
        control.label = option.title or format_label(name)
        control.help_text = format_help_html(option.description or "")
        control.configure_widget(is_stored)
        self.fields[name] = self.controls[name] = control

    def get_options(self) -> dict[str, Any]:
        """Return the submitted options without validating them. An unchanged option retains its exact value."""
        options = dict(self.values)
        for name, control in self.controls.items() if self.is_bound else ():
            submitted = self[name].data
            if control.is_unchanged(submitted):
                continue
            value = control.parse_submitted(submitted)
            if value is None and not isinstance(control, SecretControl):
                options.pop(name, None)
            else:
                options[name] = value
        return options

    def clean(self) -> None:
        # Stored secrets are not available here. Any text is a valid secret, so validate a placeholder.
        placeholders = {
            name: "stored"
            for name, control in self.controls.items()
            if isinstance(control, SecretControl) and control.is_stored
        }
        try:
            validate_model(self.model, placeholders | self.get_options())
        except InvalidInputError as error:
            self.add_input_error(error)

    def add_input_error(self, error: InvalidInputError) -> None:
        """Add `error` to the field that `error.field` names, or else to the non-field errors."""
        if not self.is_bound:
            self.cleaned_data = {}  # add_error needs it
        name = next((segment for segment in error.field.split(".") if segment in self.fields), None)
        is_missing = name and str(error) == f"{name!r} is required."
        message = f"{self[str(name)].label} must be filled." if is_missing else str(error)
        if name and message == "Input should be a valid dictionary.":
            message = "Two rows have the same name. Change or remove one."
        self.add_error(name, message)

    def get_basic_fields(self) -> Sequence[forms.BoundField]:
        return [field for field in self if field.name not in self.advanced_names]

    def get_advanced_fields(self) -> Sequence[forms.BoundField]:
        return [self[name] for name in self.advanced_names]

    def should_expand_advanced(self) -> bool:
        return any(name in self.errors or name in self.get_options() for name in self.advanced_names)
