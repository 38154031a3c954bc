"""The HTTP response that serves a project file, for the web pages and the API."""

import posixpath
from typing import BinaryIO, cast

from django.http import FileResponse

from pipelines.access import Actor
from pipelines.formats.writers.formulas import escape_file_formulas
from pipelines.models import Project
from pipelines.selectors import project_files


def build_download_response(actor: Actor, project: Project, path: str) -> FileResponse:
    # With the file's real content type, a browser would execute uploaded HTML or JavaScript in this site's origin.
    return FileResponse(
        project_files.open_file(actor, project, path),
        as_attachment=True,
        filename=posixpath.basename(path),
        content_type="application/octet-stream",
    )


def build_spreadsheet_safe_response(actor: Actor, project: Project, path: str) -> FileResponse:
    """Like `build_download_response`, but escapes the formulas in a file that a browser opens in a spreadsheet."""
    response = build_download_response(actor, project, path)
    if response.filename.lower().endswith((".csv", ".tsv", ".tab")):
        response.streaming_content = escape_file_formulas(cast(BinaryIO, response.file_to_stream))
        del response["Content-Length"]
    return response
