import posixpath
from datetime import UTC, datetime
from typing import Self

from django.http import FileResponse

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.lookups import resolve_project
from pipebeat.api.pagination import Cursor, Page, PageSize
from pipebeat.api.request_parser import chunks
from pipebeat.api.router import NO_CONTENT, Routes, describe_raw_body, describe_raw_response
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.base import Output
from pipebeat.web.projects.files import build_download_response
from pipelines.connectors.storage.base import StorageEntry
from pipelines.selectors import project_files
from pipelines.services import files

BYTES = "application/octet-stream"
FILE = "/projects/{project}/files/{path:path}"

routes = Routes(tags=["Files"])


class FileOut(Output):
    path: str
    is_folder: bool
    size: int
    modified: datetime

    @classmethod
    def from_model(cls, entry: StorageEntry) -> Self:
        return cls.model_validate(
            cls.collect_fields(
                entry, is_folder=entry.is_directory, modified=datetime.fromtimestamp(entry.modified, UTC)
            )
        )


@routes.get("/projects/{project}/files", response=Page[FileOut])
def list_files(
    request: AuthenticatedRequest, project: str, folder: str = "", after: Cursor = "", limit: PageSize = PAGE_SIZE
) -> Page[FileOut]:
    """List one folder's files and folders, by name."""
    entries = project_files.list_files(request.auth, resolve_project(request, project), folder, after, limit + 1)
    cursor = posixpath.basename(entries[limit - 1].path) if len(entries) > limit else None
    return Page[FileOut](items=[FileOut.from_model(entry) for entry in entries[:limit]], next=cursor)


@routes.get(FILE, openapi_extra=describe_raw_response(BYTES))
def download_file(request: AuthenticatedRequest, project: str, path: str) -> FileResponse:
    """Download a file."""
    return build_download_response(request.auth, resolve_project(request, project), path)


@routes.put(FILE, response={201: FileOut}, openapi_extra=describe_raw_body(BYTES, format="binary"))
def upload_file(request: AuthenticatedRequest, project: str, path: str, replace: bool = False) -> FileOut:
    """Upload a file.

    The body is the file itself. It appears whole or not at all.
    """
    content = chunks(request, files.MAX_UPLOAD_BYTES, files.UPLOAD_TOO_LARGE_MESSAGE)
    return FileOut.from_model(
        files.save_file(request.auth, resolve_project(request, project), path, content, replace=replace)
    )


@routes.delete(FILE, response=NO_CONTENT)
def delete_file(request: AuthenticatedRequest, project: str, path: str) -> None:
    """Delete a file or an empty folder."""
    files.delete_file(request.auth, resolve_project(request, project), path)
