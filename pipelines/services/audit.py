"""Every function that changes something on a person's behalf records it here, in the same transaction."""

from collections.abc import Iterable

from pipelines.access import Actor
from pipelines.models import AuditEntry


def build_entry(
    actor: Actor, action: str, target: object, project_id: int | None = None, detail: str = ""
) -> AuditEntry:
    return AuditEntry(
        who=actor.name, via=actor.via, action=action, target=str(target), project_id=project_id, detail=detail
    )


def record_entries(entries: Iterable[AuditEntry]) -> None:
    AuditEntry.objects.bulk_create(entries)


def record_action(actor: Actor, action: str, target: object, project_id: int | None = None, detail: str = "") -> None:
    record_entries([build_entry(actor, action, target, project_id, detail)])
