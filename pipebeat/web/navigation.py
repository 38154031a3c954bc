"""The sidebar."""

from typing import NamedTuple, cast

from django.contrib.auth.models import User
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from pipebeat.alerts.inbox import count_unread_alerts
from pipelines.access import Actor

# Label, icon and URL name. An entry is current on every page whose path begins with its own.
EVERYONE = [
    ("Dashboard", "space_dashboard", "dashboard"),
    ("Projects", "folder", "projects"),
    ("Pipelines", "conversion_path", "pipelines"),
    ("Schedules", "schedule", "schedules"),
    ("Runs", "play_circle", "runs"),
    ("Dependencies", "account_tree", "dependencies"),
    ("Inbox", "inbox", "inbox"),
]
ADMINISTRATORS = [
    ("Workers", "memory", "workers"),
    ("Connections", "cable", "connections"),
    ("Pools", "stacks", "pools"),
    ("Calendars", "calendar_month", "calendars"),
    ("Users", "group", "users"),
    ("Audit log", "history", "audit"),
    ("Periodic tasks", "update", "admin:django_celery_beat_periodictask_changelist"),
]
OWNERS = [("Audit log", "history", "audit")]
DEVELOPERS = [("API tokens", "key", "tokens"), ("API docs", "code", "api:openapi-view")]


class Entry(NamedTuple):
    label: str
    icon: str
    url: str
    current: bool
    unread: int | None


def sidebar(request: HttpRequest) -> list[tuple[str, list[Entry]]]:
    is_administrator = getattr(request.user, "is_superuser", False)
    groups = [("", EVERYONE), ("Administration", ADMINISTRATORS if is_administrator else OWNERS), ("API", DEVELOPERS)]
    return [(heading, entries) for heading, group in groups if (entries := _entries(request, group))]


def _entries(request: HttpRequest, group: list[tuple[str, str, str]]) -> list[Entry]:
    entries = []
    for label, icon, name in group:
        try:
            url = reverse(name)
        except NoReverseMatch:
            continue
        current = request.path == url or (url != "/" and request.path.startswith(url))
        is_counted = name == "inbox" and request.user.is_active
        unread = count_unread_alerts(Actor(cast(User, request.user), "admin")) if is_counted else None
        entries.append(Entry(label, icon, url, current, unread))
    return entries
