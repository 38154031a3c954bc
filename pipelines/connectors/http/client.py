"""The HTTP client of one connection. It enforces the base URL and the rate limit, and retries failed requests."""

import logging
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

import httpx

from pipelines.connectors.base import MAX_ERROR_CHARACTERS, UNTRUSTED_CERTIFICATE_HINT, reveal_secret
from pipelines.connectors.http.content_decoding import ACCEPTED_ENCODINGS
from pipelines.connectors.http.errors import AccessDeniedError, RequestFailedError, StatusError, TransientError
from pipelines.connectors.http.oauth import TokenProvider
from pipelines.connectors.http.options import HttpOptions
from pipelines.connectors.http.retry_policy import RequestFailure, parse_retry_after
from pipelines.connectors.http.url_scope import UrlScope
from pipelines.connectors.tls import create_ssl_context
from pipelines.durations import format_duration
from pipelines.errors import OutcomeUnknownError, StepError

MAX_REDIRECTS = 10
EXCERPT_CHARACTERS = 300
# A gateway sends these when the origin server may have received the request. A 302 follows both a processed request
# and a missing login.
_UNKNOWN_OUTCOME_STATUS_CODES = {302, 502, 504, 520, 524}
# These occur before any byte of the request reaches the server.
_CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)

Result = TypeVar("Result")

# At INFO, httpx logs each URL, which may contain a secret.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)


@dataclass
class HttpRequest:
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | Path | None = None
    has_effects: bool = False  # if True, retried only after status 429
    max_wait: timedelta = timedelta()
    before_send: Callable[[], None] = lambda: None


class HttpClient:
    def __init__(
        self,
        connection: HttpOptions,
        log: logging.Logger | None = None,
        on_token_renewal: Callable[[], object] = lambda: None,
    ) -> None:
        self.connection, self.log = connection, log or logging.getLogger(__name__)
        self.scope = UrlScope(connection.base_url, reveal_secret(connection.secret_path))
        self._next_request_at = 0.0
        verify = connection.verify_certificate and (
            create_ssl_context(connection.ca_file) if connection.ca_file else _get_default_ssl_context()
        )
        self._client = httpx.Client(
            timeout=connection.timeout.total_seconds(),
            verify=verify,
            headers={"User-Agent": "pipebeat", "Accept-Encoding": ACCEPTED_ENCODINGS},
        )

        is_oauth = connection.authentication == "oauth2"
        self._tokens = TokenProvider(connection, self._client, on_token_renewal) if is_oauth else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._client.close()
        # An error may quote the response, and servers may echo the request's credentials.
        if isinstance(error, StepError):
            error.args = (self.connection.mask_secrets(str(error))[:MAX_ERROR_CHARACTERS],)
            raise error from None

    def test_connection(self, path: str) -> str:
        with self._open_response(self.scope.resolve_path(path), HttpRequest()) as response:
            # Many APIs have no resource at their base URL, and a webhook accepts only POST.
            if response.is_success or (not path and response.status_code in (400, 404, 405)):
                hint = "" if response.is_success else " Set `test_path` to test the credentials too."
                hint = " `token_url` issued an access token." + hint if self._tokens else hint
                return f"{self.scope.base.host} responded with {_format_status(response)}.{hint}"
            raise self._create_status_error(response)

    def send_request(
        self, url: httpx.URL, request: HttpRequest, handle_response: Callable[[httpx.Response], Result]
    ) -> Result:
        """Return `handle_response` of the first 2xx response. It is called again if a truncated body causes a retry.

        If `request.has_effects`, a 303 is a success too, and `OutcomeUnknownError` is raised if the server may have
        processed the request. After any other error, the server did not receive the request or rejected it.
        """
        attempt_number = 0
        while True:
            attempt_number += 1
            try:
                with self._open_response(url, request) as response:
                    if _is_accepted(request, response):
                        return handle_response(response)
                    if request.has_effects and response.status_code in _UNKNOWN_OUTCOME_STATUS_CODES:
                        raise _create_unknown_outcome_error(self._create_status_error(response))
                    retry_after = parse_retry_after(response.headers.get("Retry-After", ""), datetime.now(UTC))
                    failure = RequestFailure(self._create_status_error(response), response.status_code, retry_after)
            except TransientError as error:
                failure = RequestFailure(error)
            if (delay := failure.get_retry_delay(attempt_number, request.has_effects)) is None:
                raise failure.error
            self._schedule_retry(delay, request.max_wait, failure.error)

    def _schedule_retry(self, delay_seconds: float, max_wait: timedelta, error: StepError) -> None:
        """Postpone the next request. `_send_once` sleeps once, for the longer of this delay and the rate limit's."""
        if delay_seconds > max_wait.total_seconds():
            raise RequestFailedError(
                f"{error} The next retry is due in {delay_seconds:.0f} s; `max_wait` is {format_duration(max_wait)}."
            )
        self.log.info("%s Retrying in %.0f s.", self.connection.mask_secrets(str(error)), delay_seconds)
        self._next_request_at = max(self._next_request_at, time.monotonic() + delay_seconds)

    @contextmanager
    def _open_response(self, url: httpx.URL, request: HttpRequest) -> Iterator[httpx.Response]:
        """Send `request`, follow redirects within the base URL, and yield the final streaming response."""
        may_be_processed = False
        try:
            for _ in range(MAX_REDIRECTS + 1):
                with closing(self._send_authorized(url, request)) as response:
                    # Other redirect codes change a POST into a GET, which drops the body.
                    keeps_method = request.method == "GET" or response.status_code in (307, 308)
                    if _is_accepted(request, response):
                        yield response
                        return
                    if not (response.has_redirect_location and keeps_method):
                        if may_be_processed:
                            raise self._create_status_error(response)
                        yield response
                        return
                    may_be_processed |= request.has_effects and response.status_code in _UNKNOWN_OUTCOME_STATUS_CODES
                    url = self.scope.resolve_link(url, response.headers["Location"], "A redirect")
            raise StepError(f"{self.scope.base.host} redirected more than {MAX_REDIRECTS} times.")
        except httpx.HTTPError as error:
            transport_error = self._create_transport_error(error)
            may_be_processed |= request.has_effects and not isinstance(error, _CONNECT_ERRORS)
            raise (_create_unknown_outcome_error(transport_error) if may_be_processed else transport_error) from None
        except StepError as error:
            if may_be_processed:
                raise _create_unknown_outcome_error(error) from None
            raise

    def _send_authorized(self, url: httpx.URL, request: HttpRequest) -> httpx.Response:
        """A 401 means that the request was not processed, so it is sent once more with a new access token."""
        response = self._send_once(url, request)
        if self._tokens and response.status_code == 401:
            response.close()
            self._tokens.reject_access_token()
            return self._send_once(url, request)
        return response

    def _send_once(self, url: httpx.URL, request: HttpRequest) -> httpx.Response:
        connection = self.connection
        fixed_query = dict(self.scope.base.params)
        if connection.authentication == "query":
            fixed_query[connection.token_name] = reveal_secret(connection.token)
        headers = httpx.Headers(request.headers, encoding="utf-8")
        headers.update(httpx.Headers(connection.headers | connection.build_auth_headers(), encoding="utf-8"))
        content: bytes | Iterator[bytes] | None
        if isinstance(request.body, Path):
            content, headers["Content-Length"] = _read_chunks(request.body), str(request.body.stat().st_size)
        else:
            content = request.body
        time.sleep(max(0, self._next_request_at - time.monotonic()))
        if connection.requests_per_minute:
            self._next_request_at = time.monotonic() + 60 / connection.requests_per_minute
        if self._tokens:
            try:
                headers["Authorization"] = f"Bearer {self._tokens.get_access_token()}"
            except httpx.HTTPError as error:  # `request` itself was not sent
                raise self._create_transport_error(error) from None
        request.before_send()
        prepared_request = self._client.build_request(
            request.method, merge_query(url, fixed_query), headers=headers, content=content
        )
        return self._client.send(prepared_request, stream=True)

    def _create_transport_error(self, error: httpx.HTTPError) -> StepError:
        timeout_message = f"no response within {format_duration(self.connection.timeout)}"
        cause = timeout_message if isinstance(error, httpx.TimeoutException) else str(error).rstrip(".")
        hint = f" {UNTRUSTED_CERTIFICATE_HINT}" if "CERTIFICATE_VERIFY_FAILED" in cause else ""
        return TransientError(f"The request to {error.request.url.host} failed: {cause}.{hint}")

    def _create_status_error(self, response: httpx.Response) -> StepError:
        body_prefix = ""
        with suppress(httpx.HTTPError):  # the status is known even if the body is truncated
            body_prefix = next(response.iter_text(65_536), "")
        # Mask before truncating, so that no prefix of a secret remains.
        excerpt = " ".join(self.connection.mask_secrets(body_prefix).split())[:EXCERPT_CHARACTERS].replace("\0", "")
        error_type = RequestFailedError if response.status_code == 429 or response.is_server_error else StatusError
        return (AccessDeniedError if response.status_code in (401, 403) else error_type)(
            f"{self.scope.base.host} responded with {_format_status(response)}" + (f": {excerpt}" if excerpt else ".")
        )


def _is_accepted(request: HttpRequest, response: httpx.Response) -> bool:
    """A 303 refers to the result of a request that was processed (RFC 9110, section 15.4.4)."""
    return response.is_success or (request.has_effects and response.status_code == 303)


def _create_unknown_outcome_error(cause: StepError) -> OutcomeUnknownError:
    return OutcomeUnknownError(f"The server may have processed the request, but did not confirm it. {cause}")


def merge_query(url: httpx.URL, query: Mapping[str, str]) -> httpx.URL:
    try:
        return url.copy_merge_params(query) if query else url
    except httpx.InvalidURL as error:
        raise StepError(f"The request's URL is not valid: {error}") from None


@cache
def _get_default_ssl_context() -> ssl.SSLContext:
    """Cached, because loading the CA bundle takes longer than most requests."""
    return httpx.create_ssl_context()


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(65_536):
            yield chunk


def _format_status(response: httpx.Response) -> str:
    return f"{response.status_code} {response.reason_phrase}".strip()
