"""A clock that the test moves, and a worker whose runs end as the test says.

The clock's day lies far ahead, because workers go by the real time and would find any earlier deadline expired.
"""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from threading import Barrier
from types import SimpleNamespace

from django.db import connection, transaction
from django.db.models.functions import Now

from executions.models import Node, Run
from executions.reasons import NO_REASON, Reason, ReasonCode
from executions.retry_policy import AttemptResult
from executions.services import claims, run_status
from executions.services.run_control import trigger_run
from executions.worker.runtime import AttemptRuntime
from pipelines.validation import validate_model
from schedules.calendar_definition import CalendarDefinition
from schedules.models import Schedule
from schedules.services.calendars import save_calendar
from schedules.services.dispatcher import dispatch_due_schedules
from tests.support.factories import SYSTEM, make_pipeline, make_worker

MONDAY = date(2080, 1, 1)


def at(text, day=0):
    """A time on the clock's first day, or so many days later."""
    return datetime.combine(MONDAY + timedelta(days=day), time.fromisoformat(text), UTC)


class Clock:
    def __init__(self):
        self.now = at("00:00:30")

    def set(self, moment, day=0):
        """Time passes while Beat is down."""
        self.now = at(moment, day) if isinstance(moment, str) else moment

    def tick(self, moment=None, day=0):
        self.set(moment or self.now, day)
        while dispatch_due_schedules(self.now):
            pass


def make_pipelines(project, *names):
    return [make_pipeline(project, name) for name in names]


def make_calendar(name="office", actor=SYSTEM, **options):
    return save_calendar(actor, validate_model(CalendarDefinition, {"name": name, **options}))


def make_beat():
    return Node.objects.create(kind="beat", name="beat", host="here", pid=1, version="0")


def fresh(schedule):
    return Schedule.objects.prefetch_for_display().get(pk=schedule.pk)


def runs_of(owner):
    return list(owner.runs.order_by("scheduled_for", "pk"))


def ledger_of(owner):
    return [(f"{run.scheduled_for:%H:%M}", run.cause or run.status) for run in runs_of(owner)]


def take(pipeline):
    """Claim the pipeline's next run, whatever else is waiting."""
    worker = Node.objects.filter(queues=["chosen"]).first() or make_worker(["chosen"])
    Node.objects.filter(pk=worker.pk).update(heartbeat_at=Now())
    run = (
        pipeline.runs.filter_unstarted()
        .filter(is_waiting_for_upstream=False, is_blocked_by_backlog=False)
        .order_by("-priority", "pk")
        .first()
    )
    Run.objects.filter(pk=run.pk).update(queue="chosen")
    return claims.claim_next_run(worker.pk, claims.generate_fencing_token())


@transaction.atomic
def end(claim, ending="succeeded"):
    assert run_status.finish_attempt(
        claim,
        AttemptResult(
            ending, NO_REASON if ending == "succeeded" else Reason(ReasonCode.RUN_ERROR, {"message": "It broke."})
        ),
    )
    return Run.objects.get(pk=claim.id)


def finish(pipeline, ending="succeeded"):
    return end(take(pipeline), ending)


def run_by_hand(pipeline, ending="succeeded", day=0):
    trigger_run(SYSTEM, pipeline, scheduled_for=at("05:00", day))
    return finish(pipeline, ending)


def window_start(claim):
    return AttemptRuntime.get_window_start(SimpleNamespace(claim=claim))


def together(*actions):
    """Start them at the same instant, each with a connection of its own."""
    barrier = Barrier(len(actions))

    def perform(action):
        try:
            connection.ensure_connection()
            barrier.wait(30)
            return action()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(perform, actions))
