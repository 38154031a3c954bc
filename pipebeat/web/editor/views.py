"""The editor view."""

from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from executions.services.run_control import trigger_run
from pipebeat.web.editor.draft_editor import DraftEditor
from pipebeat.web.editor.drafts import Draft, get_labels
from pipebeat.web.editor.version_diff import Change, diff_versions
from pipebeat.web.editor.view_helpers import get_pipeline, get_pipeline_url, get_read_only_reason, redirect_after_save
from pipebeat.web.pages import get_answer, is_htmx, page_view, render_page
from pipebeat.web.pipeline_context import build_pipeline_breadcrumbs
from pipelines.access import Actor
from pipelines.errors import ConfirmationRequiredError, ConflictError, ForbiddenError, InvalidInputError, PipebeatError
from pipelines.models import Pipeline
from pipelines.services.versions import rename_pipeline, save_pipeline
from pipelines.services.watermark_edits import CHOICE_LABELS, WatermarkChoice


@page_view
def edit_pipeline(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    pipeline = get_pipeline(actor, pk)
    read_only_reason = get_read_only_reason(actor, pipeline)
    if request.method != "POST":
        draft = Draft.from_pipeline(pipeline)
        if (number_text := request.GET.get("step", "")).isdecimal() and len(number_text) < 5:
            draft.open_pane(f"steps.{int(number_text) - 1}")
        editor = DraftEditor(actor, pipeline.project, draft, is_read_only=bool(read_only_reason))
        return _render_editor(request, pipeline, editor, read_only_reason)

    draft, action = Draft.from_post(request.POST), request.POST.get("do", "")
    editor = DraftEditor(actor, pipeline.project, draft, is_read_only=bool(read_only_reason) and not draft.unsaved)
    editor.read_input(request.POST)
    if watermarks := get_answer(request, "watermarks", CHOICE_LABELS):
        action = "publish"
    if action == "overrule":
        # Overwrite only the version that the conflict notice displayed: a newer one is a new conflict.
        draft.based_on, draft.labels = _parse_seen_version(request.POST.get("seen", ""), draft), get_labels(pipeline)
    if action not in ("publish", "save", "test", "overrule"):
        editor.handle_action(action)
        return _render_editor(request, pipeline, editor, read_only_reason)
    try:
        if read_only_reason:
            raise ForbiddenError(read_only_reason)
        pipeline = _save_draft(actor, pipeline, draft, publish=action == "publish", watermarks=watermarks)
    except ConfirmationRequiredError as question:
        return _render_editor(request, get_pipeline(actor, pk), editor, question=question)
    except ConflictError as error:
        pipeline = get_pipeline(actor, pk)
        return _render_editor(
            request, pipeline, editor, conflict=str(error), conflicting_changes=_diff_since_base(pipeline, draft)
        )
    except PipebeatError as error:
        editor.show_error(error)
        return _render_editor(request, get_pipeline(actor, pk), editor)
    return _respond_after_save(request, pipeline, editor, action)


def _respond_after_save(request: HttpRequest, pipeline: Pipeline, editor: DraftEditor, action: str) -> HttpResponse:
    draft = editor.draft
    draft.settings |= get_labels(pipeline)
    draft.rebase_on(pipeline)
    draft.copy_step_ids(pipeline)
    draft.unsaved = False
    if action == "publish":
        return redirect_after_save(request, f"Version {draft.based_on} is published.", get_pipeline_url(pipeline))
    if action == "test":
        try:
            run = trigger_run(editor.actor, pipeline, draft.get_trial_params(), test=True)
        except PipebeatError as error:
            hint = " Enter a value above a step's preview." if isinstance(error, InvalidInputError) else ""
            editor.general_error = f"Saved, but the test run did not start. {error}{hint}"
        else:
            return redirect_after_save(request, f"Testing version {draft.based_on}.", reverse("run", args=[run.pk]))
    return _render_editor(request, pipeline, editor, just_saved=True)


@transaction.atomic
def _save_draft(
    actor: Actor, pipeline: Pipeline, draft: Draft, *, publish: bool, watermarks: WatermarkChoice | None
) -> Pipeline:
    # The name and description are not versioned, so `based_on` does not detect conflicts in them.
    settings = dict(draft.settings)
    for label, stored_value in get_labels(pipeline).items():
        draft_value, original_value = settings.get(label, ""), draft.labels.get(label, stored_value)
        if draft_value == original_value:
            settings[label] = stored_value
        elif stored_value not in (original_value, draft_value):
            raise ConflictError(f"Someone changed the {label} to “{stored_value}” while you were editing.")
    definition = draft.model_copy(update={"settings": settings}).build_definition()
    rename_pipeline(actor, pipeline, definition.name)
    return save_pipeline(
        actor,
        pipeline.project,
        definition,
        publish=publish,
        based_on=draft.based_on,
        has_all_ids=True,
        watermarks=watermarks,
    )


def _parse_seen_version(number_text: str, draft: Draft) -> int:
    return int(number_text) if number_text.isdecimal() and len(number_text) < 10 else draft.based_on


def _diff_since_base(pipeline: Pipeline, draft: Draft) -> list[Change]:
    base_version, latest = pipeline.versions.filter(number=draft.based_on).first(), pipeline.latest_version
    return diff_versions(base_version, latest) if latest else []


def _render_editor(
    request: HttpRequest, pipeline: Pipeline, editor: DraftEditor, read_only_reason: str = "", **extra_context: Any
) -> HttpResponse:
    template = "editor/edit_form.html" if is_htmx(request) else "editor/edit.html"
    context = editor.get_context() | extra_context
    return render_page(
        request,
        template,
        title="Edit pipeline",
        breadcrumbs=build_pipeline_breadcrumbs(pipeline),
        pipeline=pipeline,
        read_only_reason=read_only_reason,
        **context,
    )
