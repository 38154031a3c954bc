"""The Run now dialog, with a typed field for each parameter."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.template.defaultfilters import yesno
from django.urls import reverse

from executions.selectors.timezones import get_default_timezone
from executions.services import run_control
from pipebeat.web.forms import collect_form_errors
from pipebeat.web.pages import page_view, redirect_on_success, render_page
from pipebeat.web.pipeline_context import build_pipeline_breadcrumbs
from pipelines.access import Actor
from pipelines.steps.parameters import Parameter
from pipelines.steps.placeholders import as_text, fill_for_slot

WIDGETS_BY_TYPE = {
    "text": forms.TextInput(),
    "integer": forms.NumberInput(),
    "number": forms.NumberInput({"step": "any"}),
    "date": forms.DateInput({"type": "date"}),
}


class ParameterForm(forms.Form):
    """Collects parameter values as text. `Parameter` validates them, as for every other interface."""

    def __init__(
        self, parameters: Mapping[str, Parameter], data: QueryDict | None, slot: datetime | None = None
    ) -> None:
        """If `slot` is set, a default that contains placeholders is displayed with them substituted."""
        super().__init__(data)
        self.parameters = parameters
        for name, parameter in parameters.items():
            default_value = yesno(parameter.default) if isinstance(parameter.default, bool) else parameter.default
            if slot and parameter.has_computed_default and not re.search("window_start|run_id", str(default_value)):
                default_value = fill_for_slot(str(default_value), slot)
            default_label = "" if default_value is None else f"Default: {as_text(default_value)}"
            choices = ["yes", "no"] if parameter.type == "boolean" else list(map(as_text, parameter.choices))
            options = [("", default_label or "Choose…"), *zip(choices, choices, strict=True)]
            self.fields[f"params.{name}"] = forms.CharField(
                label=name,
                required=parameter.required,
                strip=False,
                help_text=" ".join(filter(None, [parameter.description, "" if choices else default_label])),
                widget=forms.Select(choices=options) if choices else WIDGETS_BY_TYPE[parameter.type],
            )

    def get_values(self) -> dict[str, Any]:
        return {name: value for name in self.parameters if (value := self.cleaned_data[f"params.{name}"])}


@page_view
def run_now(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """A POST without `params.*` fields starts a pipeline that has no parameters, and otherwise renders the form."""
    pipeline, version = run_control.get_runnable_pipeline(actor, pk)
    parameters = version.spec.params
    is_submitted = not parameters or any(name.startswith("params.") for name in request.POST)
    now = datetime.now(ZoneInfo(get_default_timezone(pipeline))) if parameters else None
    form = ParameterForm(parameters, request.POST if request.method == "POST" and is_submitted else None, now)
    if form.is_valid():
        with collect_form_errors(form):
            return redirect_on_success(
                request, url=reverse("run", args=[run_control.trigger_run(actor, pipeline, form.get_values()).pk])
            )
    title = f"Run {pipeline.name}"
    return render_page(
        request,
        "web/dialog.html",
        title=title,
        breadcrumbs=build_pipeline_breadcrumbs(pipeline),
        form=form,
        submit_label="Run now",
    )
