from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from executions.models import Alert
from pipebeat.alerts import inbox
from pipebeat.web.pages import page_view, post_view, redirect_on_success, render_page
from pipebeat.web.pagination import paginate_request
from pipelines.access import Actor

TONES = {Alert.Kind.RECOVERED: "good", Alert.Kind.MISSED: "warn", Alert.Kind.AT_RISK: "warn"}


@page_view
def listing(request: HttpRequest, actor: Actor) -> HttpResponse:
    only_unread = "unread" in request.GET
    found = paginate_request(request, inbox.list_alerts(actor, unread=only_unread), "-last_at", "-pk", size=25)
    found.rows = [(alert, TONES.get(alert.kind, "bad")) for alert in found]
    context: dict[str, Any] = {"alerts": found, "only_unread": only_unread, "unread": inbox.count_unread_alerts(actor)}
    return render_page(request, "administration/inbox.html", title="Inbox", **context)


@post_view
def read(request: HttpRequest, actor: Actor, pk: int) -> HttpResponse:
    """With `open`, go on to what the alert is about."""
    alert = inbox.list_alerts(actor).get_for(actor, pk=pk)
    inbox.mark_read(actor, [pk])
    return redirect_on_success(request, url=alert.path if "open" in request.POST else "", fallback_url=reverse("inbox"))


@post_view
def read_all(request: HttpRequest, actor: Actor) -> HttpResponse:
    inbox.mark_read(actor)
    return redirect_on_success(request, fallback_url=reverse("inbox"))
