"""Bearer token authentication and the API's rate limits."""

from typing import cast

from django.conf import settings
from django.http import HttpRequest
from ninja.security import HttpBearer

from pipebeat.accounts import tokens
from pipebeat.accounts.models import Token
from pipebeat.accounts.rate_limits import RateLimit
from pipebeat.accounts.sign_in import get_client_address
from pipebeat.api.errors import HttpStatusError
from pipelines.access import Actor
from pipelines.errors import ForbiddenError

TRIGGER_ONLY_MESSAGE = "This token may only trigger its own pipeline."
INVALID_TOKEN_LIMIT = RateLimit("wrong-tokens", 60, 60)


class AuthenticatedRequest(HttpRequest):
    """A request with a valid token."""

    auth: Actor
    token: Token


class PersonalToken(HttpBearer):
    def __init__(self, *, allows_pipeline_tokens: bool = False) -> None:
        """An endpoint that sets `allows_pipeline_tokens` must itself restrict such a token to its pipeline."""
        super().__init__()
        self.allows_pipeline_tokens = allows_pipeline_tokens

    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        if not (stored_token := tokens.authenticate_token(token.strip())):
            # Only failures count, so invalid tokens cannot lock out a valid token from the same address.
            _enforce_rate_limit(
                INVALID_TOKEN_LIMIT, get_client_address(request), "calls with an invalid, expired or revoked token"
            )
            return None
        limit = RateLimit("api", settings.PIPEBEAT_API_CALLS_PER_MINUTE, 60)
        # A pipeline token is often issued to a third party, so it has a quota separate from its owner's.
        _enforce_rate_limit(limit, (stored_token.user_id, stored_token.pipeline_id and stored_token.pk), "calls")
        if stored_token.pipeline_id and not self.allows_pipeline_tokens:
            raise ForbiddenError(TRIGGER_ONLY_MESSAGE)
        cast(AuthenticatedRequest, request).token = stored_token
        return Actor(stored_token.user, "api")


def _enforce_rate_limit(limit: RateLimit, key: object, description: str) -> None:
    if retry_after := limit.record_attempt(key):
        message = f"The limit is {limit.max_attempts:,} {description} a minute. Try again in {retry_after} s."
        raise HttpStatusError(429, message, **{"Retry-After": str(retry_after)})
