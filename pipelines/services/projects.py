"""Creates, shares, transfers and deletes projects."""

import shutil

from django.contrib.auth.models import User
from django.db import IntegrityError, transaction

from pipelines.access import Actor, Role
from pipelines.errors import InvalidInputError
from pipelines.models import Membership, Project, ProjectHashKey
from pipelines.models.projects import generate_hash_key
from pipelines.services import audit, lifecycle
from pipelines.validation import check_name, check_text


def get_active_user(username: str, field: str = "user") -> User:
    user = User.objects.filter(username=check_text(username, field), is_active=True).first()
    if user is None:
        raise InvalidInputError(f"There is no account {username!r}.", field)
    return user


@transaction.atomic
def create_project(actor: Actor, name: str, description: str = "", owner: User | None = None) -> Project:
    owner = owner or actor.user or _get_default_owner()
    if owner != actor.user:
        actor.require_administrator("create a project for another user")
    project = Project(name=check_name(name, "name"), description=_check_description(description), owner=owner)
    try:
        with transaction.atomic():
            project.save()
    except IntegrityError:
        raise InvalidInputError(f"The name {name!r} is taken. Choose another.", "name") from None
    # Created now and not on first use, so that every backup of the project contains it.
    ProjectHashKey.objects.create(project=project)
    audit.record_action(actor, "created project", project, project.pk)
    transaction.on_commit(lambda: project.directory.mkdir(parents=True, exist_ok=True))
    return project


def get_hash_key(project_id: int | None) -> bytes:
    """For workers only. An unsaved project, which only a preview can have, gets a temporary key."""
    if project_id is None:
        return generate_hash_key()
    return bytes(ProjectHashKey.objects.get_or_create(project_id=project_id)[0].key)


@transaction.atomic
def update_project_description(actor: Actor, project: Project, description: str) -> Project:
    project = Project.objects.get_for(actor, Role.EDITOR, pk=project.pk)
    if project.description != _check_description(description):
        project.description = description
        project.save(update_fields=["description"])
        audit.record_action(actor, "described project", project, project.pk)
    return project


@transaction.atomic
def share_project(actor: Actor, project: Project, user: User, role: Role | None) -> None:
    """Grant `role` to `user`, or revoke their access if `role` is None."""
    project = Project.objects.get_for(actor, Role.OWNER, pk=project.pk)
    if user == project.owner:
        raise InvalidInputError(f"{user} owns this project.", "user")
    if role == Role.OWNER:
        raise InvalidInputError("A project has one owner. Transfer the ownership instead.", "role")
    if role is None:
        project.memberships.filter(user=user).delete()
    else:
        Membership.objects.update_or_create(project=project, user=user, defaults={"role": role})
    audit.record_action(actor, "shared project", project, project.pk, f"{user}: {role.label if role else 'no access'}")


@transaction.atomic
def transfer_project(actor: Actor, project: Project, user: User) -> Project:
    """Transfer ownership to `user`. The previous owner becomes an editor."""
    project = Project.objects.select_for_update(no_key=True).get_for(actor, Role.OWNER, pk=project.pk)
    if user != project.owner:
        project.memberships.filter(user=user).delete()
        Membership.objects.create(project=project, user=project.owner, role=Role.EDITOR)
        audit.record_action(actor, "handed over project", project, project.pk, f"From {project.owner} to {user}")
        project.owner = user
        project.save(update_fields=["owner"])
    return project


@transaction.atomic
def delete_project(actor: Actor, project: Project, *, force: bool = False) -> None:
    """Also deletes the project directory, which a later project of the same name would otherwise inherit."""
    project = Project.objects.select_for_update().get_for(actor, Role.OWNER, pk=project.pk)
    lifecycle.delete_pipelines(actor, list(project.pipelines.all()), force=force)
    audit.record_action(actor, "deleted project", project)
    project.delete()
    transaction.on_commit(lambda: shutil.rmtree(project.directory, ignore_errors=True))


def _check_description(text: str) -> str:
    if len(text) > 2000:
        raise InvalidInputError(
            f"The description has {len(text):,} characters, but the maximum is 2,000.", "description"
        )
    return check_text(text, "description")


def _get_default_owner() -> User:
    administrators = User.objects.filter(is_superuser=True, is_active=True).order_by("pk")
    owner = administrators.filter(username="admin").first() or administrators.first()
    if owner is None:
        raise InvalidInputError("There is no Administrator to own the project. Run `pipebeat migrate` first.", "owner")
    return owner
