"""Audit log queries."""

from datetime import datetime

from django.db.models import Q

from pipelines.access import Actor, Role
from pipelines.models import AuditEntry, Project
from pipelines.models.audit import AuditEntryQuerySet
from pipelines.validation import check_text

INTERFACE_LABELS = {"admin": "Pages", "api": "API", "cli": "Command line", "system": "Automatic"}


def list_audit_entries(
    actor: Actor,
    *,
    project: Project | None = None,
    who: str = "",
    via: str = "",
    text: str = "",
    since: datetime | None = None,
    before: datetime | None = None,
) -> AuditEntryQuerySet:
    """Return the entries, newest first: all for an Administrator, and those of their projects for an owner."""
    filters = {
        "project": project,
        "who__iexact": check_text(who, "who"),
        "via": check_text(via, "via"),
        "at__gte": since,
        "at__lt": before,
    }
    entries = AuditEntry.objects.filter_visible(actor, Role.OWNER).prefetch_related("project")
    entries = entries.filter(**{lookup: value for lookup, value in filters.items() if value})
    if check_text(text, "text"):
        entries = entries.filter(Q(action__icontains=text) | Q(target__icontains=text) | Q(detail__icontains=text))
    return entries
