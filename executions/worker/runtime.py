"""The services that a worker provides to the steps of a run: connections, the time window and pipeline state."""

from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings

from executions.database import retry_on_database_error
from executions.models import Run, Status
from executions.services.claims import Claim
from executions.worker.effects import StepEffect
from executions.worker.recorder import AttemptRecorder, bind_run_logger
from executions.worker.staged_state import StagedState
from pipelines.connectors.base import Connection
from pipelines.errors import UnreachableError
from pipelines.models import StoredConnection
from pipelines.models.projects import get_project_directory
from pipelines.services import projects
from pipelines.services.connections import decrypt_connection
from pipelines.steps.context import StepContext
from pipelines.steps.parameters import resolve_parameter_values
from pipelines.steps.row_flow import get_index

DEFAULT_WINDOW = timedelta(days=1)


def open_project_connection(project_id: int, name: str, add_secrets: Callable[[list[str]], object]) -> Connection:
    stored_connection = retry_on_database_error(StoredConnection.objects.filter(name=name, projects=project_id).first)
    if stored_connection is None:
        raise UnreachableError(f"This project has no connection {name!r}. An Administrator can give it to the project.")
    connection = decrypt_connection(stored_connection)
    add_secrets(connection.list_secrets())
    return connection


def find_last_successful_slot(
    before: datetime, pipeline_id: int | None, schedule_id: int | None = None
) -> datetime | None:
    """Search the schedule's runs, or the pipeline's if `schedule_id` is None. Test runs and backfills are excluded."""
    runs = Run.objects.filter(status=Status.SUCCEEDED, is_test=False, is_backfill=False, scheduled_for__lt=before)
    if schedule_id:
        runs = runs.filter(schedule_id=schedule_id).order_by("-scheduled_for")
    else:
        runs = runs.filter(pipeline=pipeline_id).order_by("-date", "-scheduled_for")
    return retry_on_database_error(runs.values_list("scheduled_for", flat=True).first)


class AttemptRuntime:
    def __init__(self, recorder: AttemptRecorder, claim: Claim) -> None:
        """`claim` describes the run as which the steps execute. Only in a catch-up is it not the recorder's."""
        self.claim = claim
        self.recorder = recorder
        self.state = StagedState(recorder, claim)
        self.effect: StepEffect | None = None  # of the current step
        self.confirm_lease = recorder.confirm_lease

    def create_context(self, scratch: Path) -> StepContext:
        claim = self.claim
        self.ctx = StepContext(
            host=self,
            pipeline=claim.pipeline,
            run_id=claim.id,
            scheduled_for=claim.scheduled_for.astimezone(ZoneInfo(claim.timezone)),
            date=claim.date,
            params={},
            files=get_project_directory(claim.project),
            scratch=scratch,
            log=bind_run_logger(self.recorder),
            memory_limit=settings.PIPEBEAT_TABLE_MEMORY,
            is_backfill=claim.is_backfill,
            is_test=claim.is_test,
        )
        return self.ctx

    def resolve_parameters(self) -> None:
        spec = self.claim.spec
        self.ctx.steps = spec.steps
        if spec.params:
            self.ctx.params = resolve_parameter_values(spec.params, self.claim.params, self.ctx)

    def get_connection(self, name: str) -> Connection:
        return open_project_connection(self.claim.project_id, name, self.recorder.secrets.update)

    def get_hash_key(self) -> bytes:
        return retry_on_database_error(lambda: projects.get_hash_key(self.claim.project_id))

    def get_window_start(self) -> datetime:
        claim, slot = self.claim, None
        if not claim.is_backfill:
            slot = find_last_successful_slot(claim.scheduled_for, claim.pipeline_id, claim.schedule_id)
        return slot or claim.window_start or claim.scheduled_for - DEFAULT_WINDOW

    def get_state(self, key: str) -> Any:
        return self.state.get_value(key)

    def set_state(self, key: str, value: Any, *, immediately: bool = False) -> None:
        if not self.claim.is_test:
            (self.state.store_value if immediately else self.state.stage_value)(key, value)

    def open_effect(self, step_id: str) -> StepEffect:
        self.effect = StepEffect(self.state, self.ctx, get_index(self.claim.spec.steps, step_id))
        return self.effect
