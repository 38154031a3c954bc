from typing import Self

from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

from pipelines.access import Actor
from pipelines.errors import NotFoundError
from pipelines.models import Pipeline


class TokenQuerySet(models.QuerySet["Token"]):
    def filter_visible(self, actor: Actor) -> Self:
        return self.all() if actor.is_administrator else self.filter(user=actor.user)

    def get_for(self, actor: Actor, pk: int) -> "Token":
        if token := self.filter_visible(actor).select_related("user", "pipeline__project").filter(pk=pk).first():
            return token
        raise NotFoundError(f"There is no token {pk}.")

    def filter_active(self) -> Self:
        return self.filter(revoked_at=None, user__is_active=True).exclude(expires_at__lte=timezone.now())


class Token(models.Model):
    """Authenticates API requests as `user`. With `pipeline`, it may only trigger that pipeline."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    pipeline = models.ForeignKey(Pipeline, models.CASCADE, null=True, related_name="tokens")
    digest = models.CharField(max_length=64, unique=True)
    hint = models.CharField(max_length=16)  # the secret's prefix, which identifies the token in lists
    created_at = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField(null=True)
    last_used_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    objects = TokenQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        """One of active, expired, revoked and suspended. A token is suspended while its user is inactive."""
        if self.revoked_at:
            return "revoked"
        if self.expires_at and self.expires_at <= timezone.now():
            return "expired"
        return "active" if self.user.is_active else "suspended"
