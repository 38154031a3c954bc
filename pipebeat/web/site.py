"""The admin site: sign-in, and the context common to all pages."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.sites import UnfoldAdminSite

from pipebeat.accounts.sign_in import set_browser_cookie
from pipebeat.web.navigation import build_sidebar


class Site(UnfoldAdminSite):
    login_template = "web/login.html"

    def has_permission(self, request: HttpRequest) -> bool:
        """Admit every active user. Project roles determine what each one can access."""
        return request.user.is_active

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        response: HttpResponse = super().login(request, extra_context)
        if request.method == "POST" and request.user.is_active:
            set_browser_cookie(response, request.user.get_username())
        return response

    def password_change(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        """Redirect, because Django's form would bypass the audit log and the rate limit on password attempts."""
        return redirect("account")

    password_change_done = password_change

    def extra_context(self, context: dict[str, Any], request: HttpRequest) -> dict[str, Any]:
        return {**context, "sidebar": build_sidebar(request)}
