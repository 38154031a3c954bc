"""Pausing, archiving and deleting a pipeline."""

from datetime import UTC, datetime, time

from django import forms
from django.core.validators import MaxValueValidator
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.web.forms import BoundedDateField, collect_form_errors, get_post_data
from pipebeat.web.pages import page_view, post_view, redirect_on_success, render_page
from pipebeat.web.pipeline_context import build_pipeline_breadcrumbs
from pipebeat.web.removal import confirm_removal
from pipelines.access import Actor, Role
from pipelines.models import Pipeline
from pipelines.services import lifecycle


class PauseForm(forms.Form):
    reason = forms.CharField(required=False, help_text="Shown to everyone who wonders why it does not run.")
    resume_at = forms.DateTimeField(
        required=False,
        widget=forms.DateTimeInput({"type": "datetime-local"}),
        validators=[
            MaxValueValidator(datetime.combine(BoundedDateField.MAX_DATE, time(), UTC), "That is too far ahead.")
        ],
        help_text="In your time zone. Leave it empty to resume manually. Missed slots are not caught up.",
    )


@page_view
def pause_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pipeline = _get_pipeline(actor, Role.OPERATOR, pk)
    form = PauseForm(get_post_data(request))
    if form.is_valid():
        with collect_form_errors(form):
            lifecycle.pause_pipeline(actor, pipeline, **form.cleaned_data)
            return _redirect_back(request, pipeline)
    title = f"Pause {pipeline.name}"
    return render_page(
        request,
        "web/dialog.html",
        title=title,
        breadcrumbs=build_pipeline_breadcrumbs(pipeline),
        form=form,
        submit_label="Pause",
    )


@post_view
def resume_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pipeline = lifecycle.resume_pipeline(actor, Pipeline(pk=pk))
    return _redirect_back(request, pipeline, f"Resumed {pipeline.name}.")


@page_view
def archive_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pipeline = _get_pipeline(actor, Role.EDITOR, pk)

    def remove_pipeline(force: bool) -> HttpResponse:
        lifecycle.archive_pipelines(actor, [pipeline], force=force)
        return _redirect_back(request, pipeline)

    text = "It stops running and leaves the lists. Its history stays, and you can restore it."
    return confirm_removal(
        request, actor, "Archive", pipeline.name, text, Pipeline.objects.filter(pk=pk), remove_pipeline
    )


@post_view
def restore_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pipeline = lifecycle.restore_pipeline(actor, Pipeline(pk=pk))
    return _redirect_back(request, pipeline, f"Restored {pipeline.name}.")


@page_view
def delete_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pipeline = _get_pipeline(actor, Role.OWNER, pk)

    def remove_pipeline(force: bool) -> HttpResponse:
        lifecycle.delete_pipelines(actor, [pipeline], force=force)
        return redirect_on_success(request, f"Deleted {pipeline.name}.", reverse("project", args=[pipeline.project_id]))

    text = "Its versions, schedules and runs are deleted too. This cannot be undone. To keep its history, archive it."
    return confirm_removal(
        request, actor, "Delete", pipeline.name, text, Pipeline.objects.filter(pk=pk), remove_pipeline
    )


def _get_pipeline(actor: Actor, role: Role, pk: int) -> Pipeline:
    return Pipeline.objects.select_related("project").get_for(actor, role, pk=pk)


def _redirect_back(request: HttpRequest, pipeline: Pipeline, message: str = "") -> HttpResponse:
    return redirect_on_success(request, message, fallback_url=reverse("pipeline", args=[pipeline.pk]))
