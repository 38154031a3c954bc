"""The views that list and set the watermarks of incremental loads."""

from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.web.forms import collect_form_errors
from pipebeat.web.pages import page_view, redirect_on_success, render_page, render_question
from pipebeat.web.pipeline_context import build_pipeline_context
from pipelines.access import Actor, Role
from pipelines.errors import ConfirmationRequiredError, NotFoundError
from pipelines.models import Pipeline
from pipelines.selectors.watermarks import list_watermark_entries
from pipelines.services import state


class WatermarkForm(forms.Form):
    value = forms.CharField(
        label="Watermark",
        required=False,
        empty_value=None,
        help_text="The next run continues from this value. Leave it empty to read all rows again.",
    )


@page_view
def list_watermarks(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_pipeline_context(actor, pk)
    entries = list_watermark_entries(context["pipeline"])
    rows = [(name, *_split_name(name), entry) for name, entry in entries.items()]
    return render_page(request, "editor/watermarks.html", rows=rows, **context)


@page_view
def set_watermark(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pipeline, name = Pipeline.objects.get_for(actor, Role.EDITOR, pk=pk), request.GET.get("name", "")
    if not (row := list_watermark_entries(pipeline).get(name)):
        raise NotFoundError(f"There is no watermark {name!r}.")
    form = WatermarkForm(request.POST if request.method == "POST" else None, initial={"value": row.value})
    title = f"Set the watermark of {_split_name(name)[0]}"
    if form.is_valid():
        with collect_form_errors(form):
            try:
                state.set_watermark(actor, pipeline, name, form.cleaned_data["value"], force="force" in request.POST)
            except ConfirmationRequiredError as question:
                return render_question(request, title, question)
            return redirect_on_success(request, "The watermark is set.", reverse("pipeline_watermarks", args=[pk]))
    return render_page(request, "web/dialog.html", title=title, form=form, submit_label="Set watermark")


def _split_name(name: str) -> tuple[str, str]:
    """Return the source and, for a table of `ingest_tables`, the destination."""
    return (name, "") if name.endswith("]") else name.partition(":")[::2]
