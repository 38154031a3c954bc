"""The effect of archiving or deleting pipelines on the schedules that depend on them."""

from collections.abc import Sequence

from django.db.models import QuerySet

from executions import database
from executions.formatting import join_names
from executions.reasons import Reason, ReasonCode
from pipelines.access import Actor
from pipelines.errors import ConflictError
from pipelines.models import Pipeline
from schedules.models import Schedule, Upstream
from schedules.services import transitions
from schedules.slots import next_slot


def require_no_dependents(actor: Actor, pipelines: Sequence[Pipeline]) -> None:
    """Raise `ConflictError` if an unarchived pipeline outside `pipelines` depends on one of them."""
    links = _find_dependent_links(pipelines).filter(schedule__pipeline__archived=False)
    if not (dependent_ids := set(links.values_list("schedule__pipeline", flat=True))):
        return
    visible_dependents = Pipeline.objects.filter_visible(actor).filter(pk__in=dependent_ids).select_related("project")
    dependent_names = [str(dependent) for dependent in visible_dependents]
    if hidden_count := len(dependent_ids) - len(dependent_names):
        dependent_names.append(f"{hidden_count} that you cannot see")
    removed_names = [str(pipeline) for pipeline in pipelines]
    raise ConflictError(f"These pipelines depend on {join_names(removed_names)}: {join_names(dependent_names)}.")


def prepare_pipeline_deletion(pipelines: Sequence[Pipeline]) -> None:
    """Lock the schedules of `pipelines`, and stop those that depend on them with an error."""
    # The lock prevents Beat and finishing upstreams from adding a run to a partly deleted pipeline.
    deleted_schedules = Schedule.objects.filter(pipeline__in=[pipeline.pk for pipeline in pipelines])
    list(transitions.lock_schedules(deleted_schedules).values_list("pk"))
    # A schedule that continued with fewer upstreams would start runs whose input is missing.
    dependents = Schedule.objects.filter(pk__in=_find_dependent_links(pipelines).values("schedule"))
    schedules = list(transitions.lock_schedules(dependents))
    for schedule in schedules:
        next_slot.stop_with_error(schedule, Reason(ReasonCode.UPSTREAM_DELETED))
    transitions.store_schedules(schedules, [], database.get_database_time())


def _find_dependent_links(pipelines: Sequence[Pipeline]) -> QuerySet[Upstream]:
    pipeline_ids = [pipeline.pk for pipeline in pipelines]
    return Upstream.objects.filter(pipeline__in=pipeline_ids).exclude(schedule__pipeline__in=pipeline_ids)
