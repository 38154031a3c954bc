import secrets
from functools import lru_cache
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Lower, Now

from pipelines.access import Actor, ProjectQuerySet, Role, RoleLookup


def get_project_directory(name: str) -> Path:
    return _build_directory_path(settings.PIPEBEAT_HOME, name)


@lru_cache(maxsize=1024)
def _build_directory_path(home: Path, name: str) -> Path:
    return Path(home, "files", name)


class ProjectRowQuerySet(ProjectQuerySet["Project"]):
    project_path = ""


class Project(models.Model):
    name = models.CharField(max_length=100, unique=True)
    description = models.TextField(blank=True)
    owner = models.ForeignKey(User, models.PROTECT, related_name="projects")
    created_at = models.DateTimeField(db_default=Now())

    objects = ProjectRowQuerySet.as_manager()

    class Meta:
        ordering = ["name"]
        # `name` is also a directory name, and some file systems are case-insensitive.
        constraints = [models.UniqueConstraint(Lower("name"), name="project_name_in_any_case")]

    def __str__(self) -> str:
        return self.name

    @property
    def directory(self) -> Path:
        return get_project_directory(self.name)

    def get_role(self, actor: Actor) -> Role | None:
        return RoleLookup(actor).get_role(self)


def generate_hash_key() -> bytes:
    return secrets.token_bytes(32)


class ProjectHashKey(models.Model):
    """The HMAC key of a project's keyed `hash` steps. A table of its own, so that loading a project never loads it."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="+")
    # Not encrypted: hashes must stay the same when a backup is restored under another secret key.
    key = models.BinaryField(default=generate_hash_key)


class MembershipQuerySet(ProjectQuerySet["Membership"]):
    pass


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.PositiveSmallIntegerField(choices=[choice for choice in Role.choices if choice[0] < Role.OWNER])

    objects = MembershipQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "user"], name="one_role_per_person"),
            models.CheckConstraint(condition=models.Q(role__range=(1, 3)), name="shared_role_is_below_owner"),
        ]
