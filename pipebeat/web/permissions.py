"""Which buttons to show. The functions behind the buttons check again."""

from pipelines.access import Actor, Role
from pipelines.models import Project


class Permissions:
    """What one role allows, for templates: `{% if may.can_operate %}`."""

    def __init__(self, role: int | None) -> None:
        role = role or 0
        self.see, self.operate, self.edit, self.own = (role >= needed for needed in Role)


class PermissionLookup:
    """An actor's roles in all projects, so that a list needs no query for each row."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.shared: dict[int, int] = {}
        if actor.user and not actor.is_administrator:
            self.shared = dict(actor.user.memberships.values_list("project_id", "role"))

    def on(self, project: Project) -> Permissions:
        return Permissions(Role.OWNER if owns(self.actor, project) else self.shared.get(project.pk))


def owns(actor: Actor, project: Project) -> bool:
    return actor.user is None or actor.is_administrator or project.owner_id == actor.user.pk


def has_role_in_any_project(actor: Actor, role: Role) -> bool:
    return Project.objects.filter_visible(actor, role).exists()
