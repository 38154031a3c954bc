"""The upstream names and summaries of schedules, redacted for an actor."""

from collections.abc import Iterable

from executions.selectors.redaction import find_hidden_upstreams, get_external_ids
from pipelines.access import Actor
from schedules.descriptions import HIDDEN_PIPELINE_NAME
from schedules.models import Schedule


class UpstreamNames:
    """Takes at most one query for all `schedules`, which come from `prefetch_for_display` or `list_with_upstreams`."""

    def __init__(self, actor: Actor, schedules: Iterable[Schedule]) -> None:
        external_ids = (
            pk
            for schedule in schedules
            if (links := schedule.upstream_links)
            for pk in get_external_ids(schedule.pipeline.project_id, (link.pipeline for link in links))
        )
        self.hidden_ids = find_hidden_upstreams(actor, external_ids)

    def get_names(self, schedule: Schedule) -> list[str]:
        links = zip(schedule.upstream_links, schedule.upstream_names, strict=True)
        return [HIDDEN_PIPELINE_NAME if link.pipeline_id in self.hidden_ids else name for link, name in links]

    def get_summary(self, schedule: Schedule) -> str:
        return schedule.build_summary(self.get_names(schedule))


def summarize_schedule(actor: Actor, schedule: Schedule) -> str:
    return UpstreamNames(actor, [schedule]).get_summary(schedule)
