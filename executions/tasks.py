"""The Celery tasks of this app. Producers send them by name, so that they need not import the worker."""

from celery import shared_task

from executions.broker import WORK_TASK
from executions.services.previews import PREVIEW_TASK
from executions.worker.claim_loop import process_runs
from executions.worker.main import get_node_id
from executions.worker.preview_requests import process_preview


@shared_task(name=WORK_TASK)
def process_runs_task(poll_timeout: float = 0) -> None:
    process_runs(get_node_id(), poll_timeout=poll_timeout)


@shared_task(name=PREVIEW_TASK)
def process_preview_task(preview_id: int) -> None:
    process_preview(preview_id)
