from datetime import timedelta
from typing import Self

from django.db import models
from django.db.models import BooleanField, ExpressionWrapper, F, Q
from django.db.models.functions import Now
from django.db.models.lookups import Exact, IsNull

from executions.models.fields import ReasonField
from pipelines.access import ProjectQuerySet
from pipelines.models import Pipeline, PipelineVersion


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Source(models.TextChoices):
    SCHEDULE = "SCHEDULE"
    DEPENDENCY = "DEPENDENCY"
    MANUAL = "MANUAL"
    API = "API", "API"
    BACKFILL = "BACKFILL"


class SkipReason(models.TextChoices):
    """Why a run was skipped. Its `reason` has the details."""

    TOO_LATE = "too_late"
    SUPERSEDED = "superseded"
    OVERLAP = "overlap"
    HOLIDAY = "holiday"
    UPSTREAM = "upstream"
    DISABLED = "disabled"
    PAUSED = "paused"
    DRAFT = "draft"
    ARCHIVED = "archived"
    CHANGED = "changed"
    DELETED = "deleted"
    BROKEN = "broken"


ACTIVE_STATUSES = (Status.QUEUED, Status.RUNNING)
UNSUCCESSFUL_STATUSES = ("failed", "cancelled", "skipped")
_QUEUED = Q(status="queued")
_RUNNING = Q(status="running")


class RunQuerySet(ProjectQuerySet["Run"]):
    project_path = "pipeline__project__"

    def filter_unstarted(self) -> Self:
        return self.filter(_QUEUED, started_at=None)

    def filter_active(self) -> Self:
        # PostgreSQL 18 turns an OR of bare statuses into an IN, and then ignores their partial indexes.
        return self.filter((_QUEUED & Q(is_blocked_by_backlog__in=[False, True])) | _RUNNING)


class Run(models.Model):
    """One slot or trigger and its outcome. A skipped run may represent a range of slots."""

    pipeline = models.ForeignKey(Pipeline, models.CASCADE, related_name="runs", db_index=False)
    schedule = models.ForeignKey("schedules.Schedule", models.SET_NULL, null=True, related_name="runs", db_index=False)
    # Versions are deleted only with their pipeline, so this needs neither a constraint nor an index.
    version = models.ForeignKey(
        PipelineVersion, models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    source = models.CharField(max_length=10, choices=Source)
    status = models.CharField(max_length=9, choices=Status, default=Status.QUEUED)
    reason = ReasonField()
    failed_step = models.TextField(blank=True, db_default="")
    causes = models.ManyToManyField("self", symmetrical=False, related_name="effects")
    started_by = models.CharField(max_length=150, blank=True)
    idempotency_key = models.CharField(max_length=200, blank=True)

    scheduled_for = models.DateTimeField()
    timezone = models.CharField(max_length=64, default="UTC")
    date = models.DateField()
    window_start = models.DateTimeField(null=True)  # used until its schedule has a successful run
    params = models.JSONField(default=dict)
    is_test = models.BooleanField(default=False)
    is_backfill = models.BooleanField(default=False)  # also true of the dependents that a backfill started
    triggers_dependents = models.BooleanField(default=True)

    cause = models.CharField(max_length=10, choices=SkipReason, blank=True)
    slot_count = models.BigIntegerField(default=1)
    skipped_until = models.DateTimeField(null=True)  # the last slot of a skipped range

    queue = models.CharField(max_length=100, default="default")
    priority = models.SmallIntegerField(default=0)
    pool = models.CharField(max_length=100, blank=True)
    pool_slot = models.SmallIntegerField(null=True)
    not_before = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField(null=True)  # skipped if it has not started by then
    is_waiting_for_upstream = models.BooleanField(default=False)
    # Queued behind another run of its pipeline, and excluded from the claim's index.
    is_blocked_by_backlog = models.BooleanField(default=False)
    # Restored from a backup while it was active, and not due until scheduling is resumed.
    is_held = models.BooleanField(db_default=False)

    attempt_count = models.IntegerField(db_default=0)
    fencing_token = models.BigIntegerField(null=True)  # of the current claim; guards every write
    cancelled_by = models.CharField(max_length=150, blank=True, db_default="")
    progress = models.JSONField(null=True)  # see executions.retry_policy

    created_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    objects = RunQuerySet.as_manager()

    class Meta:
        verbose_name = "run"
        constraints = [
            models.UniqueConstraint(
                fields=["schedule", "scheduled_for"], condition=Q(source="SCHEDULE"), name="one_run_per_slot"
            ),
            models.UniqueConstraint(fields=["pipeline"], condition=_RUNNING, name="one_running_per_pipeline"),
            models.UniqueConstraint(
                fields=["pool", "pool_slot"], condition=Q(pool_slot__isnull=False), name="one_run_per_pool_place"
            ),
            models.UniqueConstraint(
                fields=["pipeline", "idempotency_key"], condition=~Q(idempotency_key=""), name="one_run_per_key"
            ),
            models.CheckConstraint(
                condition=Exact(IsNull(F("finished_at"), True), ExpressionWrapper(_QUEUED | _RUNNING, BooleanField())),
                name="finished_when_final",
            ),
        ]
        indexes = [
            # The claim.
            models.Index(
                fields=["queue", "pool", "-priority", "not_before", "id"],
                condition=_QUEUED & Q(is_blocked_by_backlog=False, is_waiting_for_upstream=False),
                name="run_line",
            ),
            # Blocking a new run, unblocking the next one, and the overlap policies.
            models.Index(
                fields=["is_blocked_by_backlog", "pipeline", "-priority", "id"], condition=_QUEUED, name="run_waiting"
            ),
            # Beat skips expired runs.
            models.Index(fields=["expires_at"], condition=_QUEUED & Q(expires_at__isnull=False), name="run_expiry"),
            # History per pipeline, filtered without reading the rows; and per schedule.
            models.Index(fields=["pipeline", "id", "status", "source"], name="run_of_pipeline"),
            models.Index(fields=["schedule", "scheduled_for"], name="run_of_schedule"),
            # History filtered by an infrequent status or source, across pipelines. A scheduled success is in neither.
            models.Index(
                fields=["status", "id", "pipeline"],
                condition=Q(status__in=UNSUCCESSFUL_STATUSES),
                name="run_unusual_end",
            ),
            models.Index(fields=["source", "id", "pipeline"], condition=~Q(source="SCHEDULE"), name="run_unscheduled"),
            # `wait_for` and deadlines check whether a day has a success.
            models.Index(fields=["pipeline", "date"], condition=Q(status="succeeded"), name="run_success_by_day"),
            # Runs over time, and retention.
            models.Index(fields=["finished_at", "status"], condition=Q(finished_at__isnull=False), name="run_finished"),
            # `find_first_run_ids`, which converts a time range into an id range.
            models.Index(fields=["created_at", "id"], name="run_created"),
        ]

    def __str__(self) -> str:
        return f"Run {self.pk}"

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE_STATUSES

    @property
    def duration(self) -> timedelta | None:
        return self.finished_at - self.started_at if self.finished_at and self.started_at else None


class AttemptQuerySet(ProjectQuerySet["Attempt"]):
    project_path = "run__pipeline__project__"


class Attempt(models.Model):
    """One execution of a run on a worker. No mutable column is indexed, so that progress updates stay cheap."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts", db_index=False)
    number = models.IntegerField()
    status = models.CharField(max_length=9, default="running")  # final values: see executions.retry_policy
    reason = ReasonField()
    fencing_token = models.BigIntegerField()
    node = models.UUIDField()
    worker = models.CharField(max_length=200)
    pid = models.IntegerField()
    deadline = models.DateTimeField(null=True)  # the earlier of the step's and the run's timeout
    committed_checkpoint = models.JSONField(null=True)  # follows the last step that is not safe to repeat
    steps = models.JSONField(db_default=[])  # a record per started step: see executions.selectors.step_records
    log = models.TextField(blank=True, db_default="")
    started_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True)

    objects = AttemptQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="attempt_number_in_run")]

    def __str__(self) -> str:
        return f"Attempt {self.number}"
