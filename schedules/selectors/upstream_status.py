"""Where a schedule stands with each of its upstreams."""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

from executions import database
from executions.formatting import join_names
from executions.models import Run
from pipelines.access import Actor
from pipelines.models import Pipeline
from schedules.dependencies.wait_conditions import Inputs
from schedules.descriptions import HIDDEN_PIPELINE_NAME
from schedules.models import Schedule, Upstream, UpstreamEvent
from schedules.selectors.upstream_names import UpstreamNames

State = Literal["arrived", "needed", "stale", "no_slot", "no_access", "archived"]
LABELS: dict[State, str] = {
    "arrived": "Arrived",
    "needed": "Still needed",
    "stale": "Stale",
    "no_slot": "No slot that day",
    "no_access": "The owner has no access",
    "archived": "Archived",
}
VERBS = {"succeeded": "succeed", "failed": "fail", "finished": "finish"}
Standing = tuple[State, int | None]


@dataclass(frozen=True)
class Need:
    """Of an upstream that the asker may not see, neither `pipeline` nor `run_id` is given, nor its name."""

    name: str
    state: State
    pipeline: Pipeline | None
    run_id: int | None  # the outcome that has arrived, or is stale

    @property
    def label(self) -> str:
        return LABELS[self.state]


@dataclass(frozen=True)
class Needs:
    upstreams: list[Need]
    date: dt.date | None  # the day for which it is gathering outcomes, if that is settled
    summary: str


def get_dependency_status(actor: Actor, schedule: Schedule) -> Needs:
    """Empty for a schedule without upstreams."""
    schedule = Schedule.objects.prefetch_for_display().get_for(actor, pk=schedule.pk)
    if not (links := schedule.upstream_links):
        return Needs([], None, "")
    now = database.get_database_time()
    day, standings = _awaited(schedule, links, now) if schedule.is_timed else _gathered(schedule, now)
    hidden_ids = UpstreamNames(actor, [schedule]).hidden_ids
    found = []
    for link, name in zip(links, schedule.upstream_names, strict=True):
        state, run_id = standings.get(link.pk, ("needed", None))
        if not link.is_accessible:
            state, run_id = "no_access", None
        elif link.pipeline.archived and state != "arrived":
            state = "archived"
        seen = link.pipeline_id not in hidden_ids
        found.append(
            Need(name, state, link.pipeline, run_id) if seen else Need(HIDDEN_PIPELINE_NAME, state, None, None)
        )
    return Needs(found, day, _summary(schedule, found, day))


def _awaited(schedule: Schedule, links: list[Upstream], now: dt.datetime) -> tuple[dt.date, dict[int, Standing]]:
    held = Run.objects.filter_unstarted().filter(
        pipeline=schedule.pipeline_id, is_blocked_by_backlog=False, schedule=schedule, is_waiting_for_upstream=True
    )
    day = held.order_by("pk").values_list("date", flat=True).first()
    day = day or (schedule.next_run or now).astimezone(dt.UTC if schedule.error else ZoneInfo(schedule.timezone)).date()
    inputs = Inputs([schedule.pk], [day])
    standings: dict[int, Standing] = {}
    for link in links:
        if run_id := inputs.successes.get((link.pipeline_id, day)):
            standings[link.pk] = "arrived", run_id
        elif not inputs.is_expected(link.pipeline_id, day):
            standings[link.pk] = "no_slot", None
    return day, standings


def _gathered(schedule: Schedule, now: dt.datetime) -> tuple[dt.date | None, dict[int, Standing]]:
    """An outcome is stale when it is older than `within`, or for an earlier day than another upstream's."""
    arrivals = list(
        UpstreamEvent.objects.filter(upstream__schedule=schedule).order_by("at" if schedule.within else "date")
    )
    day = arrivals[-1].date if arrivals and not schedule.within else None
    standings: dict[int, Standing] = {}
    for arrival in arrivals:
        fresh = arrival.at >= now - schedule.within if schedule.within else arrival.date == day
        standings[arrival.upstream_id] = "arrived" if fresh else "stale", arrival.run_id
    return day, standings


def _summary(schedule: Schedule, found: list[Need], day: dt.date | None) -> str:
    names = defaultdict(list)
    for need in found:
        names[need.state].append(need.name)
    sentences = []
    if awaited := names["needed"] + names["stale"]:
        word = "and" if schedule.is_timed or schedule.require == "all" else "or"
        sentences.append(
            f"Waiting for {join_names(awaited, word)} to {VERBS[schedule.outcome]}{f' for {day}' if day else ''}."
        )
    if names["stale"]:
        sentences.append(f"The last outcome of {join_names(names['stale'])} is too old to count.")
    if names["no_access"]:
        sentences.append(f"The project's owner no longer has access to {join_names(names['no_access'])}.")
    if archived := names["archived"]:
        sentences.append(
            f"It depends on {join_names(archived)}, which {'are' if len(archived) > 1 else 'is'} archived."
        )
    return " ".join(sentences) or f"It has all that it needs{f' for {day}' if day else ''}."
