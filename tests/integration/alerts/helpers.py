from datetime import timedelta

from django.db.models import F

from executions.database import get_database_time
from executions.models import Alert, Delivery
from executions.services.run_creation import NewRun, create_runs
from tests.support.factories import execute_queued_runs, make_pipeline, make_python_step


def unreliable(run):
    if (error := run.files / f"{run.pipeline}.error").exists():
        raise ValueError(error.read_text())


def make_failable_pipeline(project, name="orders", **options):
    return make_pipeline(
        project,
        name,
        [make_python_step("record_call"), {"type": "python", "function": f"{__name__}:unreliable", "name": "load"}],
        **options,
    )


def run_slot(schedule, error=None, **options):
    """Runs a slot of the schedule to its end, and returns the run's id."""
    flag = schedule.pipeline.project.directory / f"{schedule.pipeline.name}.error"
    flag.write_text(error) if error else flag.unlink(missing_ok=True)
    [created] = create_runs(
        [NewRun(schedule.pipeline_id, "SCHEDULE", get_database_time(), schedule_id=schedule.pk, **options)]
    )
    execute_queued_runs()
    return created.id


def stored():
    return [(alert.kind, alert.count) for alert in Alert.objects.order_by("pk")]


def let_pass(**duration):
    Alert.objects.update(send_at=F("send_at") - timedelta(**duration))
    Delivery.objects.update(due_at=F("due_at") - timedelta(**duration))
