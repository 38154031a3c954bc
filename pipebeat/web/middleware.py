from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from pipelines.services import files

MAX_FORM_BYTES = 1024**2
# Alpine and htmx evaluate the expressions in their attributes, and charts are sized by inline styles.
POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def limit_request_size(respond: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Django writes an upload to disk before any view can look at its size."""

    def middleware(request: HttpRequest) -> HttpResponse:
        length = request.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > files.MAX_UPLOAD_BYTES + MAX_FORM_BYTES:
            return HttpResponse(files.UPLOAD_TOO_LARGE_MESSAGE, content_type="text/plain", status=413)
        return respond(request)

    return middleware


def add_content_security_policy(
    respond: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """No inline script runs, and a page loads nothing from other sites and posts nothing to them."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = respond(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return middleware
