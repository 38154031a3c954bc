"""The form for a business calendar. `CalendarDefinition` validates its values."""

import re
from contextlib import suppress
from typing import Any

from django import forms
from django.http import QueryDict

from pipelines.errors import InvalidInputError
from pipelines.validation import validate_model
from schedules.calendar_definition import CalendarDefinition
from schedules.timing.calendars import WEEKDAYS, resolve_country_code, resolve_subdivision_code

Choices = list[tuple[str, str]]


class DateListField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, widget=forms.Textarea({"rows": 3, "placeholder": "YYYY-MM-DD"}), **options)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return re.findall(r"[^\s,;]+", super().clean(value))


class CalendarForm(forms.Form):
    name = forms.CharField()
    country = forms.CharField(label="Public holidays of", required=False, widget=forms.Select)
    subdivision = forms.CharField(label="State or region", required=False, widget=forms.Select)
    market = forms.CharField(label="Closing days of a market", required=False, widget=forms.Select)
    weekend = forms.MultipleChoiceField(
        choices=[(day, day[:3]) for day in WEEKDAYS], required=False, widget=forms.CheckboxSelectMultiple
    )
    holidays = DateListField(label="Your own days off", help_text="One date per line.")
    working_days = DateListField(label="Extra working days", help_text="Despite a holiday or weekend.")

    def __init__(self, data: QueryDict | None, initial_definition: CalendarDefinition | None = None) -> None:
        from holidays.registry import COUNTRIES, FINANCIAL

        super().__init__(
            data,
            initial=_normalize_region_codes(dict(initial_definition))
            if initial_definition
            else {"weekend": list(WEEKDAYS[5:])},
        )
        self._set_choices("country", "No country", _list_registry_choices(COUNTRIES))
        self._set_choices("market", "No market", _list_registry_choices(FINANCIAL))
        self._set_choices("subdivision", "The whole country", _list_subdivision_choices(self["country"].value() or ""))

    def _set_choices(self, name: str, blank_label: str, choices: Choices) -> None:
        # A definition file may use an alias of a market's code, which is not among the choices.
        if (value := self[name].value()) and value not in dict(choices):
            choices = [(value, value), *choices]
        self.fields[name].widget.choices = [("", blank_label), *choices]

    def to_definition(self) -> CalendarDefinition:
        try:
            return validate_model(CalendarDefinition, self.cleaned_data)
        except InvalidInputError as error:
            raise InvalidInputError(str(error), error.field.partition(".")[0]) from None


def _normalize_region_codes(values: dict[str, Any]) -> dict[str, Any]:
    with suppress(InvalidInputError):
        values["country"] = resolve_country_code(values["country"])
        values["subdivision"] = resolve_subdivision_code(values["country"], values["subdivision"])
    return values


def _list_registry_choices(registry: dict[str, tuple[str, ...]]) -> Choices:
    return [(names[1], re.sub("(?<=[a-z])(?=[A-Z])", " ", names[0])) for names in registry.values()]


def _list_subdivision_choices(country: str) -> Choices:
    import holidays

    try:
        country_holidays = holidays.country_holidays(resolve_country_code(country))
    except InvalidInputError:
        return []
    names = {code: name for name, code in reversed(country_holidays.subdivisions_aliases.items())}
    return sorted(
        ((code, names.get(code, code)) for code in country_holidays.subdivisions), key=lambda choice: choice[1]
    )
