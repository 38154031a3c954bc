from typing import Literal

from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.lookups import resolve_project
from pipebeat.api.pagination import Cursor, Page, PageSize, paginate_rows
from pipebeat.api.router import NO_CONTENT, Routes
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.base import Output
from pipebeat.schemas.pipelines import ProjectOut
from pipelines.access import Role
from pipelines.errors import NotFoundError
from pipelines.fields import Options
from pipelines.models import Project
from pipelines.services import projects
from pipelines.validation import Description, Name

routes = Routes(tags=["Projects"])


class ProjectChange(Options):
    description: Description


class NewProject(Options):
    name: Name
    description: Description = ""
    owner: str | None = None
    """Only an Administrator may name someone else."""


class Share(Options):
    role: Literal["viewer", "operator", "editor"]


class HandOver(Options):
    owner: str


class MemberOut(Output):
    user: str
    role: str


@routes.get("/projects", response=Page[ProjectOut])
def list_projects(request: AuthenticatedRequest, after: Cursor = "", limit: PageSize = PAGE_SIZE) -> Page[ProjectOut]:
    """List projects, by name."""
    rows, cursor = paginate_rows(
        request, Project.objects.filter_visible(request.auth).select_related("owner"), limit, "name"
    )
    return Page[ProjectOut](items=[ProjectOut.from_model(row) for row in rows], next=cursor)


@routes.post("/projects", response={201: ProjectOut})
def create_project(request: AuthenticatedRequest, body: NewProject) -> ProjectOut:
    """Make a project."""
    if body.owner not in (None, request.auth.name):
        request.auth.require_administrator("make a project for someone else")
    owner = projects.get_active_user(body.owner, "owner") if body.owner else None
    return ProjectOut.from_model(projects.create_project(request.auth, body.name, body.description, owner))


@routes.get("/projects/{project}", response=ProjectOut)
def get_project(request: AuthenticatedRequest, project: str) -> ProjectOut:
    """Show a project."""
    return ProjectOut.from_model(resolve_project(request, project))


@routes.patch("/projects/{project}", response=ProjectOut)
def describe_project(request: AuthenticatedRequest, project: str, body: ProjectChange) -> ProjectOut:
    """Change a project's description."""
    return ProjectOut.from_model(
        projects.update_project_description(request.auth, resolve_project(request, project), body.description)
    )


@routes.delete("/projects/{project}", response=NO_CONTENT)
def delete_project(request: AuthenticatedRequest, project: str, force: bool = False) -> None:
    """Delete a project, with its files, pipelines and runs.

    While other pipelines depend on one of its own, it takes `force`.
    """
    projects.delete_project(request.auth, resolve_project(request, project), force=force)


@routes.get("/projects/{project}/members", response=list[MemberOut])
def list_members(request: AuthenticatedRequest, project: str) -> list[MemberOut]:
    """List who has access to a project."""
    found = resolve_project(request, project)
    shared = found.memberships.order_by("user__username").values_list("user__username", "role")
    members = [(found.owner.username, Role.OWNER), *shared]
    return [MemberOut(user=name, role=Role(role).name.lower()) for name, role in members]


@routes.put("/projects/{project}/members/{username}", response=MemberOut)
def share_project(request: AuthenticatedRequest, project: str, username: str, body: Share) -> MemberOut:
    """Give someone a role in a project."""
    found = resolve_project(request, project, Role.OWNER)
    projects.share_project(request.auth, found, projects.get_active_user(username, "username"), Role[body.role.upper()])
    return MemberOut(user=username, role=body.role)


@routes.delete("/projects/{project}/members/{username}", response=NO_CONTENT)
def unshare_project(request: AuthenticatedRequest, project: str, username: str) -> None:
    """Take someone's access away."""
    found = resolve_project(request, project, Role.OWNER)
    if not (membership := found.memberships.filter(user__username=username).first()):
        raise NotFoundError(f"{found} is not shared with {username!r}.")
    projects.share_project(request.auth, found, membership.user, None)


@routes.post("/projects/{project}/hand-over", response=ProjectOut)
def hand_over_project(request: AuthenticatedRequest, project: str, body: HandOver) -> ProjectOut:
    """Give a project another owner.

    The former owner stays on as an editor.
    """
    found = resolve_project(request, project, Role.OWNER)
    return ProjectOut.from_model(
        projects.transfer_project(request.auth, found, projects.get_active_user(body.owner, "owner"))
    )
