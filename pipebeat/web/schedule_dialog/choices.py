"""What the dialog's lists offer: pipelines, upstreams and time zones. Each is searched on the server."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from django.db.models import Case, When
from django.utils import timezone
from schedules.selectors.upstreams import list_upstream_candidates

from executions.selectors.redaction import find_hidden_upstreams
from pipebeat.web.forms import build_name_filter
from pipelines.access import Actor
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline, Project
from pipelines.models.pipelines import PipelineQuerySet
from schedules.definition import MAX_UPSTREAMS
from schedules.descriptions import HIDDEN_PIPELINE_NAME
from schedules.models import Schedule
from schedules.timing import zones

SHOWN = 50


@dataclass(frozen=True)
class Upstream:
    pk: int
    name: str  # as a definition spells it; empty if the schedule may not have it
    label: str  # what this person may read


def schedulable() -> PipelineQuerySet:
    return Pipeline.objects.filter(archived=False).select_related("project", "published_version")


def upstream_candidates(actor: Actor, project: Project | None) -> PipelineQuerySet:
    return (
        list_upstream_candidates(actor, project)
        if project
        else Pipeline.objects.filter_visible(actor).select_related("project")
    )


def search(pipelines: PipelineQuerySet, text: str) -> list[tuple[int, str, str]]:
    """Id, project and name of the first that match, and of one more if there are more."""
    found = pipelines.order_by("project__name", "name")
    if text:
        # A whole name comes first, or those that contain it could push it off the list.
        whole_first = Case(When(name=text.rpartition("/")[2], then=0), default=1)
        found = found.filter(build_name_filter(text)).order_by(whole_first, "project__name", "name")
    return list(found.values_list("pk", "project__name", "name")[: SHOWN + 1])


def ids_in(text: str) -> list[int]:
    """One too many is let through, for the definition to refuse."""
    numbers = dict.fromkeys(int(part) for part in text.split(",") if part.isdecimal() and len(part) < 19)
    return list(numbers)[: MAX_UPSTREAMS + 1]


def selected(actor: Actor, project: Project | None, schedule: Schedule | None, text: str) -> list[Upstream]:
    """Someone who may not see an upstream that the schedule has can keep it, but does not learn its name."""
    if not (ids := ids_in(text)):
        return []
    allowed = upstream_candidates(actor, project).in_bulk(ids)
    kept = {link.pipeline_id: link.pipeline for link in schedule.upstream_links} if schedule else {}
    hidden_ids, upstreams = find_hidden_upstreams(actor, kept.keys() - allowed.keys()), []
    for pk in ids:
        if pipeline := allowed.get(pk) or kept.get(pk):
            name = pipeline.name if project and pipeline.project_id == project.pk else str(pipeline)
            upstreams.append(Upstream(pk, name, HIDDEN_PIPELINE_NAME if pk in hidden_ids else name))
        else:
            upstreams.append(Upstream(pk, "", "unavailable"))
    return upstreams


def search_zones(text: str) -> list[tuple[str, str]]:
    """By part of the name or of the offset."""
    wanted = text.lower().replace(" ", "_")
    found = [(name, offset) for name, offset in _offsets().items() if wanted in f"{name} {offset}".lower()]
    return sorted(found, key=lambda zone: (wanted != zone[0].lower(), wanted not in zone[0].lower()))


def offset_of(name: str | None) -> str:
    try:
        return _offsets()[zones.get_zone(name or "").key]
    except InvalidInputError:
        return ""


def _offsets() -> dict[str, str]:
    now = timezone.now()
    return _offsets_at(now.replace(minute=now.minute // 15 * 15, second=0, microsecond=0))


@lru_cache(maxsize=1)
def _offsets_at(quarter_hour: datetime) -> dict[str, str]:
    return {name: f"UTC{offset}" for name, offset in zones.list_zone_offsets(quarter_hour)}
