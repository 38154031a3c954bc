"""The options of an HTTP connection, which `HttpClient` reads."""

import re
from base64 import b64encode
from datetime import timedelta
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PrivateAttr, SecretStr, field_validator, model_validator

from pipelines.connectors.base import Connection, reveal_secret
from pipelines.connectors.secret_store import SecretStore
from pipelines.fields import Duration

HEADER_NAME_PATTERN = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
ACCESS_TOKEN_KEY = "_access_token"
_REQUIRED_FIELDS = {
    "bearer": ["token"],
    "basic": ["username"],
    "header": ["token"],
    "query": ["token"],
    "oauth2": ["token_url", "client_id"],
}
_RESERVED_TOKEN_PARAMETERS = {"grant_type", "client_id", "client_secret", "refresh_token", "scope", "body"}


class HttpOptions(Connection):
    base_url: str
    """Such as `https://api.example.com/v2`. Paths, redirects and next-page links must stay under it."""
    secret_path: SecretStr | None = None
    """The rest of the base URL, where that is itself the secret, as with most chat webhooks."""
    authentication: Literal["none", "bearer", "basic", "header", "query", "oauth2"] = "none"
    """`bearer`, `header` and `query` send the token; `basic` sends the username and password."""
    token: SecretStr | None = None
    """The token or API key."""
    token_name: str = Field("X-API-Key", pattern=HEADER_NAME_PATTERN)
    """For `header` and `query`: the name under which the token is sent."""
    username: str | None = None
    """For `basic`."""
    password: SecretStr | None = None
    """For `basic`."""
    token_url: str | None = None
    """For `oauth2`: the provider's token endpoint."""
    client_id: str | None = None
    """For `oauth2`."""
    client_secret: SecretStr | None = None
    """For `oauth2`."""
    refresh_token: SecretStr | None = None
    """For `oauth2`. Without it, the client credentials grant is used. A rotated token replaces it."""
    scope: str | None = None
    """For `oauth2`: the scopes to request, separated by spaces."""
    token_parameters: dict[str, str] = {}
    """For `oauth2`: more parameters of the token request, such as `audience`. They are not secret."""
    headers: dict[str, str] = {}
    """Sent with every request. They are not secret."""
    requests_per_minute: int | None = Field(None, ge=1)
    """The rate limit. Each step spaces its requests so that it makes no more than this."""
    timeout: Duration = timedelta(seconds=30)
    """How long to wait for a response from the server."""
    ca_file: str | None = None
    """A file of trusted certificates on the workers, for a server with a private certificate."""
    verify_certificate: bool = True
    """Check the server's certificate. Without the check, anyone on the network path can read the credentials."""
    test_path: str = ""
    """The path that the Test action requests, such as `me`."""

    _secret_store: SecretStore | None = PrivateAttr(None)

    @field_validator("base_url")
    @classmethod
    def _validate_base_url(cls, url: str) -> str:
        parts = urlsplit(url := url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("`base_url` must be an address that starts with https:// or http://.")
        if "@" in parts.netloc or "?" in url or "#" in url:
            raise ValueError(
                "`base_url` is not kept secret, so it cannot contain a password or anything after ? or #. "
                "Use `authentication` or `secret_path`."
            )
        return url

    @field_validator("token_url")
    @classmethod
    def _validate_token_url(cls, url: str | None) -> str | None:
        if not (url := (url or "").strip()):
            return None
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
        if not (parts.scheme == "https" or is_local) or not parts.hostname or parts.port == 0 or not url.isprintable():
            raise ValueError("`token_url` must start with https://, because it receives the client's secrets.")
        if "@" in parts.netloc:
            raise ValueError("`token_url` is not kept secret, so it cannot contain a password. Use `client_secret`.")
        return url

    @field_validator("token_parameters")
    @classmethod
    def _validate_token_parameters(cls, parameters: dict[str, str]) -> dict[str, str]:
        if reserved_names := sorted(_RESERVED_TOKEN_PARAMETERS & parameters.keys()):
            raise ValueError(f"`token_parameters` cannot set {reserved_names[0]}.")
        return parameters

    @field_validator("client_secret", "refresh_token")
    @classmethod
    def _strip_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        return SecretStr(text) if (text := reveal_secret(secret).strip()) else None

    @field_validator("token")
    @classmethod
    def _validate_token(cls, token: SecretStr | None) -> SecretStr | None:
        if not re.fullmatch(r"[ -~]*", text := reveal_secret(token).strip()):
            raise ValueError("`token` must be one line of ASCII characters.")
        return SecretStr(text) if text else None

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        for field_name in _REQUIRED_FIELDS.get(self.authentication, []):
            if not getattr(self, field_name):
                raise ValueError(f"{self.authentication.capitalize()} authentication needs a `{field_name}`.")
        if self.authentication == "none" and (self.token or self.password):
            raise ValueError("Choose an `authentication`, or the token or password would never be sent.")
        if self.authentication == "none" and (self.client_secret or self.refresh_token):
            raise ValueError("Set `authentication` to oauth2, or `client_secret` and `refresh_token` are never used.")
        if self.authentication == "oauth2" and not (self.client_secret or self.refresh_token):
            raise ValueError("Oauth2 authentication needs a `client_secret`, a `refresh_token`, or both.")
        return self

    def attach_secret_store(self, store: SecretStore) -> None:
        if self.authentication == "oauth2":
            self._secret_store = store

    def get_secret_store(self) -> SecretStore:
        if self._secret_store is None:
            secrets = {name: value.get_secret_value() for name, value in self if isinstance(value, SecretStr)}
            self._secret_store = SecretStore(secrets)
        return self._secret_store

    def build_auth_headers(self) -> dict[str, str]:
        return {
            "bearer": {"Authorization": f"Bearer {reveal_secret(self.token)}"},
            "basic": {"Authorization": f"Basic {self._encode_basic_credentials()}"},
            "header": {self.token_name: reveal_secret(self.token)},
        }.get(self.authentication, {})

    def list_plain_secrets(self) -> list[str]:
        path = reveal_secret(self.secret_path).strip("/")
        segments = [path.partition("?")[0], *(segment for segment in re.split(r"[/?&=]", path) if len(segment) >= 12)]
        return [
            *super().list_plain_secrets(),
            *segments,
            *([self._encode_basic_credentials()] if self.authentication == "basic" else []),
            *(self._list_oauth_secrets() if self.authentication == "oauth2" else []),
        ]

    def _list_oauth_secrets(self) -> list[str]:
        store = self.get_secret_store()
        secrets = store.list_values("client_secret")
        encoded_credentials = [b64encode(f"{self.client_id}:{secret}".encode()).decode() for secret in secrets]
        return secrets + encoded_credentials + store.list_values(ACCESS_TOKEN_KEY) + store.list_values("refresh_token")

    def _encode_basic_credentials(self) -> str:
        return b64encode(f"{self.username}:{reveal_secret(self.password)}".encode()).decode()
