"""Processes a queued preview in a pool process, within the preview time and memory limits."""

import faulthandler
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from executions.database import close_connection, retry_on_database_error
from executions.models import Preview
from executions.services.previews import (
    CANDIDATE_TIMEOUT_SECONDS,
    GRACE_SECONDS,
    PreviewResult,
    finish_previews,
    get_max_preview_age,
)
from executions.worker import process
from executions.worker.preview_runner import run_preview
from pipelines.definition import PipelineSpec


def process_preview(preview_id: int) -> None:
    row = Preview.objects.filter(pk=preview_id)
    waiting = row.filter(state=Preview.State.WAITING)
    if not retry_on_database_error(lambda: waiting.update(state=Preview.State.RUNNING, started_at=Now())):
        return
    preview = row.select_related("project").get()
    scratch = Path(settings.PIPEBEAT_HOME, "previews", str(preview_id))
    now = timezone.now().astimezone(ZoneInfo(preview.timezone))
    spec = PipelineSpec.model_validate_json(preview.definition)
    with _apply_limits(row, spec, scratch) as set_partial_result:
        result = run_preview(
            preview.project, preview.pipeline, spec, preview.params, preview.rows, now, scratch, set_partial_result
        )
    retry_on_database_error(lambda: finish_previews(row, result, spec))
    shutil.rmtree(scratch, ignore_errors=True)
    _remove_expired_directories(scratch.parent)


def _remove_expired_directories(scratch_root: Path) -> None:
    """A worker that is killed during a preview cannot remove its scratch directory."""
    for directory in scratch_root.glob("*"):
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > get_max_preview_age().total_seconds():
                shutil.rmtree(directory)


@contextmanager
def _apply_limits(
    row: QuerySet[Preview], spec: PipelineSpec, scratch: Path
) -> Iterator[Callable[[PreviewResult], None]]:
    """Exit the pool process if the preview exceeds a limit or is superseded. The worker then replaces the process.

    Yield a function that sets a partial result, which is then stored instead of the limit's error. Its first call
    starts the timeout for reading candidates.
    """
    max_seconds, max_megabytes = settings.PIPEBEAT_PREVIEW_SECONDS, settings.PIPEBEAT_PREVIEW_MEMORY_MB
    finished, started_at = threading.Event(), time.monotonic()
    partial_result: PreviewResult | None = None

    def set_partial_result(result: PreviewResult) -> None:
        nonlocal partial_result, max_seconds
        partial_result = result
        max_seconds = min(max_seconds, time.monotonic() - started_at + CANDIDATE_TIMEOUT_SECONDS)

    def get_abort_message() -> str:
        elapsed = time.monotonic() - started_at
        if elapsed > max_seconds:
            return f"The preview exceeded its time limit of {max_seconds:g} seconds. Start a test run instead."
        if process.measure_resident_bytes(process.list_process_tree(os.getpid())) > max_megabytes * 2**20:
            return f"The preview exceeded its memory limit of {max_megabytes:,} MB. Start a test run instead."
        if elapsed > GRACE_SECONDS and not retry_on_database_error(row.filter(state=Preview.State.RUNNING).exists):
            return "The preview was replaced or deleted."
        return ""

    def watch_limits() -> None:
        while not finished.wait(0.2):
            if message := get_abort_message():
                try:
                    finish_previews(row, partial_result or PreviewResult(error=message), spec)
                    shutil.rmtree(scratch, ignore_errors=True)
                finally:
                    os._exit(1)
        close_connection()

    watchdog = threading.Thread(target=watch_limits, name="preview", daemon=True)
    watchdog.start()
    # This timer also fires while a step holds the GIL.
    faulthandler.dump_traceback_later(max_seconds + GRACE_SECONDS, exit=True, file=sys.__stderr__ or 2)
    try:
        yield set_partial_result
    finally:
        finished.set()
        watchdog.join()
        faulthandler.cancel_dump_traceback_later()
