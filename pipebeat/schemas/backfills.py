from dataclasses import asdict
from datetime import datetime
from typing import Self

from schedules.selectors.backfills import get_backfill_progress

from pipebeat.schemas.base import Output
from schedules.models import Backfill


class PlanOut(Output):
    count: int
    """How many runs it would start."""
    first: datetime | None
    last: datetime | None
    succeeded: int
    """Slots left out because they have a success."""
    pending: int
    """Slots left out because they are queued or running."""
    due: int
    """Slots left out because Beat is yet to take them."""
    summary: str


class BackfillOut(Output):
    id: int
    first_slot: datetime
    last_slot: datetime
    started_by: str
    created_at: datetime
    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    skipped: int

    @classmethod
    def from_model(cls, backfill: Backfill) -> Self:
        return cls.model_validate(cls.collect_fields(backfill, **asdict(get_backfill_progress(backfill))))
