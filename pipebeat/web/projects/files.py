"""A project's Files tab."""

import posixpath
from datetime import UTC, datetime

from django.contrib import messages
from django.http import FileResponse, HttpRequest, HttpResponse
from django.urls import reverse

from pipebeat.downloads import build_spreadsheet_safe_response
from pipebeat.pagination import Page
from pipebeat.web.pages import page_view, post_view, redirect_on_success, render_confirmation, render_page
from pipebeat.web.projects.views import build_project_context
from pipelines.access import Actor, Role
from pipelines.errors import ConflictError, InvalidInputError
from pipelines.models import Project
from pipelines.selectors import project_files
from pipelines.services import files

PAGE_SIZE = 100


@page_view
def list_files(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    context = build_project_context(actor, pk)
    directory, after = request.GET.get("folder", "").strip("/"), request.GET.get("after", "")
    entries = project_files.list_files(actor, context["project"], directory, after, PAGE_SIZE + 1)
    rows = [(entry, posixpath.basename(entry.path), datetime.fromtimestamp(entry.modified, UTC)) for entry in entries]
    parts = directory.split("/") if directory else []
    return render_page(
        request,
        "projects/files.html",
        files=Page(rows[:PAGE_SIZE], rows[PAGE_SIZE - 1][1] if len(rows) > PAGE_SIZE else "", not after),
        directory=directory,
        parents=[(name, "/".join(parts[:depth])) for depth, name in enumerate(parts, 1)],
        max_upload_bytes=files.MAX_UPLOAD_BYTES,
        size_error=files.UPLOAD_TOO_LARGE_MESSAGE,
        **context,
    )


@post_view
def upload_files(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    project, directory = Project.objects.get_for(actor, Role.EDITOR, pk=pk), request.POST.get("folder", "").strip(" /")
    if not (uploads := request.FILES.getlist("file")):
        raise InvalidInputError("Choose a file to upload.")
    saved_paths = []
    for file in uploads:
        path = posixpath.join(directory, file.name or "")
        try:
            saved_paths.append(
                files.save_file(actor, project, path, file.chunks(), replace="replace" in request.POST).path
            )
        except (InvalidInputError, ConflictError) as error:
            messages.error(request, str(error))
    if not saved_paths:
        return redirect_on_success(request, fallback_url=_build_directory_url(pk, ""))
    message = f"Uploaded {saved_paths[0] if len(saved_paths) == 1 else f'{len(saved_paths)} files'}."
    return redirect_on_success(request, message, _build_directory_url(pk, posixpath.dirname(saved_paths[0])))


@page_view
def download_file(request: HttpRequest, actor: Actor, pk: int) -> FileResponse:
    return build_spreadsheet_safe_response(actor, Project(pk=pk), request.GET.get("path", ""))


@page_view
def delete_file(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    project, path = Project.objects.get_for(actor, Role.EDITOR, pk=pk), request.GET.get("path", "")
    if request.method != "POST":
        return render_confirmation(
            request, f"Delete {path}?", "This cannot be undone. A pipeline that reads it will fail.", "Delete"
        )
    files.delete_file(actor, project, path)
    return redirect_on_success(request, f"Deleted {path}.", _build_directory_url(pk, posixpath.dirname(path)))


def _build_directory_url(pk: int, directory: str) -> str:
    return reverse("project_files", args=[pk], query={"folder": directory} if directory else None)
