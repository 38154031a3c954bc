import re
from base64 import b64encode
from datetime import timedelta
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from pipelines.connectors.base import Connection, reveal_secret
from pipelines.fields import Duration

HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
_NEEDED = {"bearer": ["token"], "basic": ["username"], "header": ["token"], "query": ["token"]}


class Http(Connection):
    """A web API or a webhook. Steps can reach only what lies under its base URL."""

    kind = "http"
    label = "HTTP"

    base_url: str
    """Such as `https://api.example.com/v2`. Paths, redirects and next-page links must stay under it."""
    secret_path: SecretStr | None = None
    """The rest of the base URL, where that is itself the secret, as with most chat webhooks."""
    authentication: Literal["none", "bearer", "basic", "header", "query"] = "none"
    """`bearer`, `header` and `query` send the token; `basic` sends the username and password."""
    token: SecretStr | None = None
    """The token or API key."""
    token_name: str = Field("X-API-Key", pattern=HEADER_NAME)
    """For `header` and `query`: the name under which the token is sent."""
    username: str | None = None
    """For `basic`."""
    password: SecretStr | None = None
    """For `basic`."""
    headers: dict[str, str] = {}
    """Sent with every request. They are not secret."""
    requests_per_minute: int | None = Field(None, ge=1)
    """A step spaces its requests so that it makes no more than this."""
    timeout: Duration = timedelta(seconds=30)
    """How long the server may stay silent."""
    ca_file: str | None = None
    """A file of trusted certificates on the workers, for a server with a private certificate."""
    test_path: str = ""
    """What the Test action asks for, such as `me`."""

    @field_validator("base_url")
    @classmethod
    def _is_plain_address(cls, url: str) -> str:
        parts = urlsplit(url := url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("Give an address that starts with https:// or http://.")
        if "@" in parts.netloc or "?" in url or "#" in url:
            raise ValueError(
                "The base URL is not kept secret, so it cannot hold a password or anything after ? or #. "
                "Use `authentication` or `secret_path`."
            )
        return url

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if not re.fullmatch(r"[ -~]*", text := reveal_secret(token).strip()):
            raise ValueError("A token is one line of ASCII characters.")
        return SecretStr(text) if text else None

    @model_validator(mode="after")
    def _has_credentials(self) -> Self:
        for needed in _NEEDED.get(self.authentication, []):
            if not getattr(self, needed):
                raise ValueError(f"{self.authentication.capitalize()} authentication needs a `{needed}`.")
        if self.authentication == "none" and (self.token or self.password):
            raise ValueError("Choose an `authentication`, or the token or password would never be sent.")
        return self

    def credential_headers(self) -> dict[str, str]:
        return {
            "bearer": {"Authorization": f"Bearer {reveal_secret(self.token)}"},
            "basic": {"Authorization": f"Basic {self._basic()}"},
            "header": {self.token_name: reveal_secret(self.token)},
        }.get(self.authentication, {})

    def plain_secrets(self) -> list[str]:
        path = reveal_secret(self.secret_path).strip("/")
        pieces = [path.partition("?")[0], *(piece for piece in re.split(r"[/?&=]", path) if len(piece) >= 12)]
        return [*super().plain_secrets(), *pieces, *([self._basic()] if self.authentication == "basic" else [])]

    def _basic(self) -> str:
        return b64encode(f"{self.username}:{reveal_secret(self.password)}".encode()).decode()

    def test(self) -> str:
        from pipelines.connectors.http.client import Client

        with Client(self) as client:
            return client.probe(self.test_path)
