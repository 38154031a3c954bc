"""Worker control and maintenance mode. A worker applies the desired state in its `Node` row within a second."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from executions.models import Node, Run
from executions.services.run_status import unblock_next_runs
from pipelines.access import Actor
from pipelines.errors import ConflictError, InvalidInputError
from pipelines.models import Installation
from pipelines.services import audit
from pipelines.validation import check_name

MAX_CONCURRENCY = 256
MAX_QUEUE_COUNT = 100


def drain_worker(actor: Actor, worker: Node) -> None:
    """The worker finishes its runs and claims no more."""
    _set_desired_state(actor, worker, "drained", state=Node.State.DRAINING)


def resume_worker(actor: Actor, worker: Node) -> None:
    _set_desired_state(actor, worker, "resumed", state=Node.State.ACTIVE)


def shut_down_worker(actor: Actor, worker: Node) -> None:
    """The worker finishes its runs and exits."""
    _set_desired_state(actor, worker, "shut down", state=Node.State.STOPPING)


def resize_worker(actor: Actor, worker: Node, concurrency: int) -> None:
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        message = f"A worker's concurrency must be from 1 to {MAX_CONCURRENCY} processes, not {concurrency}."
        raise InvalidInputError(message, "concurrency")
    _set_desired_state(actor, worker, "resized", concurrency=concurrency)


def set_queues(actor: Actor, worker: Node, names: Sequence[str]) -> None:
    _set_desired_state(actor, worker, "changed the queues of", queues=validate_queue_names(names))


def validate_queue_names(names: Sequence[str]) -> list[str]:
    """Return `names` without duplicates."""
    if not 1 <= len(names) <= MAX_QUEUE_COUNT:
        raise InvalidInputError(f"A worker must serve from 1 to {MAX_QUEUE_COUNT} queues, not {len(names)}.", "queues")
    return [check_name(name, "queues") for name in dict.fromkeys(names)]


@transaction.atomic
def set_maintenance(actor: Actor, paused: bool) -> None:
    """Pause or resume all scheduling. Manual runs still start. On resuming, schedules catch up as after an outage."""
    actor.require_administrator("pause or resume scheduling")
    Installation.objects.get_or_create(pk=1)
    if Installation.objects.filter(~Q(maintenance=paused)).update(maintenance=paused, maintenance_changed_at=Now()):
        audit.record_action(actor, "paused" if paused else "resumed", "all scheduling")
    if not paused:
        _release_held_runs()


@transaction.atomic
def pause_after_restore(actor: Actor) -> None:
    """Pause scheduling, and hold every active run until it is resumed: the original may have completed them since."""
    set_maintenance(actor, True)
    Run.objects.filter_active().update(is_held=True)


def _release_held_runs() -> None:
    held_runs = Run.objects.filter_active().filter(is_held=True)
    pipeline_ids = set(held_runs.values_list("pipeline_id", flat=True).distinct())
    held_runs.update(is_held=False)
    unblock_next_runs(pipeline_ids)


@transaction.atomic
def _set_desired_state(actor: Actor, worker: Node, audit_action: str, **values: object) -> None:
    actor.require_administrator("control a worker")
    if not Node.objects.filter(pk=worker.pk).exclude(state=Node.State.STOPPING).update(**values):
        raise ConflictError(f"{worker} is shutting down.")
    audit.record_action(actor, f"{audit_action} worker", worker, detail=", ".join(map(str, values.values())))
