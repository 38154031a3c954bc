"""The confirmation before pipelines go, which names those that depend on them."""

from collections.abc import Callable

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from pipebeat.web.forms import collect_form_errors
from pipebeat.web.pages import render_confirmation
from pipelines.access import Actor
from pipelines.models import Pipeline
from schedules.models import Upstream

MOST_NAMED = 20


def confirm_removal(
    request: HttpRequest,
    actor: Actor,
    verb: str,
    name: str,
    text: str,
    going: QuerySet[Pipeline],
    remove: Callable[[bool], HttpResponse],
) -> HttpResponse:
    """`remove` is told whether to go on in spite of dependents."""
    links = Upstream.objects.filter(pipeline__in=going).values("schedule__pipeline")
    dependents = Pipeline.objects.filter(pk__in=links, archived=False).exclude(pk__in=going)
    items = [
        str(row) for row in dependents.filter_visible(actor).select_related("project").order_by("name")[:MOST_NAMED]
    ]
    if unnamed := dependents.count() - len(items):
        items.append(f"{unnamed:,} that cannot be listed here")
    form = forms.Form(request.POST if request.method == "POST" else None)
    if items:
        text += " These pipelines depend on it, and will no longer be started by it:"
        form.fields["force"] = forms.BooleanField(label=f"{verb} it anyway")
    if form.is_valid():
        with collect_form_errors(form):
            return remove(bool(items))
    return render_confirmation(request, f"{verb} {name}?", text, verb, items, form=form)
