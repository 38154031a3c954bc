"""Claims a queued run for a worker, and describes the resulting attempt."""

import datetime as dt
import json
import os
import secrets
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID

from django.conf import settings
from pydantic import TypeAdapter

from executions import sql
from executions.database import execute_query
from executions.retry_policy import Checkpoint, RunProgress
from pipelines.definition import PipelineSpec
from pipelines.step_ids import parse_steps

_INITIAL_PROGRESS = RunProgress()


def get_max_heartbeat_age() -> dt.timedelta:
    """A worker with an older heartbeat starts no work, because its lease could expire and be recovered meanwhile."""
    return dt.timedelta(seconds=settings.PIPEBEAT_LEASE_SECONDS * 0.6)


def get_checkpoint_directory(run_id: int) -> Path:
    """Return the directory that stores the tables of a run's checkpoints, one subdirectory for each."""
    return Path(settings.PIPEBEAT_HOME, "saved", str(run_id))


@cache
def _get_scratch_root(home: Path) -> Path:
    return Path(home, "scratch")


@lru_cache(maxsize=256)
def _parse_definition(definition: str) -> PipelineSpec:
    return PipelineSpec.model_validate_json(definition)


@cache
def _get_adapter(stored_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(stored_type)


def parse_checkpoint(value: object) -> Checkpoint:
    checkpoint: Checkpoint = _get_adapter(Checkpoint).validate_python(value)
    return checkpoint


@dataclass(slots=True)
class Claim:
    """A running attempt. JSON columns are parsed on access."""

    id: int  # of the run
    number: int  # of the attempt
    fencing_token: int
    pipeline_id: int
    pipeline: str
    project_id: int
    project: str
    definition: str
    schedule_id: int | None
    source: str
    queue: str
    pool: str
    scheduled_for: dt.datetime
    timezone: str
    date: dt.date
    window_start: dt.datetime | None
    params_json: str
    is_test: bool
    is_backfill: bool
    triggers_dependents: bool
    progress_json: str | None
    step_records_json: str
    committed_checkpoint_json: str | None
    log_length: int
    has_success_listeners: bool  # at the time of the claim

    @property
    def spec(self) -> PipelineSpec:
        return _parse_definition(self.definition)

    @property
    def params(self) -> dict[str, Any]:
        params: dict[str, Any] = json.loads(self.params_json)
        return params

    @property
    def step_records(self) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = json.loads(self.step_records_json)
        return records

    @property
    def progress(self) -> RunProgress:
        """The run's progress, including the checkpoint that this attempt has committed."""
        progress = _INITIAL_PROGRESS
        if self.progress_json:
            progress = _get_adapter(RunProgress).validate_json(self.progress_json)
        if not self.committed_checkpoint_json:
            return progress
        # From the raw JSON, so that a node without one of the version's plug-ins can still recover the attempt.
        step_ids = [step_id for step_id, _ in parse_steps(self.definition)]
        return progress.advance_to(_get_adapter(Checkpoint).validate_json(self.committed_checkpoint_json), step_ids)

    @property
    def scratch_directory(self) -> Path:
        return _get_scratch_root(settings.PIPEBEAT_HOME) / f"{self.id}-{self.fencing_token}"


def generate_fencing_token() -> int:
    return secrets.randbits(62) | 1 << 62


def build_claim_parameters(node: UUID, fencing_token: int) -> dict[str, Any]:
    return {"node": node, "pid": os.getpid(), "next_token": fencing_token, "max_heartbeat_age": get_max_heartbeat_age()}


def claim_next_run(node: UUID, fencing_token: int) -> Claim | None:
    """Raises `IntegrityError` if another worker concurrently claimed the same pipeline or pool slot."""
    rows = execute_query(sql.CLAIM_RUN, build_claim_parameters(node, fencing_token))
    return Claim(*rows[0]) if rows else None


def has_claimable_run(node: UUID) -> bool:
    return bool(execute_query(sql.FIND_CLAIMABLE_RUN, {"node": node, "max_heartbeat_age": get_max_heartbeat_age()}))


def lock_attempt(fencing_token: int) -> Claim | None:
    """Return the running attempt that has `fencing_token`, locked until the transaction ends."""
    rows = execute_query(sql.LOCK_ATTEMPT, {"fencing_token": fencing_token})
    return Claim(*rows[0]) if rows else None
