"""The views that start and poll the preview of the open step."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from executions.services import previews
from pipebeat.web.editor.candidates import build_candidate_cards
from pipebeat.web.editor.draft_editor import DraftEditor
from pipebeat.web.editor.drafts import Draft
from pipebeat.web.pages import page_view, post_view
from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError, PipebeatError
from pipelines.models import Project


@post_view
def start_preview(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """Start a preview up to the open step. If that step is invalid, preview its input instead."""
    context: dict[str, object] = {}
    try:
        project, draft = Project.objects.get_for(actor, Role.EDITOR, pk=pk), Draft.from_post(request.POST)
        DraftEditor(actor, project, draft).read_input(request.POST)
        try:
            definition = draft.build_preview_definition(draft.index + 1)
        except InvalidInputError as error:
            pane, _ = draft.locate_error(error)
            if pane != draft.pane:
                location = f"Step {int(pane[6:]) + 1}" if pane.startswith("steps.") else "A setting or parameter"
                raise InvalidInputError(f"{location} is not finished: {error}") from None
            context["validation_error"], definition = str(error), draft.build_preview_definition(draft.index)
        if definition.steps:
            preview = previews.request_preview(actor, project, definition, params=draft.get_trial_params())
            query = {"as_input": 1} if context else {}
            context["poll_url"] = reverse("preview", args=[preview.pk], query=query)
    except PipebeatError as error:
        context["start_error"] = str(error)
    return render(request, "editor/preview.html", context)


@page_view
def poll_preview(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    try:
        result = previews.poll_preview(actor, pk)
    except PipebeatError as error:
        return render(request, "editor/preview_rows.html", {"result": {"error": str(error)}})
    if result is None:
        return HttpResponse(status=204)
    as_input = "as_input" in request.GET
    column_names = [name for name, _ in result.columns] if as_input else result.input_columns
    context = {"result": result, "as_input": as_input, "column_names": column_names}
    return render(request, "editor/preview_rows.html", context | {"candidate_cards": build_candidate_cards(result)})
