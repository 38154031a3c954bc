"""Personal API tokens. Only a hash of each secret is stored."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from pipebeat.accounts.models import Token
from pipelines.access import Actor, Role
from pipelines.errors import ConflictError, InvalidInputError
from pipelines.models import Pipeline
from pipelines.services import audit
from pipelines.validation import check_text

SECRET_PREFIX = "pipebeat_"  # lets secret scanners detect a leaked token
MAX_TOKENS_PER_USER = 200
LAST_USED_RESOLUTION = timedelta(minutes=1)


@transaction.atomic
def create_token(
    actor: Actor, user: User, name: str, expires_at: datetime | None = None, pipeline: Pipeline | None = None
) -> tuple[Token, str]:
    """Return the token and its secret, which is not stored and cannot be retrieved later."""
    if user != actor.user:
        actor.require_administrator("make a token for someone else")
    name = check_text(name, "name").strip()
    if not 1 <= len(name) <= 100:
        raise InvalidInputError("The token's name must have 1 to 100 characters.", "name")
    if expires_at and timezone.is_naive(expires_at):
        raise InvalidInputError(f"The expiry time {expires_at.isoformat()} needs a UTC offset.", "expires_at")
    if expires_at and expires_at <= timezone.now():
        raise InvalidInputError(f"The expiry time {expires_at.isoformat()} is in the past.", "expires_at")
    if not user.is_active:
        raise InvalidInputError(f"The account {user} is suspended.", "user")
    if pipeline:
        pipeline = Pipeline.objects.select_related("project").get_for(actor, Role.OPERATOR, pk=pipeline.pk)
        if not Pipeline.objects.filter_visible(Actor(user, actor.via), Role.OPERATOR).filter(pk=pipeline.pk).exists():
            raise InvalidInputError(f"{user} may not run {pipeline}, so the token could not either.", "pipeline")
    if Token.objects.filter_active().filter(user=user).count() >= MAX_TOKENS_PER_USER:
        raise ConflictError(f"An account can have {MAX_TOKENS_PER_USER} active tokens. Revoke one first.")
    secret = SECRET_PREFIX + secrets.token_hex(24)
    token = Token.objects.create(
        user=user,
        name=name,
        pipeline=pipeline,
        expires_at=expires_at,
        digest=_hash_secret(secret),
        hint=secret[: len(SECRET_PREFIX) + 4],
    )
    _record_audit_entry(actor, "created token", token)
    return token, secret


def authenticate_token(secret: str) -> Token | None:
    """Return the valid token with its user. The caller must restrict one with `pipeline_id` to triggering it."""
    token = Token.objects.filter_active().select_related("user").filter(digest=_hash_secret(secret)).first()
    now = timezone.now()
    if token and (token.last_used_at is None or now - token.last_used_at >= LAST_USED_RESOLUTION):
        Token.objects.filter(pk=token.pk, last_used_at=token.last_used_at).update(last_used_at=now)
        token.last_used_at = now
    return token


@transaction.atomic
def revoke_token(actor: Actor, token: Token) -> Token:
    token = Token.objects.select_for_update(of=["self"]).get_for(actor, token.pk)
    if not token.revoked_at:
        token.revoked_at = timezone.now()
        token.save(update_fields=["revoked_at"])
        _record_audit_entry(actor, "revoked token", token)
    return token


def _hash_secret(secret: str) -> str:
    # The secret is long and random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _record_audit_entry(actor: Actor, action: str, token: Token) -> None:
    if token.pipeline:
        audit.record_action(
            actor, action, token, token.pipeline.project_id, f"Of {token.user}, to trigger {token.pipeline}"
        )
    else:
        audit.record_action(actor, action, token, detail=f"Of {token.user}")
