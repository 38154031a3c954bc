"""The options of HTTP steps, and the substitution of placeholders into their requests."""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, field_validator

from pipelines.connectors.http.connection import Http
from pipelines.connectors.http.options import HEADER_NAME_PATTERN
from pipelines.errors import StepError
from pipelines.fields import ConnectionName, Duration
from pipelines.steps import placeholders
from pipelines.steps.base import Step
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext

if TYPE_CHECKING:
    import httpx

    from pipelines.connectors.http.client import HttpClient, HttpRequest

# These headers could route a request to another virtual host or path, or enable request smuggling.
_RESERVED_HEADERS = re.compile(
    r"host|content-length|transfer-encoding|connection|upgrade|te|expect|forwarded|(proxy-)?authorization"
    r"|x-(forwarded-.*|original-ur[il]|rewrite-url|host)"
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|\$\{(?P<bare>[^}]*)\}')


def _render_json(template: str, fill: Callable[[str], str], resolve_placeholder: Callable[[str], Any]) -> str:
    def render_token(match: re.Match[str]) -> str:
        value = fill(json.loads(match[0])) if match["bare"] is None else resolve_placeholder(match["bare"])
        return json.dumps(value, default=placeholders.as_text)

    return _JSON_TOKEN.sub(render_token, template)


def _serialize_json(value: object) -> object:
    return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | list) else value


def _validate_json(template: str) -> str:
    try:
        json.loads(_render_json(template, str, lambda _: None))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"`body` is not valid JSON: {error}") from None
    return template


JsonBody = Annotated[str, BeforeValidator(_serialize_json), AfterValidator(_validate_json)]


class HttpStep(Step):
    connection: ConnectionName
    """An HTTP connection."""
    path: str = ""
    """What follows the connection's base URL, such as `deals`."""
    query: dict[str, str] = {}
    """The URL's parameters, as in `since: ${window_start}`."""
    headers: dict[str, str] = {}
    """More request headers. Credentials belong in the connection."""
    body: JsonBody | None = None
    """JSON to send. A placeholder inside quotes becomes text; one outside keeps its type."""
    max_wait: Duration = timedelta(minutes=5)
    """The longest pause that the server may ask for with `Retry-After`. A longer one fails the step."""

    @field_validator("query", "headers", mode="before")
    @classmethod
    def _convert_values_to_text(cls, pairs: object) -> object:
        """YAML parses `archived: false` and `from: 2027-01-01` as a boolean and a date."""
        if not isinstance(pairs, dict):
            return pairs
        return {
            name: value if isinstance(value, dict | list) else placeholders.as_text(value)
            for name, value in pairs.items()
        }

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if not re.fullmatch(HEADER_NAME_PATTERN, name):
                raise ValueError(f"{name!r} in `headers` is not a valid header name.")
            if _RESERVED_HEADERS.fullmatch(name.lower().replace("_", "-")):
                raise ValueError(f"Only the connection can set the header {name}.")
        return headers

    def create_client(self, ctx: StepContext) -> "HttpClient":
        from pipelines.steps.network.caching_client import get_client_factory

        # Loading a connection registers its secrets for masking, so it is loaded again after a token is renewed.
        load_connection = partial(get_connection, ctx, self.connection, Http)
        client_factory = get_client_factory(ctx.download_cache, self.connection)
        return client_factory(load_connection(), ctx.log, on_token_renewal=load_connection)

    def build_url(self, ctx: StepContext, client: "HttpClient") -> "httpx.URL":
        from pipelines.connectors.http.client import merge_query

        path = placeholders.fill_text(self.path, ctx, partial(quote, safe=""))
        return merge_query(
            client.scope.resolve_path(path), {name: ctx.fill(value) for name, value in self.query.items()}
        )

    def build_request(self, ctx: StepContext, method: str) -> "HttpRequest":
        from pipelines.connectors.http.client import HttpRequest

        headers = {name.lower(): ctx.fill(value).strip() for name, value in self.headers.items()}
        for name, value in headers.items():
            if not value.isprintable():
                raise StepError(f"The header {name} would contain a line break or another control character.")
        if self.body is None:
            return HttpRequest(method, headers, max_wait=self.max_wait)
        body = _render_json(self.body, ctx.fill, partial(placeholders.resolve_expression, ctx=ctx))
        return HttpRequest(
            method, {"content-type": "application/json"} | headers, body.encode(), max_wait=self.max_wait
        )
