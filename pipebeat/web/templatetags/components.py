"""The parts that pages are built from. They are built into the template engine."""

from datetime import datetime, timedelta
from typing import Any

from django import template
from django.forms import BoundField, CheckboxInput
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import slugify

from pipebeat.web import time_format

register = template.Library()

TONES = {
    "good": ("succeeded", "active", "enabled", "published", "alive", "sent", "arrived"),
    "bad": ("failed", "failing", "lost", "dead", "error", "set aside", "blocked", "timed_out"),
    "busy": ("running",),
    "warn": ("queued", "waiting", "paused", "draining", "missed", "deferred", "needed", "stale"),
}
TONE_OF = {status: tone for tone, statuses in TONES.items() for status in statuses}


@register.filter
def tone(status: str) -> str:
    return TONE_OF.get(str(status).lower(), "plain")


@register.simple_tag
def badge(status: str, label: str = "", colour: str = "") -> SafeString:
    """`colour` is good, bad, busy, warn or plain, for a status that TONES does not list."""
    return format_html('<span class="badge {}">{}</span>', colour or tone(status), label or str(status).capitalize())


@register.simple_tag
def icon(name: str) -> SafeString:
    """One of the Material Symbols. The name stays out of the page's text."""
    return format_html('<span class="icon" data-icon="{}" aria-hidden="true"></span>', name)


@register.simple_tag
def when(instant: datetime | None, form: str = "both") -> str:
    """In the viewer's zone. `form` is both (on two lines), inline, relative or absolute."""
    if not instant:
        return "—"
    local, now = timezone.localtime(instant), timezone.now()
    layout = {
        "both": "{2}<small data-relative>{3}</small>",
        "inline": '{2} <span class="muted">(<span data-relative>{3}</span>)</span>',
        "relative": "<span data-relative>{3}</span>",
        "absolute": "{2}",
    }[form]
    return format_html(
        '<time datetime="{0}" title="{1}">' + layout + "</time>",
        local.isoformat(),
        f"{local:%A %d %B %Y, %H:%M:%S} {local.tzinfo}",
        time_format.absolute(local, now),
        time_format.relative(instant - now),
    )


@register.filter
def duration(length: timedelta | float | None) -> str:
    if length is None or length == "":
        return "—"
    return time_format.duration(length.total_seconds() if isinstance(length, timedelta) else length)


@register.simple_tag
def dialog(target: str, *arguments: Any, **query: Any) -> SafeString:
    """Attributes that make a link open in the modal: `<a {% dialog "schedule_add" pipeline=3 %}>`. Also takes a URL."""
    url = target if target.startswith("/") else reverse(target, args=arguments, query=query)
    return format_html('href="{0}" hx-get="{0}" hx-target="#dialog" hx-swap="innerHTML" aria-haspopup="dialog"', url)


@register.simple_tag(takes_context=True)
def live(context: template.Context, seconds: int, also: str = "") -> SafeString:
    """Attributes of the one region of a page that refreshes itself. `also` lists the #ids of further parts."""
    return format_html(
        'id="live" class="stack" hx-get="{}" hx-trigger="every {}s [isIdle(this)], changed from:body" '
        'hx-select="#live" hx-select-oob="{}" hx-swap="outerHTML" hx-disinherit="hx-select hx-select-oob hx-swap"',
        context["request"].get_full_path(),
        seconds,
        also,
    )


@register.inclusion_tag("web/parts/post.html", takes_context=True)
def post(context: template.Context, label: str, name: str, *arguments: Any, **options: str) -> dict[str, Any]:
    """A button that posts to a named URL. Options: symbol (an icon) and style (primary, danger, quiet, small)."""
    return {"label": label, "url": reverse(name, args=arguments), "csrf_token": context["csrf_token"], **options}


@register.inclusion_tag("web/parts/field.html")
def field(bound: BoundField) -> dict[str, Any]:
    """A Django form's field with its label, help and errors."""
    return {"field": bound, "is_checkbox": isinstance(bound.field.widget, CheckboxInput)}


@register.inclusion_tag("web/parts/pager.html", takes_context=True)
def pager(context: template.Context, page: object) -> dict[str, Any]:
    return {"page": page, "query": context["request"].GET, "path": context["request"].path}


@register.simple_block_tag
def card(content: str, title: str = "", style: str = "") -> SafeString:
    """`style="flush"` drops the padding, for a table. Write the markup by hand to put buttons in the header."""
    header = format_html("<header><h2>{}</h2></header>", title) if title else ""
    return format_html('<section class="card {}">{}<div class="card-body">{}</div></section>', style, header, content)


@register.simple_block_tag
def table(content: str, label: str) -> SafeString:
    """Around a thead and a tbody. It scrolls sideways on a narrow screen, also by keyboard."""
    return format_html(
        '<div class="scroll" id="table-{}" tabindex="0" role="group" aria-label="{}">'
        '<table class="list">{}</table></div>',
        slugify(label),
        label,
        content,
    )


@register.simple_block_tag
def empty(content: str, symbol: str, title: str) -> SafeString:
    """The content says what to do next."""
    return format_html('<div class="empty">{}<p class="empty-title">{}</p>{}</div>', icon(symbol), title, content)
