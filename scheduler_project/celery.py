"""The Celery app. It is the default app, so other packages reach it through Celery's `current_app`."""

from celery import Celery, signals

from executions.broker import MAINTENANCE_QUEUE
from pipebeat import config

_TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 2}

# Celery's Django fix-up would close the database connection around every task, and put the working directory on
# the import path.
app = Celery("pipebeat", fixups=[])
app.conf.update(
    broker_url=config.get_broker_url(),
    broker_transport_options=_TIMEOUTS | {"max_retries": 0},
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
    task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
    task_default_queue=MAINTENANCE_QUEUE,
    task_ignore_result=True,
    result_expires=None,
    # No prefetching: a worker consumes a message only when it has an idle process.
    worker_disable_prefetch=True,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
    worker_lost_wait=0.01,
    worker_proc_alive_timeout=60,
    imports=["scheduler_project.worker_imports"],
    beat_scheduler="schedules.beat:Scheduler",
    beat_schedule={"Retention": {"task": "pipebeat.prune", "schedule": 600, "options": {"expire_seconds": 3600}}},
)
if config.read_config().start_method == "spawn":
    app.conf.worker_pool_start_method = "spawn"
app.set_default()


@signals.setup_logging.connect
def _preserve_django_logging(**_: object) -> None:
    """Celery does not reconfigure logging when this signal has a receiver."""
