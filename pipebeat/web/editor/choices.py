"""What the editor's drop-downs offer."""

from collections import deque

from pipelines.selectors.project_files import list_files

from pipebeat.web.controls import Choices
from pipelines.access import Actor
from pipelines.connectors.registry import get_connection_class
from pipelines.errors import PipebeatError
from pipelines.models import Project
from pipelines.steps import databases, files

MAX_FILES, MAX_FOLDERS = 500, 30
KINDS_BY_STEP = {
    **dict.fromkeys(databases.STEP_TYPES, ("postgresql", "mysql", "sqlite")),
    **dict.fromkeys(files.STEP_TYPES, ("s3", "sftp")),
    **dict.fromkeys(("read_http", "webhook"), ("http",)),
    "send_email": ("smtp",),
}


def connections(project: Project, step_type: str) -> Choices:
    """Those that a step of this type can use. A type from another package is offered all."""
    rows = project.connections.all()
    if step_type in KINDS_BY_STEP:
        rows = rows.filter(kind__in=KINDS_BY_STEP[step_type])
    return [(name, f"{name} ({get_connection_class(kind).label})") for name, kind in rows.values_list("name", "kind")]


def project_files(actor: Actor, project: Project) -> Choices:
    """The ones nearest the top of the project's folder."""
    found: list[str] = []
    folders = deque([""])
    for _ in range(MAX_FOLDERS):
        if not folders or len(found) >= MAX_FILES:
            break
        try:
            entries = list_files(actor, project, folders.popleft(), limit=MAX_FILES - len(found))
        except PipebeatError:
            continue  # a path can still be typed
        for entry in entries:
            (folders if entry.is_directory else found).append(entry.path)
    return [(path, path) for path in found]
