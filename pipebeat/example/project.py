"""Creates the example project and reports its first runs."""

import shutil
from pathlib import Path

from executions.models import Run, Status
from pipebeat.definitions.apply import apply_files
from pipelines.access import Actor
from pipelines.models import Project
from pipelines.models.projects import get_project_directory

PROJECT_NAME = "example"
PIPELINE_COUNT = 2
EXAMPLE_DIRECTORY = Path(__file__).parent


def create_example_project(home: Path) -> bool:
    """Create the project once per home, so later edits and a deletion persist. Return whether it was created."""
    marker = home / "example-added"
    is_new = not marker.exists() and not has_example_project()
    if is_new:
        orders_path = get_project_directory(PROJECT_NAME) / "orders.csv"
        orders_path.parent.mkdir(exist_ok=True)
        if not orders_path.exists():
            shutil.copyfile(EXAMPLE_DIRECTORY / "orders.csv", orders_path)
        apply_files(Actor.system(), [EXAMPLE_DIRECTORY / "pipebeat.yaml"])
    marker.touch()
    return is_new


def has_example_project() -> bool:
    return Project.objects.filter(name__iexact=PROJECT_NAME).exists()


def get_output_directory() -> Path:
    return get_project_directory(PROJECT_NAME) / "output"


def describe_first_runs() -> list[str]:
    """Return one line per pipeline's first run. Empty until both have finished or one has not succeeded."""
    finished_runs = Run.objects.filter(pipeline__project__name=PROJECT_NAME, finished_at__isnull=False).order_by("id")
    runs = list(finished_runs.values_list("pipeline__name", "status", "reason")[:PIPELINE_COUNT])
    if len(runs) < PIPELINE_COUNT and all(status == Status.SUCCEEDED for _, status, _ in runs):
        return []
    return [f"{PROJECT_NAME}/{name} {status}. {reason}".strip() for name, status, reason in runs]
