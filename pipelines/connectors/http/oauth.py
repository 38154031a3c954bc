"""Obtains and renews OAuth 2 access tokens, by the client credentials grant or the refresh token grant."""

import re
import time
from collections.abc import Callable
from typing import Any

import httpx

from pipelines.connectors.base import reveal_secret
from pipelines.connectors.http.errors import RequestFailedError, TransientError
from pipelines.connectors.http.options import ACCESS_TOKEN_KEY, HttpOptions

RENEWAL_TIME_KEY = "_renew_at"  # in Unix time
MAX_EXPIRY_MARGIN_SECONDS = 60
# A token that was issued for other values of these options is not valid for this connection.
_TOKEN_OPTIONS = ("authentication", "base_url", "token_url", "client_id")
_TOKEN_FIELD = re.compile(r'((?:access|refresh|id)_?token(?:"\s*:\s*"|=))[^"&\s]+', re.IGNORECASE)
_LOCK_TIMEOUT_FACTOR = 6  # up to two requests, each of which connects, writes and reads within `timeout`


class TokenProvider:
    def __init__(self, connection: HttpOptions, client: httpx.Client, on_renewal: Callable[[], object]) -> None:
        self.connection, self._client, self._on_renewal = connection, client, on_renewal
        self._store = connection.get_secret_store()
        self._rejected_token: str | None = None

    def get_access_token(self) -> str:
        if not self._is_usable(self._store.secrets):
            with self._store.lock_secrets(_TOKEN_OPTIONS, self.connection.timeout * _LOCK_TIMEOUT_FACTOR) as secrets:
                if not self._is_usable(secrets):  # another run may have renewed it
                    self._renew_tokens(secrets)
            self._rejected_token = None
            self._on_renewal()
        # Validated only now, so that a rotated refresh token is stored in any case.
        if not re.fullmatch(r"[!-~]+", token := self._store.secrets[ACCESS_TOKEN_KEY]):
            raise RequestFailedError("The `access_token` from `token_url` is not one word of ASCII characters.")
        return token

    def reject_access_token(self) -> None:
        self._rejected_token = self._store.secrets.get(ACCESS_TOKEN_KEY)

    def _is_usable(self, secrets: dict[str, str]) -> bool:
        is_expired = float(secrets.get(RENEWAL_TIME_KEY, 0)) <= time.time()
        return not is_expired and secrets.get(ACCESS_TOKEN_KEY) not in (None, self._rejected_token)

    def _renew_tokens(self, secrets: dict[str, str]) -> None:
        requested_at = time.time()
        token = self._request_token(secrets.get("client_secret"), secrets.get("refresh_token"))
        lifetime = token.get("expires_in") or float("inf")  # without one, the token is used until a 401
        secrets[ACCESS_TOKEN_KEY] = str(token["access_token"])
        secrets[RENEWAL_TIME_KEY] = str(requested_at + lifetime - min(MAX_EXPIRY_MARGIN_SECONDS, lifetime / 2))
        if secrets.get("refresh_token") and token.get("refresh_token"):
            secrets["refresh_token"] = str(token["refresh_token"])

    def _request_token(self, client_secret: str | None, refresh_token: str | None) -> dict[str, Any]:
        from oauthlib.oauth2 import BackendApplicationClient, OAuth2Error

        connection = self.connection
        oauth_client = BackendApplicationClient(connection.client_id)
        parameters = {"scope": connection.scope, **connection.token_parameters}

        def post_form(auth: httpx.BasicAuth | None, **credentials: str | None) -> httpx.Response:
            if refresh_token:
                body = oauth_client.prepare_refresh_body(refresh_token=refresh_token, **parameters, **credentials)
            else:
                body = oauth_client.prepare_request_body(include_client_id=not auth, **parameters, **credentials)
            headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
            return self._client.post(
                str(connection.token_url), content=body, headers=headers, auth=auth or httpx.Auth()
            )

        # RFC 6749 requires servers to accept Basic authentication, but many read the credentials only from the body.
        responses = [post_form(httpx.BasicAuth(str(connection.client_id), client_secret))] if client_secret else []
        if not responses or (responses[0].status_code in (400, 401, 403) and "invalid_grant" not in responses[0].text):
            responses.append(post_form(None, client_id=connection.client_id, client_secret=client_secret))
        if not responses[-1].is_success:
            raise self._create_error(responses)
        try:
            return dict(oauth_client.parse_request_body_response(responses[-1].text))
        except (OAuth2Error, ValueError, TypeError, AttributeError) as error:
            # The body is not quoted, because it may contain a token.
            cause = error if isinstance(error, OAuth2Error) else "the response is malformed."
            raise RequestFailedError(f"`token_url` returned no access token: {cause}") from None

    def _build_excerpt(self, response: httpx.Response) -> str:
        """An error response may contain a token that is not stored, and so is not a known secret."""
        return " ".join(_TOKEN_FIELD.sub(r"\1***", self.connection.mask_secrets(response.text)).split())[:300]

    def _create_error(self, responses: list[httpx.Response]) -> RequestFailedError:
        causes = dict.fromkeys(f"{response.status_code} {self._build_excerpt(response)}" for response in responses)
        message = f"`token_url` responded with {'; and with the credentials in the body, '.join(causes)}"
        if responses[-1].status_code == 429 or responses[-1].is_server_error:
            return TransientError(message)
        if reveal_secret(self.connection.refresh_token) and "invalid_grant" in message:
            return RequestFailedError(f"{message} The `refresh_token` has expired or was revoked. Save a new one.")
        return RequestFailedError(f"{message} Check `client_id`, `client_secret` and `scope`.")
