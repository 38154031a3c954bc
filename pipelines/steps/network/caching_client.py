"""An HTTP client that replays the responses that a preview has already received."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from pipelines.connectors.http.client import HttpClient, HttpRequest, Result
from pipelines.steps.download_cache import DownloadCache


def get_client_factory(cache: DownloadCache | None, connection_name: str) -> Callable[..., HttpClient]:
    """Return a callable that takes the arguments of `HttpClient`."""
    return partial(CachingHttpClient, cache, connection_name) if cache else HttpClient


class CachingHttpClient(HttpClient):
    def __init__(self, cache: DownloadCache, cache_prefix: str, *args: Any, **kwargs: Any) -> None:
        """`cache_prefix` identifies the connection, since the keys do not include its credentials."""
        super().__init__(*args, **kwargs)
        self._cache, self._cache_prefix = cache, cache_prefix

    def send_request(
        self, url: httpx.URL, request: HttpRequest, handle_response: Callable[[httpx.Response], Result]
    ) -> Result:
        key = (self._cache_prefix, request.method, str(url), tuple(request.headers.items()), request.body)
        if create_response := self._cache.entries.get(key):
            return handle_response(create_response())

        def record_response(response: httpx.Response) -> Result:
            path = self._cache.create_path()
            create_response = partial(
                httpx.Response,
                response.status_code,
                headers=response.headers,
                stream=_FileStream(path),
                request=response.request,
            )
            response.stream = _RecordingStream(
                response.stream, path, lambda: self._cache.entries.update({key: create_response})
            )
            return handle_response(response)

        return super().send_request(url, request, record_response)


class _RecordingStream(httpx.SyncByteStream):
    """Copies the undecoded body to `path` while it is read, and calls `on_complete` at its end."""

    def __init__(self, stream: object, path: Path, on_complete: Callable[[], None]) -> None:
        assert isinstance(stream, httpx.SyncByteStream)
        self._stream, self._path, self._on_complete = stream, path, on_complete

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("wb") as file:
            for chunk in self._stream:
                file.write(chunk)
                yield chunk
        self._on_complete()

    def close(self) -> None:
        self._stream.close()


class _FileStream(httpx.SyncByteStream):
    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from iter(partial(file.read, 65_536), b"")
