"""Accounts, tokens and the audit log."""

from datetime import datetime
from typing import Self

from django.contrib.auth.models import User

from pipebeat.accounts.models import Token
from pipebeat.schemas.base import Output
from pipelines.models import AuditEntry

# For `select_related`, so that a list takes one query.
TOKEN_RELATIONS = ("user", "pipeline__project")


class UserOut(Output):
    username: str
    email: str
    administrator: bool
    active: bool
    last_login: datetime | None

    @classmethod
    def from_model(cls, user: User) -> Self:
        return cls.model_validate(cls.collect_fields(user, administrator=user.is_superuser, active=user.is_active))


class TokenOut(Output):
    id: int
    name: str
    user: str
    pipeline: str | None
    """PROJECT/NAME, if all that it may do is to trigger that pipeline."""
    hint: str
    """How its secret begins."""
    state: str
    """active, expired, revoked or suspended."""
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None

    @classmethod
    def from_model(cls, token: Token, **more: object) -> Self:
        names = {"user": token.user.username, "pipeline": token.pipeline and str(token.pipeline)}
        return cls.model_validate(cls.collect_fields(token, **names, **more))


class NewTokenOut(TokenOut):
    secret: str
    """It is shown only this once."""


class AuditEntryOut(Output):
    id: int
    at: datetime
    who: str
    via: str
    """admin, api, cli or system."""
    action: str
    target: str
    detail: str
    project: str | None

    @classmethod
    def from_model(cls, entry: AuditEntry) -> Self:
        return cls.model_validate(cls.collect_fields(entry, project=entry.project and entry.project.name))
