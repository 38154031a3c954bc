"""View decorators (authentication, actor, time zone, error handling) and common responses."""

from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, cast
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST
from psycopg.errors import DeadlockDetected

from pipelines.access import Actor
from pipelines.errors import (
    ConfirmationRequiredError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    PipebeatError,
    UnavailableError,
)

View = Callable[..., HttpResponseBase]
ERROR_RESPONSES = [
    (NotFoundError, 404, "Not found"),
    (ForbiddenError, 403, "Not allowed"),
    (ConflictError, 409, "Not possible now"),
    (UnavailableError, 503, "Not available"),
    (PipebeatError, 400, "That did not work"),
]


def page_view(view: View) -> View:
    """Call `view(request, actor, **url_arguments)` for a signed-in user, with the user's time zone active.

    `NotFoundError` and `ForbiddenError` become 404 and 403. Any other `PipebeatError` in a POST becomes a message on
    the referring page, so a view that must redisplay a form catches `InvalidInputError` itself.
    """

    @never_cache
    @require_http_methods(["GET", "HEAD", "POST"])
    @wraps(view)
    def wrapper(request: HttpRequest, **url_arguments: Any) -> HttpResponseBase:
        response: HttpResponseBase
        if not request.user.is_active:
            response = redirect_to_login(
                get_referrer_url(request, "/") if is_htmx(request) else request.get_full_path()
            )
        else:
            with timezone.override(_get_time_zone(request)):
                try:
                    response = view(request, Actor(cast(User, request.user), "admin"), **url_arguments)
                except PipebeatError as error:
                    response = _build_error_response(request, error)
                except OperationalError as error:
                    if not isinstance(error.__cause__, DeadlockDetected):
                        raise
                    response = _build_error_response(
                        request, ConflictError("Another change was being saved at the same time. Try again.")
                    )
        if is_htmx(request) and isinstance(response, HttpResponseRedirect):
            return HttpResponse(headers={"HX-Redirect": response.url})
        return response

    return wrapper


def post_view(view: View) -> View:
    """A `page_view` that accepts only POST."""
    return require_POST(page_view(view))


def administrator_view(view: View) -> View:
    """A `page_view` that responds with 403 unless the user is an Administrator."""

    @wraps(view)
    def wrapper(request: HttpRequest, actor: Actor, **url_arguments: Any) -> HttpResponseBase:
        actor.require_administrator("open this page")
        return view(request, actor, **url_arguments)

    return page_view(wrapper)


def render_page(request: HttpRequest, template: str, status: int = 200, **context: Any) -> HttpResponse:
    """Render a page or a dialog. `breadcrumbs` and `tabs` in `context` are lists of (label, URL)."""
    in_dialog = request.headers.get("HX-Target") == "dialog"
    base_template = "web/parts/modal.html" if in_dialog else "web/parts/dialog_page.html"
    dialog_context = {"in_dialog": in_dialog, "dialog_base": base_template}
    if request.headers.get("HX-Trigger") == "live":
        context["messages"] = []  # leaves pending messages for the next full page load
    return render(request, template, {**admin.site.each_context(request), **dialog_context, **context}, status=status)


def render_confirmation(
    request: HttpRequest, title: str, text: str, submit_label: str, items: Sequence[object] = (), **context: Any
) -> HttpResponse:
    """Render a confirmation dialog for an irreversible action. It posts to the current URL."""
    return render_page(
        request, "web/confirm.html", title=title, text=text, submit_label=submit_label, items=items, **context
    )


def render_question(request: HttpRequest, title: str, question: ConfirmationRequiredError) -> HttpResponse:
    """Render a dialog whose buttons repeat the request, each with one answer to `question`."""
    values = [
        (name, value) for name, value in request.POST.items() if name not in ("csrfmiddlewaretoken", question.option)
    ]
    return render_page(request, "web/question.html", title=title, question=question, values=values, is_wide=True)


def get_answer(request: HttpRequest, option: str, choices: Collection[str]) -> Any:
    """Return the posted value of `option` if it is one of `choices`, or else None."""
    return value if (value := request.POST.get(option)) in choices else None


def redirect_on_success(
    request: HttpRequest, message: str = "", url: str = "", fallback_url: str = "/"
) -> HttpResponseRedirect:
    """Redirect to `url`, or else to the referring page, or to `fallback_url` if the form was opened directly."""
    if message:
        messages.success(request, message)
    return HttpResponseRedirect(url or get_referrer_url(request, fallback_url))


def get_referrer_url(request: HttpRequest, fallback_url: str) -> str:
    url = request.headers.get("HX-Current-URL") or request.headers.get("Referer", "")
    is_different_page = url != request.build_absolute_uri()
    return url if is_different_page and url_has_allowed_host_and_scheme(url, {request.get_host()}) else fallback_url


def is_htmx(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def _build_error_response(request: HttpRequest, error: PipebeatError) -> HttpResponse:
    status, title = next(
        (status, title) for error_class, status, title in ERROR_RESPONSES if isinstance(error, error_class)
    )
    if is_htmx(request) or (request.method == "POST" and status not in (403, 404)):
        messages.error(request, str(error))
        current_path = request.get_full_path()
        fallback_url = current_path if request.headers.get("Referer", "").endswith(current_path) else "/"
        return HttpResponseRedirect(get_referrer_url(request, fallback_url))
    return render_page(request, "web/error.html", status, title=title, text=str(error))


def _get_time_zone(request: HttpRequest) -> ZoneInfo:
    try:
        return ZoneInfo(unquote(request.COOKIES.get("zone", "UTC")))
    except (KeyError, ValueError, OSError):
        return ZoneInfo("UTC")
