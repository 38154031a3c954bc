"""Which upstream names an actor may read.

Access to a project shows the names of its own pipelines, but not those of its external upstreams: the pipelines in
other projects that it depends on.
"""

from collections.abc import Iterable, Sequence

from executions.models import Run
from executions.reasons import Reason, ReasonCode
from pipelines.access import Actor
from pipelines.models import Pipeline


def get_external_ids(project_id: int, upstreams: Iterable[Pipeline]) -> list[int]:
    return [upstream.pk for upstream in upstreams if upstream.project_id != project_id]


def find_hidden_upstreams(actor: Actor | None, external_ids: Iterable[int | None]) -> set[int | None]:
    """Return those of `external_ids` whose names must not be shown to `actor`, with at most one query.

    `actor` is None for text that any member of the dependent project may read. A deleted pipeline, or an unknown one
    (id None), is hidden from everyone but Administrators.
    """
    if actor and actor.is_administrator:
        return set()
    hidden_ids = set(external_ids)
    if actor and hidden_ids:
        visible = Pipeline.objects.filter_visible(actor).filter(pk__in=[pk for pk in hidden_ids if pk])
        hidden_ids -= set(visible.values_list("pk", flat=True))
    return hidden_ids


def redact_reasons(actor: Actor, runs: Sequence[Run]) -> None:
    """Replace, in memory, each reason that names a hidden upstream by one without arguments."""
    external_ids = [run.reason.arguments.get("external_pipeline_ids", ()) for run in runs]
    hidden_ids = find_hidden_upstreams(actor, (pk for ids in external_ids for pk in ids))
    for run, ids in zip(runs, external_ids, strict=True):
        if not hidden_ids.isdisjoint(ids):
            run.reason = Reason(ReasonCode.WAITING_FOR_UPSTREAMS if run.is_active else ReasonCode.UPSTREAM_TIMEOUT)
