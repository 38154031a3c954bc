"""Entry points of the worker and Beat processes. Django must be set up, which creates the default Celery app."""

import os
import signal
import warnings


def run_worker(concurrency: int | None, queues: list[str], name: str | None = None) -> None:
    from celery.app import app_or_default
    from celery.exceptions import SecurityWarning

    from executions.worker.main import run_celery_worker

    # The warning about running as root recommends --uid, an option that `pipebeat worker` does not have.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    run_celery_worker(app_or_default(), concurrency or os.cpu_count() or 2, queues or ["default"], name)


def run_beat() -> None:
    from celery.app import app_or_default
    from celery.beat import Service

    app = app_or_default()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    Service(app, scheduler_cls=app.conf.beat_scheduler).start()
