"""Which pipelines a schedule may follow: those that its owner can see, and none that would close a circle."""

from collections import defaultdict
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from django.db import connection

from pipelines.access import Actor
from pipelines.errors import InvalidInputError
from pipelines.models import Pipeline, Project
from pipelines.models.pipelines import PipelineQuerySet
from schedules.models import Upstream

GRAPH_LOCK = 0x7062_0001


def candidates(actor: Actor, project: Project) -> PipelineQuerySet:
    """What the actor may name as an upstream of one of this project's pipelines."""
    return (
        Pipeline.objects.filter_visible(actor).filter_visible(Actor(project.owner, actor.via)).select_related("project")
    )


def find_upstreams(actor: Actor, project: Project, names: Iterable[str]) -> dict[str, Pipeline]:
    """By the names given, which are NAME or PROJECT/NAME. What is not found is left out."""
    wanted = {name: name if "/" in name else f"{project.name}/{name}" for name in names}
    if not wanted:
        return {}
    projects, pipelines = zip(*(full.split("/", 1) for full in wanted.values()), strict=True)
    found = {
        str(row): row for row in candidates(actor, project).filter(project__name__in=set(projects), name__in=pipelines)
    }
    return {name: found[full] for name, full in wanted.items() if full in found}


def find_cycle() -> list[int]:
    """The pipelines of a circle in running order, with the first again at the end. Call it after storing new links."""
    with connection.cursor() as cursor:
        # Two edits that are each harmless may close a circle together, so they look one after the other.
        cursor.execute("SELECT pg_advisory_xact_lock(%s)", [GRAPH_LOCK])
    upstreams = defaultdict(set)
    for dependent, upstream in Upstream.objects.order_by().values_list("schedule__pipeline", "pipeline"):
        upstreams[dependent].add(upstream)
    try:
        TopologicalSorter(upstreams).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def build_cycle_error(actor: Actor, cycle: list[int], field: str) -> InvalidInputError:
    visible = Pipeline.objects.filter_visible(actor).select_related("project").in_bulk(cycle)
    path = " → ".join(str(visible.get(pk, "another pipeline")) for pk in cycle)
    return InvalidInputError(f"These pipelines would wait for each other in a circle: {path}.", field)
