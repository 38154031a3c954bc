"""The views that list a pipeline's versions and roll back to one."""

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.web.editor.version_diff import diff_versions
from pipebeat.web.editor.view_helpers import get_pipeline, get_read_only_reason
from pipebeat.web.pages import get_answer, page_view, redirect_on_success, render_page, render_question
from pipebeat.web.pagination import paginate_request
from pipebeat.web.pipeline_context import build_pipeline_context
from pipelines.access import Actor, Role
from pipelines.errors import ConfirmationRequiredError
from pipelines.selectors.definitions import redact_versions
from pipelines.services import versions
from pipelines.services.watermark_edits import CHOICE_LABELS

PAGE_SIZE = 15


@page_view
def list_versions(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_pipeline_context(actor, pk)
    pipeline = context["pipeline"]
    versions = paginate_request(request, pipeline.versions.select_related("created_by"), "-number", size=PAGE_SIZE)
    older_versions = (
        pipeline.versions.filter(number__lt=versions.rows[-1].number) if versions else pipeline.versions.none()
    )
    previous_versions = [*versions.rows[1:], older_versions.order_by("-number").first()]
    redact_versions(actor, pipeline.project, [*versions.rows, *previous_versions[-1:]])
    rows = [
        (version, diff_versions(previous_version, version))
        for version, previous_version in zip(versions, previous_versions, strict=False)
    ]
    context |= {"versions": versions, "rows": rows, "can_edit": not get_read_only_reason(actor, pipeline)}
    return render_page(request, "editor/versions.html", **context)


@page_view
def roll_back_version(request: HttpRequest, actor: Actor, pk: int, number: int) -> HttpResponse:
    pipeline = get_pipeline(actor, pk)
    version = pipeline.versions.get_for(actor, Role.EDITOR, number=number)
    is_latest = version.pk == pipeline.latest_version_id
    if request.method == "POST":
        try:
            choice = get_answer(request, "watermarks", CHOICE_LABELS)
            published = versions.roll_back_pipeline(actor, pipeline, number, choice).published_version
        except ConfirmationRequiredError as question:
            return render_question(request, "What should happen to the watermark?", question)
        message = (
            f"{version} is published." if is_latest else f"{published} is published, with version {number}'s steps."
        )
        return redirect_on_success(request, message, reverse("pipeline_versions", args=[pk]))
    return render_page(
        request,
        "editor/roll_back.html",
        title=f"Publish version {number}?" if is_latest else f"Roll back to version {number}?",
        submit_label="Publish" if is_latest else "Roll back",
        changes=diff_versions(pipeline.published_version, version),
        is_latest=is_latest,
        is_wide=True,
    )
