"""The pipelines that a schedule may name as upstreams."""

from collections.abc import Iterable

from pipelines.access import Actor
from pipelines.models import Pipeline, Project
from pipelines.models.pipelines import PipelineQuerySet


def list_upstream_candidates(actor: Actor, project: Project) -> PipelineQuerySet:
    """Return the pipelines that both `actor` and the owner of `project` can see."""
    return (
        Pipeline.objects.filter_visible(actor).filter_visible(Actor(project.owner, actor.via)).select_related("project")
    )


def find_upstreams(actor: Actor, project: Project, names: Iterable[str]) -> dict[str, Pipeline]:
    """Map each of `names`, NAME or PROJECT/NAME, to its candidate. Names that match none are omitted."""
    paths_by_name = {name: name if "/" in name else f"{project.name}/{name}" for name in names}
    if not paths_by_name:
        return {}
    project_names, pipeline_names = zip(*(path.split("/", 1) for path in paths_by_name.values()), strict=True)
    candidates = list_upstream_candidates(actor, project).filter(
        project__name__in=set(project_names), name__in=pipeline_names
    )
    pipelines_by_path = {str(pipeline): pipeline for pipeline in candidates}
    return {name: pipelines_by_path[path] for name, path in paths_by_name.items() if path in pipelines_by_path}
