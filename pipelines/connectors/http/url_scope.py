"""Restricts a connection to the URLs under its base URL, in any encoding."""

import re
import unicodedata
from urllib.parse import unquote

import httpx

from pipelines.errors import StepError

MAX_DECODE_PASSES = 4  # each proxy and server may percent-decode a path again


class UrlScope:
    def __init__(self, base_url: str, secret_path: str = "") -> None:
        self.display_url = base_url
        self.base = httpx.URL(f"{base_url.rstrip('/')}/{secret_path.lstrip('/')}" if secret_path else base_url)
        self._segments = self.base.raw_path.partition(b"?")[0].decode().rstrip("/").split("/")

    def resolve_path(self, path: str) -> httpx.URL:
        """Resolve `path` relative to the base URL, with or without a leading slash."""
        if not path:
            return self.base
        if re.match(r"[a-zA-Z][\w+.-]*://", path):
            return self.resolve_link(self.base, path, "The path")
        if _has_path_traversal(path.partition("?")[0]):
            raise self._create_scope_error("The path", path)
        origin = self.base.copy_with(raw_path="/".join(self._segments).encode() or b"/")
        prefix = str(self.base).partition("?")[0] if path.startswith("?") else str(origin).rstrip("/") + "/"
        return self.resolve_link(self.base, prefix + path.lstrip("/"), "The path")

    def resolve_link(self, current_url: httpx.URL, link: str, link_description: str) -> httpx.URL:
        try:
            url = current_url.join(link)
            is_in_scope = self._contains(url)
        except (httpx.InvalidURL, ValueError):
            raise StepError(f"{link_description} is not a valid URL.") from None
        if not is_in_scope:
            raise self._create_scope_error(link_description, link)
        return url

    def _contains(self, url: httpx.URL) -> bool:
        path = url.raw_path.partition(b"?")[0].decode()
        return (
            (url.scheme, url.raw_host, url.port) == (self.base.scheme, self.base.raw_host, self.base.port)
            and not url.userinfo
            and not _has_path_traversal(path)
            and list(map(unquote, path.split("/")[: len(self._segments)])) == list(map(unquote, self._segments))
        )

    def _create_scope_error(self, link_description: str, link: str) -> StepError:
        # The query string is omitted, because it may contain a signature.
        return StepError(
            f"{link_description} leads to {link.partition('?')[0]!r}, outside the connection's {self.display_url}."
        )


def _has_path_traversal(path: str) -> bool:
    for _ in range(MAX_DECODE_PASSES):
        path = unicodedata.normalize("NFKC", unquote(path))
    return unquote(path) != path or bool(re.search(r"(?:^|[/\\])\.\.[.\s]*(?:$|[/\\;?#\0])", path))
