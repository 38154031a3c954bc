"""Who is asking, and what each role on a project allows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar

from django.db import models

from pipelines.errors import ForbiddenError, NotFoundError

if TYPE_CHECKING:
    from django.contrib.auth.models import User

M = TypeVar("M", bound=models.Model)


class Role(models.IntegerChoices):
    """Each role may do all that the ones before it may."""

    VIEWER = 1
    OPERATOR = 2  # runs and schedules
    EDITOR = 3  # changes pipelines and files
    OWNER = 4  # shares, hands over and deletes


@dataclass(frozen=True)
class Actor:
    user: "User | None"  # None is the installation itself: the command line, or Beat
    via: str  # admin, api, cli or system

    @classmethod
    def system(cls, via: str = "system") -> Self:
        return cls(None, via)

    @property
    def is_administrator(self) -> bool:
        return self.user is None or self.user.is_superuser

    @property
    def name(self) -> str:
        return self.user.username if self.user else {"cli": "the command line"}.get(self.via, "Pipebeat")

    def require_administrator(self, action: str) -> None:
        if not self.is_administrator:
            raise ForbiddenError(f"Only an Administrator may {action}.")


class ProjectQuerySet(models.QuerySet[M]):
    """Rows whose access follows a project. `filter_visible` decides it for every page, call and download."""

    project_path: ClassVar[str] = "project__"

    def filter_visible(self, actor: Actor, role: Role = Role.VIEWER) -> Self:
        if actor.user is None or actor.is_administrator:
            return self.all()
        shared = actor.user.memberships.filter(role__gte=role).values("project_id")
        # Unlike an OR, a union lets PostgreSQL start from these few projects.
        projects = actor.user.projects.order_by().values("id").union(shared.order_by(), all=True)
        return self.filter(**{f"{self.project_path}id__in": projects})

    def get_for(self, actor: Actor, role: Role = Role.VIEWER, **lookup: object) -> M:
        """The one matching row. What the actor may not see is reported exactly like what does not exist."""
        if found := self.filter_visible(actor, role).filter(**lookup).first():
            return found
        if role > Role.VIEWER and self.filter_visible(actor).filter(**lookup).exists():
            raise ForbiddenError(f"You need to be an {role.label.lower()} of this project to do that.")
        raise NotFoundError(f"There is no {self.model._meta.verbose_name} {'/'.join(map(str, lookup.values()))}.")
