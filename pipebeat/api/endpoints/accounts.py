from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib.auth.models import User
from django.db import transaction

from pipebeat.accounts import tokens, users
from pipebeat.accounts.audit_log import list_audit_entries
from pipebeat.accounts.models import Token
from pipebeat.api.auth import AuthenticatedRequest
from pipebeat.api.lookups import resolve_project
from pipebeat.api.pagination import Cursor, Page, PageSize, paginate_rows
from pipebeat.api.request_parser import Instant
from pipebeat.api.router import NO_CONTENT, Routes
from pipebeat.pagination import PAGE_SIZE
from pipebeat.schemas.accounts import TOKEN_RELATIONS, AuditEntryOut, NewTokenOut, TokenOut, UserOut
from pipelines.access import Role
from pipelines.errors import InvalidInputError
from pipelines.fields import Options
from pipelines.models import Pipeline
from pipelines.services.projects import get_active_user

routes = Routes(tags=["Users, tokens and the audit log"])


class NewUser(Options):
    username: str
    password: str
    email: str = ""
    administrator: bool = False


class UserChange(Options):
    """What is left out stays."""

    username: str | None = None
    email: str | None = None
    administrator: bool | None = None
    active: bool | None = None
    """False suspends the account and its tokens."""
    password: str | None = None


class OwnChange(Options):
    email: str


class NewToken(Options):
    name: str
    expires_at: Instant | None = None
    """By default, when the token that makes it expires."""
    pipeline: str | None = None
    """Let it do nothing but trigger this pipeline, PROJECT/NAME."""
    user: str | None = None
    """Only an Administrator may name someone else."""


@routes.get("/me", response=UserOut)
def get_me(request: AuthenticatedRequest) -> UserOut:
    """Show the account that the token belongs to."""
    return UserOut.from_model(request.token.user)


@routes.patch("/me", response=UserOut)
def change_me(request: AuthenticatedRequest, body: OwnChange) -> UserOut:
    """Change your e-mail address."""
    return UserOut.from_model(users.update_user(request.auth, request.token.user, email=body.email))


@routes.get("/users", response=Page[UserOut])
def list_users(request: AuthenticatedRequest, after: Cursor = "", limit: PageSize = PAGE_SIZE) -> Page[UserOut]:
    """List accounts, by name."""
    request.auth.require_administrator("list accounts")
    rows, cursor = paginate_rows(request, User.objects.all(), limit, "username")
    return Page[UserOut](items=[UserOut.from_model(row) for row in rows], next=cursor)


@routes.post("/users", response={201: UserOut})
def create_user(request: AuthenticatedRequest, body: NewUser) -> UserOut:
    """Make an account."""
    with _name_as_username():
        return UserOut.from_model(
            users.create_user(request.auth, body.username, **body.model_dump(exclude={"username"}))
        )


@routes.get("/users/{username}", response=UserOut)
def get_user(request: AuthenticatedRequest, username: str) -> UserOut:
    """Show an account."""
    return UserOut.from_model(users.get_account(request.auth, username))


@routes.patch("/users/{username}", response=UserOut)
def change_user(request: AuthenticatedRequest, username: str, body: UserChange) -> UserOut:
    """Change or suspend an account, or set its password."""
    user = users.get_account(request.auth, username)
    changes = body.model_dump(exclude={"username", "password"})
    with transaction.atomic(), _name_as_username():
        user = users.update_user(request.auth, user, name=body.username, **changes)
        return UserOut.from_model(
            user if body.password is None else users.set_password(request.auth, user, body.password)
        )


@routes.delete("/users/{username}", response=NO_CONTENT)
def remove_user(request: AuthenticatedRequest, username: str, heir: str = "") -> None:
    """Remove an account.

    Its projects pass to `heir`, with all their pipelines and history.
    """
    user = users.get_account(request.auth, username)
    users.delete_user(request.auth, user, get_active_user(heir, "heir") if heir else None)


@routes.get("/tokens", response=Page[TokenOut])
def list_tokens(request: AuthenticatedRequest, after: Cursor = "", limit: PageSize = PAGE_SIZE) -> Page[TokenOut]:
    """List your tokens, newest first.

    An Administrator sees everyone's.
    """
    found = Token.objects.filter_visible(request.auth).select_related(*TOKEN_RELATIONS)
    rows, cursor = paginate_rows(request, found, limit)
    return Page[TokenOut](items=[TokenOut.from_model(row) for row in rows], next=cursor)


@routes.post("/tokens", response={201: NewTokenOut})
def create_token(request: AuthenticatedRequest, body: NewToken) -> NewTokenOut:
    """Make a token.

    It cannot outlast the token that makes it.
    """
    user, latest = request.token.user, request.token.expires_at
    if body.user not in (None, user.username):
        request.auth.require_administrator("make a token for someone else")
        user = get_active_user(str(body.user))
    if latest and body.expires_at and body.expires_at > latest:
        raise InvalidInputError(
            f"It cannot outlast the token that makes it, which expires {latest.isoformat()}.", "expires_at"
        )
    pipeline = None if body.pipeline is None else Pipeline.objects.get_by_full_name(request.auth, body.pipeline)
    token, secret = tokens.create_token(request.auth, user, body.name, body.expires_at or latest, pipeline)
    return NewTokenOut.from_model(token, secret=secret)


@routes.delete("/tokens/{token_id}", response=NO_CONTENT)
def revoke_token(request: AuthenticatedRequest, token_id: int) -> None:
    """Revoke a token."""
    tokens.revoke_token(request.auth, Token(pk=token_id))


@routes.get("/audit", response=Page[AuditEntryOut])
def list_audit_log(
    request: AuthenticatedRequest,
    project: str = "",
    who: str = "",
    via: str = "",
    text: str = "",
    since: Instant | None = None,
    before: Instant | None = None,
    after: Cursor = "",
    limit: PageSize = PAGE_SIZE,
) -> Page[AuditEntryOut]:
    """List who changed what, newest first.

    An Administrator reads all of it, and an owner the entries of their projects.
    """
    within = resolve_project(request, project, Role.OWNER) if project else None
    found = list_audit_entries(request.auth, project=within, who=who, via=via, text=text, since=since, before=before)
    rows, cursor = paginate_rows(request, found, limit)
    return Page[AuditEntryOut](items=[AuditEntryOut.from_model(row) for row in rows], next=cursor)


@contextmanager
def _name_as_username() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(str(error), "username" if error.field == "name" else error.field) from None
