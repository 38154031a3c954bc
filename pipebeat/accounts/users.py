"""Account management. An Administrator is a superuser, and at least one is always active."""

from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import OuterRef, Subquery

from executions.database import execute_query
from executions.models import Alert
from pipebeat.accounts.rate_limits import RateLimit
from pipelines.access import Actor
from pipelines.errors import ConflictError, InvalidInputError, NotFoundError
from pipelines.models import Pipeline
from pipelines.services import audit
from pipelines.services.projects import transfer_project
from pipelines.validation import check_text

MAX_PASSWORD_LENGTH = 1000
ACCOUNTS_LOCK = 0x7062_6163_6374  # "pbacct"
CURRENT_PASSWORD_LIMIT = RateLimit("current-password", 5, 300)


def get_account(actor: Actor, name: str) -> User:
    """Return the account, even if it is suspended."""
    actor.require_administrator("manage accounts")
    if stored_user := User.objects.filter(username=check_text(name, "name")).first():
        return stored_user
    raise NotFoundError(f"There is no account {name!r}.")


def get_role_label(user: User) -> str:
    return "Administrator" if user.is_superuser else "User"


@transaction.atomic
def create_user(actor: Actor, name: str, password: str, email: str = "", administrator: bool = False) -> User:
    actor.require_administrator("make an account")
    _lock_accounts()
    user = User(is_staff=True, is_superuser=administrator)
    user.username, user.email = _validate_username(user, name), _validate_field("email", email)
    _assign_password(user, password)
    user.save()
    audit.record_action(actor, "created account", user, detail=get_role_label(user))
    return user


@transaction.atomic
def update_user(
    actor: Actor,
    user: User,
    *,
    name: str | None = None,
    email: str | None = None,
    administrator: bool | None = None,
    active: bool | None = None,
) -> User:
    """An argument of None leaves its field unchanged. Non-administrators may change only their own `email`."""
    if user != actor.user or (name, administrator, active) != (None, None, None):
        actor.require_administrator("change an account")
    user = _lock_and_reload(user)
    before = _get_audited_fields(user)
    if False in (administrator, active):
        _reject_last_administrator(user)
    if name not in (None, user.username):
        user.username = _validate_username(user, str(name))
    if email is not None:
        user.email = _validate_field("email", email)
    if administrator is not None:
        user.is_superuser = administrator
    if active is not None:
        user.is_active = active
    if changes := [
        f"{label}: {before[label]} → {value}"
        for label, value in _get_audited_fields(user).items()
        if value != before[label]
    ]:
        user.save(update_fields=["username", "email", "is_superuser", "is_active"])
        audit.record_action(actor, "changed account", user, detail="; ".join(changes))
    return user


@transaction.atomic
def set_password(actor: Actor, user: User, password: str) -> User:
    """Invalidate all sessions of `user`. API tokens remain valid."""
    actor.require_administrator("set a password")
    return _store_password(actor, user, password)


@transaction.atomic
def change_password(actor: Actor, current: str, password: str) -> User:
    assert actor.user
    if retry_after := CURRENT_PASSWORD_LIMIT.record_attempt(actor.user.pk):
        raise ConflictError(f"Too many wrong passwords. Try again in {retry_after} seconds.")
    if not actor.user.check_password(current):
        raise InvalidInputError("That is not your current password.", "current")
    CURRENT_PASSWORD_LIMIT.refund_attempt(actor.user.pk)
    return _store_password(actor, actor.user, password)


@transaction.atomic
def delete_user(actor: Actor, user: User, heir: User | None = None) -> None:
    """Transfer the projects to `heir` and the alerts to the project owners. Delete the tokens and memberships."""
    actor.require_administrator("remove an account")
    user = _lock_and_reload(user)
    _reject_last_administrator(user)
    if projects := list(user.projects.all()):
        if heir is None or heir == user or not _lock_and_reload(heir).is_active:
            project_summary = projects[0] if len(projects) == 1 else f"{len(projects):,} projects"
            raise InvalidInputError(
                f"{user} owns {project_summary}. Choose another active account as the new owner.", "heir"
            )
        for project in projects:
            transfer_project(actor, project, heir)
    # The alerts are reassigned, not deleted, because deliveries to a shared channel may be pending.
    owners = Pipeline.objects.filter(pk=OuterRef("pipeline")).values("project__owner")
    Alert.objects.filter(recipient=user).update(recipient=Subquery(owners))
    audit.record_action(actor, "removed account", user, detail=f"Its projects passed to {heir}" if projects else "")
    user.delete()


def _lock_accounts() -> None:
    """Serialize account changes, so that two Administrators cannot delete each other concurrently."""
    execute_query(f"SELECT pg_advisory_xact_lock({ACCOUNTS_LOCK})")


def _lock_and_reload(user: User) -> User:
    _lock_accounts()
    if stored_user := User.objects.filter(pk=user.pk).first():
        return stored_user
    raise NotFoundError(f"There is no account {user.username!r}.")


def _reject_last_administrator(user: User) -> None:
    administrators = User.objects.filter(is_superuser=True, is_active=True)
    if user.is_superuser and user.is_active and not administrators.exclude(pk=user.pk).exists():
        raise ConflictError(f"{user} is the last Administrator. Promote another account first.")


def _get_audited_fields(user: User) -> dict[str, str]:
    state = "active" if user.is_active else "suspended"
    return {"Name": user.username, "E-mail": user.email or "none", "Role": get_role_label(user), "State": state}


def _validate_username(user: User, name: str) -> str:
    name = _validate_field("username", User.normalize_username(name), "name")
    if User.objects.filter(username__iexact=name).exclude(pk=user.pk).exists():
        raise InvalidInputError(f"The name {name!r} is taken. Choose another.", "name")
    return name


def _validate_field(column: str, value: str, field: str = "") -> str:
    field = field or column
    value = check_text(value, field).strip()
    try:
        User(**{column: value}).clean_fields(exclude={model_field.name for model_field in User._meta.fields} - {column})
    except ValidationError as error:
        raise InvalidInputError(error.messages[0], field) from None
    return value


def _assign_password(user: User, password: str) -> None:
    if len(check_text(password, "password")) > MAX_PASSWORD_LENGTH:
        raise InvalidInputError(f"The password must have at most {MAX_PASSWORD_LENGTH:,} characters.", "password")
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise InvalidInputError(" ".join(error.messages), "password") from None
    user.set_password(password)


def _store_password(actor: Actor, user: User, password: str) -> User:
    user = _lock_and_reload(user)
    _assign_password(user, password)
    user.save(update_fields=["password"])
    audit.record_action(actor, "set the password of", user)
    return user
